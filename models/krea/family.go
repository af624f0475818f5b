package krea

import (
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/weights"
)

const familyName = "Krea 2"

// Family describes Krea 2 to the pipeline.
func Family() models.Family {
	return models.Family{
		Name: familyName, Spec: imagemodel.FlowSpec(), Detect: detect, Bind: load, BindsInPart: true, Match: imagemodel.MatchQwen,
		Benchmarks: []models.Benchmark{
			mmdit.Benchmark("krea-2", nil, comfyFiles...), mmdit.Benchmark("krea-2-int8", weights.SyntheticConvrot, comfyFiles...),
		},
		Tokenize: func(vocabulary *weights.Set, prompt string) ([]int32, error) {
			t, err := qwenvl.Tokenizer(vocabulary)
			if err != nil {
				return nil, err
			}
			return tokenize(t, prompt).IDs, nil
		},
	}
}

func (*model) Spec() models.Spec { return imagemodel.FlowSpec() }

// comfyFiles are the manifests of ComfyUI's files. Qwen-Image's VAE has the tensors of Wan 2.1's.
var comfyFiles = []string{"krea2_turbo_bf16.safetensors", "qwen3vl_4b_bf16.safetensors", "wan_2.1_vae.safetensors"}
