package ltx

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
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

func load(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model{version: v23}
	if isVersion25(parts[models.Diffusion]) {
		m.version = v25
	}
	if m.version == v25 {
		m.durationFile, m.temporalFile = setAside(parts, durationPart), setAside(parts, temporalPart)
	}
	projections := cmp.Or(parts[models.TextProjection], parts[models.TextEncoder])
	connectors := fromDiffusers(parts, projections)
	for _, step := range []struct {
		part models.Part
		set  *weights.Set
		load func(*weights.Set) error
	}{
		{models.Diffusion, parts[models.Diffusion], func(set *weights.Set) error { return m.loadTransformer(set, connectors) }},
		{models.TextProjection, projections, m.loadProjections},
		{models.VAE, parts[models.VAE], m.loadVideo},
		{models.AudioVAE, parts[models.AudioVAE], m.loadAudio},
		{models.TextEncoder, parts[models.TextEncoder], m.loadGemma},
	} {
		if step.set == nil {
			continue
		}
		if err := step.load(step.set); err != nil {
			return nil, m.wrongFile(step.set, step.part, err)
		}
	}
	return m, nil
}

func (m *model) wrongFile(set *weights.Set, part models.Part, err error) error {
	return &models.FileError{Path: set.Path, Err: fmt.Errorf("%w; use the %s of %s", err, part, m.version)}
}

// setAside copies the set with one of LTX-2.5's own parts: its own file, or else a diffusers folder that has it.
func setAside(parts map[models.Part]*weights.Set, part models.Part) *weights.Set {
	for _, set := range []*weights.Set{parts[part], parts[models.Diffusion], parts[models.TextEncoder], parts[models.VAE]} {
		if set == nil || set != parts[part] && !slices.Contains(v25.detect(set), part) {
			continue
		}
		aside := set.Copy()
		if !slices.Contains(v25.detect(set), models.Diffusion) && set == parts[part] {
			clear(set.Tensors)
		}
		return aside
	}
	return nil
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

var errVersion20 = errors.New("it belongs to LTX-2.0, which reel does not run")

func (m *model) loadTransformer(set, connectors *weights.Set) error {
	prefix, _ := transformerPrefix(set)
	if set.Tensors[prefix+"caption_projection.linear_1.weight"] != nil {
		return errVersion20
	}
	if err := m.checkBiases(set.Tensors, prefix); err != nil {
		return err
	}
	if err := m.scheduler.read(set); err != nil {
		return err
	}
	m.layers = models.LayersOf(models.Diffusion, set.Tensors, prefix, loraNames)
	m.variant = cmp.Or(variantOf(set), m.scheduler.variant())
	m.idLabel = idLabel(set)
	t := &m.transformer
	if err := nn.Bind(set.Tensors, prefix, t); err != nil {
		return err
	}
	t.settings = transformerSettings{
		Layers: len(t.Blocks), RopeType: "split", Theta: 10000, TimestepScale: 1000, GateTimestepScale: 1000,
		VideoMaxPos: [3]float32{20, 2048, 2048}, AudioMaxPos: [1]float32{20}, ConnectorMaxPos: [1]float32{4096},
	}
	if err := cmp.Or(readConfig(set, "transformer", &t.settings), t.settings.readDiffusers(set, connectors)); err != nil {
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

// checkBiases asks for the biases that binding takes as optional.
func (m *model) checkBiases(tensors nn.Tensors, prefix string) error {
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		layer, isWeight := strings.CutSuffix(name, ".weight")
		if !isWeight || !strings.HasPrefix(name, prefix) || !strings.Contains(name, "ff.net.") {
			continue
		}
		inVideoBlock := strings.HasPrefix(name, prefix+"transformer_blocks.") && strings.Contains(name, ".ff.")
		if tensors[layer+".bias"] == nil && (m.version == v23 || !inVideoBlock) {
			return fmt.Errorf("the tensor %s.bias is missing", layer)
		}
	}
	return nil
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
	if err := cmp.Or(readConfig(set, "vae", &settings), readDiffusersVAE(set, &settings)); err != nil {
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
	if err := cmp.Or(readConfig(set, "vocoder", &settings), readDiffusersVocoder(set, &settings)); err != nil {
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
