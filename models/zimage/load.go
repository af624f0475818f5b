package zimage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwen"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/kl"
	"github.com/reel/reel/weights"
)

// transformerPrefix looks for the padding token, which tells Z-Image from Lumina 2.
func transformerPrefix(set *weights.Set) (string, bool) {
	return nn.Prefix(set.Tensors, "cap_pad_token", "", "transformer.", "model.diffusion_model.", "diffusion_model.")
}

func detect(set *weights.Set) (parts []models.Part) {
	if _, ok := transformerPrefix(set); ok {
		parts = append(parts, models.Diffusion)
	}
	if qwen.Detect(set) {
		parts = append(parts, models.TextEncoder)
	}
	return append(parts, imagemodel.Detect(set, latentChannels)...)
}

func load(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model{}
	loadVAE := func(set *weights.Set) error { return m.LoadVAE(set, kl.Scaling{Scale: 0.3611, Shift: 0.1159}) }
	err := imagemodel.LoadParts("Z-Image", parts,
		imagemodel.Loader{Part: models.Diffusion, Load: m.loadTransformer},
		imagemodel.Loader{Part: models.TextEncoder, Load: m.loadQwen, Bundled: []string{"text_encoder"}},
		imagemodel.Loader{Part: models.TinyVAE, Load: m.LoadTinyVAE},
		imagemodel.Loader{Part: models.VAE, Load: loadVAE, Bundled: []string{"vae."}},
	)
	if err != nil {
		return nil, err
	}
	return m, nil
}

var originalNames = strings.NewReplacer(
	"all_x_embedder.2-1", "x_embedder", "all_final_layer.2-1", "final_layer", "to_out.0", "out", "norm_q", "q_norm", "norm_k", "k_norm",
)

func (m *model) loadTransformer(set *weights.Set) (err error) {
	t := &m.transformer
	prefix, _ := transformerPrefix(set)
	nn.Rename(set.Tensors, prefix, originalNames)
	nn.Discard(set.Tensors, prefix+"norm_final.") // ComfyUI saves it, and nothing uses it
	splitQKV(set.Tensors, prefix)
	m.layers = layersOf(set.Tensors, prefix)
	if err := nn.Bind(set.Tensors, prefix, t); err != nil {
		return err
	}
	size := t.Blocks[0].Block.Attention.QueryNorm.Len()
	t.settings = settings{Layers: len(t.Blocks), Axes: [3]int{size / 4, size * 3 / 8, size * 3 / 8}, Theta: 256, TimeScale: 1000}
	config := set.Config(prefix)
	s := &t.settings
	if err := nn.ReadConfig(config, s); err != nil {
		return errors.New("its transformer's config.json cannot be read")
	}
	switch {
	case s.Layers != len(t.Blocks):
		return fmt.Errorf("it has %d of its %d blocks", len(t.Blocks), s.Layers)
	case s.Axes[0]+s.Axes[1]+s.Axes[2] != size || slices.Min(s.Axes[:]) < 0 || slices.Max(s.Axes[:]) > size:
		return fmt.Errorf("its axes_dims of %v do not fit heads of %d", s.Axes, size)
	}
	m.presets, err = presets(set)
	return cmp.Or(err, nn.CheckRoPETheta(t.settings.Theta), nn.CheckRange("timestep scale", 1e-3, 1e6, t.settings.TimeScale))
}

func (m *model) loadQwen(set *weights.Set) (err error) {
	var layers []models.Layer
	m.qwen, layers, err = qwen.Load(set)
	if err != nil {
		return err
	}
	m.layers = slices.Concat(m.layers, layers, []models.Layer{
		{Part: models.TextEncoder, Names: []string{"embed_tokens"}, Weight: m.qwen.Embedding.Table},
		{Part: models.TextEncoder, Names: []string{"norm"}, Weight: m.qwen.FinalNorm.Weight},
	})
	want := m.transformer.TextNorm.Len()
	if len(m.qwen.Embedding.Table.Shape) == 2 && m.qwen.Width() != want {
		return fmt.Errorf("this Qwen3 has a width of %d, and the diffusion model needs %d (Qwen3 4B has 2560)", m.qwen.Width(), want)
	}
	m.tokenizer, err = qwen.Tokenizer(set)
	return err
}
