package media

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"math"
	"runtime"
	"slices"
	"sync"

	"github.com/kovidgoyal/imaging/prism/meta"
	"github.com/kovidgoyal/imaging/prism/meta/icc"
)

// A colorTransform maps a pixel's samples (RGB, or CMYK) to sRGB, all from 0 to 1. Nil is the identity.
// It may overwrite the samples, and is safe for concurrent use.
type colorTransform func(samples, rgb *[4]float64)

// cicp is a color space by the code points of ITU-T H.273. 0 and 2 mean unspecified.
type cicp struct{ primaries, transfer uint8 }

// Code points of H.273.
const (
	primariesBT709 = 1

	transferLinear = 8
	transferSRGB   = 13
	transferPQ     = 16
	transferHLG    = 18
)

var errColorProfile = errors.New("its color profile is damaged or of a rare kind; save it again in sRGB")

// toSRGB returns the transform to sRGB, or nil if none is needed. As players do, it treats the transfer functions of
// SDR video as sRGB's, and the primaries of SD video as BT.709's.
func (c cicp) toSRGB() (colorTransform, error) {
	if slices.Contains([]uint8{0, 2, 5, 6, 7}, c.primaries) {
		c.primaries = primariesBT709
	}
	if slices.Contains([]uint8{0, 1, 2, 4, 5, 6, 7, 11, 12, 14, 15}, c.transfer) {
		c.transfer = transferSRGB
	}
	if c == (cicp{primariesBT709, transferSRGB}) {
		return nil, nil
	}
	source := meta.CodingIndependentCodePoints{ColorPrimaries: c.primaries, TransferCharacteristics: c.transfer, VideoFullRange: 1}
	toLinear := source.PipelineTo(linearSRGB)
	if toLinear == nil {
		return nil, fmt.Errorf("its color primaries %d or transfer function %d are unknown; save it again in sRGB", c.primaries, c.transfer)
	}
	fromLinear := linearSRGB.PipelineToSRGB()
	return func(samples, rgb *[4]float64) {
		r, g, b := toLinear.Transform(samples[0], samples[1], samples[2])
		gain := toneMap(c.transfer, r, g, b)
		rgb[0], rgb[1], rgb[2] = fromLinear.Transform(gain*r, gain*g, gain*b)
	}, nil
}

var linearSRGB = meta.CodingIndependentCodePoints{
	ColorPrimaries: primariesBT709, TransferCharacteristics: transferLinear, VideoFullRange: 1, IsSet: true,
}

// toneMap is the factor that takes a linear HDR color to SDR. Light is measured against the reference white of
// ITU-R BT.2408, and what lies above a knee is rolled off toward 1.
func toneMap(transfer uint8, r, g, b float64) float64 {
	const referenceNits, knee = 203, 0.6
	var gain float64
	switch transfer {
	case transferPQ:
		gain = 10000.0 / referenceNits
	case transferHLG: // BT.2100's OOTF, for a display of 1000 nits
		luminance := max(0.2126*r+0.7152*g+0.0722*b, 0)
		gain = 1000.0 / referenceNits * math.Pow(luminance, 0.2)
	default:
		return 1
	}
	peak := gain * max(r, g, b)
	if peak <= knee {
		return gain
	}
	over := (peak - knee) / (1 - knee)
	return gain * (knee + (1-knee)*over/(1+over)) / peak
}

// adobeRGBToSRGB is for cameras, which name this space in EXIF and embed no profile.
func adobeRGBToSRGB() colorTransform {
	const gamma = 563.0 / 256
	space := meta.Primaries{
		Red: meta.XY{X: 0.64, Y: 0.33}, Green: meta.XY{X: 0.21, Y: 0.71}, Blue: meta.XY{X: 0.15, Y: 0.06}, White: meta.XY{X: 0.3127, Y: 0.3290},
	}
	toXYZ := space.CalculateRGBtoXYZMatrix()
	space.Green = meta.XY{X: 0.30, Y: 0.60} // sRGB differs only in its green primary
	srgbToXYZ := space.CalculateRGBtoXYZMatrix()
	fromXYZ, _ := srgbToXYZ.Inverted() // it is not singular
	fromLinear := linearSRGB.PipelineToSRGB()
	return func(samples, rgb *[4]float64) {
		x, y, z := toXYZ.Transform(math.Pow(samples[0], gamma), math.Pow(samples[1], gamma), math.Pow(samples[2], gamma))
		rgb[0], rgb[1], rgb[2] = fromLinear.Transform(fromXYZ.Transform(x, y, z))
	}
}

// iccToSRGB uses the perceptual intent and clips to the gamut, as browsers do. Like them it ignores a profile whose
// channels do not match the image's, which converters leave behind.
func iccToSRGB(data []byte, m image.Image) (transform colorTransform, err error) {
	defer func() { // the library trusts a profile's tables
		if recover() != nil {
			transform, err = nil, errColorProfile
		}
	}()
	if !iccTagsFit(data) {
		return nil, errColorProfile
	}
	profile, err := icc.DecodeProfile(bytes.NewReader(data))
	if err != nil {
		return nil, errColorProfile
	}
	_, isCMYK := m.(*image.CMYK)
	channels := len(profile.Header.DataColorSpace.BlackPoint())
	if isCMYK != (channels == 4) || channels == 1 && !isGray(m) || profile.IsSRGB() {
		return nil, nil
	}
	const blackPointCompensation, clamp, mapGamut, optimize = true, true, false, true
	stages, err := profile.CreateTransformerToSRGB(icc.PerceptualRenderingIntent, blackPointCompensation, channels, clamp, mapGamut, optimize)
	if err != nil {
		return nil, errColorProfile
	}
	transform = func(samples, rgb *[4]float64) {
		if channels == 3 {
			rgb[0], rgb[1], rgb[2] = stages.Transform(samples[0], samples[1], samples[2])
		} else {
			stages.TransformGeneral(rgb[:], samples[:])
		}
	}
	for corner := range 16 { // a table that is too short fails here, under recover, and not later in apply
		var samples, rgb [4]float64
		for i := range samples {
			samples[i] = float64(corner >> i & 1)
		}
		transform(&samples, &rgb)
	}
	return transform, nil
}

// iccTagsFit reports whether a profile's tags and curves stay inside it. The library allocates what they claim.
func iccTagsFit(data []byte) bool {
	const tableAt, entryBytes, maxTags = 132, 12, 100 // Little CMS reads no more
	size := int64(len(data))
	if size < tableAt {
		return false
	}
	tableEnd := tableAt + entryBytes*int64(be.Uint32(data[tableAt-4:]))
	if tableEnd > min(size, tableAt+entryBytes*maxTags) {
		return false
	}
	for entry := range slices.Chunk(data[tableAt:tableEnd], entryBytes) {
		start, length := int64(be.Uint32(entry[4:])), int64(be.Uint32(entry[8:]))
		if start+length > size || !iccCurvesFit(data[start:start+length]) {
			return false
		}
	}
	return true
}

// iccCurvesFit checks a tag that is a curve, and the curves in a tag of the type mAB or mBA.
func iccCurvesFit(tag []byte) bool {
	if !slices.Contains([]string{"curv", "mAB ", "mBA "}, string(tag[:min(4, len(tag))])) {
		return true
	}
	for found := true; found; {
		_, tag, found = bytes.Cut(tag, []byte("curv"))
		if len(tag) >= 8 && 2*int64(be.Uint32(tag[4:])) > int64(len(tag)-8) { // 4 reserved bytes, and the number of points
			return false
		}
	}
	return true
}

// isGray looks at the pixels, since gray with alpha is decoded as RGBA.
func isGray(m image.Image) bool {
	pixels := m.(image.RGBA64Image)
	bounds := m.Bounds()
	for y := bounds.Min.Y; y < bounds.Max.Y; y++ {
		for x := bounds.Min.X; x < bounds.Max.X; x++ {
			if c := pixels.RGBA64At(x, y); c.R != c.G || c.G != c.B {
				return false
			}
		}
	}
	return true
}

// apply converts a decoded image to 8-bit sRGB, in its own memory where that has the right size. Alpha is kept.
func (t colorTransform) apply(m image.Image) image.Image {
	if t == nil {
		return m
	}
	var out *image.NRGBA
	switch m := m.(type) {
	case *image.NRGBA:
		out = m
	case *image.RGBA:
		out = (*image.NRGBA)(m)
	case *image.CMYK:
		out = (*image.NRGBA)(m)
	default:
		out = image.NewNRGBA(m.Bounds())
	}
	var bands sync.WaitGroup
	rows := max(out.Rect.Dy()/runtime.GOMAXPROCS(0), 256)
	for top := out.Rect.Min.Y; top < out.Rect.Max.Y; top += rows {
		band := image.Rect(out.Rect.Min.X, top, out.Rect.Max.X, min(top+rows, out.Rect.Max.Y))
		bands.Go(func() { t.applyToBand(out, m, band) })
	}
	bands.Wait()
	return out
}

func (t colorTransform) applyToBand(out *image.NRGBA, m image.Image, band image.Rectangle) {
	// A transform takes about 200 ns, and a photo repeats its colors, so recent ones are cached.
	const cacheBits = 16
	cache := make([]struct {
		samples [4]uint16
		color   color.NRGBA // transparent until it is set
	}, 1<<cacheBits)
	var in, rgb [4]float64
	toByte := func(v float64) uint8 { return uint8(min(max(v, 0), 1)*255 + 0.5) }
	for y := band.Min.Y; y < band.Max.Y; y++ {
		for x := band.Min.X; x < band.Max.X; x++ {
			samples, alpha := samplesAt(m, x, y)
			key := uint64(samples[0])<<48 | uint64(samples[1])<<32 | uint64(samples[2])<<16 | uint64(samples[3])
			entry := &cache[key*0x9e3779b97f4a7c15>>(64-cacheBits)]
			if entry.color.A == 0 || entry.samples != samples {
				for i, v := range samples {
					in[i] = float64(v) / 0xffff
				}
				t(&in, &rgb)
				entry.samples = samples
				entry.color = color.NRGBA{toByte(rgb[0]), toByte(rgb[1]), toByte(rgb[2]), 0xff}
			}
			out.SetNRGBA(x, y, color.NRGBA{entry.color.R, entry.color.G, entry.color.B, alpha})
		}
	}
}

// samplesAt is a pixel's RGB or CMYK in 16 bits, not premultiplied.
func samplesAt(m image.Image, x, y int) (samples [4]uint16, alpha uint8) {
	const to16Bits = 0x101
	switch m := m.(type) {
	case *image.CMYK:
		c := m.CMYKAt(x, y)
		return [4]uint16{to16Bits * uint16(c.C), to16Bits * uint16(c.M), to16Bits * uint16(c.Y), to16Bits * uint16(c.K)}, 0xff
	case *image.NRGBA:
		c := m.NRGBAAt(x, y)
		return [4]uint16{to16Bits * uint16(c.R), to16Bits * uint16(c.G), to16Bits * uint16(c.B)}, c.A
	}
	c := m.(image.RGBA64Image).RGBA64At(x, y)
	straight := func(v uint16) uint16 { return uint16(min(uint32(v)*0xffff/max(uint32(c.A), 1), 0xffff)) }
	return [4]uint16{straight(c.R), straight(c.G), straight(c.B)}, uint8(c.A >> 8)
}
