package ltx

import (
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/gemma"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/ltxvideo"
	"github.com/reel/reel/weights"
)

// Each network has one prefix in the official single file or in a diffusers folder, and none in a file of its own.

func transformerPrefix(set *weights.Set) (string, bool) {
	if prefix, ok := diffusersTransformer(set); ok {
		return prefix, true
	}
	return nn.Prefix(set.Tensors, "audio_patchify_proj.weight", "", "model.diffusion_model.", "diffusion_model.", "transformer.")
}

func videoPrefix(set *weights.Set) (string, bool) {
	if prefix, ok := diffusersVAE(set); ok {
		return prefix, true
	}
	for _, prefix := range []string{"", "vae."} {
		if ltxvideo.HasDiffusionDecoder(set.Tensors, prefix) {
			return prefix, true
		}
	}
	return nn.Prefix(set.Tensors, "decoder.up_blocks.0.res_blocks.0.conv1.conv.weight", "", "vae.")
}

// upscalerOf tells the two upscalers apart by the axes of a convolution. It gives "" for any other file.
func upscalerOf(set *weights.Set) (prefix string, part models.Part) {
	const name = "upsampler.0.weight"
	prefix, ok := nn.Prefix(set.Tensors, name, "", "temporal_latent_upsampler.")
	if !ok {
		return "", ""
	}
	return prefix, map[int]models.Part{4: models.Upscaler, 5: temporalPart}[len(set.Tensors[prefix+name].Shape)]
}

const projectionPrefix = "text_embedding_projection."

// hasProjections also knows LTX-2.0's single one, so that loading can name that version.
func hasProjections(set *weights.Set) bool {
	_, original := nn.Prefix(set.Tensors, "aggregate_embed.weight", projectionPrefix+"video_", projectionPrefix)
	_, inFolder := nn.Prefix(set.Tensors, "text_proj_in.weight", "connectors.video_", "connectors.")
	return original || inFolder
}

// isVersion25 goes by the metadata too, because LTX-2.5's VAEs have the same tensors as LTX-2.3's.
func isVersion25(set *weights.Set) bool {
	prefix, _ := transformerPrefix(set)
	layer := prefix + "transformer_blocks.0.ff.net.2."
	unbiased := set.Tensors[layer+"weight"] != nil && set.Tensors[layer+"bias"] == nil
	vae, _ := videoPrefix(set)
	return unbiased || ltxvideo.HasDiffusionDecoder(set.Tensors, vae) ||
		set.Tensors[prefix+"keyframes_abs_pos_embedding"] != nil || gemma.IsGemma4(set) ||
		strings.HasPrefix(set.Text("model_version"), "2.5") || set.Meta["gemma_source_checkpoint"] != nil
}

// detect gives LTX-2.5 any VAE and upscaler, since its own need not be marked and the latents are the same.
func (v version) detect(set *weights.Set) (parts []models.Part) {
	is25 := isVersion25(set)
	if v == v23 && is25 {
		return nil
	}
	add := func(part models.Part, found bool) {
		if found {
			parts = append(parts, part)
		}
	}
	_, hasTransformer := transformerPrefix(set)
	_, hasVideo := videoPrefix(set)
	add(models.Diffusion, hasTransformer && (v == v23 || is25))
	if v == v23 {
		add(models.TextEncoder, gemma.Detect(set))
		add(models.TextProjection, hasProjections(set))
	} else {
		add(models.TextEncoder, gemma.IsGemma4(set) && hasProjections(set)) // stock Gemma 4 is no substitute
	}
	add(models.VAE, hasVideo)
	add(models.AudioVAE, set.Tensors["audio_vae.decoder.conv_in.conv.weight"] != nil)
	_, upscaler := upscalerOf(set)
	_, hasDuration := durationPrefix(set)
	add(models.Upscaler, upscaler == models.Upscaler)
	add(temporalPart, v == v25 && upscaler == temporalPart)
	add(durationPart, v == v25 && hasDuration)
	isLoRA := set.Tensors["diffusion_model.transformer_blocks.0.audio_attn1.to_q.lora_A.weight"] != nil
	add(models.HiresLoRA, isLoRA && isDistilledLoRA(set) && (v == v23 || !strings.HasPrefix(set.Text("model_version"), "2.3")))
	return parts
}
