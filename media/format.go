package media

import "regexp"

// signatures detect a file's format from its first bytes, in which a byte is matched as the rune of its value.
var signatures = []struct {
	format string
	start  *regexp.Regexp
}{
	{"PNG", starts(`\x89PNG\r\n\x1a\n`)},
	{"JPEG", starts(`\xff\xd8\xff`)},
	{"WebP", starts(`RIFF....WEBP`)},
	{"GIF", starts(`GIF8[79]a`)},
	{"BMP", starts(`BM.{12}[\x0c-\x7c]\0\0\0`)},
	{"Canon raw", starts(`II\*\0....CR|....ftypcrx `)},
	{"TIFF", starts(`II\*\0|MM\0\*`)},
	{"BigTIFF", starts(`II\+\0|MM\0\+`)},
	{"AVIF", starts(`....ftyp(avi[fs]|m[is]f1(....){1,5}avi[fs])`)},
	{"HEIC", starts(`....ftyp(he[iv][cxms]|m[is]f1)`)},
	{"JPEG XL", starts(`\xff\x0a|\0\0\0\x0cJXL `)},
	{"JPEG 2000", starts(`\xff\x4f\xff\x51|\0\0\0\x0cjP  `)},
	{"Photoshop", starts(`8BPS`)},
	{"OpenEXR", starts(`v/1\x01`)},
	{"MP4", starts(`....(ftyp|moov)`)},
	{"WebM", starts(`\x1aE\xdf\xa3`)},
	{"AVI", starts(`RIFF....AVI `)},
	{"WAV", starts(`RIFF....WAVE`)},
	{"FLAC", starts(`fLaC`)},
	{"Ogg", starts(`OggS\0`)},
	{"MP3", starts(`ID3[\x02-\x04]\0|\xff[\xfb\xf3]`)},
}

func starts(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?s)^(?:` + pattern + `)`) }

// formatOf is "" for a file of no known format.
func formatOf(file span) string {
	start := fromLatin1(peek(file, 0, 40))
	for _, s := range signatures {
		if s.start.MatchString(start) {
			return s.format
		}
	}
	return ""
}

func fromLatin1(data []byte) string {
	runes := make([]rune, len(data))
	for i, b := range data {
		runes[i] = rune(b)
	}
	return string(runes)
}
