package server

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

const minSide, maxSide = 1, 8192

// specOf puts a pipeline's capabilities in the form that the option table tests. It has no Parts.
func specOf(c pipeline.Capabilities) models.Spec {
	return models.Spec{
		Streams:  convert[models.StreamKind](c.Outputs),
		Inputs:   convert[models.Role](c.Inputs),
		Guidance: convert[models.GuidanceKind](c.Guidance),
		Settings: convert[models.Setting](c.Settings),
	}
}

func convert[T ~string](names []string) (features []T) {
	for _, name := range names {
		features = append(features, T(name))
	}
	return features
}

// takes reports whether the model takes an option.
func (s *server) takes(option string) bool { return takes(s.spec, option) }

// takes counts a mask only for an image, since no route has an init video.
func takes(spec models.Spec, option string) bool {
	return options.Named(option).TakenBy(spec) && (option != "mask" || spec.Has(models.RoleMask))
}

// isOpenToClients reports whether OpenAI's routes accept an option under its own name.
func isOpenToClients(o options.Option) bool { return o.Scope == options.Result && !o.IsFile() }

func (s *server) getCapabilities(w http.ResponseWriter, r *http.Request) error {
	kinds := []string{imageKind} // a video model makes an image as a video of one frame
	if s.spec.Has(models.Video) {
		kinds = append(kinds, videoKind)
	}
	defaults, features, outputs := object{}, object{}, object{}
	for _, kind := range kinds {
		writable := s.writableFormats(r.Context(), kind)
		defaults[kind] = s.nativeDefaults(kind, writable[0])
		features[kind] = s.nativeFeatures(kind)
		outputs[kind] = writable
	}
	loras := []object{}
	for _, name := range weightsIn(s.loraFolder) {
		loras = append(loras, object{"name": stem(name), "path": name})
	}
	upscalers := []object{{"name": "Latent"}}
	for _, name := range weightsIn(s.upscalerFolder) {
		upscalers = append(upscalers, object{"name": stem(name)})
	}
	var optionNames []string
	for _, o := range options.All() {
		if isOpenToClients(o) && o.TakenBy(s.spec) {
			optionNames = append(optionNames, o.Name)
		}
	}
	current := kinds[len(kinds)-1]
	return send(w, http.StatusOK, object{
		"model": object{
			"name": s.Model, "stem": s.Model, "path": "", "preset": s.resolved.Preset, "capabilities": s.Pipeline.Capabilities(),
		},
		"supported_modes": kinds, "defaults_by_mode": defaults, "features_by_mode": features, "output_formats_by_mode": outputs,
		"current_mode": current, "defaults": defaults[current], "features": features[current], "output_formats": outputs[current],
		"samplers": pipeline.Samplers(), "schedulers": pipeline.Schedules(), "loras": loras, "upscalers": upscalers, "options": optionNames,
		"limits": object{
			"min_width": minSide, "max_width": maxSide, "min_height": minSide, "max_height": maxSide,
			"max_batch_count": s.Limits.Count, "max_queue_size": s.Limits.Queue,
			"max_pixels": s.Limits.Pixels, "max_frames": s.Limits.Frames, "max_steps": s.Limits.Steps,
		},
	})
}

func (s *server) nativeFeatures(kind string) object {
	features := object{
		"lora": s.takes("lora"), "hires": s.takes("hires"), "cache": s.takes("step-cache"), "ref_images": s.takes("ref-image"),
		"vae_tiling": false, "cancel_queued": true, "cancel_generating": true, "progress": true, "preview": true,
	}
	for _, input := range nativeImages[kind] {
		features[input.param] = s.takes(input.option)
	}
	if kind == videoKind {
		features["high_noise_sample_params"] = s.takes("high-noise-steps")
	}
	for _, name := range nativeLacking[kind] {
		features[name] = false
	}
	return features
}

// nativeDefaults returns a request that changes nothing if a client sends it back.
func (s *server) nativeDefaults(kind, format string) object {
	r := &s.resolved
	hires := object{
		"enabled": r.Hires != nil, "upscaler": "Latent", "scale": cmp.Or(s.Defaults.Number("hires-scale"), 2), "steps": s.Defaults.Int("hires-steps"),
		"denoising_strength": nil, "custom_sigmas": []float64{}, "target_width": 0, "target_height": 0,
	}
	if r.Hires != nil {
		hires["denoising_strength"] = r.Hires.Strength
		hires["custom_sigmas"] = append([]float64{}, r.Hires.Sigmas...)
	}
	defaults := object{
		"prompt": "", "negative_prompt": r.NegativePrompt, "width": r.Width, "height": r.Height, "seed": r.Seed,
		"clip_skip": cmp.Or(r.ClipSkip, -1), "strength": s.defaultStrength(kind), "hires": hires,
		"sample_params": object{
			"sample_method": r.Sampler, "scheduler": cmp.Or(r.Schedule, "default"), "sample_steps": r.Steps, "eta": r.Eta,
			"flow_shift": r.FlowShift, "shifted_timestep": 0, "custom_sigmas": append([]float64{}, r.Sigmas...),
			"guidance": object{
				"txt_cfg": r.Guidance.CFG, "img_cfg": nil, "distilled_guidance": r.EmbeddedGuidance,
				"slg": object{"layers": []int{}, "layer_start": 0, "layer_end": 0, "scale": 0},
			},
		},
		"vae_tiling_params": object{"enabled": false}, "cache_mode": "disabled", "cache_option": "",
		"output_format": format, "output_compression": 100,
	}
	if h := r.HighNoise; s.takes("high-noise-steps") {
		defaults["moe_boundary"] = h.Boundary
		defaults["high_noise_sample_params"] = object{
			"sample_steps": cmp.Or(h.Steps, -1), "sample_method": cmp.Or(h.Sampler, "default"), "guidance": object{"txt_cfg": h.CFG},
		}
	}
	if s.Defaults.Int("seed") < 0 {
		defaults["seed"] = -1
	}
	if r.StepCache > 0 {
		defaults["cache_mode"] = "easycache"
		defaults["cache_option"] = fmt.Sprint("threshold=", r.StepCache)
	}
	if kind == videoKind {
		defaults["video_frames"] = r.Frames
		defaults["fps"] = r.FPS
	} else {
		defaults["batch_count"] = 1
	}
	return defaults
}
