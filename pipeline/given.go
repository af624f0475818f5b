package pipeline

import (
	"cmp"
	"image"
	"math"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/input"
)

// This file decides where given pictures and sound go in the latents.

const maxKeyframes = 64

// keyframes lists a clip's given pictures, the first and the last included.
func (r *Request) keyframes() (all []Keyframe) {
	if r.Image != nil {
		all = append(all, Keyframe{Image: r.Image})
	}
	if all = append(all, r.Keyframes...); r.EndImage != nil {
		all = append(all, Keyframe{Image: r.EndImage, Frame: -1})
	}
	return all
}

func (r *Request) pictures() (all []image.Image) {
	if r.Continue != nil {
		all = slices.Clone(r.Continue.Frames)
	}
	for _, k := range r.keyframes() {
		all = append(all, k.Image)
	}
	return all
}

// checkGiven needs no size.
func (p *Pipeline) checkGiven(j *job) error {
	pictures := j.pictures()
	if j.Mask != nil {
		pictures = append(pictures, j.Mask)
	}
	if err := input.CheckImages(pictures...); err != nil {
		return err
	}
	switch name := p.files.Family.Name; {
	case p.animator == nil && (j.EndImage != nil || len(j.Keyframes) > 0 || j.Audio != nil || j.Continue != nil || j.ImageCRF != nil):
		return fault.Errorf(ErrRequest, "%s makes pictures; a last frame, keyframes, sound, a clip to continue and a CRF need a video model", name)
	case p.animator != nil && j.Mask != nil:
		return fault.Errorf(ErrRequest, "%s takes no mask; leave it out, or use a model of pictures", name)
	case j.Mask != nil && (j.Image == nil || j.Hires != nil):
		return fault.Errorf(ErrRequest, "a mask needs a picture to paint in, and no second stage, which would paint over the rest")
	case j.Continue != nil && len(j.Continue.Frames) == 0:
		return fault.Errorf(ErrRequest, "the clip to continue has no frames")
	case len(j.Keyframes) > maxKeyframes:
		return fault.Errorf(ErrRequest, "there are %d keyframes; use up to %d", len(j.Keyframes), maxKeyframes)
	case j.Audio != nil && p.encoderRate() == 0:
		return &PartError{Part: PartAudioVAE, Path: p.config.AudioVAE}
	case j.Continue != nil:
		rate := checkRange("the frame rate of the clip to continue", new(cmp.Or(j.Continue.FPS, minFPS)), 0.01, 1000)
		return cmp.Or(j.Audio.check(), j.Continue.Sound.check(), rate)
	}
	return j.Audio.check()
}

func (p *Pipeline) resolveGiven(j *job) error {
	if len(j.pictures()) > 0 && p.animator == nil {
		j.Strength = cmp.Or(j.Strength, new(0.75))
	} else if len(j.pictures()) > 0 {
		j.Strength, j.ImageCRF = cmp.Or(j.Strength, new(1.0)), cmp.Or(j.ImageCRF, new(p.animator.ImageCRF()))
	}
	if j.ImageCRF != nil && (*j.ImageCRF < 0 || *j.ImageCRF > 51) {
		return fault.Errorf(ErrRequest, "the CRF is %d; use 0 to 51", *j.ImageCRF)
	}
	taken := map[int]bool{0: j.Continue != nil}
	for _, k := range j.keyframes() {
		if k.Frame < -j.Frames || k.Frame >= j.Frames {
			return fault.Errorf(ErrRequest, "a keyframe is at frame %d; the clip has frames 0 to %d", k.Frame, j.Frames-1)
		}
		frame := (k.Frame + j.Frames) % j.Frames
		if taken[frame] {
			return fault.Errorf(ErrRequest, "two pictures are given for frame %d; leave one out", frame)
		}
		taken[frame] = true
		if err := checkRange("a keyframe's strength", k.Strength, 0, 1); err != nil {
			return err
		}
	}
	if j.Continue != nil && len(j.Continue.Frames) >= j.Frames {
		return fault.Errorf(ErrRequest, "the %d frames to continue from leave none of the clip's %d; ask for a longer clip, or give fewer",
			len(j.Continue.Frames), j.Frames)
	}
	const unnoticed = 0.5 // seconds
	if seconds := float64(j.Frames) / j.FPS; j.Audio != nil && math.Abs(j.Audio.seconds()-seconds) > unnoticed {
		j.noticef("the given sound is cut, or filled with silence, to the clip's %.1f s", seconds)
	}
	return checkRange("the strength", j.Strength, 0, 1)
}

// layout is the latents of a round, and what is given of them.
type layout struct {
	size      models.Size
	streams   []models.Stream
	tokens    []int // of each stream, with those of the keyframes
	keyframes []int // the frames whose tokens follow the video's own
	given     []*given
}

// given is pictures or sound for a run of a stream's tokens.
type given struct {
	stream, first, tokens int
	share                 float32 // of the noise level that these tokens have
	frames                []image.Image
	crf                   int
	sound                 *Sound
	clean                 []float32 // once encoded
}

func (p *Pipeline) layOut(j *job, size models.Size, first bool) layout {
	l := layout{size: size, streams: p.model.Streams(size)}
	for _, s := range l.streams {
		l.tokens = append(l.tokens, s.Tokens)
	}
	if p.animator == nil {
		if j.Image != nil && first {
			l.given = []*given{{tokens: l.tokens[videoStream], share: 1, frames: []image.Image{j.Image}}}
		}
		return l
	}
	tokensOf := func(frames, stream int) int {
		return p.model.Streams(models.Size{Width: size.Width, Height: size.Height, Frames: frames, FPS: size.FPS})[stream].Tokens
	}
	for _, k := range j.keyframes() {
		g := &given{tokens: tokensOf(1, videoStream), share: float32(1 - *cmp.Or(k.Strength, j.Strength)), frames: []image.Image{k.Image}, crf: *j.ImageCRF}
		if frame := (k.Frame + size.Frames) % size.Frames; frame != 0 {
			g.first, l.keyframes = l.tokens[videoStream], append(l.keyframes, frame)
			l.tokens[videoStream] += g.tokens
		}
		l.given = append(l.given, g)
	}
	if j.Audio != nil {
		l.given = append(l.given, &given{stream: audioStream, tokens: l.tokens[audioStream], sound: j.Audio.during(0, size.Frames, size.FPS)})
	}
	if c := j.Continue; c != nil {
		n, share := p.model.Fit(models.Size{Frames: min(len(c.Frames), size.Frames)}).Frames, float32(1-*j.Strength)
		l.given = append(l.given, &given{tokens: tokensOf(n, videoStream), share: share, frames: c.Frames[len(c.Frames)-n:]})
		if c.Sound != nil && j.Audio == nil && p.encoderRate() != 0 {
			sound := c.Sound.during(float64(len(c.Frames)-n)/cmp.Or(c.FPS, size.FPS), n, size.FPS)
			l.given = append(l.given, &given{stream: audioStream, tokens: tokensOf(n, audioStream), share: share, sound: sound})
		}
	}
	return l
}

// masks has, for each stream, each token's share of the noise level, or nil if all have the whole.
func (l *layout) masks() [][]float32 {
	masks := make([][]float32, len(l.streams))
	for _, g := range l.given {
		if g.share == 1 {
			continue
		}
		if masks[g.stream] == nil {
			masks[g.stream] = slices.Repeat([]float32{1}, l.tokens[g.stream])
		}
		copy(masks[g.stream][g.first:], slices.Repeat([]float32{g.share}, g.tokens))
	}
	return masks
}
