package ltx

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

func roles() []models.Role {
	return []models.Role{
		models.RoleFirstFrame, models.RoleLastFrame, models.RoleKeyframe, models.RoleAudio, models.RoleContinue,
		models.RoleInitVideo, models.RoleTokenMask, models.RoleControl, models.RoleOverlap,
	}
}

// timing has the 20 s that the model's positions span. Attention makes a window of half that length much cheaper.
var timing = models.Timing{FrameStride: frameRatio, AudioRate: audioTokensRate, MaxSeconds: 20, WindowFrames: 241, OverlapFrames: 25}

// audioReach is the audio decoder's receptive field, rounded up: 34 tokens before, and 0.7 s each way for the vocoder.
const audioReach = 64

// phase holds each input but an init video in the latents. A first frame, a video to continue and an overlap replace
// the first tokens. Any other keyframe, and then a control video, is appended with positions of its own.
func (m *model) phase(params models.Params, inputs []models.Input, size models.Size, sigmas []float64) models.Phase {
	phase := models.Phase{
		Part: models.Diffusion, Size: size, Streams: m.Streams(size),
		Sigmas: [][]float64{sigmas, sigmas}, Guidance: slices.Clone(params.Guidance),
		Timestep: func(sigmas []float64) []float32 { return []float32{float32(sigmas[video])} },
	}
	hold := func(input, stream int, size models.Size, strength float64) *models.Condition {
		phase.Conditions = append(phase.Conditions, models.Condition{
			Excerpt: models.Excerpt{Input: input, Size: size}, Stream: stream, Use: models.Hold,
			Tokens: m.Streams(size)[stream].Tokens, NoiseFraction: float32(1 - strength),
		})
		return &phase.Conditions[len(phase.Conditions)-1]
	}
	hasAudio := models.IndexOf(inputs, models.RoleAudio) >= 0
	var appended []segment
	for i, input := range inputs {
		start := size
		start.Frames = m.Fit(models.Size{Frames: max(min(input.Size.Frames, size.Frames), 1)}).Frames
		switch input.Role {
		case models.RoleAudio:
			hold(i, audio, size, 1)
			phase.Guidance[audio] = models.Unguided
		case models.RoleContinue:
			hold(i, video, start, input.Strength).FirstFrame = input.Size.Frames - start.Frames
			if input.HasAudio && !hasAudio && m.Codec(audio).Encode != nil {
				hold(i, audio, start, input.Strength).FirstFrame = input.Size.Frames - start.Frames
			}
		case models.RoleOverlap:
			hold(i, video, start, 1)
			if !hasAudio && audioTokens(start) > 1 {
				hold(i, audio, start, 1).Tokens-- // which the window before may lack, since both round their lengths
			}
		case models.RoleFirstFrame, models.RoleKeyframe, models.RoleLastFrame:
			end := phase.Tokens(video)
			condition := hold(i, video, start, input.Strength)
			condition.CRF = params.ImageCRF
			if input.Frame != 0 {
				condition.FirstToken = end
				appended = append(appended, segment{start, input.Frame, fullScale})
			}
		default: // the others come below, and in startFromInit
		}
	}
	if i := models.IndexOf(inputs, models.RoleControl); i >= 0 && params.Control != nil {
		end, scale := phase.Tokens(video), *params.Control
		condition := hold(i, video, controlSize(size, scale), inputs[i].Strength)
		condition.FirstToken, condition.FrameStep, condition.Antialias = end, scale.TemporalScale, true
		appended = append(appended, segment{condition.Size, 0, scale})
		phase.PackedNoise = true // as in diffusers' LTX2InContextPipeline
	}
	phase.Denoise = func(step models.Step) [][]*ggml.Tensor { return m.transformer.denoise(step, appended) }
	return phase
}

// controlSize has enough frames to cover the video.
func controlSize(size models.Size, scale models.Control) models.Size {
	stride := frameRatio * scale.TemporalScale
	size.Width, size.Height = size.Width/scale.Downscale, size.Height/scale.Downscale
	size.Frames = (size.Frames-1+stride-1)/stride*frameRatio + 1
	return size
}

// startFromInit has the first phase start from the init video, if there is one, and hold what its mask leaves out.
func startFromInit(phase *models.Phase, params models.Params, inputs []models.Input) {
	i := models.IndexOf(inputs, models.RoleInitVideo)
	if i < 0 {
		return
	}
	excerpt := models.Excerpt{Input: i, Size: phase.Size, Antialias: true}
	for s, stream := range phase.Streams {
		if s == video || inputs[i].HasAudio {
			phase.Conditions = slices.Insert(phase.Conditions, 0, models.Condition{Excerpt: excerpt, Stream: s, Use: models.Init, Tokens: stream.Tokens})
		}
	}
	sigmas, firstStep := params.InitSigmas(phase.Sigmas[video], inputs[i].Strength)
	phase.Start, phase.Sigmas, phase.FirstStep = models.FromInit, [][]float64{sigmas, sigmas}, firstStep
	if mask := models.IndexOf(inputs, models.RoleTokenMask); mask >= 0 {
		phase.Masks = inputs[mask].Masks
	}
	for s, mask := range phase.Masks {
		if mask != nil && !slices.Contains(mask, 1) {
			phase.Guidance[s] = models.Unguided
		}
	}
}

var icLoRAName = regexp.MustCompile(`(^|[^a-z])ic[-_ ]?lora`)

// ControlOf reads an IC-LoRA's scale factors. Older ones have no metadata, and are detected by their names.
func (*model) ControlOf(set *weights.Set) (*models.Control, error) {
	const largest = 8
	control, found := fullScale, slices.ContainsFunc(models.Titles(set), icLoRAName.MatchString)
	for key, factor := range map[string]*int{
		"reference_downscale_factor": &control.Downscale, "reference_temporal_scale_factor": &control.TemporalScale,
	} {
		if set.Meta[key] == nil {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(fmt.Sprint(set.Meta[key])), 64)
		if err != nil || !(value >= 1 && value <= largest) || value != float64(int(value)) {
			return nil, fmt.Errorf("its %s is %.20q; reel takes a whole number from 1 to %d", key, fmt.Sprint(set.Meta[key]), largest)
		}
		*factor, found = int(value), true
	}
	if !found {
		return nil, nil
	}
	return &control, nil
}
