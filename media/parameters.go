package media

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/zlib"
	"errors"
	"hash/crc32"
	"html"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// This file reads and writes a Video's Parameters in each format. Files once written must stay readable, so a location
// may be added but never dropped. The functions that write return nil for an empty text.

const maxParameters = 3 << 20 // bytes

// ErrNotMedia is wrapped by ReadParameters' error for a file of another kind.
var ErrNotMedia = errors.New("it is not an image, video or audio file")

// ReadParameters gives the text that Save, sd-cli or AUTOMATIC1111 stored in a file, or "" if there is none.
func ReadParameters(path string) (string, error) { return withFile(path, readParameters) }

func readParameters(file span) (string, error) {
	switch format := formatOf(file); format {
	case "":
		return "", ErrNotMedia
	case "PNG":
		return cmp.Or(pngParameters(file), userComment(exifOf(file, format))), nil
	case "JPEG":
		return cmp.Or(userComment(exifOf(file, format)), jpegParameters(file)), nil
	case "WebP":
		return cmp.Or(userComment(exifOf(file, format)), xmpParameters(find(riffChunks(after(file, 12)), "XMP "))), nil
	case "GIF":
		return gifComment(file), nil
	case "MP4":
		return toText(stored(mp4Comment(file))), nil
	case "WebM":
		return toText(stored(webmComment(file))), nil
	case "AVI", "WAV":
		return riffComment(file), nil
	}
	return "", nil
}

// stored reads a metadata field, up to the longest text as UTF-16 plus a header.
func stored(s span) []byte { return peek(s, 0, 2*maxParameters+1024) }

// toText decodes UTF-8, or else Latin-1. PNG prescribes the second, and sd-cli writes the first.
func toText(data []byte) string {
	if utf8.Valid(data) {
		return string(data)
	}
	return fromLatin1(data)
}

// shortened returns the text as valid UTF-8 of at most that many bytes.
func shortened(text string, bytes int) string {
	text = strings.ToValidUTF8(text, "\ufffd")
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}

const keyword = "parameters\x00"

func pngText(text string) []byte {
	if text == "" {
		return nil
	}
	chunk := []byte("tEXt" + keyword)
	for _, r := range text {
		chunk = append(chunk, byte(r))
	}
	if toText(chunk[4+len(keyword):]) != text { // it is not Latin-1, or would be taken for UTF-8
		chunk = []byte("iTXt" + keyword + "\x00\x00\x00\x00" + text) // not compressed, no language, no translated keyword
	}
	length := be.AppendUint32(nil, uint32(len(chunk)-4))
	return be.AppendUint32(append(length, chunk...), crc32.ChecksumIEEE(chunk))
}

func pngParameters(file span) string {
	for name, chunk := range pngChunks(file) {
		if name != "tEXt" && name != "zTXt" && name != "iTXt" || !hasAt(chunk, 0, keyword) {
			continue
		}
		data := stored(after(chunk, int64(len(keyword))))
		compressed := name == "zTXt"
		switch {
		case name == "zTXt" && len(data) > 0:
			data = data[1:]
		case name == "iTXt" && len(data) > 2:
			fields := bytes.SplitN(data[2:], []byte{0}, 3)
			compressed = data[0] != 0
			data = fields[len(fields)-1]
		}
		if compressed {
			r, err := zlib.NewReader(bytes.NewReader(data))
			if err == nil {
				data, err = io.ReadAll(io.LimitReader(r, maxParameters))
			}
			if err != nil {
				continue
			}
		}
		return toText(data)
	}
	return ""
}

const unicodeComment = "UNICODE\x00"

// exifWithComment is big-endian, with the text in at most that many bytes of UTF-16.
func exifWithComment(text string, limit int) []byte {
	comment := []byte(unicodeComment)
	for _, r := range text {
		limit -= 2 * utf16.RuneLen(r)
		if limit < 0 {
			break
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			comment = be.AppendUint16(comment, unit)
		}
	}
	const typeLong, typeUndefined, directoryBytes = 4, 7, 18
	exif := []byte("MM\x00*\x00\x00\x00\x08")
	for _, entry := range []struct{ tag, kind, count int }{{tagExif, typeLong, 1}, {tagUserComment, typeUndefined, len(comment)}} {
		next := len(exif) + directoryBytes // each directory has one entry, which points just past it
		exif = be.AppendUint16(exif, 1)
		exif = be.AppendUint16(exif, uint16(entry.tag))
		exif = be.AppendUint16(exif, uint16(entry.kind))
		exif = be.AppendUint32(exif, uint32(entry.count))
		exif = be.AppendUint32(exif, uint32(next))
		exif = be.AppendUint32(exif, 0) // no directory follows in the chain
	}
	return append(exif, comment...)
}

func jpegExif(text string) []byte {
	if text == "" {
		return nil
	}
	segment := append([]byte(exifPrefix), exifWithComment(text, math.MaxUint16-64)...) // less the headers
	return append(be.AppendUint16([]byte{0xff, 0xe1}, uint16(2+len(segment))), segment...)
}

func userComment(exif span) string {
	d := firstDirectory(exif)
	d = d.at(d.number(tagExif))
	entry := d.entries[tagUserComment]
	if entry == nil {
		return ""
	}
	data := stored(cut(exif, d.number(tagUserComment), int64(d.order.Uint32(entry[4:]))))
	if len(data) <= len(unicodeComment) {
		return ""
	}
	code, data := string(data[:8]), data[8:]
	if code != unicodeComment {
		return toText(bytes.TrimRight(data, "\x00 ")) // cameras reserve room with these
	}
	order := d.order
	if data[0] == 0 { // AUTOMATIC1111's text is big-endian even where another program has rewritten the rest
		order = be
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

// jpegParameters reads sd-cli's comment.
func jpegParameters(file span) string {
	for marker, segment := range jpegSegments(file) {
		if marker == "\xfe" && hasAt(segment, 0, keyword) {
			return toText(bytes.TrimRight(stored(after(segment, int64(len(keyword)))), "\x00"))
		}
	}
	return ""
}

var xmpElement = regexp.MustCompile(`<sdcpp:parameters>([^<]*)<`)

// xmpParameters reads what sd-cli puts in a WebP.
func xmpParameters(xmp span) string {
	if match := xmpElement.FindSubmatch(stored(xmp)); match != nil {
		return html.UnescapeString(toText(match[1]))
	}
	return ""
}

// gifHeaderLength returns the length of the header, with the global palette.
func gifHeaderLength(file span) int64 {
	if flags := peek(file, 10, 1); len(flags) == 1 && flags[0]&0x80 != 0 {
		return 13 + 6<<(flags[0]&7)
	}
	return 13
}

const gifExtension, gifCommentLabel = 0x21, 0xfe

func gifCommentBlock(text string) []byte {
	block := []byte{gifExtension, gifCommentLabel}
	for chunk := range slices.Chunk([]byte(text), 255) {
		block = append(append(block, byte(len(chunk))), chunk...)
	}
	return append(block, 0)
}

// gifComment returns the first comment before the first frame.
func gifComment(file span) string {
	r := bufio.NewReader(cut(file, gifHeaderLength(file), 2*maxParameters))
	for {
		var start [2]byte
		if _, err := io.ReadFull(r, start[:]); err != nil || start[0] != gifExtension {
			return ""
		}
		var content bytes.Buffer
		for n, _ := r.ReadByte(); n > 0; n, _ = r.ReadByte() { // 0 at the file's end too
			_, _ = io.CopyN(&content, r, int64(n))
		}
		if start[1] == gifCommentLabel {
			return toText(content.Bytes())
		}
	}
}

func riffInfo(comment string) []byte {
	if comment == "" {
		return nil
	}
	return riffChunk("LIST", []byte("INFO"), riffChunk("ICMT", []byte(comment), []byte{0}))
}

func riffComment(file span) string {
	for name, list := range riffChunks(after(file, 12)) {
		if name == "LIST" && hasAt(list, 0, "INFO") {
			return toText(bytes.TrimSuffix(stored(find(riffChunks(after(list, 4)), "ICMT")), []byte{0}))
		}
	}
	return ""
}

// mp4UserData has the comment as iTunes and ffmpeg store it.
func mp4UserData(comment string) []byte {
	const utf8AnyLocale = "\x00\x00\x00\x01\x00\x00\x00\x00"
	return mp4Box("udta", mp4Box("meta", make([]byte, 4),
		mp4Box("hdlr", make([]byte, 8), []byte("mdirappl"), make([]byte, 9)),
		mp4Box("ilst", mp4Box("\xa9cmt", mp4Box("data", []byte(utf8AnyLocale+comment))))))
}

func mp4Comment(s span) span {
	for _, name := range []string{"moov", "udta", "meta", "ilst", "\xa9cmt", "data"} {
		s = find(mp4Boxes(s), name)
		if name == "meta" {
			s = after(s, 4) // its version and flags
		}
	}
	return after(s, 8)
}

func webmComment(file span) span {
	const segment, tags, simpleTag, tagName, tagString = "\x18\x53\x80\x67", "\x12\x54\xc3\x67", "\x67\xc8", "\x45\xa3", "\x44\x87"
	for _, tag := range ebmlElements(find(ebmlElements(find(ebmlElements(file), segment)), tags)) {
		for name, pair := range ebmlElements(tag) {
			if name == simpleTag && strings.EqualFold(string(peek(find(ebmlElements(pair), tagName), 0, 8)), "COMMENT") {
				return find(ebmlElements(pair), tagString)
			}
		}
	}
	return cut(file, 0, 0)
}
