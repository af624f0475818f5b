package media

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	_ "image/gif" // the formats register with package image
	"io"
	"maps"
	"slices"

	_ "golang.org/x/image/bmp"
	"golang.org/x/image/tiff"
	"golang.org/x/image/webp"
)

const (
	maxSide       = 16384 // pixels; also the most that x264 takes
	maxImageBytes = 1 << 30
)

func spanOf(data []byte) span { return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))) }

// imageConfig reads the header of a format that is registered with package image.
func imageConfig(file span, format string) (image.Config, error) {
	if format == "TIFF" {
		file, _ = cmykAsRGBA(file)
	}
	config, _, err := image.DecodeConfig(after(file, 0))
	return config, err
}

type sizeError image.Point

func (e sizeError) Error() string {
	return fmt.Sprintf("it has %dx%d pixels, and a side must have from 1 to %d; scale it", e.X, e.Y, maxSide)
}

func checkSize(width, height int) error {
	if min(width, height) < 1 || max(width, height) > maxSide {
		return sizeError{width, height}
	}
	return nil
}

// canvasOf reads only the header.
func canvasOf(file span, decodeConfig func(io.Reader) (image.Config, error)) (image.Rectangle, error) {
	config, err := decodeConfig(after(file, 0))
	if err != nil {
		return image.Rectangle{}, err
	}
	return image.Rect(0, 0, config.Width, config.Height), checkSize(config.Width, config.Height)
}

// onCanvas places an animation's first frame, which may cover only a part.
func onCanvas(m image.Image, at image.Point, canvas image.Rectangle) image.Image {
	if m.Bounds() == canvas {
		return m
	}
	whole := image.NewNRGBA(canvas)
	draw.Draw(whole, m.Bounds().Add(at), m, m.Bounds().Min, draw.Src)
	return whole
}

func decodeRegistered(file span) (image.Image, error) {
	canvas, err := canvasOf(file, func(r io.Reader) (image.Config, error) {
		config, _, err := image.DecodeConfig(r)
		return config, err
	})
	if err != nil {
		return nil, err
	}
	m, _, err := image.Decode(bufio.NewReaderSize(after(file, 0), 1<<16))
	if err != nil {
		return nil, err
	}
	if planes, ok := m.(*image.YCbCr); ok {
		reclaim(len(planes.Y) * 4) // a progressive file's coefficients
		m = fromYCbCr(&image.NYCbCrA{YCbCr: *planes}, false)
	}
	return onCanvas(m, image.Point{}, canvas), nil
}

// cmykAsRGBA disguises a CMYK TIFF, which package tiff cannot decode, as RGBA, by appending a changed directory.
func cmykAsRGBA(file span) (_ span, cmyk bool) {
	const rgb, separated, unassociatedAlpha = 2, 5, 2
	d := firstDirectory(file)
	if d.number(tagPhotometric) != separated {
		return file, false
	}
	d.setShort(tagPhotometric, rgb)
	d.setShort(tagExtraSamples, unassociatedAlpha)
	patched := patchedTIFF{file: file, offset: d.order.AppendUint32(nil, uint32(file.Size()))}
	patched.directory = d.order.AppendUint16(nil, uint16(len(d.entries)))
	for _, tag := range slices.Sorted(maps.Keys(d.entries)) {
		patched.directory = append(patched.directory, d.entries[tag]...)
	}
	patched.directory = append(patched.directory, 0, 0, 0, 0)
	return io.NewSectionReader(patched, 0, file.Size()+int64(len(patched.directory))), true
}

// patchedTIFF is a file with a directory appended, and with that directory's offset in its header.
type patchedTIFF struct {
	file              span
	offset, directory []byte
}

func (p patchedTIFF) ReadAt(to []byte, at int64) (int, error) {
	n, _ := p.file.ReadAt(to, at)
	for i := at; i < min(8, at+int64(n)); i++ {
		if i >= 4 {
			to[i-at] = p.offset[i-4]
		}
	}
	if n == len(to) {
		return n, nil
	}
	rest, err := bytes.NewReader(p.directory).ReadAt(to[n:], at+int64(n)-p.file.Size())
	return n + rest, err
}

func decodeTIFF(file span) (image.Image, error) {
	d := firstDirectory(file)
	file, cmyk := cmykAsRGBA(file)
	if _, err := canvasOf(file, tiff.DecodeConfig); err != nil {
		return nil, err
	}
	m, err := tiff.Decode(after(file, 0))
	const group3, group4, blackIsZero = 3, 4, 1
	fax := d.number(tagCompression) == group3 || d.number(tagCompression) == group4
	if gray, ok := m.(*image.Gray); ok && fax && d.number(tagPhotometric) == blackIsZero { // package tiff always reads a fax's 0 as white
		for i := range gray.Pix {
			gray.Pix[i] ^= 0xff
		}
	}
	if err != nil || !cmyk {
		return m, err
	}
	if deep, ok := m.(*image.NRGBA64); ok {
		inks := image.NewCMYK(deep.Rect)
		for i := range inks.Pix {
			inks.Pix[i] = deep.Pix[2*i]
		}
		return inks, nil
	}
	if inks, ok := m.(*image.NRGBA); ok {
		return (*image.CMYK)(inks), nil
	}
	return nil, errors.New("it does not have the four channels of CMYK")
}

func decodeWebP(file span) (image.Image, error) {
	canvas, err := canvasOf(file, webp.DecodeConfig)
	if err != nil {
		return nil, err
	}
	var at image.Point
	if frame := find(riffChunks(after(file, 12)), "ANMF"); frame.Size() > 16 { // package webp reads only stills
		data := peek(frame, 0, frame.Size())
		if len(data) <= 16 {
			return nil, io.ErrUnexpectedEOF
		}
		at = image.Pt(2*int(le.Uint32(data)&0xffffff), 2*int(le.Uint32(data[3:])&0xffffff))
		header := append(make([]byte, 4), data[6:12]...) // flags, then the size
		if hasAt(frame, 16, "ALPH") {
			header[0] = webpAlpha
		}
		file = spanOf(riffChunk("RIFF", []byte("WEBP"), riffChunk("VP8X", header), data[16:]))
		if _, err := canvasOf(file, webp.DecodeConfig); err != nil {
			return nil, err
		}
	}
	m, err := webp.Decode(bufio.NewReader(after(file, 0)))
	if err != nil {
		return nil, err
	}
	switch planes := m.(type) { // these types would read VP8's limited range as JPEG's full range
	case *image.YCbCr:
		m = fromYCbCr(&image.NYCbCrA{YCbCr: *planes}, true)
	case *image.NYCbCrA:
		m = fromYCbCr(planes, true)
	}
	return onCanvas(m, at, canvas), nil
}

// Flags of a WebP's VP8X chunk.
const webpAlpha, webpEXIF = 0x10, 0x08

// upright is a view of a stored image, whose corner is at 0,0, with an EXIF orientation from 2 to 8 applied.
type upright struct {
	stored      image.RGBA64Image
	orientation int64
}

func (u upright) ColorModel() color.Model { return color.RGBA64Model }
func (u upright) At(x, y int) color.Color { return u.RGBA64At(x, y) }

func (u upright) Bounds() image.Rectangle {
	bounds := u.stored.Bounds()
	if u.orientation >= 5 {
		return image.Rect(0, 0, bounds.Dy(), bounds.Dx())
	}
	return bounds
}

func (u upright) RGBA64At(x, y int) color.RGBA64 {
	size, o := u.stored.Bounds().Max, u.orientation
	if o >= 5 {
		x, y = y, x
	}
	if o == 2 || o == 3 || o == 7 || o == 8 {
		x = size.X - 1 - x
	}
	if o == 3 || o == 4 || o == 6 || o == 7 {
		y = size.Y - 1 - y
	}
	return u.stored.RGBA64At(x, y)
}
