package ltx

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
)

// This file plans temporal upscaling. All other phases run at half the frame rate. A last one puts a latent frame
// between each two of theirs, and denoises the video again while the audio is held.

const (
	temporalEta = 0.5
	// The model has seen few videos with rates between these two, and stutters at them. It is told the higher one.
	highestLowRate, highRate = 30, 60
)

// halfRate has at least half of a video's latent frames, and at least its duration.
func halfRate(size models.Size) models.Size {
	frames, _, _ := latentGrid(size)
	size.Frames, size.FPS = frames/2*frameRatio+1, size.FPS/2
	return size
}

func (m *model) planTemporal(params models.Params, inputs []models.Input) (models.Recipe, error) {
	if m.temporalFile == nil {
		return models.Recipe{}, models.MissingPart{Part: temporalPart}
	}
	upscaler, _, err := bindUpscaler(m.temporalFile, temporalPart)
	if err != nil {
		return models.Recipe{}, m.wrongFile(m.temporalFile, temporalPart, err)
	}
	if params.Size.Frames == 1 {
		return models.Recipe{}, errors.New("an image has no frame rate to upscale; leave out --temporal-upscale")
	}
	halved, halvedInputs := params, slices.Clone(inputs)
	for i, input := range inputs {
		if !slices.Contains([]models.Role{models.RoleFirstFrame, models.RoleKeyframe, models.RoleLastFrame, models.RoleAudio}, input.Role) {
			return models.Recipe{}, fmt.Errorf("--temporal-upscale takes no %s; leave one out", input.Role)
		}
		halvedInputs[i].Frame = (input.Frame + 1) / 2
	}
	halved.TemporalUpscale, halved.Size = false, halfRate(params.Size)
	params.Hires = cmp.Or(params.Hires, &models.HiresParams{Size: params.Size})
	if halved.Hires != nil {
		halved.Hires = new(*halved.Hires)
		halved.Hires.Size = halfRate(halved.Hires.Size)
	}
	recipe, err := m.Plan(halved, halvedInputs)
	if err != nil {
		return recipe, err
	}
	phase, err := m.refinement(&recipe, params, inputs)
	if err != nil {
		return recipe, err
	}
	frames, _, _ := latentGrid(phase.Size)
	phase.Upscale = func(latent *ggml.Tensor) *ggml.Tensor { return m.video.Upscale(upscaler, latent).Slice(0, 0, frames) }
	phase.Masks = [][]float32{nil, make([]float32, phase.Streams[audio].Tokens)}
	phase.Guidance[audio] = models.Unguided
	if params.Sampler == params.Preset.Sampler {
		phase.Sampler, phase.Eta, phase.SamplerSeedOffset = ancestral, new(temporalEta), ancestralSeedOffset
	}
	if phase.Size.FPS > highestLowRate {
		phase.Denoise = atHighRate(phase.Denoise, halved.Size)
	}
	recipe.Phases = append(recipe.Phases, phase)
	return recipe, nil
}

// atHighRate has the model see a video at highRate, with its held audio resampled to match. before is the size at
// which that audio was made.
func atHighRate(denoise func(models.Step) [][]*ggml.Tensor, before models.Size) func(models.Step) [][]*ggml.Tensor {
	return func(step models.Step) [][]*ggml.Tensor {
		held := step.Latents[audio]
		span := float64(step.Size.Frames) / step.Size.FPS / (float64(before.Frames) / before.FPS) * float64(audioTokens(before))
		step.Size.FPS = highRate
		tokens := audioTokens(step.Size)
		step.Latents = []*ggml.Tensor{step.Latents[video], resampled(held, span/float64(tokens), tokens)}
		step.NoiseFractions = [][]float32{step.NoiseFractions[video], make([]float32, tokens)}
		x0 := denoise(step)
		for _, pass := range x0 {
			pass[audio] = held
		}
		return x0
	}
}

// resampled interpolates n of x's rows linearly, at multiples of stride.
func resampled(x *ggml.Tensor, stride float64, n int) *ggml.Tensor {
	below, above, fractions := make([]int32, n), make([]int32, n), make([]float32, n)
	for i := range n {
		whole, fraction := math.Modf(float64(i) * stride)
		below[i], above[i], fractions[i] = int32(whole), int32(whole)+1, float32(fraction)
	}
	rows := func(index []int32) *ggml.Tensor {
		return x.Rows(ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](index), n))
	}
	low := rows(below)
	return rows(above).Sub(low).Mul(ggml.Const(fractions, n, 1)).Add(low)
}
