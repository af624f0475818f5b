package zimage

import (
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwen"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/weights"
)

// Family describes Z-Image to the pipeline.
func Family() models.Family {
	return models.Family{
		Name:        "Z-Image",
		Spec:        spec(),
		Detect:      detect,
		Bind:        load,
		BindsInPart: true,
		Match:       models.MatchByName(map[models.Part]string{models.TextEncoder: qwen.OtherName, models.VAE: imagemodel.SD3Name}),
		Benchmarks:  []models.Benchmark{{Case: "z-image", Files: syntheticFiles, SizeFor: sizeFor}},
		Tokenize: func(vocabulary *weights.Set, prompt string) ([]int32, error) {
			t, err := qwen.Tokenizer(vocabulary)
			if err != nil {
				return nil, err
			}
			return tokenize(t, prompt).IDs, nil
		},
	}
}

func spec() models.Spec {
	s := imagemodel.Spec()
	s.Settings = append(s.Settings, models.FlowShift)
	return s
}

func (*model) Spec() models.Spec { return spec() }
