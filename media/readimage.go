package media

import (
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"io"
	"slices"
)

// Image reads PNG, JPEG, WebP, AVIF, HEIC, BMP, TIFF or GIF, upright and in sRGB. Of several frames or pages it gives
// the first. HEIC needs ffmpeg, and so does AVIF in a build without the tag nodynamic.
func (r Reader) Image(ctx context.Context, path string) (image.Image, error) {
	return withFile(path, func(file span) (image.Image, error) { return r.image(ctx, file) })
}

// ImageSize reads only the header of an image's file. The size is that before any rotation.
func ImageSize(data []byte) (image.Point, error) {
	header, err := readImageHeader(spanOf(data))
	return header.size, err
}

// imageHeader is what is known of an image before it is decoded.
type imageHeader struct {
	format      string
	size        image.Point
	orientation int64      // as EXIF numbers it
	decodeBytes int        // a bound on the memory that decoding takes
	heif        *heifImage // of HEIC and AVIF
}

func readImageHeader(file span) (imageHeader, error) {
	const known = "PNG, JPEG, WebP, AVIF, HEIC, BMP, TIFF or GIF"
	h := imageHeader{format: formatOf(file)}
	if file.Size() > maxImageBytes {
		return h, errors.New("the image's file is over 1 GiB; scale it down")
	}
	switch h.format {
	case "AVIF", "HEIC":
		heif, err := parseHEIF(file)
		if err != nil {
			return h, h.explain(err)
		}
		h.heif = heif
		h.size = heif.crop.Size()
		h.orientation = heif.orientation
		h.decodeBytes = heif.decodeBytes()
		return h, nil
	case "PNG", "JPEG", "WebP", "BMP", "TIFF", "GIF":
	case "":
		return h, errors.New("it is not an image in " + known)
	default:
		return h, fmt.Errorf("%s files are not read as images; convert it to %s", h.format, known)
	}
	config, err := imageConfig(file, h.format)
	if err == nil {
		err = checkSize(config.Width, config.Height)
	}
	if err != nil {
		return h, h.explain(err)
	}
	h.size = image.Pt(config.Width, config.Height)
	h.orientation = firstDirectory(exifOf(file, h.format)).number(tagOrientation)
	pixelBytes := 2 * 4.0 // the image, and as much again for strips, interlacing, planes or a canvas
	if h.format == "JPEG" {
		pixelBytes = jpegPixelBytes(file)
	} else if config.ColorModel == color.RGBA64Model || config.ColorModel == color.NRGBA64Model {
		pixelBytes = 2 * 8
	}
	h.decodeBytes = int(pixelBytes * float64(config.Width*config.Height))
	return h, nil
}

// jpegPixelBytes counts package jpeg's planes, and beside them RGBA or a progressive file's 32-bit coefficients.
func jpegPixelBytes(file span) float64 {
	for marker, segment := range jpegSegments(file) {
		if marker != "\xc0" && marker != "\xc1" && marker != "\xc2" {
			continue
		}
		blocks, most := 0, 1 // in an MCU: of all components, and of the finest
		for component := range slices.Chunk(peek(segment, 6, 12), 3) {
			if len(component) == 3 {
				own := int(component[1]>>4) * int(component[1]&15)
				blocks += own
				most = max(most, own)
			}
		}
		samples := float64(blocks) / float64(most)
		if marker == "\xc2" {
			return 5 * samples
		}
		return samples + 4
	}
	return 5 * 4
}

// explain turns a decoder's error into one that names a remedy.
func (h imageHeader) explain(err error) error {
	_, tooLarge := errors.AsType[sizeError](err)
	switch {
	case tooLarge || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, ErrNoFFmpeg):
		return fmt.Errorf("%s is decoded by ffmpeg: %w; install it, or save the image as JPEG or PNG", h.format, err)
	}
	return fmt.Errorf("this %s is damaged or of a rare kind (%w); save it again as PNG", h.format, err)
}

func (r Reader) image(ctx context.Context, file span) (image.Image, error) {
	h, err := readImageHeader(file)
	if err != nil {
		return nil, err
	}
	if err := r.check(h.decodeBytes); err != nil {
		return nil, err
	}
	defer reclaim(h.decodeBytes)
	stored, transform, err := h.decode(ctx, file)
	if err != nil {
		return nil, err
	}
	// A large image is kept compressed and decoded again on use. HEIF is not, because that second decoding must not
	// fail, and ffmpeg can.
	const smallImage = 4 << 20
	pixelBytes := FootprintOf(stored).Held
	if h.heif != nil || pixelBytes <= smallImage || int(file.Size()) > pixelBytes/2 {
		return h.turn(transform.apply(stored)), nil
	}
	if transform != nil {
		pixelBytes = 4 * h.size.X * h.size.Y
	}
	bounds := h.turn(stored).Bounds()
	data := peek(file, 0, file.Size())
	if int64(len(data)) != file.Size() {
		return nil, io.ErrUnexpectedEOF
	}
	decode := func() image.RGBA64Image {
		stored, transform, err := h.decode(context.Background(), spanOf(data))
		if err != nil {
			panic(err) // the same bytes have been decoded before
		}
		return h.turn(transform.apply(stored))
	}
	return &compressedImage{bounds: bounds, fileBytes: len(data), pixelBytes: pixelBytes, decodeBytes: h.decodeBytes, decode: decode}, nil
}

// decode returns the pixels as they are stored, and the transform from their colors to sRGB.
func (h imageHeader) decode(ctx context.Context, file span) (m image.Image, transform colorTransform, err error) {
	switch h.format {
	case "AVIF", "HEIC":
		m, err = decodeHEIF(ctx, file, h.heif)
	case "WebP":
		m, err = decodeWebP(file)
	case "TIFF":
		m, err = decodeTIFF(file)
	default:
		m, err = decodeRegistered(file)
	}
	switch {
	case err != nil:
		return nil, nil, h.explain(err)
	case h.heif == nil:
		transform, err = colorTransformOf(file, h.format, m)
	case len(h.heif.profile) > 0:
		transform, err = iccToSRGB(h.heif.profile, m)
	default:
		transform, err = h.heif.cicp.toSRGB()
	}
	return m, transform, err
}

func (h imageHeader) turn(m image.Image) image.RGBA64Image {
	pixels := m.(image.RGBA64Image) // which all of package image's types are
	if h.orientation >= 2 && h.orientation <= 8 {
		return upright{pixels, h.orientation}
	}
	return pixels
}
