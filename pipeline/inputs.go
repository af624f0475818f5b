package pipeline

import (
	"cmp"
	"context"
	"image"
	"math"
	"slices"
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

// Sound is samples from -1 to 1, the channels of each instant side by side.
type Sound struct {
	SampleRate int
	Channels   int
	Samples    []float32

	speakers        uint32 // the channel mask of its file, or 0
	speakerChannels int    // that the mask is for
	path            string // that it was read from
	sha256          string // of that file, in hex
}

func soundOf(s *media.Audio) *Sound {
	if s == nil {
		return nil
	}
	return &Sound{SampleRate: s.Rate, Channels: s.Channels, Samples: s.Samples, speakers: s.Speakers, speakerChannels: s.Channels}
}

func (s *Sound) forMedia() *media.Audio {
	if s == nil {
		return nil
	}
	audio := &media.Audio{Rate: s.SampleRate, Channels: s.Channels, Samples: s.Samples}
	if s.Channels == s.speakerChannels { // a program may have mixed them anew
		audio.Speakers = s.speakers
	}
	return audio
}

// check lets nil pass.
func (s *Sound) check() error {
	const maxRate, maxChannels, loudest = 1 << 20, 64, 1 << 10
	if s == nil {
		return nil
	}
	if s.SampleRate < 1 || s.SampleRate > maxRate || s.Channels < 1 || s.Channels > maxChannels ||
		len(s.Samples) == 0 || len(s.Samples)%s.Channels != 0 {
		return fault.Errorf(ErrRequest, "%d samples in %d channels at %d Hz are no sound", len(s.Samples), s.Channels, s.SampleRate)
	}
	if at := slices.IndexFunc(s.Samples, func(v float32) bool { return !(max(v, -v) <= loudest) }); at >= 0 {
		return fault.Errorf(ErrRequest, "sample %d of a sound is %v; scale the samples to lie from -1 to 1", at, s.Samples[at])
	}
	return nil
}

func (s *Sound) seconds() float64 { return float64(len(s.Samples)/s.Channels) / float64(s.SampleRate) }

// during is the audio of some frames from a second on, in at most two channels. Past its end there is silence.
func (s *Sound) during(start float64, frames int, fps float64) *Sound {
	samples := func(seconds float64) int { return int(math.RoundToEven(seconds*float64(s.SampleRate))) * s.Channels }
	part := s.forMedia()
	part.Samples = make([]float32, max(samples(float64(frames)/fps), s.Channels))
	copy(part.Samples, s.Samples[min(samples(start), len(s.Samples)):])
	if part.NeedsDownmix() {
		part = part.Stereo()
	}
	return &Sound{SampleRate: part.Rate, Channels: part.Channels, Samples: part.Samples}
}

// silence is as long as any part that is taken of it.
func silence() *Sound { return &Sound{SampleRate: 48000, Channels: 2, Samples: make([]float32, 2)} }

// followedBy joins two sounds at the second one's rate, in stereo unless both are mono.
func (s *Sound) followedBy(next *Sound) *Sound {
	first, second := s.forMedia(), next.forMedia()
	if first.Channels != 1 || second.Channels != 1 {
		first, second = first.Stereo(), second.Stereo()
	}
	samples := slices.Concat(first.Resampled(second.Rate).Samples, second.Samples)
	return &Sound{SampleRate: second.Rate, Channels: second.Channels, Samples: samples}
}

// bytes is 0 for nil.
func (s *Sound) bytes() int {
	if s == nil {
		return 0
	}
	return 4 * cap(s.Samples)
}

// MaxAudioSeconds bounds how much of Audio the request can use, so that no more of a long file need be read.
// Set its length, its rate and its input videos first.
func (r Request) MaxAudioSeconds() float64 {
	const mostDefaultFrames, slowestDefaultFPS = 256, 8 // of any model
	const rounding = 32                                 // frames that a model may add to reach a valid length
	fps := r.FPS
	if !(fps > 0) && r.Continue != nil {
		fps = r.Continue.FPS
	}
	frames := r.Frames
	if v := cmp.Or(r.InitVideo, r.ControlVideo); v != nil && v.source != nil {
		fps = cmp.Or(fps, v.source.FPS)
		frames = cmp.Or(frames, v.source.FramesAt(cmp.Or(fps, slowestDefaultFPS)))
	}
	if !(fps > 0) {
		fps = slowestDefaultFPS
	}
	if r.Duration > 0 {
		return r.Duration + rounding/fps + 1
	}
	if frames < 1 {
		frames = mostDefaultFrames
	}
	return (float64(frames)+rounding)/fps + 1 // the second lets the notice tell that the audio was cut
}
