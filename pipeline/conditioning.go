package pipeline

import (
	"cmp"
	"context"
	"image"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/output"
)

// This file turns a request's images, audio and video into the inputs that a family plans its conditioning from.

const (
	maxKeyframes  = 64
	maxEmbeddings = 64
	maxCRF        = 51

	minReferenceResolution, maxReferenceResolution = 32, 4096

	defaultInitStrength   = 0.75
	maxControlNetStrength = 2
)

// conditioningInput is a models.Input with its pixels or samples.
type conditioningInput struct {
	models.Input
	frames []image.Image
	video  *input.Video
	audio  *Sound
	// latents, unless nil, stand in for what the VAEs would make of the input.
	latents *Latents
}

// runsThroughout reports whether the input lies along the whole result, so that each window takes its own part of it.
func (in *conditioningInput) runsThroughout() bool {
	return in.video != nil || in.latents != nil || in.Role == models.RoleAudio
}

func (in *conditioningInput) isReference() bool {
	return in.Role == models.RoleReference || in.Role == models.RoleReferenceVideo || in.Role == models.RoleReferenceAudio
}

// listInputs gives a request's inputs their roles. It has the keyframes' frames and strengths as the user gave them.
func (p *Pipeline) listInputs(j *job) (inputs []conditioningInput) {
	r, usualStrength := &j.Request, j.Strength
	if r.InitVideo != nil || r.InitLatents != nil { // whose strength that is
		usualStrength = nil
	}
	addImage := func(role models.Role, m image.Image, frame int, strength *float64) {
		in := models.Input{Role: role, Frame: frame, Strength: *cmp.Or(strength, usualStrength, new(1.0))}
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
	if r.Mask != nil && r.InitVideo == nil {
		addImage(models.RoleMask, r.Mask, 0, nil)
	}
	if r.ControlImage != nil {
		addImage(models.RoleControlImage, r.ControlImage, 0, cmp.Or(r.ControlStrength, new(1.0)))
	}
	for _, reference := range r.References {
		addImage(models.RoleReference, reference, 0, nil)
	}
	for _, v := range r.ReferenceVideos {
		in := models.Input{Role: models.RoleReferenceVideo, Strength: 1, HasAudio: v.source.HasAudio}
		inputs = append(inputs, conditioningInput{Input: in, video: v.source})
	}
	for _, audio := range r.ReferenceAudio {
		inputs = append(inputs, conditioningInput{Input: models.Input{Role: models.RoleReferenceAudio, Strength: 1}, audio: audio})
	}
	if r.InitLatents != nil {
		inputs = append(inputs, p.latentsInput(j))
	}
	return append(inputs, p.videoInputs(j)...)
}

// images lists the frames that the VAE will encode.
func (j *job) images() (all []image.Image) {
	if j.Continue != nil {
		all = append(all, j.Continue.Frames...)
	}
	for _, in := range j.inputs {
		if in.Role != models.RoleContinue && in.Role != models.RoleMask && in.Role != models.RoleTokenMask {
			all = append(all, in.frames...)
		}
	}
	return all
}

// inputShape is the size of the input that gives the result its shape, if there is one.
func (j *job) inputShape() (image.Point, bool) {
	if j.ControlVideo != nil {
		return j.ControlVideo.source.Size, true
	}
	if len(j.References) > 0 && j.params.Preset.Size.Frames > 1 { // they are a video's subjects, and not its frames
		return image.Point{}, false
	}
	if images := j.images(); len(images) > 0 {
		return images[0].Bounds().Size(), true
	}
	return image.Point{}, false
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
	isEmpty := func(v *Video) bool { return v == nil || v.source == nil }
	if slices.ContainsFunc(j.ReferenceVideos, isEmpty) || slices.Contains(j.ReferenceAudio, nil) {
		return fault.Errorf(ErrRequest, "a reference video or audio is empty; get it from ReadVideo or ReadSound")
	}
	j.inputs, j.params.ReferenceResolution = p.listInputs(j), j.ReferenceResolution
	for _, in := range j.inputs {
		if in.Role == models.RoleMask && p.spec.Has(models.RoleTokenMask) && !p.spec.Has(in.Role) {
			return fault.Errorf(ErrRequest, "this model takes no mask for an image; give the video to inpaint with --init-video")
		} else if !p.spec.Has(in.Role) {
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
	case j.Mask != nil && j.InitVideo == nil && (j.Image == nil || j.Hires != nil):
		return fault.Errorf(ErrRequest, "a mask needs an image to paint in, and no hires stage, which would paint over the rest")
	case j.Continue != nil && len(j.Continue.Frames) == 0:
		return fault.Errorf(ErrRequest, "the video to continue has no frames")
	case len(j.Embeddings) > 0 && !p.spec.Has(models.TextualInversion):
		return p.refuse(models.TextualInversion)
	case len(j.Embeddings) > maxEmbeddings:
		return fault.Errorf(ErrRequest, "there are %d textual inversions; use up to %d", len(j.Embeddings), maxEmbeddings)
	case len(j.Keyframes) > maxKeyframes:
		return fault.Errorf(ErrRequest, "there are %d keyframes; use up to %d", len(j.Keyframes), maxKeyframes)
	case len(j.References) > p.spec.MaxReferences:
		return fault.Errorf(ErrRequest, "there are %d reference images; this model takes up to %d", len(j.References), p.spec.MaxReferences)
	case j.ReferenceResolution != 0 && !p.spec.Has(models.ReferenceResolution):
		return p.refuse(models.ReferenceResolution)
	case j.ReferenceResolution != 0 && (j.ReferenceResolution < minReferenceResolution || j.ReferenceResolution > maxReferenceResolution):
		return fault.Errorf(ErrRequest, "the reference resolution is %d; use %d to %d", j.ReferenceResolution, minReferenceResolution, maxReferenceResolution)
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
func (p *Pipeline) resolveInputs(j *job) error {
	if j.ImageCRF != nil {
		j.params.ImageCRF = *j.ImageCRF
	}
	taken := map[int]bool{0: j.Continue != nil}
	for i := range j.inputs {
		in := &j.inputs[i]
		if len(in.frames) > 0 {
			bounds := in.frames[0].Bounds()
			in.Size.Width, in.Size.Height, in.Size.Frames = bounds.Dx(), bounds.Dy(), len(in.frames)
		}
		if in.video != nil {
			in.Size = models.Size{Width: in.video.Size.X, Height: in.video.Size.Y, Frames: j.Frames, FPS: j.FPS}
		}
		if in.Role == models.RoleReferenceVideo {
			in.Size.Frames = min(in.video.FramesAt(j.FPS), j.Frames)
		}
		if in.Role == models.RoleReferenceAudio {
			in.Seconds = in.audio.seconds()
		}
		if in.Role != models.RoleFirstFrame && in.Role != models.RoleKeyframe && in.Role != models.RoleLastFrame {
			continue
		}
		if in.Frame < -j.Frames || in.Frame >= j.Frames {
			return fault.Errorf(ErrRequest, "a keyframe is at frame %d; the video has frames 0 to %d", in.Frame, j.Frames-1)
		}
		in.Frame = (in.Frame + j.Frames) % j.Frames
		if taken[in.Frame] {
			return fault.Errorf(ErrRequest, "two images are given for frame %d; leave one out", in.Frame)
		}
		if s := j.splice; s != nil && (in.Frame < s.From || in.Frame >= s.To) {
			return fault.Errorf(ErrRequest, "an image is given for frame %d, outside the retake's frames %d to %d", in.Frame, s.From, s.To-1)
		}
		taken[in.Frame] = true
		if err := checkRange("a keyframe's strength", &in.Strength, 0, 1); err != nil {
			return err
		}
	}
	if j.Continue != nil && len(j.Continue.Frames) >= j.Frames {
		return fault.Errorf(ErrRequest, "the %d frames to continue from leave none of the video's %d; ask for a longer video, or give fewer",
			len(j.Continue.Frames), j.Frames)
	}
	const unnoticed = 0.5 // seconds
	seconds := float64(j.Frames-p.continuedFrames(j)) / j.FPS
	if j.Audio != nil && j.Audio.seconds() > seconds+unnoticed {
		j.noticef("the input audio is cut to the video's %.1f s; --duration makes a longer one", seconds)
	} else if j.Audio != nil && j.Audio.seconds() < seconds-unnoticed {
		j.noticef("the input audio is filled with silence to the video's %.1f s", seconds)
	}
	return nil
}

// readAudio gives the job, and its inputs, the audio that the result keeps or starts from.
func (p *Pipeline) readAudio(ctx context.Context, j *job) (err error) {
	audio := j.Audio
	switch {
	case j.Audio != nil && j.Continue != nil:
		overlap, before := p.continuedFrames(j), j.Continue
		start := float64(len(before.Frames)-overlap) / cmp.Or(before.FPS, j.FPS)
		quiet := &Sound{SampleRate: audio.SampleRate, Channels: 1}
		audio = cmp.Or(before.Sound, quiet).during(start, overlap, j.FPS).followedBy(audio.during(0, j.Frames-overlap, j.FPS))
	case j.Audio == nil && j.InitVideo != nil:
		if audio, err = p.audioOfVideo(ctx, j, j.InitVideo.source); err != nil {
			return err
		}
	}
	for i, in := range j.inputs {
		if in.Role == models.RoleAudio || in.Role == models.RoleInitVideo && in.HasAudio {
			j.inputs[i].audio = audio
		} else if in.Role == models.RoleReferenceVideo && in.HasAudio {
			own, err := p.audioOfVideo(ctx, j, in.video)
			if err != nil {
				return err
			}
			j.inputs[i].audio, j.inputs[i].Seconds = own, own.seconds()
		}
	}
	if j.keepsAudio() || j.splice.HasAudio() {
		j.sound = audio
	}
	return nil
}

// audioOfVideo reads as much as the job's length needs, and gives silence for a video that has none.
func (p *Pipeline) audioOfVideo(ctx context.Context, j *job, video *input.Video) (*Sound, error) {
	reader, err := (&InputReader{MaxRAM: p.config.MaxRAM}).next(ctx)
	if err != nil {
		return nil, err
	}
	own, err := reader.VideoAudio(ctx, video, float64(j.Frames+1)/j.FPS)
	audio := cmp.Or(soundOf(own), silence())
	return audio, cmp.Or(err, audio.check())
}

// hostBudget is what the job takes of the host's memory outside its graphs.
func (p *Pipeline) hostBudget(j *job) executor.HostBudget {
	c := j.contents()
	if j.DeepColor { // in frames of 8 bits
		c.Frames *= 2
	}
	if !j.holdsFrames {
		c.Frames = min(c.Frames, output.QueuedFrames)
	}
	budget := executor.HostBudget{
		Frames:  4 * c.Width * c.Height * c.Frames,
		Pending: len(j.images()) * c.Width * c.Height * 3 * 4, // in F32
	}
	budget.Pending += j.largestExcerpt()*3*4 + j.prefillBytes
	if len(j.windows) > 1 || j.splice != nil { // the whole video's latents and audio, and their copies on the way
		const copies, audioBytes = 3, 48000 * 2 * 4
		for _, stream := range p.model.Streams(j.lastSize) {
			budget.Pending += copies * stream.Tokens * stream.Channels * 4
		}
		budget.Pending += copies * int(audioBytes*float64(j.Frames)/j.FPS)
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
