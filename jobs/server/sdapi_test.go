package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
)

// sillyTavern has the parameters that SillyTavern's source for AUTOMATIC1111 sends beside the prompt, at its defaults but
// for the size and the steps.
const sillyTavern = `"url": "http://localhost:7860", "auth": "me:sesame", "negative_prompt": "blurry", "sampler_name": "DDIM",
	"scheduler": "normal", "steps": 2, "cfg_scale": 7, "width": 64, "height": 64, "restore_faces": false, "enable_hr": false,
	"hr_upscaler": "Latent", "hr_scale": 1.0, "hr_additional_modules": [], "denoising_strength": 0.7, "hr_second_pass_steps": 0,
	"override_settings": {"CLIP_stop_at_last_layers": 1}, "override_settings_restore_afterwards": true, "clip_skip": 1,
	"save_images": true, "send_images": true, "do_not_save_grid": false, "do_not_save_samples": false`

func (r reply) info() reply { return reply{body: []byte(r.at("info"))} }

func TestTheRequestsOfSillyTavernAndOpenWebUI(t *testing.T) {
	c := start(t, func(o *Config) {
		o.Key = "sesame"
		o.Models = map[string]map[string][]string{"other": {"width": {"32"}, "height": {"32"}, "steps": {"3"}}}
	})
	basic := func(text string) []string {
		return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(text))}
	}
	c.want(http.StatusUnauthorized, "GET /sdapi/v1/options", "", basic("sesame:")...)
	c.want(http.StatusUnauthorized, "GET /v1/models", "", basic("me:sesame")...)
	c.check(c.want(http.StatusOK, "GET /sdapi/v1/options", "", basic("me:sesame")...), "sd_model_checkpoint", "demo")
	c.want(http.StatusNoContent, "OPTIONS /v1/images/generations", "")
	for route, first := range map[string]string{"samplers": "Automatic", "schedulers": "Automatic", "upscalers": "None", "latent-upscale-modes": "Latent"} {
		c.check(c.want(http.StatusOK, "GET /sdapi/v1/"+route, ""), "0.name", first)
	}
	for _, route := range []string{"sd-vae", "loras"} {
		if list := c.want(http.StatusOK, "GET /sdapi/v1/"+route, ""); string(list.body) != "[]\n" {
			t.Errorf("%s: %s", route, list.body)
		}
	}
	made := c.want(http.StatusOK, "POST /sdapi/v1/txt2img", `{"prompt": "a ball", `+sillyTavern+"}")
	c.check(made.info(), "sampler_name", "DDIM", "cfg_scale", "7", "steps", "2", "negative_prompt", "blurry", "sd_model_name", "demo")
	if c.image(c.decoded(made, "images.0")).Bounds().Dy() != 64 || bytes.Contains(made.body, []byte("sesame")) || made.at("parameters.seed") == "42" {
		t.Errorf("the response is %.300s", made.at("info"))
	}

	// Open WebUI posts back all the options that it got.
	c.check(c.want(http.StatusOK, "GET /sdapi/v1/sd-models", ""), "1.title", "other", "1.model_name", "other")
	c.want(http.StatusBadRequest, "POST /sdapi/v1/options", `{"sd_model_checkpoint": "../absent"}`)
	c.want(http.StatusOK, "POST /sdapi/v1/options", `{"sd_model_checkpoint": "other", "samples_format": "png"}`)
	c.check(c.want(http.StatusOK, "GET /sdapi/v1/progress", ""), "progress", "0", "state.job_count", "0")
	made = c.want(http.StatusOK, "POST /sdapi/v1/txt2img", `{"prompt": "a ball", "batch_size": 2, "width": 32, "height": 32, "seed": 5}`)
	c.check(made.info(), "sd_model_name", "other", "steps", "3", "all_seeds", "[5 6]")
	if !strings.Contains(made.info().at("infotexts.1"), "Seed: 6") || made.at("images.0") == made.at("images.1") {
		t.Error(made.at("info"))
	}
	c.want(http.StatusOK, "POST /v1/images/generations",
		`{"model": "dall-e-3", "prompt": "a", "n": 1, "size": "32x32", "quality": "hd", "style": "vivid", "response_format": "b64_json", "output_compression": 50}`)

	for more, says := range map[string]string{
		`"restore_faces": true`: "restore_faces is", `"alwayson_scripts": {"ADetailer": {"args": [true]}}`: "alwayson_scripts", `"styles": ["a"]`: "styles",
		`"override_settings": {"sd_vae": "a.pt"}`: "sd_vae", `"override_settings": {"sd_model_checkpoint": "b"}`: "does not offer",
		`"n_iter": 2, "batch_size": 2`: "4", `"sampler_name": "PLMS"`: "PLMS", `"enable_hr": true, "hr_upscaler": "R-ESRGAN 4x+"`: "hr_upscaler",
		`"enable_hr": true, "width": 32, "height": 32, "hr_resize_x": 64, "hr_resize_y": 96`: "same multiple",
	} {
		if refused := c.want(http.StatusBadRequest, "POST /sdapi/v1/txt2img", `{"prompt": "a", `+more+"}").at("error"); !strings.Contains(refused, says) {
			t.Errorf("%s: %s", more, refused)
		}
	}
}

func TestSDAPIGivesDiffusersImages(t *testing.T) {
	testenv.Long(t)
	loras := t.TempDir()
	seeded.Write(t, filepath.Join(loras, "styles", "Ink.safetensors"), seeded.Set(t, miniature, "split-lora").Tensors, "")
	c := start(t, func(o *Config) {
		o.Defaults = jobs.Job{
			"model": {seeded.Folder(t, seeded.Set(t, miniature, "miniature").Tensors, miniature+"configs.json")}, "lora-model-dir": {loras},
			"backend": {"cpu"}, "precision": {"f32"}, "rng": {"cpu"}, "width": {"32"}, "height": {"32"},
		}
	})
	body := func(tag, more string) string {
		return fmt.Sprintf(`{"prompt": %q, "width": 80, "height": 48, "steps": 4, "seed": 7%s}`, c.miniaturePrompt()+tag, more)
	}
	c.check(c.want(http.StatusOK, "GET /sdapi/v1/loras", ""), "0.name", "styles/Ink")
	c.checkImage(c.want(http.StatusOK, "POST /sdapi/v1/txt2img", body("<lora:ink:0.5>", "")), "images.0", "split-lora.png")
	c.want(http.StatusBadRequest, "POST /sdapi/v1/txt2img", body("<lora:../styles/Ink:0.5>", ""))

	white := c.image(c.stored("mask.png"))
	inverse := image.NewGray(white.Bounds())
	for i := range inverse.Pix {
		inverse.Pix[i] = 255 - color.GrayModel.Convert(white.At(i%inverse.Stride, i/inverse.Stride)).(color.Gray).Y
	}
	var mask bytes.Buffer
	if err := png.Encode(&mask, inverse); err != nil {
		t.Fatal(err)
	}
	encode := base64.StdEncoding.EncodeToString
	inpaint := fmt.Sprintf(`, "init_images": [%q], "mask": %q, "inpainting_mask_invert": 1, "denoising_strength": 0.5, "mask_blur": 4`,
		encode(c.stored("source.png")), encode(mask.Bytes()))
	c.checkImage(c.want(http.StatusOK, "POST /sdapi/v1/img2img", body("", inpaint)), "images.0", "inpaint.png")
	c.want(http.StatusBadRequest, "POST /sdapi/v1/img2img", body("", ""))

	made := c.want(http.StatusOK, "POST /sdapi/v1/txt2img", body("", `, "enable_hr": true, "hr_resize_x": 160, "hr_second_pass_steps": 1, "denoising_strength": 0.4`))
	if info := made.info().at("infotexts.0"); !strings.Contains(info, "Denoising strength: 0.4") || c.image(c.decoded(made, "images.0")).Bounds().Dy() != 96 {
		t.Error(info)
	}
}

func TestAnInterruptCancelsOneJobOfSDAPI(t *testing.T) {
	c := start(t, nil)
	send := func(ctx context.Context, queued string) chan int {
		status := make(chan int, 1)
		go func() {
			r, _ := c.request(ctx, "POST /sdapi/v1/txt2img", strings.NewReader(`{"prompt": "a", "steps": 1000, "preview": true}`))
			status <- r.status
		}()
		c.until("GET /sdapi/v1/progress", func(r reply) bool { return r.at("state.job_count") == queued })
		return status
	}
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	send(ctx, "1")
	second := send(t.Context(), "2")
	running := c.until("GET /sdapi/v1/progress", func(r reply) bool { return r.at("current_image") != "<nil>" })
	c.check(running, "state.sampling_steps", "1000")
	c.image(c.decoded(running, "current_image"))
	hangUp()
	c.until("GET /sdapi/v1/progress", func(r reply) bool { return r.at("state.job_count") == "1" })
	c.want(http.StatusOK, "POST /sdapi/v1/interrupt", "") // that of the client that has hung up
	c.check(c.want(http.StatusOK, "GET /sdapi/v1/progress?skip_current_image=true", ""), "state.job_count", "1", "current_image", "<nil>")
	native := c.want(http.StatusAccepted, "POST /sdcpp/v1/img_gen", endless).at("poll_url")
	c.want(http.StatusOK, "POST /sdapi/v1/interrupt", "")
	c.want(http.StatusOK, "POST /sdapi/v1/interrupt", "")
	if status := <-second; status != http.StatusConflict || ended(c.want(http.StatusOK, "GET "+native, "")) {
		t.Errorf("the interrupted request got %d", status)
	}
	c.want(http.StatusOK, "POST "+native+"/cancel", "")
}

func TestExtraArgsSetWhatNamesNoFile(t *testing.T) {
	c := start(t, nil)
	tagged := func(args string) string {
		return fmt.Sprintf(`{"prompt": %q, "seed": 1}`, "a ball <sd_cpp_extra_args>"+args+"</sd_cpp_extra_args>")
	}
	const args = "{\"seed\": 7,\n\"sample_params\": {\"sample_steps\": 2}}"
	plain := c.want(http.StatusOK, "POST /v1/images/generations", `{"prompt": "a ball", "seed": 7, "steps": 2}`).at("data.0.b64_json")
	c.check(c.want(http.StatusOK, "POST /v1/images/generations", tagged(args)), "data.0.b64_json", plain)
	c.check(c.want(http.StatusOK, "POST /sdapi/v1/txt2img", tagged(args)), "images.0", plain)
	for args, says := range map[string]string{
		`{"lora": [{"path": "a"}]}`: "lora.0.path is no setting", `{"init_image": "a.png"}`: "init_image is no setting", `{"seed": "x"}`: "whole number",
		`{"hires": {"enabled": true, "upscaler": "a"}}`: "hires.upscaler is no setting", `seed=7`: "no JSON object", `{"width": 4096, "height": 4096}`: "4096",
		`{"prompt": "<lora:a:1>"}`: "does not offer",
	} {
		if refused := c.want(http.StatusBadRequest, "POST /sdapi/v1/txt2img", tagged(args)).at("error"); !strings.Contains(refused, says) {
			t.Errorf("%s: %s", args, refused)
		}
	}
}

func TestANativeRequestTakesAControlImage(t *testing.T) {
	testenv.Long(t)
	const data = "../../models/sd/testdata"
	write := func(set, prefix string) []string {
		return []string{seeded.Write(t, filepath.Join(t.TempDir(), set+".safetensors"), seeded.Set(t, data, set).Tensors, prefix)}
	}
	c := start(t, func(o *Config) {
		o.Defaults = jobs.Job{
			"model": write("sdxl", ""), "control-net": write("sdxl-controlnet", "controlnet."), "backend": {"cpu"}, "width": {"32"}, "height": {"32"}, "steps": {"1"},
		}
	})
	c.check(c.want(http.StatusOK, "GET /sdcpp/v1/capabilities", ""), "features_by_mode.img_gen.control_image", "true")
	image := base64.StdEncoding.EncodeToString(c.stored("source.png"))
	made := c.finish(imageKind, fmt.Sprintf(`{"prompt": "a", "control_image": %q, "control_strength": 0.25}`, image))
	if !bytes.Contains(c.decoded(made, "result.images.0.b64_json"), []byte(`control-strength\":[\"0.25`)) {
		t.Errorf("the job is %.300s", made.body)
	}
}
