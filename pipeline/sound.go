package pipeline

import (
	"cmp"
	"math"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
)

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
