package pipeline

import (
	"cmp"
	"image"
	"math"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/input"
)

// This file turns a request's images, audio and video into the inputs that a family plans its conditioning from.

const (
	maxKeyframes = 64
	maxCRF       = 51

	defaultInitStrength = 0.75
)

// conditioningInput is a models.Input with its pixels or samples.
type conditioningInput struct {
	models.Input
	frames []image.Image
	audio  *Sound
}

// listInputs gives a request's inputs their roles. It has the keyframes' frames and strengths as the user gave them.
func (p *Pipeline) listInputs(r *Request) (inputs []conditioningInput) {
	addImage := func(role models.Role, m image.Image, frame int, strength *float64) {
		in := models.Input{Role: role, Frame: frame, Strength: *cmp.Or(strength, r.Strength, new(1.0))}
		inputs = append(inputs, conditioningInput{Input: in, frames: []image.Image{m}})
	}
	if r.Image != nil && p.spec.Has(models.Video) {
		addImage(models.RoleFirstFrame, r.Image, 0, nil)
	} else if r.Image != nil {
		addImage(models.RoleInit, r.Image, 0, nil)
	}
	for _, k := range r.Keyframes {
		addImage(models.RoleKeyframe, k.Image, k.Frame, k.Strength)
	}
	if r.EndImage != nil {
		addImage(models.RoleLastFrame, r.EndImage, -1, nil)
	}
	if r.Audio != nil {
		inputs = append(inputs, conditioningInput{Input: models.Input{Role: models.RoleAudio}, audio: r.Audio})
	}
	if c := r.Continue; c != nil {
		in := models.Input{Role: models.RoleContinue, Size: models.Size{FPS: c.FPS}, Strength: *cmp.Or(r.Strength, new(1.0)), HasAudio: c.Sound != nil}
		inputs = append(inputs, conditioningInput{Input: in, frames: c.Frames, audio: c.Sound})
	}
	if r.Mask != nil {
		addImage(models.RoleMask, r.Mask, 0, nil)
	}
	for _, reference := range r.References {
		addImage(models.RoleReference, reference, 0, nil)
	}
	return inputs
}

// images lists the frames that the VAE will encode. The first gives the result its shape.
func (j *job) images() (all []image.Image) {
	if j.Continue != nil {
		all = append(all, j.Continue.Frames...)
	}
	for _, in := range j.inputs {
		if in.Role != models.RoleContinue && in.Role != models.RoleMask {
			all = append(all, in.frames...)
		}
	}
	return all
}

// checkInputs refuses what the model does not take, and fills in the strength and the CRF. It needs no size.
func (p *Pipeline) checkInputs(j *job) error {
	if j.Image != nil && p.spec.Has(models.RoleInit) {
		j.Strength = cmp.Or(j.Strength, new(defaultInitStrength))
	} else if j.Image != nil || j.EndImage != nil || len(j.Keyframes) > 0 || j.Continue != nil {
		j.Strength = cmp.Or(j.Strength, new(1.0))
		if p.spec.Has(models.ImageCRF) {
			j.ImageCRF = cmp.Or(j.ImageCRF, new(j.params.Preset.ImageCRF))
		}
	}
	j.inputs = p.listInputs(&j.Request)
	for _, in := range j.inputs {
		if !p.spec.Has(in.Role) {
			return p.refuse(in.Role)
		}
		if err := cmp.Or(input.CheckImages(in.frames...), in.audio.check()); err != nil {
			return err
		}
	}
	switch {
	case j.ImageCRF != nil && !p.spec.Has(models.ImageCRF):
		return p.refuse(models.ImageCRF)
	case j.ImageCRF != nil && (*j.ImageCRF < 0 || *j.ImageCRF > maxCRF):
		return fault.Errorf(ErrRequest, "the CRF is %d; use 0 to %d", *j.ImageCRF, maxCRF)
	case j.Mask != nil && (j.Image == nil || j.Hires != nil):
		return fault.Errorf(ErrRequest, "a mask needs an image to paint in, and no hires stage, which would paint over the rest")
	case j.Continue != nil && len(j.Continue.Frames) == 0:
		return fault.Errorf(ErrRequest, "the video to continue has no frames")
	case len(j.Keyframes) > maxKeyframes:
		return fault.Errorf(ErrRequest, "there are %d keyframes; use up to %d", len(j.Keyframes), maxKeyframes)
	case len(j.References) > p.spec.MaxReferences:
		return fault.Errorf(ErrRequest, "there are %d reference images; this model takes up to %d", len(j.References), p.spec.MaxReferences)
	case j.Audio != nil && p.audioCodec().Encode == nil:
		return &PartError{Part: PartAudioVAE, Path: p.config.AudioVAE}
	case j.Continue != nil && j.Continue.FPS != 0:
		if err := checkRange("the frame rate of the video to continue", &j.Continue.FPS, 0.01, 1000); err != nil {
			return err
		}
	}
	return checkRange("the strength", j.Strength, 0, 1)
}

// resolveInputs places the inputs in the job's frames.
func (*Pipeline) resolveInputs(j *job) error {
	if j.ImageCRF != nil {
		j.params.ImageCRF = *j.ImageCRF
	}
	length := j.resolved().Frames
	taken := map[int]bool{0: j.Continue != nil}
	for i := range j.inputs {
		in := &j.inputs[i]
		if len(in.frames) > 0 {
			bounds := in.frames[0].Bounds()
			in.Size.Width, in.Size.Height, in.Size.Frames = bounds.Dx(), bounds.Dy(), len(in.frames)
		}
		if in.Role != models.RoleFirstFrame && in.Role != models.RoleKeyframe && in.Role != models.RoleLastFrame {
			continue
		}
		if in.Frame < -length || in.Frame >= length {
			return fault.Errorf(ErrRequest, "a keyframe is at frame %d; the video has frames 0 to %d", in.Frame, length-1)
		}
		in.Frame = (in.Frame + length) % length
		if taken[in.Frame] {
			return fault.Errorf(ErrRequest, "two images are given for frame %d; leave one out", in.Frame)
		}
		taken[in.Frame] = true
		if err := checkRange("a keyframe's strength", &in.Strength, 0, 1); err != nil {
			return err
		}
	}
	if j.Continue != nil && len(j.Continue.Frames) >= length {
		return fault.Errorf(ErrRequest, "the %d frames to continue from leave none of the video's %d; ask for a longer video, or give fewer",
			len(j.Continue.Frames), length)
	}
	const unnoticed = 0.5 // seconds
	if seconds := float64(length) / j.FPS; j.Audio != nil && math.Abs(j.Audio.seconds()-seconds) > unnoticed {
		j.noticef("the input audio is cut, or filled with silence, to the video's %.1f s", seconds)
	}
	return nil
}

// hostBudget is what the job takes of the host's memory outside its graphs.
func (j *job) hostBudget() executor.HostBudget {
	c := j.contents()
	budget := executor.HostBudget{
		Frames:  4 * c.Width * c.Height * c.Frames,
		Pending: len(j.images()) * c.Width * c.Height * 3 * 4, // in F32
	}
	if j.DeepColor {
		budget.Frames *= 2
	}
	for _, in := range j.inputs {
		budget.Held += in.audio.bytes()
		for _, frame := range in.frames {
			frame, _ = input.Unwrap(frame)
			footprint := media.FootprintOf(frame)
			budget.Held += footprint.Held
			if j.Mask != nil { // inpainting reads both images pixel by pixel
				budget.Pending += footprint.Decoded
				footprint.Peak -= footprint.Decoded
			}
			budget.Transient = max(budget.Transient, footprint.Peak)
			if j.params.ImageCRF != 0 && in.Role != models.RoleContinue {
				budget.Transient = max(budget.Transient, frames.H264Bytes(frame))
			}
		}
	}
	return budget
}
