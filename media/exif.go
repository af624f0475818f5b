package media

import (
	"encoding/binary"
	"slices"
)

// Tags of TIFF 6.0 and EXIF 2.3.
const (
	tagInteropIndex = 1
	tagCompression  = 259
	tagPhotometric  = 262
	tagOrientation  = 274
	tagExtraSamples = 338
	tagExif         = 34665
	tagICCProfile   = 34675
	tagUserComment  = 37510
	tagColorSpace   = 40961
	tagInterop      = 40965
)

const exifPrefix = "Exif\x00\x00"

// exifOf finds an image's EXIF data, which is laid out as a TIFF file. It is empty if there is none.
func exifOf(file span, format string) span {
	exif := cut(file, 0, 0)
	switch format {
	case "TIFF":
		exif = file
	case "PNG":
		exif = find(pngChunks(file), "eXIf")
	case "WebP":
		exif = find(riffChunks(after(file, 12)), "EXIF")
	case "JPEG":
		for marker, segment := range jpegSegments(file) {
			if marker == "\xe1" && hasAt(segment, 0, exifPrefix) {
				exif = segment
				break
			}
		}
	}
	if hasAt(exif, 0, exifPrefix) { // JPEG must have it, and some programs write it everywhere
		return after(exif, int64(len(exifPrefix)))
	}
	return exif
}

// directory is a table of TIFF tags. An entry has 12 bytes: tag, type, count, and the value or its offset.
type directory struct {
	tiff  span
	order interface {
		binary.ByteOrder
		binary.AppendByteOrder
	}
	entries map[uint16][]byte
}

func firstDirectory(tiff span) directory {
	d := directory{tiff: tiff, order: be}
	header := peek(tiff, 0, 8)
	if len(header) < 8 {
		return d
	}
	if header[0] == 'I' {
		d.order = le
	}
	return d.at(int64(d.order.Uint32(header[4:])))
}

func (d directory) at(offset int64) directory {
	d.entries = map[uint16][]byte{}
	if count := peek(d.tiff, offset, 2); len(count) == 2 && offset > 0 {
		for entry := range slices.Chunk(peek(d.tiff, offset+2, 12*int64(d.order.Uint16(count))), 12) {
			if len(entry) == 12 {
				d.entries[d.order.Uint16(entry)] = entry
			}
		}
	}
	return d
}

const typeShort = 3

// number is 0 for a missing tag.
func (d directory) number(tag uint16) int64 {
	entry := d.entries[tag]
	switch {
	case entry == nil:
		return 0
	case d.order.Uint16(entry[2:]) == typeShort:
		return int64(d.order.Uint16(entry[8:]))
	default:
		return int64(d.order.Uint32(entry[8:]))
	}
}

// bytes returns up to limit bytes of a tag whose values have one byte each, or nil for a missing tag.
func (d directory) bytes(tag uint16, limit int64) []byte {
	entry := d.entries[tag]
	if entry == nil {
		return nil
	}
	count := int64(d.order.Uint32(entry[4:]))
	if count <= 4 {
		return entry[8:][:min(count, limit)]
	}
	return peek(d.tiff, int64(d.order.Uint32(entry[8:])), min(count, limit))
}

func (d directory) setShort(tag, value uint16) {
	entry := d.order.AppendUint16(nil, tag)
	entry = d.order.AppendUint16(entry, typeShort)
	entry = d.order.AppendUint32(entry, 1) // the count
	d.entries[tag] = append(d.order.AppendUint16(entry, value), 0, 0)
}
