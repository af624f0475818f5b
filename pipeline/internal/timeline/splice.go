package timeline

import (
	"math"
	"slices"

	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
)

// Splice says where an edit's latents lie in its source, and which parts of the result are decoded from them. All else is
// the source's, since no VAE gives its input back exactly. Its JSON is part of a latents file.
type Splice struct {
	Offset int `json:"offset"` // the source's frame at which the latents begin
	// The decoded frames are those from From up to To. With Cells, only the cells that are 1 are taken of them.
	From  int       `json:"from"`
	To    int       `json:"to"`
	Cells []float32 `json:"-"` // of each video token
	// The decoded audio is that between these seconds of the source.
	AudioFrom float64 `json:"audio_from"`
	AudioTo   float64 `json:"audio_to"`
}

// HasVideo reports whether any frame is decoded.
func (s *Splice) HasVideo() bool { return s.From < s.To }

// HasAudio reports whether any audio is decoded. It is false for nil.
func (s *Splice) HasAudio() bool { return s != nil && s.AudioFrom < s.AudioTo }

// FrameAt is the first frame that begins at a time or after it. A time as a user has rounded it counts as the frame's.
func FrameAt(seconds, fps float64) int { return int(math.Ceil(seconds*fps - 0.05)) }

// LatentFrames gives the range of them to denoise, in a source of that many frames. Those are the ones that lie wholly
// in the decoded frames, so that the result leaves the source and returns to it without a jump. If there is none, they
// are the ones that it touches, and whole is false.
func (s *Splice) LatentFrames(t models.Timing, frames int) (from, to int, whole bool) {
	first, last := s.From-s.Offset, s.To-1-s.Offset
	if first > 0 {
		from = t.LatentFrame(first-1) + 1
	}
	to = t.LatentFrame(last + 1)
	if s.To >= frames { // the rest of the last one is padding
		to = t.LatentFrame(last) + 1
	}
	if from < to {
		return from, to, true
	}
	return t.LatentFrame(first), t.LatentFrame(last) + 1, false
}

// Masks is 1 for each token of the streams that is to be denoised, in a source of that many frames. A stream that
// keeps the source's audio whole gets nil, since that is an input of its own.
func (s *Splice) Masks(t models.Timing, streams []models.Stream, frames int, fps float64) [][]float32 {
	masks := make([][]float32, len(streams))
	video := streams[models.VideoStream]
	masks[models.VideoStream] = make([]float32, video.Tokens)
	if s.HasVideo() {
		from, to, _ := s.LatentFrames(t, frames)
		cells := video.Tokens / video.Grid[0]
		for i := from * cells; i < to*cells; i++ {
			masks[models.VideoStream][i] = 1
			if s.Cells != nil {
				masks[models.VideoStream][i] = s.Cells[i]
			}
		}
	}
	if !s.HasAudio() {
		return masks
	}
	audio := make([]float32, streams[models.AudioStream].Tokens)
	atOnce := len(audio) / streams[models.AudioStream].Grid[0] // tokens
	for i := range audio {
		at := float64(s.Offset)/fps + float64(i/atOnce)/t.AudioRate
		if at >= s.AudioFrom-1e-6 && at < s.AudioTo {
			audio[i] = 1
		}
	}
	masks[models.AudioStream] = audio
	return masks
}

// MixAudio gives the source's audio with the decoded part in it, faded in and out within that part against clicks.
// decoded begins at the Offset, and source has one or two channels.
func (s *Splice) MixAudio(source, decoded *media.Audio, fps float64) *media.Audio {
	const fade = 0.02 // seconds
	decoded = decoded.Stereo().Resampled(source.Rate)
	mixed := *source
	mixed.Samples = slices.Clone(source.Samples)
	rate, length := float64(source.Rate), len(source.Samples)/source.Channels
	offset := int(math.Round(float64(s.Offset) / fps * rate))
	from := max(int(math.Ceil(s.AudioFrom*rate)), offset)
	to := min(int(min(s.AudioTo*rate, float64(length))), offset+len(decoded.Samples)/2)
	for i := from; i < to; i++ {
		weight := 1.0
		if from > 0 {
			weight = min(weight, float64(i+1-from)/(fade*rate))
		}
		if to < length {
			weight = min(weight, float64(to-i)/(fade*rate))
		}
		pair := [2]float32(decoded.Samples[2*(i-offset):])
		if source.Channels == 1 {
			pair[0] = (pair[0] + pair[1]) / 2
		}
		for c := range source.Channels {
			sample := &mixed.Samples[i*source.Channels+c]
			*sample += float32(weight) * (pair[c] - *sample)
		}
	}
	return &mixed
}
