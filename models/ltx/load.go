package ltx

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/gemma"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/ltxaudio"
	"github.com/reel/reel/vae/ltxvideo"
	"github.com/reel/reel/weights"
)

// Each network has one prefix in the official single file, and may have another in a file of its own.

func transformerPrefix(set *weights.Set) (string, bool) {
	return nn.Prefix(set.Tensors, "audio_patchify_proj.weight", "", "model.diffusion_model.", "diffusion_model.")
}

func videoPrefix(set *weights.Set) (string, bool) {
	return nn.Prefix(set.Tensors, "decoder.up_blocks.0.res_blocks.0.conv1.conv.weight", "", "vae.")
}

const projectionPrefix = "text_embedding_projection."

func detect(set *weights.Set) (parts []models.Part) {
	add := func(part models.Part, found bool) {
		if found {
			parts = append(parts, part)
		}
	}
	_, hasTransformer := transformerPrefix(set)
	_, hasVideo := videoPrefix(set)
	_, hasProjection := nn.Prefix(set.Tensors, "aggregate_embed.weight", projectionPrefix+"video_", projectionPrefix)
	add(models.Diffusion, hasTransformer)
	add(models.TextEncoder, gemma.Detect(set))
	add(models.TextProjection, hasProjection)
	add(models.VAE, hasVideo)
	add(models.AudioVAE, set.Tensors["audio_vae.decoder.conv_in.conv.weight"] != nil)
	upsampler := set.Tensors["upsampler.0.weight"] // the temporal upscaler's has five dimensions
	add(models.Upscaler, upsampler != nil && len(upsampler.Shape) == 4)
	isLoRA := set.Tensors["diffusion_model.transformer_blocks.0.audio_attn1.to_q.lora_A.weight"] != nil
	add(models.HiresLoRA, isLoRA && isDistilledLoRA(set))
	return parts
}

func load(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model{}
	for _, step := range []struct {
		part models.Part
		load func(*weights.Set) error
	}{
		{models.Diffusion, m.loadTransformer},
		{models.TextProjection, m.loadProjections},
		{models.VAE, m.loadVideo},
		{models.AudioVAE, m.loadAudio},
		{models.TextEncoder, m.loadGemma},
	} {
		set := parts[step.part]
		if set == nil {
			continue
		}
		err := errVersion25
		if !isVersion25(set) {
			err = step.load(set)
		}
		if err != nil {
			return nil, &models.FileError{Path: set.Path, Err: fmt.Errorf("%w; use the %s of LTX-2.3", err, step.part)}
		}
	}
	return m, nil
}

// readConfig decodes one section of the file's config over the defaults in settings. Many files have no config, so the
// defaults are LTX-2.3's.
func readConfig(set *weights.Set, section string, settings any) error {
	var sections map[string]json.RawMessage
	err := nn.ReadConfig(set.Text("config"), &sections)
	if err == nil && sections[section] != nil {
		err = json.Unmarshal(sections[section], settings)
	}
	if err != nil {
		return fmt.Errorf("its config cannot be read (%w)", err)
	}
	return nil
}

type transformerSettings struct {
	Layers            int        `json:"num_layers"`
	RopeType          string     `json:"rope_type"`
	Theta             float64    `json:"positional_embedding_theta"`
	VideoMaxPos       [3]float32 `json:"positional_embedding_max_pos"` // time in seconds, then height and width in pixels
	AudioMaxPos       [1]float32 `json:"audio_positional_embedding_max_pos"`
	ConnectorMaxPos   [1]float32 `json:"connector_positional_embedding_max_pos"`
	TimestepScale     float32    `json:"timestep_scale_multiplier"`
	GateTimestepScale float32    `json:"av_ca_timestep_scale_multiplier"`
}

var (
	errVersion20 = errors.New("it belongs to LTX-2.0, which reel does not run")
	errVersion25 = errors.New("it belongs to LTX-2.5, which reel does not run")
)

// isVersion25 checks the metadata, because LTX-2.5's VAEs have the same tensors as LTX-2.3's.
func isVersion25(set *weights.Set) bool {
	return strings.HasPrefix(set.Text("model_version"), "2.5") || set.Meta["gemma_source_checkpoint"] != nil
}

func (m *model) loadTransformer(set *weights.Set) error {
	prefix, _ := transformerPrefix(set)
	if set.Tensors[prefix+"caption_projection.linear_1.weight"] != nil {
		return errVersion20
	}
	if set.Tensors[prefix+"keyframes_abs_pos_embedding"] != nil {
		return errVersion25
	}
	m.layers = models.LayersOf(models.Diffusion, set.Tensors, prefix, loraNames)
	m.variant = variantOf(set)
	m.idLabel = idLabel(set)
	t := &m.transformer
	if err := nn.Bind(set.Tensors, prefix, t); err != nil {
		return err
	}
	t.settings = transformerSettings{
		Layers: len(t.Blocks), RopeType: "split", Theta: 10000, TimestepScale: 1000, GateTimestepScale: 1000,
		VideoMaxPos: [3]float32{20, 2048, 2048}, AudioMaxPos: [1]float32{20}, ConnectorMaxPos: [1]float32{4096},
	}
	if err := readConfig(set, "transformer", &t.settings); err != nil {
		return err
	}
	switch {
	case t.settings.Layers != len(t.Blocks):
		return fmt.Errorf("it has %d of its %d blocks", len(t.Blocks), t.settings.Layers)
	case t.settings.RopeType != "split":
		return fmt.Errorf("its rope_type is %q", t.settings.RopeType)
	}
	s := &t.settings
	return cmp.Or(
		nn.CheckRoPETheta(s.Theta),
		nn.CheckRange("maximum position", 1, 1e6, slices.Concat(s.VideoMaxPos[:], s.AudioMaxPos[:], s.ConnectorMaxPos[:])...),
		nn.CheckRange("timestep scale", 1e-3, 1e6, s.TimestepScale, s.GateTimestepScale),
	)
}

func (m *model) loadProjections(set *weights.Set) error {
	if set.Tensors[projectionPrefix+"aggregate_embed.weight"] != nil {
		return errVersion20
	}
	m.layers = append(m.layers, models.LayersOf(models.TextEncoder, set.Tensors, projectionPrefix, projectionNames)...)
	return nn.Bind(set.Tensors, projectionPrefix, &m.projections)
}

func (m *model) loadVideo(set *weights.Set) (err error) {
	prefix, _ := videoPrefix(set)
	var settings ltxvideo.Settings
	if err := readConfig(set, "vae", &settings); err != nil {
		return err
	}
	m.video, err = ltxvideo.Load(set.Tensors, prefix, settings)
	nn.Discard(set.Tensors, prefix+"per_channel_statistics.")
	return err
}

func (m *model) loadAudio(set *weights.Set) (err error) {
	if set.Tensors["vocoder.conv_pre.weight"] != nil { // its vocoder has one generator
		return errVersion20
	}
	settings := ltxaudio.DefaultSettings()
	if err := readConfig(set, "vocoder", &settings); err != nil {
		return err
	}
	m.audio, err = ltxaudio.Load(set.Tensors, settings)
	nn.Discard(set.Tensors, "vocoder.mel_stft.stft_fn.inverse_basis")
	return err
}

func (m *model) loadGemma(set *weights.Set) (err error) {
	m.gemma, err = gemma.Load(set)
	if err != nil {
		return err
	}
	m.layers = append(m.layers, m.gemma.AdapterLayers()...)
	m.tokenizer, err = tokenizer.FromWeights(set)
	return err
}
