package server

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

const minSide, maxSide = 1, 8192

// isOpenToClients reports whether OpenAI's routes accept an option under its own name.
func isOpenToClients(o options.Option) bool { return o.Scope == options.Result && !o.IsFile() }

func (s *server) getCapabilities(w http.ResponseWriter, r *http.Request) error {
	m, err := s.useModel(r.Context(), "")
	if err != nil {
		return err
	}
	defer m.Release()
	kinds := []string{imageKind} // a video model makes an image as a video of one frame
	if m.Spec.Has(models.Video) {
		kinds = append(kinds, videoKind)
	}
	defaults, features, outputs := object{}, object{}, object{}
	for _, kind := range kinds {
		writable := s.writableFormats(r.Context(), formats[kind])
		defaults[kind] = nativeDefaults(m, kind, writable[0])
		features[kind] = nativeFeatures(m, kind)
		outputs[kind] = writable
	}
	loras := []object{}
	for _, name := range m.LoRAs().Names() {
		loras = append(loras, object{"name": hosted.Stem(name), "path": name})
	}
	upscalers := []object{{"name": "Latent"}}
	for _, name := range m.Upscalers().Names() {
		upscalers = append(upscalers, object{"name": hosted.Stem(name)})
	}
	var optionNames []string
	for _, o := range options.All() {
		if isOpenToClients(o) && o.TakenBy(m.Spec) {
			optionNames = append(optionNames, o.Name)
		}
	}
	current := kinds[len(kinds)-1]
	return send(w, http.StatusOK, object{
		"model": object{
			"name": m.Name, "stem": m.Name, "path": "", "preset": m.Resolved.Preset, "capabilities": m.Capabilities,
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

func nativeFeatures(m *hosted.Model, kind string) object {
	features := object{
		"lora": takes(m, "lora"), "hires": takes(m, "hires"), "cache": takes(m, "step-cache"), "ref_images": takes(m, "ref-image"),
		"vae_tiling": false, "cancel_queued": true, "cancel_generating": true, "progress": true, "preview": true,
	}
	for _, input := range nativeImages[kind] {
		features[input.param] = takes(m, input.option)
	}
	if kind == videoKind {
		features["high_noise_sample_params"] = takes(m, "high-noise-steps")
	}
	for _, name := range nativeLacking[kind] {
		features[name] = false
	}
	return features
}

// nativeDefaults returns a request that changes nothing if a client sends it back.
func nativeDefaults(m *hosted.Model, kind, format string) object {
	r := &m.Resolved
	hires := object{
		"enabled": r.Hires != nil, "upscaler": "Latent", "scale": cmp.Or(m.Defaults.Number("hires-scale"), 2), "steps": m.Defaults.Int("hires-steps"),
		"denoising_strength": nil, "custom_sigmas": []float64{}, "target_width": 0, "target_height": 0,
	}
	if r.Hires != nil {
		hires["denoising_strength"] = r.Hires.Strength
		hires["custom_sigmas"] = append([]float64{}, r.Hires.Sigmas...)
	}
	defaults := object{
		"prompt": "", "negative_prompt": r.NegativePrompt, "width": r.Width, "height": r.Height, "seed": r.Seed,
		"clip_skip": cmp.Or(r.ClipSkip, -1), "strength": defaultStrength(m, kind), "hires": hires,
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
	if h := r.HighNoise; takes(m, "high-noise-steps") {
		defaults["moe_boundary"] = h.Boundary
		defaults["high_noise_sample_params"] = object{
			"sample_steps": cmp.Or(h.Steps, -1), "sample_method": cmp.Or(h.Sampler, "default"), "guidance": object{"txt_cfg": h.CFG},
		}
	}
	if m.Defaults.Int("seed") < 0 {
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

// defaultStrength is for a job with an init image. It is nil if the model takes none.
func defaultStrength(m *hosted.Model, kind string) *float64 {
	switch {
	case m.Defaults.Has("strength"):
		return new(m.Defaults.Number("strength"))
	case m.Spec.Has(models.RoleInit):
		return new(0.75)
	case holdsOnlyFrame(m, kind):
		return new(onlyFrameStrength)
	case m.Spec.Has(models.RoleFirstFrame):
		return new(1.0)
	}
	return nil
}
