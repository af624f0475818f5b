package sd

import (
	"regexp"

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
		Match:      match,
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

// The VAEs that people have for SDXL, and for SD 1 and 2.
var (
	xlName    = regexp.MustCompile(`xl([^a-z]|vae|$)|pony|illustrious|noob`)
	notXLName = regexp.MustCompile(`ft[-_ ]?(mse|ema)|840000|560000|kl-f8|(sd|stable-diffusion)[-_ ]?v?[12]|orangemix|anything|clearvae`)
)

// match tells SDXL's VAE from the older one by the UNet in its file, or else by its name. Their shapes are the same.
func match(diffusion *weights.Set, part models.Part, file *weights.Set) models.Match {
	if part != models.VAE {
		return models.Possible
	}
	forXL, known := isXL(file)
	if !known {
		forXL = xlName.MatchString(file.Name())
		known = forXL || notXLName.MatchString(file.Name())
	}
	if wantsXL, _ := isXL(diffusion); known && forXL != wantsXL {
		return models.Wrong
	}
	return models.Possible
}

func isXL(set *weights.Set) (xl, hasUNet bool) {
	prefix, ok := unetPrefix(set.Tensors)
	return set.Tensors[prefix+"label_emb.0.0.weight"] != nil || set.Tensors[prefix+"add_embedding.linear_1.weight"] != nil, ok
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
