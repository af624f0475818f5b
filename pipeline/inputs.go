package pipeline

import (
	"cmp"
	"context"
	"image"
	"time"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/input"
)

const maxAudioSeconds = 300

// InputReader reads the inputs of one request within a cap on memory, which it checks before it decodes each.
// The zero value is held only to what the system or the container has available.
//
// What it returns remembers its file's path and SHA-256, for the Settings of the results that are made from it.
type InputReader struct {
	MaxRAM int64 // as in Config

	held int // bytes of the inputs so far
}

// next returns a reader that may use the memory that is left.
func (r *InputReader) next(ctx context.Context) (input.Reader, error) {
	if err := ended(ctx); err != nil {
		return input.Reader{}, err
	}
	left, err := executor.RoomForInputs(int(r.MaxRAM), r.held)
	if err != nil {
		return input.Reader{}, fault.Errorf(ErrDevice, "cannot tell how much of the host's memory is free: %w", err)
	}
	return input.Reader{MaxBytes: left}, nil
}

// ReadPicture is InputReader.Image with no cap.
func ReadPicture(path string) (image.Image, error) {
	return new(InputReader).Image(context.Background(), path)
}

// Image reads a PNG, JPEG, WebP, AVIF, HEIC, BMP, TIFF or GIF, whatever its extension, upright and in sRGB.
// HEIC needs ffmpeg, and so does AVIF unless the program was built with the tag nodynamic.
func (r *InputReader) Image(ctx context.Context, path string) (image.Image, error) {
	reader, err := r.next(ctx)
	if err != nil {
		return nil, err
	}
	m, err := reader.Image(ctx, path)
	if err != nil {
		return nil, err
	}
	decoded, _ := input.Unwrap(m)
	r.held += media.FootprintOf(decoded).Held
	return m, nil
}

// ReadSound reads up to the first five minutes of a file's audio. All but WAV needs ffmpeg.
func ReadSound(ctx context.Context, path string) (*Sound, error) {
	return new(InputReader).Audio(ctx, path, maxAudioSeconds)
}

// Audio is ReadSound for up to that many seconds.
func (r *InputReader) Audio(ctx context.Context, path string, seconds float64) (*Sound, error) {
	if !(seconds > 0) {
		return nil, fault.Errorf(ErrRequest, "%v seconds of audio cannot be read; use a positive number", seconds)
	}
	reader, err := r.next(ctx)
	if err != nil {
		return nil, err
	}
	atMost := time.Duration(min(seconds, maxChainedFrames/minFPS) * float64(time.Second))
	decoded, origin, err := reader.Audio(ctx, path, atMost)
	if err != nil {
		return nil, err
	}
	audio := soundOf(decoded)
	audio.path, audio.sha256 = origin.Path, origin.SHA256
	r.held += audio.bytes()
	return audio, nil
}

// Video is an input video. Its frames are decoded while a job needs them and are not kept, so its files must stay as they
// are until the last result that is made from it has been decoded. Several requests may share it.
type Video struct{ source *input.Video }

// ReadVideo opens a video, a folder of frames, or a pattern such as frame_%04d.png. A video needs ffmpeg. Frames have no
// rate of their own, and their audio is a folder's only WAV, or frame.wav beside that pattern.
func ReadVideo(ctx context.Context, path string) (*Video, error) {
	return new(InputReader).Video(ctx, path)
}

// Video is ReadVideo within the cap.
func (r *InputReader) Video(ctx context.Context, path string) (*Video, error) {
	reader, err := r.next(ctx)
	if err != nil {
		return nil, err
	}
	source, err := reader.Video(ctx, path)
	if err != nil {
		return nil, err
	}
	return &Video{source}, nil
}

// Video makes an input of the clip's frames and audio, which must then stay as they are.
func (c *Clip) Video() (*Video, error) {
	if c == nil {
		return nil, fault.Errorf(ErrRequest, "the Clip is nil")
	}
	source, err := input.VideoOf(c.Frames, c.FPS, c.Sound.forMedia())
	if err := cmp.Or(err, c.Sound.check()); err != nil {
		return nil, err
	}
	return &Video{source}, nil
}

// ReadClipEnd reads up to that many of a video's last frames, with their audio, for Request.Continue. It needs ffmpeg.
func ReadClipEnd(ctx context.Context, path string, frames int) (*Clip, error) {
	return new(InputReader).VideoEnd(ctx, path, frames)
}

// VideoEnd is ReadClipEnd within the cap.
func (r *InputReader) VideoEnd(ctx context.Context, path string, frames int) (*Clip, error) {
	if frames < 1 || frames >= maxFrames {
		return nil, fault.Errorf(ErrRequest, "the number of frames to continue from is %d; use 1 to %d", frames, maxFrames-1)
	}
	reader, err := r.next(ctx)
	if err != nil {
		return nil, err
	}
	end, origin, err := reader.VideoEnd(ctx, path, frames)
	if err != nil {
		return nil, err
	}
	video := &Clip{Frames: end.Frames, FPS: end.FPS, Sound: soundOf(end.Audio), origin: origin}
	r.held += len(video.Frames)*media.FootprintOf(video.Frames[0]).Held + video.Sound.bytes()
	return video, nil
}
