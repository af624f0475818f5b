package media

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/draw"
	"io"
	"sync"
)

// ffmpeg gets the tiles as a bare video stream. Only its newest versions know HEIF's grids, crops and alpha, and
// some older ones would return a single tile as if it were the image.

// decodeHEIF gives the pixels as stored, cropped.
func decodeHEIF(ctx context.Context, file span, h *heifImage) (m image.Image, err error) {
	if h.color.codec == "av01" && decodeAVIF != nil {
		m, err = decodeAVIF(after(file, 0))
	} else {
		m, err = h.decodeWithFFmpeg(ctx, file.Size())
	}
	if err != nil || h.crop == m.Bounds() {
		return m, err
	}
	if rgba, ok := m.(*image.NRGBA); ok {
		part := rgba.SubImage(h.crop).(*image.NRGBA)
		part.Rect = part.Rect.Sub(part.Rect.Min)
		return part, nil
	}
	part := image.NewNRGBA(image.Rectangle{Max: h.crop.Size()})
	draw.Draw(part, part.Rect, m, h.crop.Min, draw.Src)
	return part, nil
}

// decodeAVIF is nil unless the build has the decoder of avif_builtin.go.
var decodeAVIF func(io.Reader) (image.Image, error)

// decodeBytes bounds the memory of decodeHEIF, ffmpeg's included.
func (h *heifImage) decodeBytes() int {
	pixels, tilePixels := h.color.size.X*h.color.size.Y, h.color.tileSize.X*h.color.tileSize.Y
	if h.color.codec == "av01" && decodeAVIF != nil {
		return 32<<20 + 28*pixels // planes, and three copies of RGBA in up to 16 bits
	}
	return 64<<20 + 4*pixels + 12*tilePixels
}

func (h *heifImage) decodeWithFFmpeg(ctx context.Context, fileBytes int64) (image.Image, error) {
	m := image.NewNRGBA(image.Rectangle{Max: h.color.size})
	err := h.color.decode(ctx, fileBytes, h.color.toRGBA(), 4, func(x, y int, row []byte) {
		copy(m.Pix[m.PixOffset(x, y):], row)
	})
	if err != nil || h.alpha == nil {
		return m, err
	}
	if h.alpha.size != h.color.size {
		return nil, errors.New("its alpha has another size than its colors")
	}
	const alphaFilter = "extractplanes=y,scale=in_range=pc:out_range=pc,format=gray"
	err = h.alpha.decode(ctx, fileBytes, alphaFilter, 1, func(x, y int, row []byte) {
		for i, alpha := range row {
			pixel := m.Pix[m.PixOffset(x+i, y):][:4]
			pixel[3] = alpha
			for c := 0; h.premultiplied && c < 3; c++ {
				pixel[c] = uint8(min(int(pixel[c])*255/max(int(alpha), 1), 255))
			}
		}
	})
	return m, err
}

// toRGBA returns the ffmpeg filter that converts the layer. The container's matrix and range take precedence over the
// stream's.
func (l *heifLayer) toRGBA() string {
	options := "flags=" + exactScaling
	if l.nclx != nil {
		if matrix := map[byte]string{1: "bt709", 5: "bt601", 6: "bt601", 9: "bt2020"}[l.nclx[5]]; matrix != "" {
			options += ":in_color_matrix=" + matrix
		}
		options += ":in_range=" + [2]string{"tv", "pc"}[l.nclx[6]>>7]
	}
	return "scale=" + options + ",format=rgba"
}

// decode calls put for each row of each tile, as far as it lies in the image.
func (l *heifLayer) decode(ctx context.Context, fileBytes int64, filter string, pixelBytes int, put func(x, y int, row []byte)) error {
	const padding = 256 // pixels by which a coded frame may exceed its tile
	demuxer := map[string]string{"hvc1": "hevc", "av01": "obu"}[l.codec]
	tile := l.tileSize
	// -r keeps the timing that a stream states from repeating tiles.
	args := words("-xerror -threads 2 -max_pixels %d -f %s -r 1 -i pipe:0 -vf %s,crop=%d:%d:0:0 -threads 1 -f rawvideo pipe:1",
		(tile.X+padding)*(tile.Y+padding), demuxer, filter, tile.X, tile.Y)
	var writer sync.WaitGroup
	defer writer.Wait()
	return runFFmpeg(ctx, args, func(w io.WriteCloser, r io.Reader) error {
		writer.Go(func() {
			for _, item := range l.tiles {
				if _, err := w.Write(item.bitstream(fileBytes)); err != nil {
					break // which shows in the exit status
				}
			}
			_ = w.Close()
		})
		row := make([]byte, tile.X*pixelBytes)
		for i := range l.tiles {
			x, top := i%l.columns*tile.X, i/l.columns*tile.Y
			for y := top; y < top+tile.Y; y++ {
				if _, err := io.ReadFull(r, row); err != nil {
					return fmt.Errorf("tile %d cannot be decoded: %w", i, err)
				}
				if y < l.size.Y {
					put(x, y, row[:min(tile.X, l.size.X-x)*pixelBytes])
				}
			}
		}
		return nil
	})
}

// bitstream is a tile of up to maxBytes as one frame of a stream: a temporal unit of AV1, or HEVC in Annex B.
func (item *heifItem) bitstream(maxBytes int64) []byte {
	var data boxReader
	for _, extent := range item.extents {
		data = append(data, peek(extent, 0, maxBytes-int64(len(data)))...)
	}
	if item.kind == "av01" {
		const temporalDelimiter = "\x12\x00"
		return append([]byte(temporalDelimiter), bytes.TrimPrefix(data, []byte(temporalDelimiter))...)
	}
	var stream []byte
	addUnit := func(from *boxReader, lengthBytes int) {
		length := int(from.number(lengthBytes))
		stream = append(append(stream, 0, 0, 0, 1), from.take(length)...)
	}
	config := item.property("hvcC", "")
	config.take(21) // the profile, level and format, which the parameter sets repeat
	lengthBytes := int(config.number(1)&3) + 1
	for range config.number(1) {
		config.take(1) // the type of these parameter sets
		for range config.number(2) {
			addUnit(&config, 2)
		}
	}
	for len(data) > 0 {
		addUnit(&data, lengthBytes)
	}
	return stream
}
