package media

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"math/bits"
	"os"
	"slices"
)

// Containers are walked chunk by chunk, so that only the wanted chunks are read. A walk ends where the file is damaged.

// span is a range of bytes in a file.
type span = *io.SectionReader

var be, le = binary.BigEndian, binary.LittleEndian

// withFile opens an ordinary file, and puts its path before any error.
func withFile[T any](path string, read func(span) (T, error)) (result T, err error) {
	defer func() {
		if pathError, ok := errors.AsType[*fs.PathError](err); ok && pathError.Path == path {
			err = pathError.Err
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}()
	info, err := os.Stat(path)
	if err != nil {
		return result, err
	}
	if !info.Mode().IsRegular() {
		return result, errors.New("it is not an ordinary file")
	}
	file, err := os.Open(path)
	if err != nil {
		return result, err
	}
	defer file.Close() //nolint:errcheck // it is only read
	return read(io.NewSectionReader(file, 0, info.Size()))
}

// cut returns a range of s, clamped to its size.
func cut(s span, offset, length int64) span {
	outer, base, size := s.Outer()
	offset = min(max(offset, 0), size)
	return io.NewSectionReader(outer, base+offset, min(max(length, 0), size-offset))
}

func after(s span, offset int64) span { return cut(s, offset, s.Size()) }

// peek reads a range of s, clamped to its size.
func peek(s span, offset, length int64) []byte {
	s = cut(s, offset, length)
	data := make([]byte, s.Size())
	n, _ := s.ReadAt(data, 0) // what cannot be read counts as missing
	return data[:n]
}

func hasAt(s span, offset int64, text string) bool {
	return string(peek(s, offset, int64(len(text)))) == text
}

// walk iterates over the names and contents of a container's chunks. header gets the first 16 bytes of a chunk, padded
// with zeros. It returns the name and the lengths of the header, the content and the trailer. A header length of 0 ends
// the walk.
func walk(s span, header func([]byte) (name string, before, length, behind int64)) iter.Seq2[string, span] {
	return func(yield func(string, span) bool) {
		for at := int64(0); at < s.Size(); {
			var start [16]byte
			n := copy(start[:], peek(s, at, 16))
			name, before, length, behind := header(start[:])
			if before == 0 || before > int64(n) || length < 0 {
				return
			}
			if !yield(name, cut(s, at+before, length)) {
				return
			}
			at += before + min(length, s.Size()) + behind
		}
	}
}

func pngChunks(file span) iter.Seq2[string, span] {
	return walk(after(file, 8), func(h []byte) (string, int64, int64, int64) {
		if h[4] == 0 {
			return "", 0, 0, 0
		}
		return string(h[4:8]), 8, int64(be.Uint32(h)), 4
	})
}

// jpegSegments ends at the first scan.
func jpegSegments(file span) iter.Seq2[string, span] {
	return walk(after(file, 2), func(h []byte) (string, int64, int64, int64) {
		switch {
		case h[0] != 0xff || h[1] == 0xda:
			return "", 0, 0, 0
		case h[1] == 0xff: // a fill byte
			return "", 1, 0, 0
		}
		return string(h[1:2]), 4, int64(be.Uint16(h[2:])) - 2, 0
	})
}

func riffChunks(list span) iter.Seq2[string, span] {
	return walk(list, func(h []byte) (string, int64, int64, int64) {
		if h[0] == 0 {
			return "", 0, 0, 0
		}
		length := int64(le.Uint32(h[4:]))
		return string(h[:4]), 8, length, length % 2
	})
}

func mp4Boxes(s span) iter.Seq2[string, span] {
	return walk(s, func(h []byte) (string, int64, int64, int64) {
		name := string(h[4:8])
		length := int64(be.Uint32(h))
		switch length {
		case 0: // to the end
			return name, 8, math.MaxInt64, 0
		case 1:
			return name, 16, int64(be.Uint64(h[8:])) - 16, 0
		default:
			return name, 8, length - 8, 0
		}
	})
}

// ebmlElements walks WebM and Matroska. A name and a length each have one byte more than they have leading zero bits.
// The length of a stream is all ones, and so reaches the end.
func ebmlElements(s span) iter.Seq2[string, span] {
	return walk(s, func(h []byte) (string, int64, int64, int64) {
		name := 1 + bits.LeadingZeros8(h[0])
		if name > 4 || h[name] == 0 {
			return "", 0, 0, 0
		}
		width := 1 + bits.LeadingZeros8(h[name])
		ones := uint64(1)<<(7*width) - 1
		length := be.Uint64(h[name:]) >> (64 - 8*width) & ones
		if length == ones {
			length = math.MaxInt64
		}
		return string(h[:name]), int64(name + width), int64(length), 0
	})
}

// find returns the content of the first chunk of that name, or an empty span.
func find(parts iter.Seq2[string, span], name string) span {
	for found, content := range parts {
		if found == name {
			return content
		}
	}
	return io.NewSectionReader(nil, 0, 0)
}

func riffChunk(name string, contents ...[]byte) []byte {
	content := slices.Concat(contents...)
	return slices.Concat(le.AppendUint32([]byte(name), uint32(len(content))), content, make([]byte, len(content)%2))
}

func mp4Box(name string, contents ...[]byte) []byte {
	content := slices.Concat(contents...)
	return slices.Concat(be.AppendUint32(nil, uint32(8+len(content))), []byte(name), content)
}

// writtenTo returns all that a file holds so far, or an empty span if its size is unknown.
func writtenTo(file *os.File) span {
	size, _ := file.Seek(0, io.SeekEnd)
	return io.NewSectionReader(file, 0, size)
}

// overwrite writes at an offset from the start of a part of the file.
func overwrite(file *os.File, part span, offset int64, text string) error {
	_, start, size := part.Outer()
	if size == 0 || offset+int64(len(text)) > size {
		return errors.New("the file has no place for the settings")
	}
	_, err := file.WriteAt([]byte(text), start+offset)
	return err
}
