package server

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/weights"
)

// The miniature's expected images are those of diffusers' pipelines; see tools/z_image.py.
const miniature = "../../models/zimage/testdata/"

func (c *client) stored(name string) []byte { return testenv.Must(os.ReadFile(miniature + name))(c) }

func (c *client) miniaturePrompt() string {
	prompts := testenv.Must(weights.Open(miniature + "step.safetensors"))(c)
	defer func() { _ = prompts.Close() }()
	return strings.Clone(prompts.Text("prompt"))
}

func (c *client) checkImage(r reply, path, expected string) {
	c.Helper()
	got := c.image(c.decoded(r, path))
	want := c.image(c.stored(expected))
	source := c.image(c.stored("source.png"))
	painted := want.Bounds()
	sum := 0.0
	if expected == "inpaint.png" { // outside the mask diffusers has the VAE's pixels, and reel the source's
		painted = image.Rect(24, 8, 56, 32)
	}
	for i := range 80 * 48 {
		_, a, _, _ := got.At(i%80, i/80).RGBA()
		_, b, _, _ := want.At(i%80, i/80).RGBA()
		_, kept, _, _ := source.At(i%80, i/80).RGBA()
		if image.Pt(i%80, i/80).In(painted) {
			sum += math.Pow((float64(a)-float64(b))/0xffff, 2)
		} else if a != kept {
			c.Fatalf("pixel %d is outside the mask, and has changed", i)
		}
	}
	decibels := -10 * math.Log10(sum/float64(painted.Dx()*painted.Dy()))
	if decibels < 40 || got.Bounds() != want.Bounds() {
		c.Errorf("%s: %.1f dB, %v", expected, decibels, got.Bounds())
	}
}

func TestMasksAndLoRAsGiveDiffusersImages(t *testing.T) {
	root := t.TempDir()
	loras := filepath.Join(root, "loras")
	update := seeded.Set(t, miniature, "split-lora").Tensors
	if err := os.MkdirAll(filepath.Join(loras, "styles"), 0o700); err != nil {
		t.Fatal(err)
	}
	seeded.Write(t, filepath.Join(loras, "styles", "Ink.safetensors"), update, "")
	seeded.Write(t, filepath.Join(loras, "unfit.safetensors"), seeded.Set(t, "../../models/sd/testdata", "sd1-lora").Tensors, "")
	outside := seeded.Write(t, filepath.Join(root, "outside.safetensors"), update, "")
	c := start(t, func(o *Config) {
		o.Defaults = jobs.Job{
			"model": {seeded.Folder(t, seeded.Set(t, miniature, "miniature").Tensors, miniature+"configs.json")}, "lora-model-dir": {loras},
			"backend": {"cpu"}, "precision": {"f32"}, "width": {"80"}, "height": {"48"}, "steps": {"4"}, "seed": {"7"}, "rng": {"cpu"}, "strength": {"0.5"},
		}
	})
	c.check(c.want(http.StatusOK, "GET /sdcpp/v1/capabilities", ""), "supported_modes", "[img_gen]", "loras.0.path", "styles/Ink.safetensors")
	prompt := c.miniaturePrompt()
	c.want(http.StatusBadRequest, "POST /v1/videos", `{"prompt": "a"}`)

	white := c.image(c.stored("mask.png"))
	holes := image.NewNRGBA(white.Bounds())
	var mask bytes.Buffer
	for i := range len(holes.Pix) / 4 {
		holes.Pix[4*i+3] = 255 - color.GrayModel.Convert(white.At(i%holes.Rect.Dx(), i/holes.Rect.Dx())).(color.Gray).Y
	}
	if err := png.Encode(&mask, holes); err != nil {
		t.Fatal(err)
	}
	form := formPart("prompt", "", prompt) + formPart("image[]", "a.png", string(c.stored("source.png"))) + formPart("mask", "b.png", mask.String())
	c.checkImage(c.want(http.StatusOK, "POST /v1/images/edits", form+formEnd, "Content-Type", formType), "data.0.b64_json", "inpaint.png")

	opaque := formPart("prompt", "", prompt) + formPart("image", "a.png", string(c.stored("source.png"))) + formPart("mask", "b.png", string(c.stored("mask.png")))
	c.check(c.want(http.StatusBadRequest, "POST /v1/images/edits", opaque+formEnd, "Content-Type", formType), "error.param", "mask")

	with := func(name string) string {
		return fmt.Sprintf(`{"prompt": %q, "lora": [{"path": %q, "multiplier": 0.5, "is_high_noise": false}]}`, prompt, name)
	}
	for _, name := range []string{"styles/Ink.safetensors", `Styles\ink`} {
		made := c.finish(imageKind, with(name))
		c.checkImage(made, "result.images.0.b64_json", "split-lora.png")
		if bytes.Contains(c.decoded(made, "result.images.0.b64_json"), []byte(loras)) {
			t.Error("the image tells the server's paths")
		}
	}
	for _, name := range []string{"../outside.safetensors", "styles/../../outside", "styles", ""} {
		c.want(http.StatusBadRequest, "POST /sdcpp/v1/img_gen", with(name))
	}
	if r, err := c.request(t.Context(), "POST /sdcpp/v1/img_gen", strings.NewReader(with(outside))); r.status != http.StatusBadRequest {
		t.Errorf("a whole path: %d, %v", r.status, err)
	}
	c.want(http.StatusBadRequest, "POST /sdcpp/v1/img_gen", `{"prompt": "a <lora:styles/Ink:1>"}`)

	// A LoRA of another model is refused at once, or, behind another job, when its turn comes.
	refused := c.want(http.StatusBadRequest, "POST /sdcpp/v1/img_gen", with("unfit")).at("error")
	before := c.want(http.StatusAccepted, "POST /sdcpp/v1/img_gen", endless).at("poll_url")
	behind := c.want(http.StatusAccepted, "POST /sdcpp/v1/img_gen", with("unfit")).at("poll_url")
	c.want(http.StatusOK, "POST "+before+"/cancel", "")
	c.check(c.until("GET "+behind, ended), "status", failed, "error.code", "generation_failed", "error.message", refused)
	if !strings.HasPrefix(refused, "unfit.safetensors: ") {
		t.Error(refused)
	}
}

func TestAnUploadMayBeAVIF(t *testing.T) {
	avif := testenv.Must(os.ReadFile(testenv.Unzipped(t, "../../media/testdata/color.zip") + "/limited.avif"))(t)
	body := formPart("prompt", "", "a") + formPart("image_crf", "", "0") + formPart("image", "a.avif", string(avif)) + formEnd
	start(t, nil).want(http.StatusOK, "POST /v1/images/edits", body, "Content-Type", formType)
}
