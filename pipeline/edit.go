package pipeline

import (
	"cmp"
	"context"
	"image"
	"math"
	"path/filepath"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/settings"
	"github.com/reel/reel/pipeline/internal/timeline"
)

// This file resolves what a request does with its init video and its control video.

// largestOwnArea is up to where a model works at an init video's own size, unless it is asked for another.
const largestOwnArea = 1920 * 1088

// edit says which streams of an init video are made again.
type edit struct{ video, audio bool }

// keepsAudio reports whether the result's audio is the request's or the init video's, and no decoder is needed.
func (j *job) keepsAudio() bool { return j.Audio != nil || j.InitVideo != nil && !j.edit.audio }

// keepsSource reports whether the result has pixels of the init video itself.
func (j *job) keepsSource() bool {
	return j.InitVideo != nil && (j.Retake != nil || j.Mask != nil || j.MaskVideo != nil || !j.edit.video)
}

// checkEdit refuses what makes no sense with or without an init video, and fills in the strength.
func (p *Pipeline) checkEdit(j *job) (err error) {
	for _, v := range []*Video{j.InitVideo, j.MaskVideo, j.ControlVideo} {
		if v != nil && v.source == nil {
			return fault.Errorf(ErrRequest, "a Video is empty; get it from ReadVideo or Clip.Video")
		}
	}
	masked := j.Mask != nil || j.MaskVideo != nil
	switch {
	case j.InitVideo == nil && (j.Retake != nil || j.Regenerate != "" || j.MaskVideo != nil):
		return fault.Errorf(ErrRequest, "a retake, a mask video and the streams to regenerate need an init video")
	case j.InitVideo == nil:
		return nil
	case !p.spec.Has(models.RoleInitVideo):
		return p.refuse(models.RoleInitVideo)
	case j.Continue != nil:
		return fault.Errorf(ErrRequest, "an init video and a video to continue are both given; leave one out")
	case j.Mask != nil && j.MaskVideo != nil:
		return fault.Errorf(ErrRequest, "a mask image and a mask video are both given; leave one out")
	}
	if err := p.chooseStreams(j); err != nil {
		return err
	}
	switch {
	case j.keepsSource():
		j.Strength = cmp.Or(j.Strength, new(1.0))
	case j.Hires != nil && len(j.Sigmas) == 0:
		j.Strength = cmp.Or(j.Strength, new(0.0))
	default:
		j.Strength = cmp.Or(j.Strength, new(defaultInitStrength))
	}
	switch {
	case j.keepsSource() && j.Hires != nil:
		return fault.Errorf(ErrRequest, "a hires stage would paint over what is to be kept of the init video; upscale the result in a second run")
	case *j.Strength == 0 && j.Hires == nil:
		return fault.Errorf(ErrRequest, "a strength of 0 changes nothing; to keep the frames and make audio for them, use --regenerate audio")
	case !j.edit.video && (masked || j.Image != nil || j.EndImage != nil || len(j.Keyframes) > 0):
		return fault.Errorf(ErrRequest, "only the audio is regenerated, so a mask or an input image has no effect; leave it out")
	}
	return nil
}

// chooseStreams by default keeps the audio, but for a retake of a video that has some.
func (p *Pipeline) chooseStreams(j *job) (err error) {
	canRegenerateAudio := p.audioCodec().Encode != nil
	j.edit = edit{video: true, audio: j.Retake != nil && j.InitVideo.source.HasAudio && j.Audio == nil && canRegenerateAudio}
	if j.Regenerate == "" {
		return nil
	}
	if j.Regenerate, err = choice("stream to regenerate", j.Regenerate, []string{"video", "audio", "both"}); err != nil {
		return err
	}
	j.edit = edit{video: j.Regenerate != "audio", audio: j.Regenerate != "video"}
	switch {
	case !j.edit.audio:
	case !p.spec.Has(models.Audio):
		return p.refuse(models.Audio)
	case j.Audio != nil:
		return fault.Errorf(ErrRequest, "the audio is both given and to be regenerated; leave one out")
	case !canRegenerateAudio:
		return &PartError{Part: PartAudioVAE, Path: p.config.AudioVAE}
	}
	return nil
}

// videoInputs are the inputs that a request's init video and control video come to. Their audio is read in readAudio.
func (p *Pipeline) videoInputs(j *job) (inputs []conditioningInput) {
	if v := j.InitVideo; v != nil {
		in := models.Input{Role: models.RoleInitVideo, Strength: *j.Strength, HasAudio: j.edit.audio}
		inputs = append(inputs, conditioningInput{Input: in, video: v.source})
		if !j.edit.audio && j.Audio == nil && p.audioCodec().Encode != nil {
			inputs = append(inputs, conditioningInput{Input: models.Input{Role: models.RoleAudio}})
		}
	}
	if j.keepsSource() {
		in := conditioningInput{Input: models.Input{Role: models.RoleTokenMask}}
		if j.Mask != nil {
			in.frames = []image.Image{j.Mask}
		}
		inputs = append(inputs, in)
	}
	if v := j.ControlVideo; v != nil {
		in := models.Input{Role: models.RoleControl, Strength: *cmp.Or(j.ControlStrength, new(1.0))}
		inputs = append(inputs, conditioningInput{Input: in, video: v.source})
	}
	return inputs
}

// editFraming is sourceFraming for an init video.
func (j *job) editFraming(usual image.Point) (image.Point, frames.Framing) {
	own, sides := frames.Even(j.InitVideo.source.Size), sidesOf(j.size())
	switch {
	case sides.X != 0 && sides.Y != 0:
	case sides != image.Point{} || !j.edit.video: // frames that only steer the audio need not be large
		sides = shapedLike(own, sides, usual)
	default:
		sides = scaled(own, min(math.Sqrt(largestOwnArea/float64(own.X*own.Y)), 1))
	}
	if j.keepsSource() {
		return sides, frames.Framing{Content: sides, Output: own}
	}
	output := sides
	if j.Hires != nil {
		output = scaled(sides, j.Hires.Scale)
	}
	return sides, frames.Framing{Content: frames.Even(output), Output: frames.Even(output)}
}

// resolveSplice says what is kept of the init video, and gives the number of frames that the model works on. For a
// retake those are the window with some context, so that its cost does not depend on the video's length.
func (p *Pipeline) resolveSplice(j *job, size models.Size) (int, error) {
	j.splice = nil
	if !j.keepsSource() {
		return size.Frames, nil
	}
	s, t, worked := &timeline.Splice{To: size.Frames}, p.spec.Timing, size.Frames
	if r := j.Retake; r != nil {
		seconds := float64(size.Frames) / size.FPS
		end := min(cmp.Or(r.End, seconds), seconds)
		if !(r.Start >= 0 && r.Start < end) {
			return 0, fault.Errorf(ErrRequest, "the retake is %v; give a start before its end, within the video's %.3g s", r, seconds)
		}
		s.From, s.To = timeline.FrameAt(r.Start, size.FPS), timeline.FrameAt(end, size.FPS)
		if s.From >= s.To {
			return 0, fault.Errorf(ErrRequest, "the retake %v holds no frame; make it longer", r)
		}
		if j.edit.audio {
			s.AudioFrom, s.AudioTo = r.Start, end
		}
		window := p.model.Fit(models.Size{Frames: cmp.Or(j.WindowFrames, t.WindowFrames)}).Frames
		if s.From > 0 { // a latent frame begins where the retake does
			before := min(max((window-(s.To-s.From))/2, t.OverlapFrames), s.From-1)
			s.Offset = s.From - 1 - before/t.Period()*t.Period()
		}
		worked = min(max(window, s.To+t.OverlapFrames-s.Offset), size.Frames-s.Offset)
		if _, _, whole := s.LatentFrames(t, size.Frames); !whole && j.edit.video {
			j.noticef("the retake is shorter than the %d frames that the model makes at once, so it may end with a jump", t.FrameStride)
		}
	}
	if !j.edit.video {
		s.From, s.To = 0, 0
	}
	j.splice = s
	return worked, nil
}

// noticeFitting tells how the input videos are fitted to the result.
func (j *job) noticeFitting() {
	output := sidesOf(j.outputSize())
	for i, v := range []*Video{j.InitVideo, j.MaskVideo, j.ControlVideo} {
		if v == nil {
			continue
		}
		name, own, have := []string{"init video", "mask", "control video"}[i], v.source.Size, v.source.FramesAt(j.FPS)
		isStillMask := i == 1 && v.source.Frames == 1
		if math.Abs(float64(own.X*output.Y)/float64(own.Y*output.X)-1) > 0.02 && (i > 0 || !j.keepsSource()) {
			j.noticef("the %s is %dx%d, so it is scaled and cropped to the result's %dx%d", name, own.X, own.Y, output.X, output.Y)
		}
		if have != v.source.Frames && !isStillMask {
			j.noticef("the %s has %.4g frames a second, so frames are dropped or repeated for the result's %.4g", name, v.source.FPS, j.FPS)
		}
		if have < j.Frames && !isStillMask {
			j.noticef("the %s ends after %d of the result's %d frames, so its last frame is held", name, have, j.Frames)
		} else if have > j.Frames {
			j.noticef("only the first %d of the %s's %d frames are used", j.Frames, name, have)
		}
	}
}

// resolveControl gives the control video to each stage that has an IC-LoRA, at that LoRA's scale.
func (p *Pipeline) resolveControl(j *job) error {
	_, needsLoRA := p.model.(models.Controller)
	stages := [][]LoRA{slices.Concat(j.LoRAs, j.tagged), nil}
	if j.Hires != nil {
		stages[1] = j.Hires.LoRAs
	}
	var control *models.Control
	for stage, loras := range stages {
		for _, l := range loras[:min(len(loras), settings.MaxLoRAs)] {
			if l.weight() == 0 {
				continue
			}
			own, err := p.loraPresets.ControlOf(p.model, l.Path)
			switch {
			case err != nil:
				return fault.InFile(l.Path, fault.Errorf(ErrModel, "%s: %w", l.Path, err))
			case own == nil:
				continue
			case j.ControlVideo == nil:
				return fault.InFile(l.Path, fault.Errorf(ErrModel, "%s: it is an IC-LoRA, which needs a reference video; give one with --control-video", l.Path))
			case control != nil && *own != *control:
				return fault.Errorf(ErrRequest, "%s takes the control video at another scale than an IC-LoRA before it; leave one out", filepath.Base(l.Path))
			}
			control = own
			if stage == 0 {
				j.params.Control = own
			}
		}
	}
	switch {
	case j.ControlImage != nil:
		return checkRange("the control strength", j.ControlStrength, 0, maxControlNetStrength)
	case j.ControlVideo == nil && (j.Canny || j.ControlStrength != nil):
		return fault.Errorf(ErrRequest, "edges and a control strength need a control video or image")
	case j.ControlVideo == nil || control != nil:
	case needsLoRA && len(stages[0]) == 0:
		return fault.Errorf(ErrRequest, "this model follows a control video only with an IC-LoRA for pose, depth, edges or detail; add one with --lora")
	default:
		if needsLoRA {
			j.noticef("no LoRA says that it is an IC-LoRA, so the control video is taken at full size; without one it spoils the result")
		}
		control = &models.Control{Downscale: 1, TemporalScale: 1}
		j.params.Control = control
	}
	j.control = control
	if j.Hires != nil {
		j.params.Hires.Control = control
	}
	return checkRange("the control strength", j.ControlStrength, 0, 1)
}

// readMask gives the splice its cells, if the job has a mask.
func (p *Pipeline) readMask(ctx context.Context, j *job) (err error) {
	var masks *input.Video
	switch {
	case j.splice == nil || j.splice.Cells != nil || j.Mask == nil && j.MaskVideo == nil:
		return nil
	case j.MaskVideo != nil:
		masks = j.MaskVideo.source
	default:
		if masks, err = input.VideoOf([]image.Image{j.Mask}, 0, nil); err != nil {
			return err
		}
	}
	s, grid := j.splice, p.model.Streams(j.lastSize)[models.VideoStream].Grid
	count := max(min(masks.FramesAt(j.FPS), s.To)-s.Offset, 1)
	cells, notices, err := frames.MaskCells(masks.ReadFrames(ctx, j.FPS, s.Offset, count),
		j.framing.Grid(sidesOf(j.lastSize), image.Pt(grid[2], grid[1])), grid[0], p.spec.Timing.LatentFrame)
	if err != nil {
		return err
	}
	j.notices(notices)
	if !slices.Contains(cells, 1) {
		j.noticef("the mask selects nothing, so the frames stay as they are; make it white where to paint")
	}
	s.Cells = cells
	return nil
}
