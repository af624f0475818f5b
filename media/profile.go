package media

import (
	"bytes"
	"compress/zlib"
	"image"
	"io"
	"slices"
)

const maxProfileBytes = 16 << 20 // the largest press profiles have a few MiB

// colorTransformOf returns the transform to sRGB that an image file's color metadata asks for. m is its pixels, as
// stored.
func colorTransformOf(file span, format string, m image.Image) (colorTransform, error) {
	var profile []byte
	switch format {
	case "PNG":
		if code := peek(find(pngChunks(file), "cICP"), 0, 2); len(code) == 2 { // which takes precedence
			return cicp{code[0], code[1]}.toSRGB()
		}
		var err error
		profile, err = pngProfile(file)
		if err != nil {
			return nil, errColorProfile
		}
	case "JPEG":
		profile = jpegProfile(file)
	case "WebP":
		profile = peek(find(riffChunks(after(file, 12)), "ICCP"), 0, maxProfileBytes)
	case "TIFF":
		profile = firstDirectory(file).bytes(tagICCProfile, maxProfileBytes)
	case "BMP":
		profile = bmpProfile(file)
	case "GIF":
		profile = gifProfile(file)
	}
	if len(profile) > 0 {
		return iccToSRGB(profile, m)
	}
	if _, isCMYK := m.(*image.CMYK); !isCMYK && isAdobeRGB(exifOf(file, format)) {
		return adobeRGBToSRGB(), nil
	}
	return nil, nil
}

func pngProfile(file span) ([]byte, error) {
	chunk := find(pngChunks(file), "iCCP")
	if chunk.Size() == 0 {
		return nil, nil
	}
	nameBytes := bytes.IndexByte(peek(chunk, 0, 80), 0)
	r, err := zlib.NewReader(after(chunk, int64(nameBytes)+2))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, maxProfileBytes))
}

// jpegProfile joins the APP2 segments by their numbers.
func jpegProfile(file span) []byte {
	const prefix = "ICC_PROFILE\x00"
	var parts [256][]byte
	for marker, segment := range jpegSegments(file) {
		if marker != "\xe2" || !hasAt(segment, 0, prefix) {
			continue
		}
		if data := peek(segment, int64(len(prefix)), segment.Size()); len(data) > 2 { // its number, and their count
			parts[data[0]] = data[2:]
		}
	}
	return slices.Concat(parts[:]...)
}

// bmpProfile reads what a BITMAPV5HEADER embeds.
func bmpProfile(file span) []byte {
	const v5Bytes = 124
	info := after(file, 14)
	header := peek(info, 0, v5Bytes)
	if len(header) < v5Bytes || le.Uint32(header) < v5Bytes || string(header[56:60]) != "DEBM" {
		return nil
	}
	return peek(info, int64(le.Uint32(header[112:])), min(int64(le.Uint32(header[116:])), maxProfileBytes))
}

// gifProfile looks in the extensions before the first frame.
func gifProfile(file span) []byte {
	data := peek(file, 0, maxProfileBytes)
	at := 13
	if len(data) > at && data[10]&0x80 != 0 { // a global palette follows
		at += 3 << (data[10]&7 + 1)
	}
	for ; at < len(data) && data[at] == '!'; at++ {
		var content []byte
		for at += 2; at < len(data) && data[at] != 0; at += 1 + int(data[at]) {
			content = append(content, data[at+1:min(at+1+int(data[at]), len(data))]...)
		}
		if profile, ok := bytes.CutPrefix(content, []byte("ICCRGBG1012")); ok {
			return profile
		}
	}
	return nil
}

// isAdobeRGB recognizes the "option file" of DCF 2.0.
func isAdobeRGB(exif span) bool {
	const uncalibrated = 0xffff
	first := firstDirectory(exif)
	d := first.at(first.number(tagExif))
	index := d.at(d.number(tagInterop)).bytes(tagInteropIndex, 3)
	return d.number(tagColorSpace) == uncalibrated && string(index) == "R03"
}
