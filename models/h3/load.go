package h3

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/h3audio"
	"github.com/reel/reel/vae/h3video"
	"github.com/reel/reel/weights"
)

// task is what a checkpoint was trained to start from, beside text. Its tensors do not tell.
type task int

const (
	unknownTask    task = iota
	fromFrames          // FL2VA
	fromReferences      // Ref2VA
)

const referencePrefix = "transformer_ref."

// transformerPrefix prefers FL2VA in a folder that has both transformers.
func transformerPrefix(set *weights.Set) (string, bool) {
	for _, prefix := range []string{"", "transformer.", referencePrefix, "model.diffusion_model.", "diffusion_model."} {
		has := func(name string) bool { return set.Tensors[prefix+name] != nil }
		if has("token_refiner.final_norm.weight") && (has("audio_patch_proj.bias") || has("audio_proj_in.bias")) {
			return prefix, true
		}
	}
	return "", false
}

func detect(set *weights.Set) (parts []models.Part) {
	add := func(part models.Part, found bool) {
		if found {
			parts = append(parts, part)
		}
	}
	_, hasTransformer := transformerPrefix(set)
	add(models.Diffusion, hasTransformer)
	add(models.TextEncoder, qwenvl.Detect(set))
	add(visionPart, qwenvl.DetectVision(set) && !qwenvl.Detect(set))
	add(models.VAE, h3video.Detect(set))
	add(models.AudioVAE, h3audio.Detect(set))
	return parts
}

func (m *model) Lacks(part models.Part) bool { return part == visionPart && !m.qwen.HasVision() }

func load(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model{scaling: scaling{ImageSide: 2048, VideoSide: 768, VideoPixels: 768 * 1344}}
	for _, loader := range []struct {
		part   models.Part
		folder string
		load   func(*weights.Set) error
	}{
		{models.Diffusion, "transformer", m.loadTransformer},
		{models.TextEncoder, "text_encoder.", m.loadQwen},
		{visionPart, "vision_tower.", func(set *weights.Set) error { return m.qwen.LoadVision(set) }},
		{models.VAE, "vae.", m.loadVAE},
		{models.AudioVAE, "audio_vae.", m.loadAudioVAE},
	} {
		set := parts[loader.part]
		if set == nil {
			continue
		}
		if err := cmp.Or(loader.load(set), m.readIndex(set)); err != nil {
			return nil, &models.FileError{Path: set.Path, Err: fmt.Errorf("%w; use the %s of MiniMax-H3", err, loader.part)}
		}
		for _, other := range parts {
			if other != set && other.Text(weights.PipelineIndex) != "" { // this file replaces that part of the folder
				nn.Discard(other.Tensors, loader.folder)
			}
		}
	}
	return m, nil
}

func taskOf(set *weights.Set, prefix string) task {
	name := strings.Join(models.Titles(set), " ")
	frames, references := strings.Contains(name, "fl2v"), strings.Contains(name, "ref2v")
	inFolder := set.Text(weights.PipelineIndex) != "" || filepath.Base(set.Path) == "transformer"
	switch {
	case prefix == referencePrefix, strings.Contains(name, "transformer_ref"), references && !frames:
		return fromReferences
	case frames && !references, !references && inFolder:
		return fromFrames
	}
	return unknownTask
}

func (m *model) loadTransformer(set *weights.Set) error {
	t := &m.transformer
	prefix, _ := transformerPrefix(set)
	m.task = taskOf(set, prefix)
	if prefix != referencePrefix {
		nn.Discard(set.Tensors, referencePrefix)
	}
	config := set.Config(prefix)
	s := &t.settings
	*s = settings{epsilons: epsilons{1e-5, 1e-5, 1e-5}, Patch: [3]int{1, patch, patch}, Theta: 10000}
	if err := nn.ReadConfig(config, s); err != nil {
		return errors.New("its transformer's config.json cannot be read")
	}
	if set.Tensors[prefix+"audio_proj_in.bias"] != nil {
		toOriginalNames(set.Tensors, prefix)
	} else if err := stackShards(set, prefix, s.Class); err != nil {
		return err
	}
	if frequencies := set.Tensors[prefix+"rope.inv_freq"]; frequencies != nil {
		s.Frequencies = frequencies.Len()
		delete(set.Tensors, prefix+"rope.inv_freq")
	}
	if err := ggml.Build(func() { splitFused(set.Tensors, prefix) }); err != nil {
		return err
	}
	m.layers = layersOf(set.Tensors, prefix)
	if err := nn.Bind(set.Tensors, prefix, t); err != nil {
		return err
	}
	for name := range set.Tensors {
		if strings.HasPrefix(name, prefix+"blocks.") && strings.Contains(name, "gate") {
			return errors.New("it was trained for sparse attention, as FastH3 is, which reel does not run; a turbo LoRA also makes few steps do")
		}
	}
	s.Frequencies = cmp.Or(s.Frequencies, t.headSize()/8)
	return cmp.Or(t.check(), m.readPresets(set))
}

// readIndex takes the sizes of references from a folder's index, if the set has one.
func (m *model) readIndex(set *weights.Set) error {
	s := &m.scaling
	err := nn.ReadConfig(set.Text(weights.PipelineIndex), s)
	return cmp.Or(err, nn.CheckRange("short edge", 32, 4096, s.ImageSide, s.VideoSide), nn.CheckRange("canvas_max_pixels", 1<<10, 1<<24, s.VideoPixels))
}

func (t *transformer) check() error {
	s := t.settings
	switch {
	case s.Layers != 0 && s.Layers != len(t.Blocks):
		return fmt.Errorf("it has %d of its %d blocks", len(t.Blocks), s.Layers)
	case s.Patch != [3]int{1, patch, patch}:
		return fmt.Errorf("its patch_size is %v, and reel runs [1 2 2]", s.Patch)
	case t.pruned() == (t.TimeMLP != nil):
		return errors.New("it must have either a time_embedder or an adaln_t_table")
	case t.pruned() && (len(t.TimeTable.Shape) != 2 || t.TimeTable.Dim(0) < 2):
		return fmt.Errorf("its adaln_t_table has the shape %v", t.TimeTable.Shape)
	}
	for _, l := range []*nn.Linear{&t.TextIn, &t.VideoIn, &t.AudioIn} {
		if len(l.Weight.Shape) != 2 {
			return fmt.Errorf("its %s has the shape %v", l.Weight.Name, l.Weight.Shape)
		}
	}
	return cmp.Or(
		nn.CheckRange("number of RoPE frequencies", 1, t.headSize()/6, s.Frequencies), nn.CheckRoPETheta(s.Theta),
		nn.CheckEpsilon(s.Norm), nn.CheckEpsilon(s.QK), nn.CheckEpsilon(s.Final),
	)
}

// stackShards reorders the QKV weights of the maker's shards. They interleave q, k and v for each head, and single
// files stack them, under the same names and shapes. Only the config's class tells.
func stackShards(set *weights.Set, prefix, class string) error {
	if class != "MiniMaxH3DiTModel" {
		info, err := os.Stat(set.Path)
		name := filepath.Base(set.Path)
		if class == "" && (err == nil && info.IsDir() || weights.IsShard(name) || strings.HasSuffix(name, ".index.json")) {
			return errors.New("the order of its QKV weights cannot be told without its config.json; download that into the same folder")
		}
		return nil
	}
	return ggml.Build(func() {
		for name, w := range set.Tensors {
			attention, fused := strings.CutSuffix(name, "qkv_proj.weight")
			if norm := set.Tensors[attention+"q_norm.weight"]; fused && norm != nil && strings.HasPrefix(name, prefix) {
				set.Tensors[name] = stackHeads(w.Autocast(), norm.Len())
			}
		}
	})
}

// stackHeads turns rows [heads, 3, size] into [3, heads, size].
func stackHeads(w *ggml.Tensor, size int) *ggml.Tensor {
	return w.Reshape(-1, 3, size, w.Len()/w.Dim(0)).Permute(1, 0, 2, 3).Reshape(w.Shape...)
}

func (m *model) loadQwen(set *weights.Set) (err error) {
	var layers []models.Layer
	m.qwen, layers, err = qwenvl.Load(set)
	if err != nil {
		return err
	}
	m.layers = slices.Concat(m.layers, layers)
	if want := m.transformer.TextIn.Weight.Dim(1); m.qwen.Width() != want || m.qwen.Depth() < encoderLayers {
		return fmt.Errorf("this Qwen3-VL has %d layers of width %d, and the diffusion model needs %d of width %d (Qwen3-VL 32B has 5120)",
			m.qwen.Depth(), m.qwen.Width(), encoderLayers, want)
	}
	m.tokenizer, err = qwenvl.Tokenizer(set)
	return err
}

func (m *model) loadVAE(set *weights.Set) (err error) {
	m.vae, err = h3video.Load(set)
	if want := m.transformer.VideoIn.Weight.Dim(1) / (patch * patch); err == nil && m.vae.Channels() != want {
		return fmt.Errorf("its latents have %d channels, and the diffusion model's %d", m.vae.Channels(), want)
	}
	return err
}

func (m *model) loadAudioVAE(set *weights.Set) (err error) {
	m.audioVAE, err = h3audio.Load(set)
	if want := m.transformer.AudioIn.Weight.Dim(1); err == nil && m.audioVAE.Channels() != want {
		return fmt.Errorf("its latents have %d channels, and the diffusion model's %d", m.audioVAE.Channels(), want)
	}
	return err
}
