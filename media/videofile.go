package media

import (
	"context"
	"errors"
	"fmt"
	"image"
	"io"
	"iter"
	"math"
	"slices"
	"strings"
	"time"
)

// maxVideoFrames is over 19 hours at 60 frames a second.
const maxVideoFrames = 1 << 22

// VideoFile is a video on disk, whose frames are decoded while they are read: a file, a sequence of images, or a still.
// Frames come at a constant rate, upright, in sRGB and with square pixels.
type VideoFile struct {
	Size     image.Point
	FPS      float64 // 0 for images, which have no rate
	Frames   int
	HasAudio bool
	// Deep, if the caller sets it, has an opaque video's frames decoded in 16 bits.
	Deep bool

	path     string
	sequence Sequence // has no frames for a file that ffmpeg reads
	reader   Reader

	input     []string // for ffmpeg
	start     float64  // the first frame's time, in seconds
	indexed   bool     // a seek lands on the key frame before its target
	transform colorTransform
}

// Video opens a file that ffmpeg reads, a Sequence, or a still as a video of one frame. It keeps no frames.
func (r Reader) Video(ctx context.Context, path string) (*VideoFile, error) {
	sequence, err := SequenceAt(path)
	if err != nil {
		return nil, err
	}
	v := &VideoFile{path: path, sequence: sequence, reader: r}
	if sequence.Frames == nil {
		if _, err := withFile(path, func(file span) (any, error) { return nil, v.probe(ctx, file) }); err != nil {
			return nil, err
		}
	}
	if v.sequence.Frames == nil {
		return v, nil
	}
	first, err := r.Image(ctx, v.sequence.Frames[0])
	if err != nil {
		return nil, err
	}
	v.Size, v.Frames, v.HasAudio = first.Bounds().Size(), len(v.sequence.Frames), sequence.Audio != ""
	return v, nil
}

// isStill is false for a GIF, and for a PNG that is animated.
func isStill(file span) bool {
	if formatOf(file) == "PNG" {
		return find(pngChunks(file), "acTL").Size() == 0
	}
	return slices.Contains([]string{"JPEG", "WebP", "BMP", "TIFF", "AVIF", "HEIC"}, formatOf(file))
}

// isAnimatedWebP reads the flag in the extended header.
func isAnimatedWebP(file span) bool {
	header := peek(file, 12, 9)
	return formatOf(file) == "WebP" && len(header) == 9 && string(header[:4]) == "VP8X" && header[8]&2 != 0
}

// hasCutSamples reports whether an MP4 ends within its media data. ffmpeg would take it for a shorter video.
func hasCutSamples(file span) bool {
	for at := int64(0); at < file.Size(); {
		name, length := mp4BoxAt(file, at)
		if length < 8 || length > file.Size()-at { // 0 runs to the end, and some cameras append other data
			return name == "mdat" && length >= 8
		}
		at += length
	}
	return false
}

func (v *VideoFile) probe(ctx context.Context, file span) error {
	if isAnimatedWebP(file) {
		return errors.New("an animated WebP is not read; convert it to MP4, or to a folder of frames")
	}
	if formatOf(file) == "MP4" && hasCutSamples(file) {
		return errors.New("it is cut off before its end; copy or download it again")
	}
	if isStill(file) {
		v.sequence.Frames = []string{v.path}
		return nil
	}
	v.input = videoInput(v.path, file)
	v.indexed = formatOf(file) == "MP4" || formatOf(file) == "WebM"
	size, stated, err := firstFrame(ctx, v.input)
	if errors.Is(err, errNoStream) {
		return errors.New("it holds no video")
	} else if err != nil {
		return err
	}
	if err := v.reader.check(4 * size.X * size.Y * decoderFrames); err != nil {
		return err
	}
	stored, err := listFrames(ctx, slices.Concat(v.input, words("-map 0:V:0 -c copy")), maxVideoFrames+1)
	if err != nil {
		return err
	}
	v.Size, v.FPS, v.start = size, usualRate(stored.times, stated), stored.start
	frames := math.Round((stored.times[len(stored.times)-1]-v.start)*v.FPS) + 1
	if !(frames <= maxVideoFrames) || len(stored.times) > maxVideoFrames {
		return fmt.Errorf("it has over %d frames; cut out the part that is needed", maxVideoFrames)
	}
	v.Frames = int(frames)
	if v.transform, err = videoColors(ctx, v.input); err != nil {
		return err
	}
	audio, err := v.decodeAudio(ctx, v.reader, 0.1)
	v.HasAudio = audio != nil
	return err
}

// Files lists all that the video is read from.
func (v *VideoFile) Files() []string {
	if v.sequence.Frames == nil {
		return []string{v.path}
	}
	return v.sequence.Files()
}

// FramesAt is the number of frames that the video has at another rate. Images are shown one a frame at any rate.
func (v *VideoFile) FramesAt(fps float64) int { return FramesAtRate(v.Frames, v.FPS, fps) }

// FramesAtRate is FramesAt for that many frames at their own rate, which may be 0.
func FramesAtRate(frames int, own, fps float64) int {
	if own == 0 {
		return frames
	}
	return max(int(math.Round(float64(frames)*fps/own)), 1)
}

// ReadFrames decodes count frames from first on, as the video is shown at that rate: frames are repeated or dropped,
// and never blended. Past the video's end its last frame is repeated. The caller may keep the frames, but not change them.
func (v *VideoFile) ReadFrames(ctx context.Context, fps float64, first, count int) iter.Seq2[image.Image, error] {
	return func(yield func(image.Image, error) bool) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		total := v.FramesAt(fps)
		first := min(first, total-1)
		wanted, given, stopped := min(count, total-first), 0, false
		var last image.Image
		emit := func(frame image.Image) {
			last = frame
			given++
			if stopped = !yield(frame, nil); stopped {
				stop()
			}
		}
		var err error
		if v.sequence.Frames != nil {
			err = v.readImages(ctx, first, wanted, emit)
		} else {
			err = v.decodeFrames(ctx, fps, first, wanted, emit)
		}
		for err == nil && !stopped && given < count {
			emit(last)
		}
		if err != nil && !stopped {
			yield(nil, err)
		}
	}
}

func (v *VideoFile) readImages(ctx context.Context, first, count int, emit func(image.Image)) error {
	for _, path := range v.sequence.Frames[first:][:count] {
		if err := ctx.Err(); err != nil {
			return err
		}
		frame, err := v.reader.Image(ctx, path)
		if err != nil {
			return err
		}
		if size := frame.Bounds().Size(); size != v.Size {
			return fmt.Errorf("%s is %dx%d, and the first frame %dx%d; give all frames one size", path, size.X, size.Y, v.Size.X, v.Size.Y)
		}
		emit(frame)
	}
	return nil
}

func (v *VideoFile) decodeFrames(ctx context.Context, fps float64, first, count int, emit func(image.Image)) error {
	// After fps the timestamps count frames. The last frame is held for a while, since its own duration may be short.
	const lead = 2 // seconds
	input, origin := v.input, "STARTPTS"
	if seek := float64(first)/fps - lead; seek > 0 && v.indexed {
		input = slices.Concat(words("-noaccurate_seek -ss %f", seek), input)
		origin = fmt.Sprintf("round((%.9f)/TB)", v.start)
	}
	raw := rawFrames(v.Size)
	if v.Deep {
		raw = strings.Replace(raw, "format=rgba", "format=rgba64be", 1)
	}
	args := words("-map 0:V:0 -vf setpts=PTS-%s,fps=%.9f,tpad=stop_mode=clone:stop=%d,trim=start_pts=%d,%s -frames:v %d -f rawvideo pipe:1",
		origin, fps, 1+int(2*fps/v.FPS), first, raw, count)
	decoded := 0
	err := readFFmpeg(ctx, slices.Concat(input, args), func(r io.Reader) error {
		for ; decoded < count && ctx.Err() == nil; decoded++ {
			frame, pixels := v.newFrame()
			if _, err := io.ReadFull(r, pixels); err != nil {
				return fmt.Errorf("frame %d of its %d cannot be decoded; it may be damaged or cut off", first+decoded, v.FramesAt(fps))
			}
			emit(v.transform.apply(frame))
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s: %w", v.path, err)
	}
	return err
}

func (v *VideoFile) newFrame() (image.Image, []byte) {
	if v.Deep {
		frame := image.NewRGBA64(image.Rectangle{Max: v.Size})
		return frame, frame.Pix
	}
	frame := image.NewNRGBA(image.Rectangle{Max: v.Size})
	return frame, frame.Pix
}

// ReadAudio decodes up to that many seconds, from the first frame's time on, within maxBytes of memory. It gives nil
// unless the video HasAudio.
func (v *VideoFile) ReadAudio(ctx context.Context, maxBytes int, seconds float64) (*Audio, error) {
	reader := Reader{MaxBytes: maxBytes}
	switch {
	case !v.HasAudio:
		return nil, nil
	case v.sequence.Audio != "":
		return reader.Audio(ctx, v.sequence.Audio, time.Duration(seconds*float64(time.Second)))
	}
	audio, err := v.decodeAudio(ctx, reader, seconds)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.path, err)
	}
	return audio, nil
}

func (v *VideoFile) decodeAudio(ctx context.Context, r Reader, seconds float64) (*Audio, error) {
	audio, err := r.decodeAudio(ctx, time.Duration(seconds*float64(time.Second)), slices.Concat(v.input, audioFrom(v.start)))
	if errors.Is(err, errNoStream) || err == nil && len(audio.Samples) == 0 {
		return nil, nil
	}
	return audio, err
}
