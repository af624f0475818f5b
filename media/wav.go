package media

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// WAV's format tags.
const (
	wavIntegers   = 1
	wavFloats     = 3
	wavExtensible = 0xfffe
)

const maxSampleRate = 1 << 22

var errNotPlainWAV = errors.New("it is not a WAV of integers or floats")

// readWAV does not seek. If the data chunk has a stream's length, 0 or more than there is, it reads to the end.
func (r Reader) readWAV(from io.Reader, atMost time.Duration) (*Audio, error) {
	header := make([]byte, 12)
	if _, err := io.ReadFull(from, header); err != nil || formatOf(spanOf(header)) != "WAV" {
		return nil, errNotPlainWAV
	}
	riffLength := le.Uint32(header[4:])
	var format []byte
	for at := int64(len(header)); ; {
		_, err := io.ReadFull(from, header[:8])
		if err == nil && header[0] == 0 { // the byte that pads a chunk of odd length, which some programs leave out
			at++
			copy(header, header[1:8])
			_, err = io.ReadFull(from, header[7:8])
		}
		name := string(header[:4])
		length := int64(le.Uint32(header[4:]))
		at += 8
		switch {
		case err != nil || name[0] == 0:
			return nil, errors.New("this WAV is damaged: it ends before its audio")
		case name == "data":
			// An empty data chunk is not a stream if the RIFF length counts further chunks after it.
			if length == 0 && (int64(riffLength)+8 <= at || riffLength >= math.MaxInt32) || length == math.MaxUint32 {
				length = math.MaxInt64
			}
			return r.readSamples(io.LimitReader(from, length), format, atMost)
		case name == "fmt ":
			format, _ = io.ReadAll(io.LimitReader(from, min(length, 40))) // errors show in the next header
			_, _ = io.CopyN(io.Discard, from, length-int64(len(format)))
		default:
			_, _ = io.CopyN(io.Discard, from, length)
		}
		at += length
	}
}

func (r Reader) readSamples(from io.Reader, format []byte, atMost time.Duration) (*Audio, error) {
	if len(format) < 16 {
		return nil, errNotPlainWAV
	}
	s := &Audio{Channels: int(le.Uint16(format[2:])), Rate: int(le.Uint32(format[4:]))}
	if s.Channels < 1 || s.Rate < 1 || s.Rate > maxSampleRate {
		return nil, fmt.Errorf("this WAV is damaged: it claims %d channels at %d Hz", s.Channels, s.Rate)
	}
	tag := le.Uint16(format)
	frameBytes := int(le.Uint16(format[12:]))
	width := (int(le.Uint16(format[14:])) + 7) / 8 // bytes of one sample
	if tag == wavExtensible && len(format) == 40 {
		s.Speakers = le.Uint32(format[20:])
		tag = le.Uint16(format[24:])
	}
	sample := sampleDecoder(tag, width)
	if sample == nil || frameBytes != width*s.Channels {
		return nil, errNotPlainWAV
	}
	framesLeft := int64(math.Ceil(atMost.Seconds()*float64(s.Rate) - 1e-6))
	buffer := make([]byte, frameBytes*(1<<16/frameBytes))
	for framesLeft > 0 {
		n, err := io.ReadFull(from, buffer[:min(framesLeft, int64(len(buffer)/frameBytes))*int64(frameBytes)])
		// Growing holds two copies for a moment.
		if tooLong := r.check(2 * 4 * (len(s.Samples) + n/width)); tooLong != nil {
			return nil, tooLong
		}
		capacity := cap(s.Samples)
		s.Samples = slices.Grow(s.Samples, n/width)
		if cap(s.Samples) > capacity {
			reclaim(4 * capacity)
		}
		for at := 0; at < n-n%frameBytes; at += width {
			v := sample(buffer[at:])
			if math.IsNaN(float64(v - v)) {
				return nil, errors.New("this WAV is damaged: a sample is not a finite number")
			}
			s.Samples = append(s.Samples, v)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		} else if err != nil {
			return nil, err
		}
		framesLeft -= int64(n / frameBytes)
	}
	return s, nil
}

// sampleDecoder is nil for an unknown kind. width is in bytes.
func sampleDecoder(tag uint16, width int) func([]byte) float32 {
	switch {
	case tag == wavIntegers && width == 1:
		return func(b []byte) float32 { return (float32(b[0]) - 128) / 128 }
	case tag == wavIntegers && width >= 2 && width <= 4:
		return func(b []byte) float32 {
			var word [4]byte
			copy(word[4-width:], b)
			return float32(int32(le.Uint32(word[:]))) / (1 << 31)
		}
	case tag == wavFloats && width == 4:
		return func(b []byte) float32 { return math.Float32frombits(le.Uint32(b)) }
	case tag == wavFloats && width == 8:
		return func(b []byte) float32 { return float32(math.Float64frombits(le.Uint64(b))) }
	}
	return nil
}

// pack encodes values of fixed sizes as little-endian.
func pack(values ...any) (data []byte) {
	for _, v := range values {
		data, _ = binary.Append(data, le, v)
	}
	return data
}

// waveFormat describes the audio as 16-bit integers.
func (s *Audio) waveFormat() []byte {
	frameBytes := 2 * s.Channels
	format := pack(uint16(wavIntegers), uint16(s.Channels), uint32(s.Rate), uint32(s.Rate*frameBytes), uint16(frameBytes), uint16(16))
	if s.Speakers == 0 || !s.NeedsDownmix() {
		return format
	}
	const pcmGUID = "\x01\x00\x00\x00\x00\x00\x10\x00\x80\x00\x00\xaa\x00\x38\x9b\x71"
	le.PutUint16(format, wavExtensible)
	return append(format, pack(uint16(22), uint16(16), s.Speakers, []byte(pcmGUID))...)
}

func (s *Audio) writeWAV(w io.Writer, comment string) error {
	format := riffChunk("fmt ", s.waveFormat())
	data := riffChunk("data", pack(s.pcm16()))
	_, err := w.Write(riffChunk("RIFF", []byte("WAVE"), format, data, riffInfo(comment)))
	return err
}
