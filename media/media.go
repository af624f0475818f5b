// Package media reads and writes pictures, sound and video.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package media

import (
	"context"
	"errors"
	"fmt"
	"image"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/reel/reel/internal/atomicfile"
)

// Video is frames of one size, sound, or both.
type Video struct {
	Frames int
	Size   image.Point
	// Next gives the frames in turn. It may wait for one to be made.
	Next  func() (image.Image, error)
	FPS   float64
	Audio *Audio
	// Parameters is text that every file stores, and that ReadParameters gives back.
	Parameters string
}

// VideoOf is a clip whose frames exist.
func VideoOf(frames []image.Image, fps float64, sound *Audio) Video {
	clip := Video{Frames: len(frames), FPS: fps, Audio: sound}
	if len(frames) > 0 {
		clip.Size = frames[0].Bounds().Size()
	}
	next := 0
	clip.Next = func() (image.Image, error) {
		if next++; frames[next-1].Bounds().Size() != clip.Size {
			return nil, fmt.Errorf("frame %d has another size than the first", next-1)
		}
		return frames[next-1], nil
	}
	return clip
}

// Kind is what an output holds.
type Kind int

// The kinds of output.
const (
	KindVideo    Kind = iota // any number of frames in one file, with the sound in or beside it
	KindImage                // one frame
	KindSequence             // a file for each frame, and one for the sound
	KindAudio
)

// Output is a path whose name has been understood.
type Output struct {
	Kind  Kind
	First int // the number of a sequence's first file, or of the first of several results
	// BeforeCommit, if set, is called when the files are whole and before any gets its name. An error abandons them.
	BeforeCommit func() error

	path   string
	format format
}

// format is how one kind of file is written.
type format struct {
	kind      Kind
	write     func(context.Context, *os.File, Video) error
	encoders  []string // of ffmpeg
	evenSides bool
	silent    bool // its sound goes in a WAV beside it
}

var formats = map[string]format{
	".mp4":  {kind: KindVideo, write: writeMP4, evenSides: true},
	".webm": {kind: KindVideo, write: writeWebM, evenSides: true, encoders: []string{"libvpx-vp9", "libopus"}},
	".avi":  {kind: KindVideo, write: writeAVI},
	".gif":  {kind: KindVideo, write: writeGIF, silent: true, encoders: []string{"gif"}},
	".webp": {kind: KindVideo, write: writeWebP, silent: true, encoders: []string{"libwebp"}},
	".png":  {kind: KindImage, write: writePNG, silent: true},
	".jpg":  {kind: KindImage, write: writeJPEG, silent: true},
	".jpeg": {kind: KindImage, write: writeJPEG, silent: true},
	".wav":  {kind: KindAudio, write: writeSound},
}

// In a sequence's name %d or %04d is the frame's number, and %% a percent sign.
var verbs = regexp.MustCompile(`%%|%(0\d)?d`)

func (o *Output) extension() string { return strings.ToLower(filepath.Ext(o.path)) }

// ParseOutput tells the format from the extension, in any letter case.
func ParseOutput(path string) (*Output, error) {
	o := &Output{path: path}
	if o.format = formats[o.extension()]; o.format.write == nil {
		return nil, errors.New("end the name with .mp4, .webm, .avi, .gif, .webp, .png, .jpg or .wav")
	}
	if o.Kind = o.format.kind; o.format.silent && o.FrameName(0) != o.FrameName(1) {
		o.Kind = KindSequence
	}
	return o, nil
}

// Result is the path for result i of n, each of that many frames: name_0.png and so on, counted from First. Single
// pictures take a pattern's number instead. Clips keep it for their frames, as in frame_%04d_0.png.
func (o *Output) Result(i, n, frames int) string {
	switch extension := filepath.Ext(o.path); {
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

// AudioName is the file beside a format that holds no sound: frame.wav for frame_%04d.png, clip.wav for clip.gif.
func (o *Output) AudioName() string {
	if o.Kind != KindSequence {
		return strings.TrimSuffix(o.path, filepath.Ext(o.path)) + ".wav"
	}
	folder, name := filepath.Split(o.fillIn(func(string) string { return "" }))
	if name = strings.Trim(strings.TrimSuffix(name, filepath.Ext(name)), "_-. "); name == "" {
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

// Paths are all the files that Save writes for such a clip.
func (o *Output) Paths(c Contents) []string {
	paths := o.FramePaths(c.Frames)
	if c.Audio && o.soundBeside() {
		paths = append(paths, o.AudioName())
	}
	return paths
}

func (o *Output) soundBeside() bool { return o.format.silent && o.Kind != KindImage }

// Contents describes a clip, which need not exist yet.
type Contents struct {
	Frames, Width, Height int
	Audio                 bool
	FPS                   float64 // 0 if it is not known yet
}

// Contents describes the clip.
func (c Video) Contents() Contents {
	return Contents{Frames: c.Frames, Width: c.Size.X, Height: c.Size.Y, Audio: c.Audio != nil, FPS: c.FPS}
}

// Check says whether such a clip could be saved, and returns a notice if it would not be as users expect.
func (o *Output) Check(ctx context.Context, c Contents) (notice string, err error) {
	paths := []string{o.path}
	switch {
	case o.Kind == KindAudio && !c.Audio:
		return "", errors.New("there is no sound to put in it; that takes an audio VAE and more than one frame")
	case o.Kind != KindAudio && c.Frames == 0:
		return "", errors.New("there are no frames to put in it")
	case o.Kind == KindImage && c.Frames > 1:
		return "", fmt.Errorf("one picture cannot hold %d frames; ask for one frame, or name an .mp4 or frame_%%04d.png", c.Frames)
	case o.First < 0:
		return "", fmt.Errorf("files cannot be numbered from %d", o.First)
	case o.format.evenSides && (c.Width%2 != 0 || c.Height%2 != 0):
		return "", fmt.Errorf("this format needs even sides, not %dx%d", c.Width, c.Height)
	case o.extension() == ".gif" && o.Kind == KindVideo && c.Frames > 1 && c.FPS > maxGIFRate:
		return "", fmt.Errorf("players slow a GIF of over %d frames a second down; name an .mp4 or .webp", maxGIFRate)
	case o.extension() == ".mp4":
		if missing := checkFFmpeg(ctx, mp4Encoders...); missing != nil {
			size := c.Frames * rawFrameBytes(c.Width, c.Height)
			if size > maxRawBytes {
				return "", fmt.Errorf("%w, and without it this MP4 would pass 4 GB; install ffmpeg or write frame_%%04d.png", missing)
			}
			notice = fmt.Sprintf("%v, so the MP4 is uncompressed (%.0f MB); install ffmpeg for a small one", missing, float64(size)/1e6)
		}
	case o.Kind == KindSequence:
		paths = []string{o.FrameName(0), o.FrameName(c.Frames - 1)}
	}
	if o.format.encoders != nil {
		if missing := checkFFmpeg(ctx, o.format.encoders...); missing != nil {
			return "", fmt.Errorf("%s is written by ffmpeg, and %w; install one, or name an .mp4, .avi, .png or .jpg", o.extension(), missing)
		}
	}
	if c.Audio && o.soundBeside() {
		paths = append(paths, o.AudioName())
	}
	for _, path := range paths {
		if err := atomicfile.Check(path); err != nil {
			return "", fmt.Errorf("%w; choose another name or folder", err)
		}
	}
	return notice, nil
}

// Save writes the clip. No file appears, or is replaced, unless all could be written.
func (o *Output) Save(ctx context.Context, clip Video) error {
	if _, err := o.Check(ctx, clip.Contents()); err != nil {
		return err
	}
	var files atomicfile.Batch
	defer files.Abandon()
	if err := o.write(ctx, &files, clip); err != nil {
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

func (o *Output) write(ctx context.Context, files *atomicfile.Batch, clip Video) error {
	clip.Parameters = shortened(clip.Parameters, maxParameters)
	if o.Kind == KindSequence || clip.Frames == 1 && o.format.silent {
		clip.FPS = 1 // a still has none
	}
	if o.Kind == KindVideo && !(clip.FPS >= 0.01 && clip.FPS <= 1000) {
		return fmt.Errorf("%v is no frame rate", clip.FPS)
	}
	paths := o.FramePaths(clip.Frames)
	if o.Kind == KindSequence {
		clip.Frames = 1
	}
	for _, path := range paths {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := files.Fill(path, func(file *os.File) error { return o.format.write(ctx, file, clip) }); err != nil {
			return err
		}
	}
	if clip.Audio == nil || !o.soundBeside() {
		return nil
	}
	return files.Fill(o.AudioName(), func(file *os.File) error { return writeSound(ctx, file, clip) })
}

func writeSound(_ context.Context, file *os.File, clip Video) error {
	return clip.Audio.writeWAV(file, clip.Parameters)
}
