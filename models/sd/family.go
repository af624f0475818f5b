package sd

import (
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/weights"
)

// Family describes Stable Diffusion to the pipeline.
func Family() models.Family {
	return models.Family{
		Name:       "Stable Diffusion",
		Spec:       spec(),
		Detect:     detect,
		Bind:       load,
		Benchmarks: benchmarks(),
		Tokenize: func(set *weights.Set, prompt string) ([]int32, error) {
			v, err := vocabularyOf(set)
			if err != nil {
				return nil, err
			}
			return v.Tokenize(prompt).IDs, nil
		},
	}
}

func spec() models.Spec {
	s := imagemodel.Spec()
	s.Parts = append(s.Parts, models.PartSpec{Part: models.TextEncoder2},
		models.PartSpec{Part: partControlNet, Flag: "control-net", Help: "ControlNet `file` or folder that follows --control-image"})
	s.Inputs = append(s.Inputs, models.RoleControlImage)
	s.Guidance = append(s.Guidance, models.Embedded)
	s.Settings = append(s.Settings, models.ClipSkip, models.TextualInversion)
	return s
}

func (m *model) Spec() models.Spec {
	s := spec()
	if m.unet.Guidance == nil {
		s.Guidance = imagemodel.Spec().Guidance
	}
	if m.control == nil {
		s.Inputs = imagemodel.Spec().Inputs
		s.Instead = map[models.Feature]string{models.RoleControlImage: "give it a ControlNet with --control-net"}
	}
	s.MaxClipSkip, s.NeedsMask = m.maxClipSkip(), m.unet.inpaints()
	return s
}
