package ltx

import (
	"slices"
	"strings"
)

// inDiffusers maps the top-level modules' original names to diffusers', where they differ.
var inDiffusers = map[string]string{
	"patchify_proj": "proj_in", "audio_patchify_proj": "audio_proj_in",
	"adaln_single": "time_embed", "audio_adaln_single": "audio_time_embed",
	"prompt_adaln_single": "prompt_adaln", "audio_prompt_adaln_single": "audio_prompt_adaln",
	"av_ca_video_scale_shift_adaln_single": "av_cross_attn_video_scale_shift",
	"av_ca_audio_scale_shift_adaln_single": "av_cross_attn_audio_scale_shift",
	"av_ca_a2v_gate_adaln_single":          "av_cross_attn_video_a2v_gate",
	"av_ca_v2a_gate_adaln_single":          "av_cross_attn_audio_v2a_gate",
	"video_embeddings_connector":           "connectors.video_connector",
	"audio_embeddings_connector":           "connectors.audio_connector",
}

var innerInDiffusers = strings.NewReplacer(
	"transformer_1d_blocks", "transformer_blocks", "q_norm", "norm_q", "k_norm", "norm_k",
	"scale_shift_table_a2v_ca_video", "video_a2v_cross_attn_scale_shift_table",
	"scale_shift_table_a2v_ca_audio", "audio_a2v_cross_attn_scale_shift_table",
)

// loraNames returns a transformer layer's original name and, if it differs, diffusers'.
func loraNames(name string) []string {
	other := innerInDiffusers.Replace(name)
	module, _, _ := strings.Cut(other, ".")
	if renamed, ok := inDiffusers[module]; ok {
		other = renamed + other[len(module):]
	}
	return slices.Compact([]string{name, other})
}

// projectionNames does the same for video_aggregate_embed and audio_aggregate_embed.
func projectionNames(name string) []string {
	return []string{projectionPrefix + name, "connectors." + strings.Replace(name, "aggregate_embed", "text_proj_in", 1)}
}
