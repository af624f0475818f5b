package sd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

const partControlNet models.Part = "ControlNet"

// otherControls are files that people keep among their ControlNets, each with the start of a name that only it has.
var otherControls = []struct{ kind, start string }{
	{"a ControlNet Union", "task_embedding"},
	{"a Control-LoRA", "lora_controlnet"},
	{"a ControlNet-LLLite", "lllite_unet_"},
	{"a T2I-Adapter", "adapter.body."},
	{"a T2I-Adapter", "body.0.block1."},
	{"the difference between a ControlNet and its base model", "difference"},
}

// otherControl names the kind of a file among otherControls, or gives "".
func otherControl(set *weights.Set) string {
	for _, other := range otherControls {
		if marked(set, other.start) {
			return other.kind
		}
		for name := range set.Tensors {
			if strings.HasPrefix(name, other.start) {
				return other.kind
			}
		}
	}
	return ""
}

// controlNetPrefix finds a ControlNet of a UNet, in either layout.
func controlNetPrefix(tensors nn.Tensors) (string, bool) {
	for _, name := range []string{"input_hint_block.0.weight", "controlnet_mid_block.weight"} {
		if prefix, ok := nn.Prefix(tensors, name, "", "control_model.", "controlnet."); ok {
			return prefix, true
		}
	}
	return "", false
}

// controlNetNames extends originalNames.
func controlNetNames() []string {
	const hint, hintBlocks, mostSkips = "controlnet_cond_embedding.", 6, 12
	pairs := []string{
		"middle_block_out.0.", "controlnet_mid_block.", "input_hint_block.0.", hint + "conv_in.", "input_hint_block.14.", hint + "conv_out.",
	}
	for i := range hintBlocks {
		pairs = append(pairs, fmt.Sprintf("input_hint_block.%d.", 2*i+2), fmt.Sprintf("%sblocks.%d.", hint, i))
	}
	for i := range mostSkips {
		pairs = append(pairs, fmt.Sprintf("zero_convs.%d.0.", i), fmt.Sprintf("controlnet_down_blocks.%d.", i))
	}
	return append(pairs, originalNames()...)
}

// loadControlNet comes last, since it checks the ControlNet against the other parts.
func (m *model) loadControlNet(set *weights.Set) error {
	if kind := otherControl(set); kind != "" {
		return fmt.Errorf("it is %s, which reel does not run", kind)
	}
	prefix, ok := controlNetPrefix(set.Tensors)
	if !ok {
		return errors.New("it holds no ControlNet")
	}
	settings, err := m.readControlNetConfig(set, prefix)
	if err != nil {
		return err
	}
	nn.Rename(set.Tensors, prefix, strings.NewReplacer(controlNetNames()...))
	shapeKernels(set, prefix)
	c := &controlNet{}
	if err := nn.Bind(set.Tensors, prefix, c); err != nil {
		return err
	}
	if prefix == "control_model." { // the first ControlNets were published inside a whole checkpoint
		nn.Discard(set.Tensors, slices.Concat(trainingState, []string{"model.diffusion_model.", "first_stage_model.", "cond_stage_model."})...)
	}
	if err := c.check(&m.unet); err != nil {
		return err
	}
	c.groups, c.eps = settings.Groups, settings.Eps
	if err := c.setHeads(settings.Heads, nil); err != nil {
		return err
	}
	m.control = c
	return ggml.Build(m.probeControlNet)
}

// readControlNetConfig takes what a config leaves open from the UNet.
func (m *model) readControlNetConfig(set *weights.Set, prefix string) (unetSettings, error) {
	var own struct {
		Heads perLevel `json:"num_attention_heads"`
		Pools bool     `json:"global_pool_conditions"`
	}
	config := configOf(set, prefix)
	settings, err := readUNetConfig(config, m.settings, "num_attention_heads")
	if err := cmp.Or(err, nn.ReadConfig(config, &own)); err != nil {
		return settings, err
	}
	if own.Pools || strings.Contains(set.Name(), "_shuffle") {
		return settings, errors.New("it pools what it sees, as the shuffle ControlNet does, which reel does not run")
	}
	if own.Heads != nil {
		settings.Heads = own.Heads
	}
	return settings, nil
}

func (c *controlNet) check(u *unet) error {
	width := promptWidth(c.levels())
	switch {
	case c.Added != nil && u.Added == nil:
		return errors.New("it is a ControlNet for SDXL")
	case c.Added == nil && u.Added != nil:
		return errors.New("it is a ControlNet for SD 1 or SD 2")
	case width != 0 && width != promptWidth(u.levels()):
		return fmt.Errorf("it takes text states of %d values, and the diffusion model of %d", width, promptWidth(u.levels()))
	case slices.ContainsFunc(c.Down, func(l level) bool { return !l.complete() }) || c.Middle == nil:
		return errors.New("some of its blocks are missing")
	case c.skips() != u.skips() || len(c.SkipOuts) != u.skips() || u.Middle == nil:
		return fmt.Errorf("its %d skip connections and its mid block do not fit a UNet with %d", len(c.SkipOuts), u.skips())
	}
	return nil
}

// probeControlNet builds a step with a control image, which models.Probe does not, so that a wrong shape shows at once.
func (m *model) probeControlNet() {
	size := m.Fit(models.Size{Width: 1, Height: 1})
	hint := m.control.hintEncoder().Encode(ggml.Input("", ggml.F32, 1, size.Height, size.Width, 3))
	step := models.Step{
		Size: size, Latents: []*ggml.Tensor{ggml.Input("", ggml.F32, 1, latentChannels)}, Conditions: []*ggml.Tensor{hint},
		Timestep: ggml.Input("", ggml.F32, len(m.timestep(epsilon, 1))),
		Passes:   []models.Pass{{Embeddings: m.EncodePrompt(models.Prompt{Tokens: m.Tokenize("")})}},
	}
	m.denoise(step, conditioning{controlStrength: new(1.0)})
}
