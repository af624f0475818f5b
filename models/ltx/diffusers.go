package ltx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/ltxaudio"
	"github.com/reel/reel/vae/ltxvideo"
	"github.com/reel/reel/weights"
)

// This file reads diffusers' layout: a whole folder, or the subfolder of its transformer or its VAE.

// diffusersTransformer passes over MiniMax-H3's, which has an audio_proj_in too.
func diffusersTransformer(set *weights.Set) (string, bool) {
	prefix, ok := nn.Prefix(set.Tensors, "audio_proj_in.weight", "transformer.", "")
	return prefix, ok && set.Tensors[prefix+"token_refiner.final_norm.weight"] == nil
}

func diffusersVAE(set *weights.Set) (string, bool) {
	return nn.Prefix(set.Tensors, "decoder.mid_block.resnets.0.conv1.conv.weight", "vae.", "")
}

// fromDiffusers gives the tensors their original names. projections is the set with the text projections. It returns
// the set that the connectors come from.
func fromDiffusers(parts map[models.Part]*weights.Set, projections *weights.Set) (connectors *weights.Set) {
	diffusion := parts[models.Diffusion]
	connectors = diffusion
	prefix, _ := transformerPrefix(diffusion)
	if _, ok := diffusersTransformer(diffusion); ok {
		renameUnder(diffusion.Tensors, prefix, func(name string) string { return prefix + originalName(name) })
	}
	// diffusers keeps the connectors with the projections. A transformer that comes without them takes them from there.
	for _, set := range []*weights.Set{diffusion, projections} {
		if diffusion.Tensors[prefix+"video_embeddings_connector.learnable_registers"] != nil {
			break
		}
		connectors = set
		for name, t := range maps.Clone(set.Tensors) {
			if strings.HasPrefix(name, "connectors.") && strings.Contains(name, "_connector.") {
				diffusion.Tensors[prefix+originalName(name)] = t
			}
		}
	}
	renameUnder(projections.Tensors, "connectors.", func(name string) string {
		if strings.Contains(name, "_connector.") {
			return "connectors." + name
		}
		return projectionPrefix + strings.Replace(name, "text_proj_in", "aggregate_embed", 1)
	})
	renameVAE(parts)
	if set := parts[models.AudioVAE]; set != nil && set.Tensors["audio_vae.latents_mean"] != nil {
		nn.Rename(set.Tensors, "audio_vae.", strings.NewReplacer(statisticsNames...))
		nn.Rename(set.Tensors, "vocoder.", vocoderNames)
	}
	for _, set := range parts {
		if set.Meta[weights.PipelineIndex] != nil {
			discardReplaced(set, parts)
		}
	}
	return connectors
}

// renameVAE also completes a diffusion decoder, which diffusers saves without an encoder, with a folder's.
func renameVAE(parts map[models.Part]*weights.Set) {
	vae := parts[models.VAE]
	prefix, _ := videoPrefix(vae)
	if vae.Tensors[prefix+"latents_mean"] == nil {
		return
	}
	for _, folder := range parts {
		if _, ok := diffusersVAE(folder); !ok || vae.Tensors[prefix+"encoder.conv_in.conv.weight"] != nil {
			continue
		}
		for name, t := range maps.Clone(folder.Tensors) {
			if rest, ok := strings.CutPrefix(name, "vae.encoder."); ok {
				vae.Tensors[prefix+"encoder."+rest] = t
			}
		}
	}
	nn.Rename(vae.Tensors, prefix, vaeNames)
}

// discardReplaced drops what a folder has of the parts that come from other files.
func discardReplaced(folder *weights.Set, parts map[models.Part]*weights.Set) {
	nn.Discard(folder.Tensors, "connectors.", "duration_head.", "diffusion_decoder.", "latent_upsampler.", "temporal_latent_upsampler.")
	for part, prefixes := range map[models.Part][]string{
		models.Diffusion: {"transformer."}, models.TextEncoder: {"text_encoder."}, models.VAE: {"vae."}, models.AudioVAE: {"audio_vae.", "vocoder."},
	} {
		if parts[part] != folder {
			nn.Discard(folder.Tensors, prefixes...)
		}
	}
}

// renameUnder gives each tensor under a prefix the whole name that follows from the rest of its own.
func renameUnder(tensors nn.Tensors, prefix string, newName func(rest string) string) {
	renamed := nn.Tensors{}
	for name, t := range tensors {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			renamed[newName(rest)] = t
			delete(tensors, name)
		}
	}
	maps.Copy(tensors, renamed)
}

var innerOriginals = strings.NewReplacer(
	"_connector.transformer_blocks", "_connector.transformer_1d_blocks", "norm_q", "q_norm", "norm_k", "k_norm",
	"video_a2v_cross_attn_scale_shift_table", "scale_shift_table_a2v_ca_video",
	"audio_a2v_cross_attn_scale_shift_table", "scale_shift_table_a2v_ca_audio",
)

// originalName is the inverse of loraNames.
func originalName(name string) string {
	name = innerOriginals.Replace(name)
	for original, module := range inDiffusers {
		if rest, ok := strings.CutPrefix(name, module+"."); ok {
			return original + "." + rest
		}
	}
	return name
}

var statisticsNames = []string{"latents_mean", "per_channel_statistics.mean-of-means", "latents_std", "per_channel_statistics.std-of-means"}

// The original VAE counts its resampling layers and its middle among the blocks.
var vaeNames = func() *strings.Replacer {
	pairs := append([]string{
		"encoder.mid_block.resnets", "encoder.down_blocks.8.res_blocks", "decoder.mid_block.resnets", "decoder.up_blocks.0.res_blocks",
	}, statisticsNames...)
	for i := range 4 {
		pairs = append(pairs,
			fmt.Sprintf("down_blocks.%d.resnets", i), fmt.Sprintf("down_blocks.%d.res_blocks", 2*i),
			fmt.Sprintf("down_blocks.%d.downsamplers.0", i), fmt.Sprint("down_blocks.", 2*i+1),
			fmt.Sprintf("up_blocks.%d.upsamplers.0", i), fmt.Sprint("up_blocks.", 2*i+1),
			fmt.Sprintf("up_blocks.%d.resnets", i), fmt.Sprintf("up_blocks.%d.res_blocks", 2*i+2))
	}
	return strings.NewReplacer(pairs...)
}()

var vocoderNames = strings.NewReplacer("conv_in", "conv_pre", "conv_out", "conv_post", "act_out", "act_post",
	"upsamplers", "ups", "resnets", "resblocks", "downsample.filter", "downsample.lowpass.filter")

// readComponent decodes the config of a folder's component over the defaults in settings. The set may be that subfolder.
func readComponent(set *weights.Set, component string, settings any) error {
	if err := nn.ReadConfig(cmp.Or(set.Text(component+"/config.json"), set.Text("config.json")), settings); err != nil {
		return fmt.Errorf("the config.json of its %s cannot be read (%w)", component, err)
	}
	return nil
}

func (s *transformerSettings) readDiffusers(set, connectorSet *weights.Set) error {
	transformer := struct {
		Layers            *int     `json:"num_layers"`
		RopeType          *string  `json:"rope_type"`
		Theta             *float64 `json:"rope_theta"`
		Seconds           *float32 `json:"pos_embed_max_pos"`
		Height            *float32 `json:"base_height"`
		Width             *float32 `json:"base_width"`
		AudioSeconds      *float32 `json:"audio_pos_embed_max_pos"`
		TimestepScale     *float32 `json:"timestep_scale_multiplier"`
		GateTimestepScale *float32 `json:"cross_attn_timestep_scale_multiplier"`
	}{&s.Layers, &s.RopeType, &s.Theta, &s.VideoMaxPos[0], &s.VideoMaxPos[1], &s.VideoMaxPos[2], &s.AudioMaxPos[0], &s.TimestepScale, &s.GateTimestepScale}
	if err := readComponent(set, "transformer", &transformer); err != nil {
		return err
	}
	connectors := struct {
		RopeType string   `json:"rope_type"`
		Theta    float64  `json:"rope_theta"`
		MaxPos   *float32 `json:"connector_rope_base_seq_len"`
	}{s.RopeType, s.Theta, &s.ConnectorMaxPos[0]}
	err := readComponent(connectorSet, "connectors", &connectors)
	if err == nil && (connectors.RopeType != s.RopeType || connectors.Theta != s.Theta) {
		return errors.New("its connectors differ from its transformer in rope_type or rope_theta")
	}
	return err
}

func readDiffusersVAE(set *weights.Set, s *ltxvideo.Settings) error {
	d := &s.Diffusion
	config := struct {
		*ltxvideo.Settings
		Causal    *bool   `json:"decoder_causal"`
		Residuals []bool  `json:"upsample_residual"`
		Scale     float64 `json:"scaling_factor"`

		Windows       *[][3]int `json:"decoder_stage_kernels"`
		LastWindow    *[3]int   `json:"decoder_stage5_kernel"`
		Strides       [][3]int  `json:"decoder_upsample_strides"`
		TimestepScale *float64  `json:"decoder_timestep_scale_multiplier"`
		Steps         *int      `json:"decoder_num_inference_steps"`
		Prediction    *string   `json:"decoder_model_output_type"`
	}{
		Settings: s, Causal: &s.Causal, Scale: 1, Prediction: &s.Prediction,
		Windows: &d.Windows, LastWindow: &d.LastWindow, TimestepScale: &d.TimestepScale, Steps: &d.Steps,
	}
	err := readComponent(set, "vae", &config)
	for _, strides := range config.Strides {
		d.Upsamples = append(d.Upsamples, [2]any{strides})
	}
	if err == nil && (config.Scale != 1 || slices.Contains(config.Residuals, true)) {
		return errors.New("its VAE has a scaling_factor or an upsample_residual, as only other LTX versions do")
	}
	return err
}

func readDiffusersVocoder(set *weights.Set, s *ltxaudio.Settings) error {
	return readComponent(set, "vocoder", &struct {
		Strides      *[]int   `json:"upsample_factors"`
		Dilations    *[][]int `json:"resnet_dilations"`
		BWEStrides   *[]int   `json:"bwe_upsample_factors"`
		BWEDilations *[][]int `json:"bwe_resnet_dilations"`
	}{&s.Base.Strides, &s.Base.Dilations, &s.BWE.Strides, &s.BWE.Dilations})
}
