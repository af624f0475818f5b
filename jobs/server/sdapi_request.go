package server

import (
	"cmp"
	"fmt"
	"image"
	"image/color"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/pipeline"
)

const (
	automatic        = "Automatic" // the preset's sampler or scheduler
	checkpointOption = "sd_model_checkpoint"
)

var (
	ownVAE      = []string{"automatic", "none", ""}
	presetsOwn  = []string{"automatic", "default", ""}
	off         = []string{"false", "0"}
	noSelection = []string{"none", ""}

	// sdapiOptions is as nativeOptions.
	sdapiOptions = [][]string{
		{"prompt", "prompt"}, {"negative_prompt", "negative-prompt"}, {"seed", "seed"}, {"width", "width"}, {"height", "height"},
		{"steps", "steps", "0"}, {"cfg_scale", "cfg-scale"}, {"eta", "eta"},
		append([]string{"sampler_name", "sampling-method"}, presetsOwn...), append([]string{"scheduler", "scheduler"}, presetsOwn...),
	}
	// sdapiOff has the parameters for what reel lacks, with the values that turn each off.
	sdapiOff = map[string][]string{
		"restore_faces": off, "tiling": off, "subseed_strength": off, "seed_resize_from_w": {"-1", "0"}, "seed_resize_from_h": {"-1", "0"},
		"refiner_checkpoint": noSelection, "script_name": noSelection, "infotext": {""}, "firstpass_image": {""}, "latent_mask": {""},
		"disable_extra_networks": off, "send_images": {"true", "1"}, "override_settings.sd_vae": ownVAE,
		"hr_prompt": {""}, "hr_negative_prompt": {""}, "hr_checkpoint_name": {"", "use same checkpoint"},
	}
	// sdapiIgnored has those that only tune a result, that say what that program saves or shows, or that belong to a
	// feature which another parameter turns on. SillyTavern passes on its own url and auth.
	sdapiIgnored = strings.Fields(`s_churn s_tmin s_tmax s_noise s_min_uncond image_cfg_scale initial_noise_multiplier
		resize_mode mask_blur mask_blur_x mask_blur_y mask_round inpainting_fill inpaint_full_res inpaint_full_res_padding
		hr_sampler_name hr_scheduler hr_cfg hr_distilled_cfg hr_additional_modules firstphase_width firstphase_height
		save_images do_not_save_samples do_not_save_grid include_init_images override_settings_restore_afterwards comments force_task_id
		override_settings.forge_additional_modules subseed refiner_switch_at script_args url auth`)
	sdapiHires = strings.Fields("enable_hr hr_scale hr_upscaler hr_steps hr_second_pass_steps hr_resize_x hr_resize_y hr_prompt hr_negative_prompt hr_checkpoint_name")
)

// readSDAPI reads what txt2img and img2img have in common.
func (s *server) readSDAPI(r *reader) {
	r.bySDAPI, r.format = true, "png"
	r.ignore(sdapiIgnored...)
	for param, values := range sdapiOff {
		r.ignoreIf(param, values...)
	}
	r.rename("sampler_index", "sampler_name") // its older name
	r.moveAll(sdapiOptions)
	r.readRandomSeed()
	r.readCount()
	r.moveIfTaken("distilled_cfg_scale", "guidance")
	r.rename("override_settings.CLIP_stop_at_last_layers", "clip_skip")
	r.ignoreIf("clip_skip", "-1", "0", "1") // that program's default, with which SDXL still takes the layer before the last
	r.moveIfTaken("clip_skip", "clip-skip")
	for _, param := range r.imageParams("extra_images.%d") {
		r.moveImage(param, "ref-image")
	}
	r.readPreview()
	r.readExtraArgs()
	s.readLoRAs(r)
	r.readLoRATags()
}

// rename gives a parameter another's name, unless the request has that too.
func (r *reader) rename(from, to string) {
	if text, ok := r.take(from); ok && !r.has(to) {
		r.params[to] = param{text: text}
	}
}

// moveIfTaken is for a parameter that clients send whatever the model.
func (r *reader) moveIfTaken(param, option string) {
	if r.takes(option) {
		r.move(param, option)
	}
	r.ignore(param)
}

// number takes a parameter that must be from 0 to a million.
func (r *reader) number(param string, byDefault float64) float64 {
	text, ok := r.take(param)
	if !ok {
		return byDefault
	}
	x, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || !(x >= 0 && x <= 1e6) {
		r.fail(badParam(param, "is %.40q; use a positive number", text))
		return byDefault
	}
	return x
}

func (r *reader) isOn(param string) bool {
	r.ignoreIf(param, off...)
	on := r.has(param)
	r.ignoreIf(param, "true", "1") // any other value is refused with the rest
	return on
}

func (r *reader) readCount() {
	count := r.number("batch_size", 1) * r.number("n_iter", 1)
	r.set("batch_size", "batch-count", strconv.FormatFloat(count, 'f', -1, 64))
}

func readTxt2Img(r *reader) {
	if !r.isOn("enable_hr") {
		r.ignore(append(sdapiHires, "denoising_strength")...)
		return
	}
	r.set("enable_hr", "hires", "true")
	r.rename("hr_steps", "hr_second_pass_steps") // sd-server's name for it
	r.moveAll([][]string{{"hr_second_pass_steps", "hires-steps", "0"}, {"denoising_strength", "hires-denoising-strength"}})
	r.readHiresSize()
	name, _ := r.take("hr_upscaler")
	word := strings.ToLower(strings.TrimSpace(name))
	if !slices.Contains(noSelection, word) && word != "latent" && !strings.HasPrefix(word, "latent (") { // those differ only in their filter
		r.addWeights("hr_upscaler", "hires-upscaler", r.model.Upscalers(), name, "")
	}
}

// readHiresSize takes hr_resize_x and hr_resize_y in place of hr_scale, if they keep the aspect ratio.
func (r *reader) readHiresSize() {
	width, _ := strconv.ParseFloat(r.params["width"].text, 64) // a wrong one is refused later
	height, _ := strconv.ParseFloat(r.params["height"].text, 64)
	x, y := r.number("hr_resize_x", 0), r.number("hr_resize_y", 0)
	switch {
	case x == 0 && y == 0:
		r.move("hr_scale", "hires-scale")
	case width <= 0 || height <= 0 || x*y != 0 && x*height != y*width:
		r.fail(badParam("hr_resize_x", "and hr_resize_y must be the same multiple of width and height; or send hr_scale"))
	default:
		r.ignore("hr_scale")
		r.set("hr_resize_x", "hires-scale", fmt.Sprint(max(x/width, y/height)))
	}
}

func readImg2Img(r *reader) {
	r.ignore(sdapiHires...)
	if r.has("init_images.1") {
		r.fail(badParam("init_images", "has several images; send one in each request"))
	}
	option := "init-img"
	if !r.takes(option) && r.takes("ref-image") { // an editing model
		option = "ref-image"
		r.ignore("denoising_strength")
	}
	r.moveImage("init_images.0", option)
	if !r.options.Has(option) {
		r.fail(badParam("init_images", "is missing; send the image to start from"))
	}
	r.readDenoising()
	r.moveImage("mask", "mask")
	inverted := r.isOn("inpainting_mask_invert")
	if r.options.Has("mask") && r.err == nil {
		r.fail(rewriteMask(r.pathOf("mask"), "marks no pixel; make it white where the image is to change", func(m image.Image) func(color.Color) bool {
			return sdapiMask(m, inverted)
		}))
	}
}

// readDenoising turns the strength around for a video model, whose own says how closely it keeps the image.
func (r *reader) readDenoising() {
	if !r.has("denoising_strength") {
		return
	}
	strength := min(r.number("denoising_strength", 0), 1)
	if holdsOnlyFrame(r.model, imageKind) {
		strength = math.Round((1-strength)*1e6) / 1e6
	}
	r.set("denoising_strength", "strength", fmt.Sprint(strength))
}

// sdapiMask selects what is opaque in a mask that has transparency, and what is bright in any other.
func sdapiMask(m image.Image, inverted bool) func(color.Color) bool {
	hasAlpha := false
	for y := m.Bounds().Min.Y; y < m.Bounds().Max.Y && !hasAlpha; y++ {
		for x := m.Bounds().Min.X; x < m.Bounds().Max.X && !hasAlpha; x++ {
			_, _, _, alpha := m.At(x, y).RGBA()
			hasAlpha = alpha < 0xffff
		}
	}
	return func(c color.Color) bool {
		_, _, _, level := c.RGBA()
		if !hasAlpha {
			level = uint32(color.Gray16Model.Convert(c).(color.Gray16).Y)
		}
		return (level >= 0x8000) != inverted
	}
}

var loraTag = regexp.MustCompile(`(?i)<\s*lora\s*:([^<>]*)>`)

// readLoRATags moves the LoRAs out of the prompt. A tag's name is only compared with the listed ones.
func (r *reader) readLoRATags() {
	prompt := r.options.Text("prompt")
	tags := loraTag.FindAllStringSubmatch(prompt, maxLoRAs+1)
	if tags == nil {
		return
	}
	listed := r.model.LoRAs()
	for _, tag := range tags {
		lora, err := pipeline.ParseLoRA(tag[1])
		weight := *cmp.Or(lora.Weight, new(1.0))
		if err != nil || !(math.Abs(weight) <= maxLoRAWeight) {
			r.fail(badParam("prompt", "has the tag %.60q; write it as in <lora:NAME:0.8>", tag[0]))
			return
		}
		// That program knows a LoRA by its base name, in whatever subfolder it is.
		namesakes := slices.DeleteFunc(listed.Names(), func(name string) bool { return !strings.EqualFold(hosted.Stem(path.Base(name)), lora.Path) })
		if len(namesakes) == 1 {
			lora.Path = namesakes[0]
		}
		r.addLoRA("the prompt's LoRA", "lora", lora.Path, weight)
	}
	r.options["prompt"] = []string{loraTag.ReplaceAllString(prompt, "")}
}
