// Package media reads and writes images, audio and video.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package media

import (
	"context"
	"errors"
	"fmt"
	"image"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/reel/reel/internal/atomicfile"
)

// Video is frames of one size, audio, or both.
type Video struct {
	Frames int
	Size   image.Point
	// Next gives the frames in turn. It may wait for one to be made, and does not change those that it has given.
	Next  func() (image.Image, error)
	FPS   float64
	Audio *Audio
	// Parameters is text that every file stores, and that ReadParameters gives back.
	Parameters string

	// The Output sets these for its format's writer.
	encoding     Encoding
	uncompressed bool
}

// VideoOf returns a Video over frames that are already in memory.
func VideoOf(frames []image.Image, fps float64, audio *Audio) Video {
	video := Video{Frames: len(frames), FPS: fps, Audio: audio}
	if len(frames) > 0 {
		video.Size = frames[0].Bounds().Size()
	}
	next := 0
	video.Next = func() (image.Image, error) {
		i := next
		next++
		if frames[i].Bounds().Size() != video.Size {
			return nil, fmt.Errorf("frame %d has another size than the first", i)
		}
		return frames[i], nil
	}
	return video
}

// Kind is what an output holds.
type Kind int

// The kinds of output.
const (
	KindVideo    Kind = iota // any number of frames in one file, with the audio in or beside it
	KindImage                // one frame
	KindSequence             // a file for each frame, and one for the audio
	KindAudio
)

// Output is an output path, with the format that its name selects.
type Output struct {
	Kind  Kind
	First int // the number of a sequence's first file, or of the first of several results
	// BeforeCommit, if set, is called when the files are complete and before any gets its name. An error abandons them.
	BeforeCommit func() error

	path      string
	format    format
	encoding  Encoding
	isDefault bool // nothing of the encoding was asked for
}

// format is how one kind of file is written.
type format struct {
	kind      Kind
	write     func(context.Context, *os.File, Video) error
	encoders  []string // of ffmpeg, beside the codec's
	codecs    []string // the first is its default
	depths    []int    // unless it has codecs
	lossy     bool     // it has a quality
	evenSides bool
	silent    bool // its audio goes in a WAV beside it
}

var formats = map[string]format{
	".mp4":  {kind: KindVideo, write: writeMP4, evenSides: true, lossy: true, codecs: []string{h264, h265}, encoders: []string{"aac"}},
	".mov":  {kind: KindVideo, write: writeMOV, evenSides: true, lossy: true, codecs: []string{proRes, h264, h265}},
	".webm": {kind: KindVideo, write: writeWebM, evenSides: true, lossy: true, codecs: []string{vp9}, encoders: []string{"libopus"}},
	".avi":  {kind: KindVideo, write: writeAVI, lossy: true, depths: []int{8}},
	".gif":  {kind: KindVideo, write: writeGIF, silent: true, depths: []int{8}, encoders: []string{"gif"}},
	".webp": {kind: KindVideo, write: writeWebP, silent: true, lossy: true, depths: []int{8}, encoders: []string{"libwebp"}},
	".png":  {kind: KindImage, write: writePNG, silent: true, depths: []int{8, 16}},
	".jpg":  {kind: KindImage, write: writeJPEG, silent: true, lossy: true, depths: []int{8}},
	".jpeg": {kind: KindImage, write: writeJPEG, silent: true, lossy: true, depths: []int{8}},
	".wav":  {kind: KindAudio, write: writeAudio},
}

// In a sequence's name %d or %04d is the frame's number, and %% a percent sign.
var verbs = regexp.MustCompile(`%%|%(0\d)?d`)

func (o *Output) extension() string { return strings.ToLower(filepath.Ext(o.path)) }

// ParseOutput detects the format from the extension, in any letter case.
func ParseOutput(path string) (*Output, error) {
	o := &Output{path: path}
	o.format = formats[o.extension()]
	if o.format.write == nil {
		return nil, errors.New("end the name with .mp4, .mov, .webm, .avi, .gif, .webp, .png, .jpg or .wav")
	}
	o.Kind = o.format.kind
	if o.format.silent && o.FrameName(0) != o.FrameName(1) {
		o.Kind = KindSequence
	}
	return o, o.SetEncoding(Encoding{})
}

// Result returns the path for batch item i of n, each of that many frames: name_0.png and so on, counted from First.
// Single images use a pattern's number instead. Videos keep that for their frames, as in frame_%04d_0.png.
func (o *Output) Result(i, n, frames int) string {
	extension := filepath.Ext(o.path)
	switch {
	case n == 1:
		return o.path
	case o.Kind == KindSequence && frames == 1:
		return o.FrameName(i)
	default:
		return fmt.Sprintf("%s_%d%s", strings.TrimSuffix(o.path, extension), o.First+i, extension)
	}
}

func (o *Output) fillIn(number func(verb string) string) string {
	folder, name := filepath.Split(o.path)
	return folder + verbs.ReplaceAllStringFunc(name, func(verb string) string {
		if verb == "%%" {
			return "%"
		}
		return number(verb)
	})
}

// FrameName is the path of a sequence's frame, counted from 0.
func (o *Output) FrameName(i int) string {
	return o.fillIn(func(verb string) string { return fmt.Sprintf(verb, o.First+i) })
}

// AudioName is the file beside a format that holds no audio: frame.wav for frame_%04d.png, clip.wav for clip.gif.
func (o *Output) AudioName() string {
	if o.Kind != KindSequence {
		return strings.TrimSuffix(o.path, filepath.Ext(o.path)) + ".wav"
	}
	folder, name := filepath.Split(o.fillIn(func(string) string { return "" }))
	name = strings.Trim(strings.TrimSuffix(name, filepath.Ext(name)), "_-. ")
	if name == "" {
		name = "sound"
	}
	return folder + name + ".wav"
}

// FramePaths are the files that hold that many frames: one, unless this is a sequence.
func (o *Output) FramePaths(frames int) []string {
	if o.Kind != KindSequence {
		return []string{o.path}
	}
	paths := make([]string, frames)
	for i := range paths {
		paths[i] = o.FrameName(i)
	}
	return paths
}

// Paths are all the files that Save writes for such a video.
func (o *Output) Paths(c Contents) []string {
	paths := o.FramePaths(c.Frames)
	if c.Audio && o.audioBeside() {
		paths = append(paths, o.AudioName())
	}
	return paths
}

func (o *Output) audioBeside() bool { return o.format.silent && o.Kind != KindImage }

// Contents describes a video, which need not exist yet.
type Contents struct {
	Frames, Width, Height int
	Audio                 bool
	FPS                   float64 // 0 if it is not known yet
}

// Contents describes the video.
func (v Video) Contents() Contents {
	return Contents{Frames: v.Frames, Width: v.Size.X, Height: v.Size.Y, Audio: v.Audio != nil, FPS: v.FPS}
}

// mayBeUncompressed reports whether the output can do without ffmpeg, although it uses that if it is there.
func (o *Output) mayBeUncompressed() bool { return o.extension() == ".mp4" && o.isDefault }

// Check says whether such a video could be saved, and returns a notice if it would not be as users expect.
func (o *Output) Check(ctx context.Context, c Contents) (notice string, err error) {
	paths := []string{o.path}
	switch {
	case o.Kind == KindAudio && !c.Audio:
		return "", errors.New("there is no audio to put in it; that takes an audio VAE and more than one frame")
	case o.Kind != KindAudio && c.Frames == 0:
		return "", errors.New("there are no frames to put in it")
	case o.Kind == KindImage && c.Frames > 1:
		return "", fmt.Errorf("one image cannot hold %d frames; ask for one frame, or name an .mp4 or frame_%%04d.png", c.Frames)
	case o.First < 0:
		return "", fmt.Errorf("files cannot be numbered from %d", o.First)
	case o.format.evenSides && (c.Width%2 != 0 || c.Height%2 != 0):
		return "", fmt.Errorf("this format needs even sides, not %dx%d", c.Width, c.Height)
	case o.extension() == ".gif" && o.Kind == KindVideo && c.Frames > 1 && c.FPS > maxGIFRate:
		return "", fmt.Errorf("players slow a GIF of over %d frames a second down; name an .mp4 or .webp", maxGIFRate)
	case o.mayBeUncompressed():
		if missing := checkFFmpeg(ctx, o.encoders()...); missing != nil {
			size := c.Frames * rawFrameBytes(c.Width, c.Height)
			if size > maxRawBytes {
				return "", fmt.Errorf("%w, and without it this MP4 would pass 4 GB; install ffmpeg or write frame_%%04d.png", missing)
			}
			notice = fmt.Sprintf("%v, so the MP4 is uncompressed (%.0f MB); install ffmpeg for a small one", missing, math.Ceil(float64(size)/1e6))
		}
	case o.Kind == KindSequence:
		paths = []string{o.FrameName(0), o.FrameName(c.Frames - 1)}
	}
	if o.encoders() != nil && !o.mayBeUncompressed() {
		if missing := checkFFmpeg(ctx, o.encoders()...); missing != nil && !o.isDefault {
			return "", fmt.Errorf("this codec, quality or depth of %s needs ffmpeg, and %w; install one that has it", o.extension(), missing)
		} else if missing != nil {
			return "", fmt.Errorf("%s is written by ffmpeg, and %w; install one, or name an .mp4, .avi, .png or .jpg", o.extension(), missing)
		}
	}
	if c.Audio && o.audioBeside() {
		paths = append(paths, o.AudioName())
	}
	for _, path := range paths {
		if err := atomicfile.Check(path); err != nil {
			return "", fmt.Errorf("%w; choose another name or folder", err)
		}
	}
	return notice, nil
}

// Save writes the video. No file appears, or is replaced, unless all could be written.
func (o *Output) Save(ctx context.Context, video Video) error {
	if _, err := o.Check(ctx, video.Contents()); err != nil {
		return err
	}
	var files atomicfile.Batch
	defer files.Abandon()
	if err := o.write(ctx, &files, video); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if o.BeforeCommit != nil {
		if err := o.BeforeCommit(); err != nil {
			return err
		}
	}
	return files.Commit()
}

// VideoRate is the sample rate of every video's audio, which is also stereo, so that videos can be joined.
const VideoRate = 48000

func (o *Output) write(ctx context.Context, files *atomicfile.Batch, video Video) error {
	video.encoding = o.encoding
	video.uncompressed = o.mayBeUncompressed() && checkFFmpeg(ctx, o.encoders()...) != nil
	if video.Audio != nil && o.Kind != KindAudio {
		video.Audio = video.Audio.ForVideo()
	}
	video.Parameters = shortened(video.Parameters, maxParameters)
	if o.Kind == KindSequence || video.Frames == 1 && o.format.silent {
		video.FPS = 1 // a still has none
	}
	if o.Kind == KindVideo && !(video.FPS >= 0.01 && video.FPS <= 1000) {
		return fmt.Errorf("%v is no frame rate", video.FPS)
	}
	paths := o.FramePaths(video.Frames)
	if o.Kind == KindSequence {
		video.Frames = 1
	}
	if !o.keepsAlpha(video.Frames) {
		video.Next = flattened(video.Next)
	}
	for _, path := range paths {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := files.Fill(path, func(file *os.File) error { return o.format.write(ctx, file, video) }); err != nil {
			return err
		}
	}
	if video.Audio == nil || !o.audioBeside() {
		return nil
	}
	return files.Fill(o.AudioName(), func(file *os.File) error { return writeAudio(ctx, file, video) })
}

func writeAudio(_ context.Context, file *os.File, video Video) error {
	return video.Audio.writeWAV(file, video.Parameters)
}
