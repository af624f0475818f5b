package frames

import (
	"encoding/binary"
	"image"
	"image/draw"
)

// Chunk is the frames of one output of the decoder, in 8 bits or in 16.
type Chunk struct {
	blank func() []*image.RGBA
	deep  []*image.RGBA64
	// withAlpha, an *image.NRGBA or an *image.NRGBA64, is the only frame of a decoder that gives four channels.
	withAlpha draw.Image
}

// NewChunk makes frames for an output of the shape [frames, height, width, 3], or [1, height, width, 4].
func NewChunk(shape []int, deep bool) *Chunk {
	count, height, width := shape[0], shape[1], shape[2]
	if bounds := image.Rect(0, 0, width, height); shape[3] == 4 && deep {
		return &Chunk{withAlpha: image.NewNRGBA64(bounds)}
	} else if shape[3] == 4 {
		return &Chunk{withAlpha: image.NewNRGBA(bounds)}
	}
	if !deep {
		return &Chunk{blank: Blank(count, width, height)}
	}
	c := &Chunk{deep: make([]*image.RGBA64, count)}
	for i := range c.deep {
		c.deep[i] = image.NewRGBA64(image.Rect(0, 0, width, height))
	}
	return c
}

// Paint takes the output's values from number `at` on. Calls for other values may run at once.
func (c *Chunk) Paint(at int, values []float32) {
	switch m := c.withAlpha.(type) {
	case *image.NRGBA:
		for i, value := range values {
			m.Pix[at+i] = toByte(value)
		}
		return
	case *image.NRGBA64:
		for i, value := range values {
			binary.BigEndian.PutUint16(m.Pix[2*(at+i):], uint16(value*0xffff+0.5))
		}
		return
	}
	if c.deep == nil {
		Paint(c.blank(), at, values)
		return
	}
	perFrame := len(c.deep[0].Pix) / 8 * 3
	for i, value := range values {
		index := (at + i) % perFrame
		pixel, channel := c.deep[(at+i)/perFrame].Pix[index/3*8:], index%3
		level := uint16(value*0xffff + 0.5)
		pixel[2*channel], pixel[2*channel+1] = byte(level>>8), byte(level)
		if channel == 0 {
			pixel[6], pixel[7] = 0xff, 0xff
		}
	}
}

// Frames hands over the painted frames, and keeps no reference to them.
func (c *Chunk) Frames() (frames []draw.Image) {
	for _, frame := range c.deep {
		frames = append(frames, frame)
	}
	if c.withAlpha != nil {
		frames = append(frames, c.withAlpha)
	}
	if c.blank != nil {
		for _, frame := range c.blank() {
			frames = append(frames, frame)
		}
	}
	*c = Chunk{}
	return frames
}
