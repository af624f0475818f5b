package wan

import (
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/vae/wanvideo"
	"github.com/reel/reel/weights"
)

// highNoisePart is A14B's expert for the first steps. The other one is the models.Diffusion.
const highNoisePart models.Part = "high-noise diffusion model"

// Family describes the models that use the VAE of Wan 2.1, which are all but TI2V-5B.
func Family() models.Family {
	f := family("Wan", wanvideo.Channels21, specOf(joined))
	f.Spec.NeedsFrames = false
	f.Spec.Settings = append(f.Spec.Settings, models.Experts)
	sizes := sizeFor(usualSize, 16)
	f.Benchmarks = []models.Benchmark{{Case: "wan", Files: files14B, SizeFor: sizes}, {Case: "wan-vae", Decodes: true, Files: files14B, SizeFor: sizes}}
	return f
}

// Family5B describes TI2V-5B. As a family of its own, it is never paired with the others' VAE.
func Family5B() models.Family {
	f := family("Wan TI2V-5B", wanvideo.Channels22, specOf(heldFrame))
	f.Benchmarks = []models.Benchmark{{Case: "wan-5b", Files: files5B, SizeFor: sizeFor(usualSize5B, 32)}}
	return f
}

func family(name string, channels int, spec models.Spec) models.Family {
	return models.Family{
		Name: name, Spec: spec, Bind: load,
		Match:  models.MatchByName(map[models.Part]string{models.VAE: `qwen|krea[-_ ]?2`}),
		Detect: func(set *weights.Set) []models.Part { return detect(set, channels) },
		Tokenize: func(vocabulary *weights.Set, prompt string) ([]int32, error) {
			t, err := tokenizer.UnigramFromWeights(vocabulary)
			if err != nil {
				return nil, err
			}
			return tokenize(t, prompt).IDs, nil
		},
	}
}

func specOf(k kind) models.Spec {
	s := models.Spec{
		Parts: []models.PartSpec{
			{Part: models.Diffusion, Required: true}, {Part: models.TextEncoder, Required: true}, {Part: models.VAE, Required: true},
		},
		Streams: []models.StreamKind{models.Video}, Guidance: []models.GuidanceKind{models.CFG}, Settings: []models.Setting{models.FlowShift},
		Timing: timingOf(k), NeedsFrames: k == joined,
		Inputs: append(map[kind][]models.Role{
			joined:    {models.RoleFirstFrame, models.RoleLastFrame, models.RoleContinue},
			heldFrame: {models.RoleFirstFrame, models.RoleContinue},
		}[k], models.RoleInitVideo, models.RoleTokenMask, models.RoleOverlap),
	}
	if k != heldFrame {
		s.Parts = append(s.Parts, models.PartSpec{
			Part: highNoisePart, Flag: "high-noise-diffusion-model",
			Help: "`file` with the expert for the first steps; --diffusion-model is then the low-noise one",
		})
	}
	return s
}

func (m *model) Spec() models.Spec {
	s := specOf(m.kind)
	if m.high != nil {
		s.Settings = append(s.Settings, models.Experts)
	}
	return s
}
