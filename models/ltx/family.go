package ltx

import (
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/weights"
)

// version is the name of one of this package's two families.
type version string

const (
	v23 version = "LTX-2.3"
	v25 version = "LTX-2.5"
)

// LTX-2.5's own parts.
const (
	durationPart models.Part = "duration head"
	temporalPart models.Part = "temporal upscaler"
)

// Family describes LTX-2.3 to the pipeline.
func Family() models.Family {
	return v23.family(models.Benchmark{Case: "step", Files: syntheticFiles(splitFiles), SizeFor: sizeFor})
}

// Family25 describes LTX-2.5. It is a family of its own because most of its files do not work with LTX-2.3's.
func Family25() models.Family {
	step := models.Benchmark{Case: "step-2.5", Files: syntheticFiles(splitFiles25), SizeFor: sizeFor}
	decoder := step
	decoder.Case, decoder.Decodes = "vae-2.5", true
	return v25.family(step, decoder)
}

func (v version) family(benchmarks ...models.Benchmark) models.Family {
	return models.Family{
		Name:       string(v),
		Spec:       v.spec(),
		Detect:     v.detect,
		Bind:       load,
		Benchmarks: benchmarks,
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
		Inputs:     roles(),
		Timing:     timing,
		Guidance:   []models.GuidanceKind{models.CFG, models.STG, models.Modality},
		Settings:   []models.Setting{models.FlowShift, models.ImageCRF, models.Hires},
		HiresScale: 2,
	}
}

// spec adds what the versions do not share. LTX-2.5 has its text projections in the text encoder's file.
func (v version) spec() models.Spec {
	s := spec()
	if v == v25 {
		s.Parts = slices.DeleteFunc(s.Parts, func(p models.PartSpec) bool { return p.Part == models.TextProjection })
		s.Parts = append(s.Parts,
			models.PartSpec{Part: durationPart, Flag: "duration-head", Help: "duration head `file`, for --auto-duration"},
			models.PartSpec{Part: temporalPart, Flag: "temporal-upscaler", Help: "temporal latent upscaler `file`, for --temporal-upscale"})
		s.Settings = append(s.Settings, models.AutoDuration, models.TemporalUpscale)
	}
	return s
}

func (m *model) Spec() models.Spec {
	s := m.version.spec()
	s.Blocks = len(m.transformer.Blocks)
	return s
}
