package server

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/reel/reel/pipeline"
)

const minSide, maxSide = 1, 8192

func (s *server) getCapabilities(w http.ResponseWriter, r *http.Request) error {
	kinds := []string{pictureKind}
	if s.makesClips {
		kinds = append(kinds, clipKind)
	}
	defaults, features, outputs := object{}, object{}, object{}
	for _, kind := range kinds {
		writable := s.formatsOf(r.Context(), kind)
		defaults[kind], features[kind], outputs[kind] = s.nativeDefaults(kind, writable[0]), s.nativeFeatures(kind), writable
	}
	loras, upscalers := []object{}, []object{{"name": "Latent"}}
	for _, name := range weightsIn(s.loraFolder) {
		loras = append(loras, object{"name": stem(name), "path": name})
	}
	for _, name := range weightsIn(s.upscalerFolder) {
		upscalers = append(upscalers, object{"name": stem(name)})
	}
	current, l := kinds[len(kinds)-1], s.Limits
	return send(w, http.StatusOK, object{
		"model":           object{"name": s.Model, "stem": s.Model, "path": "", "preset": s.usual.Preset},
		"supported_modes": kinds, "defaults_by_mode": defaults, "features_by_mode": features, "output_formats_by_mode": outputs,
		"current_mode": current, "defaults": defaults[current], "features": features[current], "output_formats": outputs[current],
		"samplers": pipeline.Samplers(), "schedulers": pipeline.Schedules(), "loras": loras, "upscalers": upscalers,
		"limits": object{
			"min_width": minSide, "max_width": maxSide, "min_height": minSide, "max_height": maxSide,
			"max_batch_count": l.Count, "max_queue_size": l.Queue, "max_pixels": l.Pixels, "max_frames": l.Frames, "max_steps": l.Steps,
		},
	})
}

func (s *server) nativeFeatures(kind string) object {
	features := object{
		"init_image": true, "lora": true, "hires": true, "cache": true, "vae_tiling": false,
		"cancel_queued": true, "cancel_generating": true, "progress": true, "preview": true,
	}
	if kind == clipKind {
		features["end_image"], features["control_frames"], features["high_noise_sample_params"] = true, false, false
	} else {
		features["mask_image"], features["control_image"], features["ip_adapter_image"], features["ref_images"] = !s.makesClips, false, false, false
	}
	return features
}

// nativeDefaults can be sent back as a request, and then change nothing.
func (s *server) nativeDefaults(kind, format string) object {
	u, given := &s.usual, s.Defaults
	hires := object{
		"enabled": u.Hires != nil, "upscaler": "Latent", "scale": cmp.Or(given.Number("hires-scale"), 2), "steps": given.Int("hires-steps"),
		"denoising_strength": nil, "custom_sigmas": []float64{}, "target_width": 0, "target_height": 0,
	}
	if u.Hires != nil {
		hires["denoising_strength"], hires["custom_sigmas"] = u.Hires.Strength, append([]float64{}, u.Hires.Sigmas...)
	}
	defaults := object{
		"prompt": "", "negative_prompt": u.NegativePrompt, "width": u.Width, "height": u.Height, "seed": u.Seed,
		"clip_skip": cmp.Or(u.ClipSkip, -1), "strength": s.usualStrength(kind), "hires": hires,
		"sample_params": object{
			"sample_method": u.Sampler, "scheduler": cmp.Or(u.Schedule, "default"), "sample_steps": u.Steps, "eta": u.Eta,
			"flow_shift": u.FlowShift, "shifted_timestep": 0, "custom_sigmas": append([]float64{}, u.Sigmas...),
			"guidance": object{
				"txt_cfg": u.Guidance.CFG, "img_cfg": nil, "distilled_guidance": u.EmbeddedGuidance,
				"slg": object{"layers": []int{}, "layer_start": 0, "layer_end": 0, "scale": 0},
			},
		},
		"vae_tiling_params": object{"enabled": false}, "cache_mode": "disabled", "cache_option": "",
		"output_format": format, "output_compression": 100,
	}
	if given.Int("seed") < 0 {
		defaults["seed"] = -1
	}
	if u.StepCache > 0 {
		defaults["cache_mode"], defaults["cache_option"] = "easycache", fmt.Sprint("threshold=", u.StepCache)
	}
	if kind == clipKind {
		defaults["video_frames"], defaults["fps"] = u.Frames, u.FPS
	} else {
		defaults["batch_count"] = 1
	}
	return defaults
}
