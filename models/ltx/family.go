package ltx

import (
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/weights"
)

// Family describes LTX-2.3 to the pipeline.
func Family() models.Family {
	return models.Family{
		Name:       "LTX-2.3",
		Spec:       spec(),
		Detect:     detect,
		Bind:       load,
		Benchmarks: []models.Benchmark{{Case: "step", Files: syntheticFiles, SizeFor: sizeFor}},
		Tokenize: func(vocabulary *weights.Set, prompt string) ([]int32, error) {
			t, err := tokenizer.FromWeights(vocabulary)
			if err != nil {
				return nil, err
			}
			return truncate(t.Encode(prompt)).IDs, nil
		},
	}
}

func spec() models.Spec {
	return models.Spec{
		Parts: []models.PartSpec{
			{Part: models.Diffusion, Required: true}, {Part: models.TextEncoder, Required: true},
			{Part: models.TextProjection, Required: true}, {Part: models.VAE, Required: true}, {Part: models.AudioVAE},
			{Part: models.Upscaler, OnDemand: true}, {Part: models.HiresLoRA, OnDemand: true},
		},
		Streams:    []models.StreamKind{models.Video, models.Audio},
		Inputs:     []models.Role{models.RoleFirstFrame, models.RoleLastFrame, models.RoleKeyframe, models.RoleAudio, models.RoleContinue},
		Guidance:   []models.GuidanceKind{models.CFG, models.STG, models.Modality},
		Settings:   []models.Setting{models.FlowShift, models.ImageCRF, models.Hires},
		HiresScale: 2,
	}
}

func (m *model) Spec() models.Spec {
	s := spec()
	s.Blocks = len(m.transformer.Blocks)
	return s
}
