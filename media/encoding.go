package media

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
)

// Encoding is how frames are compressed. The zero value gives each format's defaults.
type Encoding struct {
	Codec    string
	Quality  int // from 1 to 100
	BitDepth int // of a color channel
}

// codec is a way to compress video, with ffmpeg.
type codec struct {
	aliases []string
	encoder string
	depths  []int // the first is its default
	options func(Encoding) string
}

const h264, h265, vp9, proRes = "h264", "h265", "vp9", "prores"

var codecsByName = map[string]codec{
	h264: {[]string{"h.264", "x264", "libx264", "avc"}, "libx264", []int{8, 10}, func(e Encoding) string {
		return fmt.Sprintf("-preset veryfast -crf %d -pix_fmt %s", e.crf(17, 51), e.yuv420())
	}},
	// Apple's players take only the tag hvc1.
	h265: {[]string{"h.265", "x265", "libx265", "hevc"}, "libx265", []int{8, 10}, func(e Encoding) string {
		return fmt.Sprintf("-preset fast -crf %d -pix_fmt %s -tag:v hvc1 -x265-params log-level=error", e.crf(19, 51), e.yuv420())
	}},
	vp9: {[]string{"libvpx-vp9"}, "libvpx-vp9", []int{8, 10}, func(e Encoding) string {
		return fmt.Sprintf("-crf %d -b:v 0 -deadline good -cpu-used 5 -row-mt 1 -pix_fmt %s", e.crf(22, 63), e.yuv420())
	}},
	proRes: {[]string{"prores_ks"}, "prores_ks", []int{10}, func(e Encoding) string {
		profile := (cmp.Or(e.Quality, 80) - 1) / 20 // Proxy, LT, 422, HQ, 4444
		if profile == 4 {
			return "-profile:v 4 -vendor apl0 -pix_fmt yuv444p10le"
		}
		return fmt.Sprintf("-profile:v %d -vendor apl0 -pix_fmt yuv422p10le", profile)
	}},
}

// crf spreads the qualities over an encoder's rate factors from worst to 1. At 0 H.264 would be lossless, in a profile
// that few players have.
func (e Encoding) crf(usual, worst int) int {
	if e.Quality == 0 {
		return usual
	}
	return 1 + int(math.Round(float64((100-e.Quality)*(worst-1))/99))
}

func (e Encoding) yuv420() string {
	if e.BitDepth == 10 {
		return "yuv420p10le"
	}
	return "yuv420p"
}

// SetEncoding refuses what the output's format does not have, and fills in its codec and that codec's depth.
func (o *Output) SetEncoding(e Encoding) error {
	f, kind := o.format, o.extension()
	depths := f.depths
	if e.Codec != "" && f.codecs == nil {
		return fmt.Errorf("%s has no choice of codec; leave that out, or name an .mp4 or .mov", kind)
	}
	o.isDefault = e == Encoding{}
	if f.codecs != nil {
		typed := strings.ToLower(strings.TrimSpace(cmp.Or(e.Codec, f.codecs[0])))
		at := slices.IndexFunc(f.codecs, func(name string) bool { return name == typed || slices.Contains(codecsByName[name].aliases, typed) })
		if at < 0 {
			return fmt.Errorf("%s takes the codec %s, not %.40q; h264 and h265 go in .mp4 or .mov, prores in .mov, and vp9 in .webm",
				kind, strings.Join(f.codecs, " or "), e.Codec)
		}
		e.Codec = f.codecs[at]
		kind, depths = e.Codec, codecsByName[e.Codec].depths
		e.BitDepth = cmp.Or(e.BitDepth, depths[0])
	}
	switch {
	case e.Quality < 0 || e.Quality > 100:
		return fmt.Errorf("the quality is %d; use 1 to 100", e.Quality)
	case e.Quality != 0 && !f.lossy:
		return fmt.Errorf("%s has no quality to set; leave that out", o.extension())
	case e.BitDepth != 0 && !slices.Contains(depths, e.BitDepth):
		return fmt.Errorf("%s is not written with %d bits; .png takes 8 or 16, prores 10, and h264, h265 and vp9 take 8 or 10", kind, e.BitDepth)
	}
	o.encoding = e
	return nil
}

// IsDeep reports whether the output keeps more than 8 bits of a color channel.
func (o *Output) IsDeep() bool { return o.encoding.BitDepth > 8 }

// CheckReadable says whether Reader.Video will give back the frames and the audio that the output is to hold.
func (o *Output) CheckReadable() error {
	if o.Kind != KindVideo {
		return nil
	}
	if o.format.silent {
		return fmt.Errorf("%s keeps too little of a video for that; use .mp4 or .mov", o.extension())
	}
	if _, err := lookForFFmpeg(); err != nil {
		return fmt.Errorf("%w to read them; install it", err)
	}
	return nil
}

// encoders are those of ffmpeg that the output needs.
func (o *Output) encoders() []string {
	if o.format.codecs == nil {
		return o.format.encoders
	}
	return append([]string{codecsByName[o.encoding.Codec].encoder}, o.format.encoders...)
}

func (e Encoding) videoOptions() string {
	c := codecsByName[e.Codec]
	return "-c:v " + c.encoder + " " + c.options(e)
}

func writeMP4(ctx context.Context, file *os.File, video Video) error {
	if video.uncompressed {
		return writeRawMP4(ctx, file, video)
	}
	return encodeMovie(ctx, file, video, mp4Comment, "-c:a aac -b:a 192k "+video.encoding.videoOptions()+" -movflags +faststart -f mp4")
}

func writeWebM(ctx context.Context, file *os.File, video Video) error {
	return encodeMovie(ctx, file, video, webmComment, "-c:a libopus -b:a 160k "+video.encoding.videoOptions()+" -f webm")
}

// writeMOV adds the comment as an MP4 has it, since QuickTime's own holds only 64 KiB. With bitexact ffmpeg writes no
// user data of its own.
func writeMOV(ctx context.Context, file *os.File, video Video) error {
	comment := video.Parameters
	video.Parameters = ""
	err := encodeMovie(ctx, file, video, nil, "-c:a pcm_s16le "+video.encoding.videoOptions()+" -fflags +bitexact -movflags +write_colr -f mov")
	if err != nil {
		return err
	}
	return appendMP4Comment(file, comment)
}
