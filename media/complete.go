package media

import (
	"bufio"
	"io"
	"math/bits"
)

// isComplete reports whether a file that ffmpeg wrote ends where its own structure says that it does.
func isComplete(file span) bool {
	switch formatOf(file) {
	case "MP4":
		return isCompleteMP4(file)
	case "WebM":
		return isCompleteWebM(file)
	case "WebP":
		return int64(le.Uint32(peek(file, 4, 4)))+8 == file.Size()
	case "GIF":
		return isCompleteGIF(file)
	}
	return false
}

// mp4BoxAt gives the name of a box, and the length that its header states.
func mp4BoxAt(file span, at int64) (name string, length int64) {
	var header [16]byte
	copy(header[:], peek(file, at, 16))
	length = int64(be.Uint32(header[:]))
	if length == 1 {
		length = int64(be.Uint64(header[8:]))
	}
	return string(header[4:8]), length
}

func isCompleteMP4(file span) bool {
	at := int64(0)
	for at < file.Size() {
		_, length := mp4BoxAt(file, at)
		if length < 8 || length > file.Size()-at { // 0 is the length of a box that was never closed
			return false
		}
		at += length
	}
	return find(mp4Boxes(file), "moov").Size() > 0 && find(mp4Boxes(file), "mdat").Size() > 0
}

// isCompleteWebM reads the lengths of the EBML header and of the segment, whose names have 4 bytes. That of the segment
// is all ones until the file is closed.
func isCompleteWebM(file span) bool {
	at := int64(0)
	for range 2 {
		var field [8]byte
		n := copy(field[:], peek(file, at+4, 8))
		if n == 0 || field[0] == 0 {
			return false
		}
		width := 1 + bits.LeadingZeros8(field[0])
		length := be.Uint64(field[:]) >> (64 - 8*width) & (1<<(7*width) - 1)
		at += 4 + int64(width) + int64(length)
	}
	return at == file.Size()
}

// isCompleteGIF walks the blocks up to the trailer.
func isCompleteGIF(file span) bool {
	const imageDescriptor, trailer, localPalette = 0x2c, 0x3b, 0x80
	r := bufio.NewReader(after(file, gifHeaderLength(file)))
	for { // a read that fails shows in that of the next block's kind
		kind, _ := r.ReadByte()
		switch kind {
		case trailer:
			return true
		case gifExtension:
			_, _ = r.Discard(1) // its label
		case imageDescriptor:
			var descriptor [9]byte
			_, _ = io.ReadFull(r, descriptor[:])
			if flags := descriptor[8]; flags&localPalette != 0 {
				_, _ = r.Discard(6 << (flags & 7))
			}
			_, _ = r.Discard(1) // LZW's code size
		default:
			return false
		}
		for n, _ := r.ReadByte(); n > 0; n, _ = r.ReadByte() {
			_, _ = r.Discard(int(n))
		}
	}
}
