package server

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// This file has sd-server's native routes. Its clients send every parameter, most of them at their defaults.

var (
	// nativeOptions has, for a parameter, its option and then the values that stand for "not given".
	nativeOptions = [][]string{
		{"prompt", "prompt"}, {"negative_prompt", "negative-prompt"}, {"seed", "seed"}, {"strength", "strength"},
		{"width", "width", "-1"}, {"height", "height", "-1"}, {"clip_skip", "clip-skip", "-1", "0"},
		{"sample_params.sample_steps", "steps"}, {"sample_params.eta", "eta"}, {"sample_params.flow_shift", "flow-shift", "0"},
		{"sample_params.sample_method", "sampling-method", "default", ""}, {"sample_params.scheduler", "scheduler", "default", ""},
		{"sample_params.guidance.txt_cfg", "cfg-scale"}, {"sample_params.guidance.distilled_guidance", "guidance"},
		{"hires.scale", "hires-scale"}, {"hires.steps", "hires-steps", "0"}, {"hires.denoising_strength", "hires-denoising-strength"},
	}
	// expertOptions are those that only a model with two experts reads.
	expertOptions = [][]string{
		{"moe_boundary", "moe-boundary"}, {"high_noise_sample_params.sample_steps", "high-noise-steps", "-1", "0"},
		{"high_noise_sample_params.sample_method", "high-noise-sampling-method", "default", ""},
		{"high_noise_sample_params.guidance.txt_cfg", "high-noise-cfg-scale"},
	}
	// nativeImages has the parameters of each kind of job that hold one image.
	nativeImages = map[string][]struct{ param, option string }{
		imageKind: {{"init_image", "init-img"}, {"mask_image", "mask"}, {"control_image", "control-image"}},
		videoKind: {{"init_image", "init-img"}, {"end_image", "end-img"}},
	}
	// nativeLacking has sd-server's features for which reel has no option.
	nativeLacking = map[string][]string{
		imageKind: {"ip_adapter_image"},
		videoKind: {"control_frames"},
	}
	// nativeOff has the parameters for what reel lacks, with the values that turn each off.
	nativeOff = map[string][]string{
		"sample_params.shifted_timestep": {"0"}, "sample_params.guidance.slg.scale": {"0"}, "sample_params.extra_sample_args": {""},
		"hires.target_width": {"0"}, "hires.target_height": {"0"}, "scm_mask": {""}, "control_image": {""}, "ip_adapter_image": {""},
	}
	// nativeIgnored has the parameters that tune what reel plans itself, or a feature that is refused by another parameter.
	nativeIgnored = strings.Fields(`vae_tiling_params hires.upscale_tile_size
		control_strength ip_adapter_strength qwen_image_layers scm_policy_dynamic moe_boundary vace_strength
		high_noise_sample_params sample_params.guidance.img_cfg sample_params.guidance.slg.layers
		sample_params.guidance.slg.layer_start sample_params.guidance.slg.layer_end`)
)

func (s *server) createJob(kind string) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, request *http.Request) error {
		j, err := s.submit(request, order{kind: kind, read: func(r *reader) { s.readNative(request.Context(), r) }})
		if err != nil {
			return err
		}
		return send(w, http.StatusAccepted, object{
			"id": j.id, "kind": j.kind, "status": j.status, "created": j.created.Unix(), "preset": j.preset,
			"poll_url": mountPath(request) + "/sdcpp/v1/jobs/" + j.id,
		})
	}
}

func (s *server) readNative(ctx context.Context, r *reader) {
	for _, input := range nativeImages[r.kind] {
		r.moveImage(input.param, input.option)
	}
	if r.options.Has("control-image") {
		r.set("control_strength", "control-strength", cmp.Or(r.word("control_strength"), "0.9")) // sd-server's default
	}
	r.readNativeSettings()
	if name, ok := r.take("hires.upscaler"); ok {
		r.addWeights("hires.upscaler", "hires-upscaler", r.model.Upscalers(), name, "")
	}
	readReferences(r)
	s.readLoRAs(r)
	r.moveFormat(s.writableFormats(ctx, formats[r.kind])[0])
}

// readNativeSettings reads the parameters that name no file.
func (r *reader) readNativeSettings() {
	if r.takes("high-noise-steps") {
		r.moveAll(expertOptions)
	}
	r.ignore(nativeIgnored...)
	for param, off := range nativeOff {
		r.ignoreIf(param, off...)
	}
	r.move("hires.enabled", "hires")
	if r.options.Has("hires") && !r.options.Bool("hires") {
		r.ignore("hires")
	}
	r.ignoreIf("hires.upscaler", "latent", "")
	r.moveAll(nativeOptions)
	for param, option := range map[string]string{"sample_params.custom_sigmas": "sigmas", "hires.custom_sigmas": "hires-sigmas"} {
		if sigmas := r.list(param); sigmas != nil {
			r.set(param, option, strings.Join(sigmas, ","))
		}
	}
	if r.kind == imageKind {
		r.move("batch_count", "batch-count")
	} else {
		r.move("video_frames", "video-frames")
		r.move("fps", "fps")
	}
	readCache(r)
	r.ignoreIf("embed_image_metadata", "true", "1")
	if r.has("embed_image_metadata") {
		r.ignoreIf("embed_image_metadata", "false", "0")
		r.set("embed_image_metadata", "disable-image-metadata", "true")
	}
	r.readPreview()
}

func (r *reader) readPreview() { r.preview = r.isOn("preview") }

// moveAll takes rows as nativeOptions has them.
func (r *reader) moveAll(rows [][]string) {
	for _, row := range rows {
		r.ignoreIf(row[0], row[2:]...)
		r.move(row[0], row[1])
	}
}

func readReferences(r *reader) {
	references := r.imageParams("ref_images.%d")
	for _, param := range references {
		r.moveImage(param, "ref-image")
	}
	if len(references) == 0 {
		r.ignore("auto_resize_ref_image", "increase_ref_index")
	}
	// A model sizes and positions its references itself, so only sd-server's defaults are accepted.
	r.ignoreIf("auto_resize_ref_image", "true", "1")
	r.ignoreIf("increase_ref_index", "false", "0")
}

func (s *server) readLoRAs(r *reader) {
	for i := 0; r.err == nil && r.has(fmt.Sprintf("lora.%d.path", i)); i++ {
		entry := fmt.Sprintf("lora.%d.", i)
		r.ignoreIf(entry+"is_high_noise", "false")
		weight, err := strconv.ParseFloat(cmp.Or(r.word(entry+"multiplier"), "1"), 64)
		if err != nil || !(weight >= -maxLoRAWeight && weight <= maxLoRAWeight) {
			r.fail(badParam(entry+"multiplier", "must be a number from -%[1]d to %[1]d", maxLoRAWeight))
		}
		name, _ := r.take(entry + "path")
		r.addLoRA(entry+"path", "lora", name, weight)
	}
}

// readCache maps sd-server's two caches that skip whole steps to reel's step cache.
func readCache(r *reader) {
	mode := r.word("cache_mode")
	option := r.word("cache_option")
	threshold, known := strings.CutPrefix(cmp.Or(option, "threshold=0.05"), "threshold=")
	switch {
	case mode == "":
	case mode == "disabled":
		r.set("cache_mode", "step-cache", "0")
	case mode != "easycache" && mode != "ucache":
		r.fail(badParam("cache_mode", "is %.40q; use easycache, ucache or disabled", mode))
	case !known:
		r.fail(badParam("cache_option", "is %.40q; reel takes threshold=N alone", option))
	default:
		r.set("cache_option", "step-cache", threshold)
	}
}

func asNative(j job) object {
	return object{
		"id": j.id, "kind": j.kind, "status": j.status, "queue_position": j.position, "result": nil, "error": j.failure(),
		"created": j.created.Unix(), "started": unixOrNull(j.started), "completed": unixOrNull(j.ended),
		// sd-server has none of these.
		"progress": j.progress, "prompt": j.options.Text("prompt"), "seed": j.options.Int("seed"), "output_format": j.format, "warning": j.warning,
		"model": j.source.Name, "preset": j.preset,
	}
}

func (s *server) sendJob(find func(id string) (job, error)) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		j, err := find(r.PathValue("id"))
		if err != nil {
			return err
		}
		response := asNative(j)
		if j.status == completed && j.kind == videoKind {
			response["result"] = object{
				"output_format": j.format, "mime_type": mediaTypes[j.format], "fps": j.fps, "frame_count": j.frames, "b64_json": fileContents,
			}
		} else if j.status == completed {
			var images []object
			for i := range j.files {
				images = append(images, object{"index": i, "b64_json": fileContents})
			}
			response["result"] = object{"output_format": j.format, "images": images}
		}
		return send(w, http.StatusOK, response, j.files...)
	}
}

func (s *server) listJobs(w http.ResponseWriter, r *http.Request) error {
	all := s.queue.list()
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), strconv.Itoa(len(all))))
	if err != nil || limit < 0 {
		return badParam("limit", "must be a whole number, 0 or more")
	}
	newest := []object{}
	for _, j := range slices.Backward(all[max(len(all)-limit, 0):]) {
		newest = append(newest, asNative(j))
	}
	return send(w, http.StatusOK, object{"jobs": newest, "has_more": len(all) > limit})
}

func (s *server) deleteJob(w http.ResponseWriter, r *http.Request) error {
	j, err := s.queue.remove(r.PathValue("id"))
	if err != nil {
		return err
	}
	return send(w, http.StatusOK, object{"id": j.id, "deleted": true})
}

func (s *server) getResult(w http.ResponseWriter, r *http.Request) error {
	j, err := s.queue.get(r.PathValue("id"))
	if err := cmp.Or(err, j.requireResult()); err != nil {
		return err
	}
	index, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("index"), "0"))
	if err != nil || index < 0 || index >= len(j.files) {
		return badParam("index", "must be from 0 to %d", len(j.files)-1)
	}
	return sendFile(w, r, j.files[index])
}
