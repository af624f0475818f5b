package krea

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

func transformerPrefix(set *weights.Set) (string, bool) {
	if prefix, ok := nn.Prefix(set.Tensors, "txtfusion.projector.weight", mmdit.Prefixes...); ok {
		return prefix, true
	}
	return nn.Prefix(set.Tensors, "text_fusion.projector.weight", mmdit.Prefixes...)
}

func detect(set *weights.Set) (parts []models.Part) {
	if _, ok := transformerPrefix(set); ok {
		parts = append(parts, models.Diffusion)
	}
	if qwenvl.Detect(set) {
		parts = append(parts, models.TextEncoder)
	}
	return append(parts, imagemodel.DetectQwen(set, latentChannels)...)
}

func load(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model{}
	return m, imagemodel.LoadParts(familyName, parts,
		imagemodel.Loader{Part: models.Diffusion, Load: m.loadTransformer},
		imagemodel.Loader{Part: models.TextEncoder, Load: m.loadQwen, Bundled: []string{"text_encoder"}},
		imagemodel.Loader{Part: models.VAE, Load: m.LoadQwenVAE, Bundled: []string{"vae."}},
	)
}

// names has pairs of the original names and diffusers'. Those that are equal keep "blocks." from matching inside them.
var names = []string{
	"first.", "img_in.", "tmlp.0.", "time_embed.linear_1.", "tmlp.2.", "time_embed.linear_2.", "tproj.1.", "time_mod_proj.",
	"txtmlp.0.", "txt_in.norm.", "txtmlp.1.", "txt_in.linear_1.", "txtmlp.3.", "txt_in.linear_2.", "txtfusion.", "text_fusion.",
	"layerwise_blocks.", "layerwise_blocks.", "refiner_blocks.", "refiner_blocks.", "blocks.", "transformer_blocks.",
	"last.modulation.lin", "final_layer.scale_shift_table", "last.", "final_layer.", "mod.lin", "scale_shift_table",
	"attn.wq.", "attn.to_q.", "attn.wk.", "attn.to_k.", "attn.wv.", "attn.to_v.", "attn.wo.", "attn.to_out.0.", "attn.gate.", "attn.to_gate.",
	"qknorm.qnorm.", "norm_q.", "qknorm.knorm.", "norm_k.", "prenorm.", "norm1.", "postnorm.", "norm2.", "mlp.", "ff.",
}

// standardize gives the tensors diffusers' names and shapes.
func standardize(tensors nn.Tensors, prefix string) {
	if tensors[prefix+"txtfusion.projector.weight"] != nil {
		nn.Rename(tensors, prefix, strings.NewReplacer(append([]string{"scale", "weight"}, names...)...))
	}
	for name, t := range tensors {
		switch {
		case !strings.HasPrefix(name, prefix) || len(t.Shape) != 1:
		case strings.HasSuffix(name, "scale_shift_table") && t.Len()%6 == 0:
			tensors[name] = weights.Reshaped(t, 6, t.Len()/6)
		case strings.HasSuffix(name, "projector.weight"): // GGUFs drop its outer axis of 1
			tensors[name] = weights.Reshaped(t, 1, t.Len())
		}
	}
}

// layersOf lists the layers that a LoRA can change, under both names.
func layersOf(t *transformer, all []models.Layer) []models.Layer {
	backwards := slices.Clone(names)
	slices.Reverse(backwards)
	toOriginal := strings.NewReplacer(backwards...)
	for i := range all {
		l := &all[i]
		l.Names = append(l.Names, strings.TrimSuffix(toOriginal.Replace(l.Names[0]+"."), "."))
		l.Table = l.Table || l.Weight == t.LayerMix
	}
	return all
}

func (m *model) loadTransformer(set *weights.Set) error {
	t := &m.transformer
	prefix, _ := transformerPrefix(set)
	standardize(set.Tensors, prefix)
	layers := models.LayersOf(models.Diffusion, set.Tensors, prefix, func(name string) []string { return []string{name} })
	if err := nn.Bind(set.Tensors, prefix, t); err != nil {
		return err
	}
	m.layers = layersOf(t, layers)
	size := t.Blocks[0].Block.QueryNorm.Weight.Len()
	config := struct {
		Layers int     `json:"num_layers"`
		Axes   [3]int  `json:"axes_dims_rope"`
		Theta  float64 `json:"rope_theta"`
		Eps    float64 `json:"norm_eps"`
	}{len(t.Blocks), [3]int{size / 4, size * 3 / 8, size * 3 / 8}, 1000, normEps}
	if err := nn.ReadConfig(set.Config(prefix), &config); err != nil {
		return fmt.Errorf("its transformer's config.json cannot be read (%w)", err)
	}
	axes := config.Axes[:]
	switch {
	case config.Layers != len(t.Blocks):
		return fmt.Errorf("it has %d of its %d blocks", len(t.Blocks), config.Layers)
	case config.Eps != normEps:
		return errors.New("its norm_eps is not the published model's")
	}
	t.rope = mmdit.Config{Axes: axes, Theta: config.Theta}
	return cmp.Or(mmdit.CheckAxes(axes, size), nn.CheckRoPETheta(config.Theta), m.readPipeline(set))
}

var rawName = regexp.MustCompile(`(^|[^a-z])(raw|base|midtrain)([^a-z]|$)`)

// readPipeline reads what a folder's index and scheduler say. Nothing in the weights tells Turbo from Raw, so a single
// file goes by its name.
func (m *model) readPipeline(set *weights.Set) (err error) {
	var index struct {
		Distilled *bool `json:"is_distilled"`
		Taps      []int `json:"text_encoder_select_layers"`
	}
	if err := nn.ReadConfig(set.Text(weights.PipelineIndex), &index); err != nil {
		return fmt.Errorf("its %s cannot be read (%w)", weights.PipelineIndex, err)
	}
	m.taps = index.Taps
	for i := 0; index.Taps == nil && i < min(m.transformer.LayerMix.Len(), nn.MaxDepth); i++ {
		m.taps = append(m.taps, 2+3*i)
	}
	if len(m.taps) != m.transformer.LayerMix.Len() {
		return fmt.Errorf("it mixes %d of the text encoder's layers, and %d are selected", m.transformer.LayerMix.Len(), len(m.taps))
	}
	if m.scheduler, err = mmdit.ReadScheduler(set, true); err != nil {
		return err
	}
	if set.Text("scheduler/scheduler_config.json") == "" {
		m.scheduler.MaxTokens = 6400
	}
	saysTurbo, saysRaw := models.SaysDistilled(set.Name()), rawName.MatchString(set.Name())
	if index.Distilled != nil {
		saysTurbo, saysRaw = *index.Distilled, !*index.Distilled
	}
	m.presets = []models.Preset{m.preset(turbo), m.preset(raw)}
	if saysRaw && !saysTurbo {
		slices.Reverse(m.presets)
	}
	m.presets[0].Guessed = !saysTurbo && !saysRaw
	return nil
}

func (m *model) loadQwen(set *weights.Set) (err error) {
	var layers []models.Layer
	if m.qwen, layers, err = qwenvl.Load(set); err != nil {
		return err
	}
	m.layers = append(m.layers, layers...)
	if want := m.transformer.TextNorm.Weight.Len(); m.qwen.Width() != want {
		return fmt.Errorf("this Qwen3-VL has a width of %d, and the diffusion model needs %d (Qwen3-VL 4B has 2560)", m.qwen.Width(), want)
	}
	// transformers would give the last layer's state with the final norm.
	if last := slices.Max(m.taps); last >= m.qwen.Depth() {
		return fmt.Errorf("it has %d layers, and the diffusion model needs over %d", m.qwen.Depth(), last)
	}
	m.tokenizer, err = qwenvl.Tokenizer(set)
	return err
}
