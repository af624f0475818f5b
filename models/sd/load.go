package sd

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/clip"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/kl"
	"github.com/reel/reel/weights"
)

// The prefixes of the text encoders: in the original files, in diffusers' folders, and as stable-diffusion.cpp and
// ComfyUI save them.
var encoderPrefixes = map[models.Part][]string{
	models.TextEncoder:  {"cond_stage_model.", "conditioner.embedders.0.", "text_encoder.", "text_encoders.clip_l.", "clip_l."},
	models.TextEncoder2: {"conditioner.embedders.1.", "text_encoder_2.", "cond_stage_model.1.", "text_encoders.clip_g.", "clip_g."},
}

// The widths of the published text encoders.
const widthL, widthH, widthG = 768, 1024, 1280

func encoderPrefix(set *weights.Set, part models.Part) (string, bool) {
	for _, prefix := range encoderPrefixes[part] {
		if _, ok := clip.Find(set.Tensors, prefix); ok {
			return prefix, true
		}
	}
	width, ok := clip.Find(set.Tensors, "") // a file of its own
	if part == models.TextEncoder2 {
		return "", ok && width != widthL && width != widthH
	}
	return "", ok && width != widthG
}

func detect(set *weights.Set) (parts []models.Part) {
	if _, ok := unetPrefix(set.Tensors); ok {
		parts = append(parts, models.Diffusion)
	}
	for _, part := range []models.Part{models.TextEncoder, models.TextEncoder2} {
		if _, ok := encoderPrefix(set, part); ok {
			parts = append(parts, part)
		}
	}
	if _, ok := controlNetPrefix(set.Tensors); ok || otherControl(set) != "" { // loading says what the others are
		parts = append(parts, partControlNet)
	}
	return append(parts, imagemodel.Detect(set, latentChannels)...)
}

// trainingState lists the buffers that the original training code saved beside the networks.
var trainingState = []string{
	"model_ema.", "betas", "alphas_cumprod", "sqrt_", "log_one_minus_alphas_cumprod", "posterior_", "logvar", "lvlb_weights",
	"denoiser.sigmas", "model_sampling.", "embedding_manager.", "v_pred", "ztsnr",
}

func load(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model{}
	if prefix, _ := controlNetPrefix(parts[models.Diffusion].Tensors); prefix == "controlnet." { // a pipeline's own
		parts[partControlNet] = cmp.Or(parts[partControlNet], parts[models.Diffusion])
	}
	for _, step := range []struct {
		part models.Part
		load func(*weights.Set) error
	}{
		{models.Diffusion, m.loadUNet},
		{models.Diffusion, m.loadTraining},
		{models.TextEncoder2, m.loadSecondEncoder}, // first, because its prefix may start with the other encoder's
		{models.TextEncoder, m.loadFirstEncoder},
		{models.TinyVAE, m.LoadTinyVAE},
		{models.VAE, m.loadVAE},
		{partControlNet, m.loadControlNet},
	} {
		set := parts[step.part]
		if set == nil {
			if step.part == models.TextEncoder2 && m.version == xl {
				return nil, models.MissingPart{Part: step.part}
			}
			continue
		}
		if err := step.load(set); err != nil {
			return nil, &models.FileError{Path: set.Path, Err: fmt.Errorf("%w; use the %s of %s", err, step.part, m.version)}
		}
	}
	discardRest(parts)
	return m, nil
}

// discardRest removes the training state from the diffusion model's set, and the parts that other files replace.
func discardRest(parts map[models.Part]*weights.Set) {
	set := parts[models.Diffusion]
	nn.Discard(set.Tensors, trainingState...)
	for part, prefixes := range encoderPrefixes {
		if parts[part] != set {
			nn.Discard(set.Tensors, prefixes...)
		}
	}
	if parts[partControlNet] != set {
		nn.Discard(set.Tensors, "controlnet.")
	}
	if parts[models.VAE] != set {
		nn.Discard(set.Tensors, "first_stage_model.", "vae.")
	}
}

func (m *model) loadEncoder(set *weights.Set, part models.Part, quickGELU bool) (*clip.Encoder, error) {
	prefix, _ := encoderPrefix(set, part)
	e, err := clip.Load(set.Tensors, prefix, configOf(set, prefix), quickGELU)
	if err == nil {
		m.layers = append(m.layers, e.AdapterLayers(part)...)
	}
	return e, err
}

func (m *model) loadSecondEncoder(set *weights.Set) (err error) {
	if m.version != xl {
		return errors.New("only SDXL has a second text encoder, so leave it out")
	}
	m.second, err = m.loadEncoder(set, models.TextEncoder2, false)
	if err != nil {
		return err
	}
	if !m.second.CanPool() {
		return errors.New("its text encoder has no text_projection")
	}
	return nil
}

func (m *model) loadFirstEncoder(set *weights.Set) (err error) {
	m.first, err = m.loadEncoder(set, models.TextEncoder, m.version != v2)
	if err != nil {
		return err
	}
	m.vocabulary, err = vocabularyOf(set)
	if err != nil {
		return err
	}
	width := 0
	for _, e := range m.encoders() {
		width += e.Width()
		if rows := e.Tokens.Shape[0]; int(max(m.vocabulary.Start, m.vocabulary.End)) >= rows {
			return fmt.Errorf("its vocabulary has more than the text encoder's %d tokens", rows)
		}
	}
	if want := promptWidth(m.unet.levels()); width != want {
		return fmt.Errorf("its text states have %d values, and the diffusion model takes %d", width, want)
	}
	return nil
}

func vocabularyOf(set *weights.Set) (clip.Vocabulary, error) {
	folder := "tokenizer/"
	if cmp.Or(set.Text("vocab.json"), set.Text("tokenizer.json")) != "" {
		folder = ""
	}
	b, err := tokenizer.CLIP(set, folder)
	if err != nil {
		return clip.Vocabulary{}, err
	}
	v := clip.Vocabulary{Encode: b.Encode, Start: b.ID("<|startoftext|>"), End: b.ID("<|endoftext|>")}
	if v.Start < 0 || v.End < 0 {
		err = errors.New("its vocabulary is not CLIP's")
	}
	return v, err
}

func (m *model) loadVAE(set *weights.Set) error {
	if m.version == xl {
		return m.LoadVAE(set, kl.Scaling{Scale: 0.13025})
	}
	return m.LoadVAE(set, kl.Scaling{Scale: 0.18215})
}
