package media

import (
	"encoding/binary"
	"io"
	"math"
)

// Sound is samples from -1 to 1, the channels of each instant side by side.
type Sound struct {
	Rate, Channels int
	Samples        []float32
}

func (s *Sound) pcm16() []int16 {
	pcm := make([]int16, len(s.Samples))
	for i, v := range s.Samples {
		pcm[i] = int16(math.Round(float64(min(max(v, -1), 1)) * math.MaxInt16))
	}
	return pcm
}

func (s *Sound) writeWAV(w io.Writer) error {
	size, instant := uint32(2*len(s.Samples)), 2*s.Channels
	const formatSize, linearPCM, bits = 16, 1, 16
	for _, field := range []any{
		[]byte("RIFF"), 20 + formatSize + size, []byte("WAVEfmt "), uint32(formatSize), uint16(linearPCM), uint16(s.Channels),
		uint32(s.Rate), uint32(s.Rate * instant), uint16(instant), uint16(bits), []byte("data"), size, s.pcm16(),
	} {
		if err := binary.Write(w, binary.LittleEndian, field); err != nil {
			return err
		}
	}
	return nil
}
