package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// optionOf returns a row of a model's options.
func optionOf(model reply, name string) reply {
	var rows []json.RawMessage
	_ = json.Unmarshal([]byte(model.part("options")), &rows)
	at := slices.IndexFunc(rows, func(row json.RawMessage) bool { return reply{body: row}.at("name") == name })
	if at < 0 {
		return reply{}
	}
	return reply{body: rows[at]}
}

func TestRequestsSwitchAmongTheModelsOfAFolder(t *testing.T) {
	testenv.Long(t)
	root := t.TempDir()
	if err := os.CopyFS(filepath.Join(root, "ltx"), os.DirFS("../../assets/demo")); err != nil {
		t.Fatal(err)
	}
	if err := os.CopyFS(filepath.Join(root, "painter"), os.DirFS(seeded.Folder(t, seeded.Set(t, miniature, "miniature").Tensors, miniature+"configs.json"))); err != nil {
		t.Fatal(err)
	}
	if err := os.Mkdir(filepath.Join(root, "loras"), 0o700); err != nil {
		t.Fatal(err)
	}
	seeded.Write(t, filepath.Join(root, "loras", "Ink.safetensors"), seeded.Set(t, miniature, "split-lora").Tensors, "")
	c := start(t, func(o *Config) {
		o.ModelFolders = []string{root}
		o.Models = map[string]map[string][]string{"broken": {"model": {filepath.Join(root, "loras")}}}
		o.Defaults["precision"] = []string{"f32"}
	})
	loaded := func() string { return c.want(http.StatusOK, "GET /api/v1/models", "").part("models") }
	c.check(c.want(http.StatusOK, "GET /v1/models", ""), "data.0.id", "demo", "data.1.id", "broken", "data.2.id", "painter", "data.3.id", "demo-distilled.gguf", "data.4", "<nil>")
	before := loaded()
	demo, painter := c.want(http.StatusOK, "GET /api/v1/models/demo?preset=dev", ""), c.want(http.StatusOK, "GET /api/v1/models/painter", "")
	c.check(painter, "outputs", "[image]", "note", "", "formats.video", "<nil>")
	c.check(optionOf(demo, "width"), "value", "[64]", "type", "integer")
	c.check(optionOf(demo, "preset"), "value", "[dev]")
	c.check(optionOf(painter, "width"), "value", "[1024]") // the server's flags are for its own model
	c.check(optionOf(painter, "lora"), "choices", "[Ink.safetensors]", "repeats", "true", "file", "lora")
	if optionOf(painter, "keyframe").body != nil || optionOf(demo, "keyframe").body == nil || !strings.Contains(demo.at("note"), "{ball|square}") || loaded() != before {
		t.Error("the models are mixed up")
	}
	c.check(c.want(http.StatusBadRequest, "POST /api/v1/jobs", `{"prompt": "a", "model": "broken"}`), "error.field", "model")
	c.want(http.StatusNotFound, "GET /api/v1/models/other", "")

	prompt := c.miniaturePrompt()
	painted := c.post(fmt.Sprintf(`{"model": "painter", "prompt": %q, "lora": "ink:0.5", "width": 80, "height": 48, "steps": 4, "seed": 7, "rng": "cpu"}`, prompt))
	ofFolder := c.post(`{"model": "demo-distilled", "prompt": "a", "width": 32, "height": 32, "steps": 1, "format": "png"}`)
	c.check(c.await(ofFolder), "model", "demo-distilled.gguf")
	c.checkImage(c.want(http.StatusOK, "GET /sdcpp/v1/jobs/"+painted, ""), "result.images.0.b64_json", "split-lora.png")
	for id, want := range map[string]string{painted: "[painter] [Ink.safetensors:0.5]", ofFolder: "[demo-distilled.gguf] <nil>"} {
		dropped := c.want(http.StatusOK, "GET /api/v1/files/"+c.upload(c.file(id))+"/settings", "")
		if dropped.at("request.model")+" "+dropped.at("request.lora") != want || dropped.at("missing") != "[]" {
			t.Errorf("%s", dropped.body)
		}
	}
	tagged := filepath.Join(t.TempDir(), "tagged.png")
	p := testenv.Must(pipeline.Open(t.Context(), pipeline.Config{Model: filepath.Join(root, "painter"), Backend: "cpu", Precision: pipeline.PrecisionF32}))(t)
	request := pipeline.Request{Prompt: prompt + "<lora:Ink:0.5>", LoRAFolder: filepath.Join(root, "loras"), Width: 80, Height: 48, Steps: 4, Seed: 7, RNG: "cpu"}
	if err := errors.Join(p.GenerateFile(t.Context(), request, tagged), p.Close()); err != nil {
		t.Fatal(err)
	}
	again := c.make(`{"from": %q}`, c.upload(testenv.Must(os.ReadFile(tagged))(t))).at("id")
	c.checkImage(c.want(http.StatusOK, "GET /sdcpp/v1/jobs/"+again, ""), "result.images.0.b64_json", "split-lora.png")
	if loaded() == before {
		t.Error("the demo is still said to be loaded")
	}
	c.check(c.want(http.StatusOK, "POST /v1/images/generations", `{"prompt": "a", "model": "painter", "size": "32x32", "steps": 1}`), "model", "painter")
	c.check(c.want(http.StatusOK, "POST /v1/images/generations", `{"prompt": "a", "model": "dall-e-3"}`), "model", "demo")
}

func TestAFailedDeviceMakesTheServerUnhealthyUntilAJobSucceeds(t *testing.T) {
	c := start(t, func(o *Config) {
		o.Models = map[string]map[string][]string{"lost": {"precision": {"bf16"}}}
		o.Open = func(ctx context.Context, config pipeline.Config) (*pipeline.Pipeline, error) {
			if config.Precision == pipeline.PrecisionBF16 { // only the device gets a model's precision
				return nil, pipeline.ErrDevice
			}
			return pipeline.Open(ctx, config)
		}
	})
	c.check(c.want(http.StatusOK, "GET /api/v1/jobs/"+c.post(`{"prompt": "a", "model": "lost"}`)+"?wait=600", ""), "status", "failed")
	c.want(http.StatusServiceUnavailable, "GET /health", "")
	c.make(`{"prompt": "a", "format": "png"}`)
	c.check(c.want(http.StatusOK, "GET /health", ""), "status", "ok")
}

func TestAFolderOffersTwoExpertsAsOneModelThatNeedsAnImage(t *testing.T) {
	testenv.Long(t)
	const data = "../../models/wan/testdata/"
	root, tensors := t.TempDir(), seeded.Set(t, data, "i2v").Tensors
	folder := seeded.Folder(t, tensors, data+"i2v.json")
	for name, prefix := range map[string]string{"high": "transformer.", "low": "transformer_2."} {
		path := filepath.Join(root, "diffusion_models", "wan2.2_i2v_"+name+"_noise.safetensors")
		seeded.Write(t, path, seeded.Regrouped(t, tensors, data+"layouts.json", prefix, ""), "")
	}
	found := testenv.Must(pipeline.LocalModels(t.Context(), root))(t)
	pair := found[len(found)-1]
	if high := pair.Flags["high-noise-diffusion-model"]; pair.Name != "wan2.2_i2v_low_noise.safetensors" || !strings.Contains(fmt.Sprint(high), "_high_") {
		t.Errorf("the folder has %v", found)
	}
	c := start(t, func(o *Config) {
		o.ModelFolders, o.Defaults["model"], o.Defaults["video-frames"], o.Defaults["steps"] = []string{root}, []string{folder}, []string{"5"}, []string{"2"}
	})
	c.check(c.want(http.StatusOK, "GET /api/v1/models", ""), "models.1.name", pair.Name, "models.2", "<nil>")
	lacking := c.want(http.StatusBadRequest, "GET /api/v1/models/"+pair.Name, "")
	c.check(lacking, "error.message", "`model` is "+pair.Name+", whose text encoder the server lacks")
	c.check(c.want(http.StatusBadRequest, "POST /api/v1/jobs", `{"prompt": "a"}`), "error.field", "init-img")
	c.make(`{"prompt": "a", "format": "avi", "init-img": %q}`, c.upload(c.stored("source.png")))
}

// withoutServer makes a PNG as reel generate does.
func withoutServer(t *testing.T, flags jobs.Job) []byte {
	p := testenv.Must(pipeline.Open(t.Context(), flags.Config()))(t)
	path := filepath.Join(t.TempDir(), "direct.png")
	if err := errors.Join(p.GenerateFile(t.Context(), testenv.Must(flags.Request(t.Context(), jobs.InFolder("")))(t), path), p.Close()); err != nil {
		t.Fatal(err)
	}
	return testenv.Must(os.ReadFile(path))(t)
}

func TestAnEditingModelGetsItsReferencesInOrder(t *testing.T) {
	testenv.Long(t)
	const data = "../../models/qwenimage/testdata/"
	model := seeded.Folder(t, seeded.Set(t, data, "2.1").Tensors, data+"2.1.json")
	flags := jobs.Job{"model": {model}, "backend": {"cpu"}, "width": {"64"}, "height": {"64"}, "steps": {"2"}, "seed": {"7"}, "ref-resolution": {"64"}}
	c := start(t, func(o *Config) { o.Defaults = flags })
	want := withoutServer(t, jobs.Job{"prompt": {"a cat"}, "ref-image": {miniature + "source.png", miniature + "mask.png"}}.Over(flags))
	form := func(field, first, second string) string {
		return formPart("prompt", "", "a cat") + formPart(field, "a", string(c.stored(first))) + formPart(field, "b", string(c.stored(second))) + formEnd
	}
	own := c.await(c.post(form("ref-image", "source.png", "mask.png"), "Content-Type", formType))
	swapped := c.await(c.post(form("ref-image", "mask.png", "source.png"), "Content-Type", formType))
	edited := c.want(http.StatusOK, "POST /v1/images/edits", form("image[]", "source.png", "mask.png"), "Content-Type", formType)
	if !bytes.Equal(c.file(own.at("id")), want) || !bytes.Equal(c.decoded(edited, "data.0.b64_json"), want) {
		t.Error("a result differs from that of the same options without the server")
	}
	c.check(swapped, "request.ref-image.0", own.at("request.ref-image.1"), "request.ref-image.1", own.at("request.ref-image.0"))
}

func TestAnInpaintingModelGetsItsMaskControlImageAndEmbeddings(t *testing.T) {
	testenv.Long(t)
	const data, firstLayer = "../../models/sd/testdata/", "model.diffusion_model.input_blocks.0.0.weight"
	root, tensors := t.TempDir(), seeded.Set(t, data, "sd1").Tensors
	tensors[firstLayer] = seeded.Tensor(firstLayer, 64, 9, 3, 3)
	model := seeded.Write(t, filepath.Join(root, "inpainting.safetensors"), tensors, "")
	control := seeded.Write(t, filepath.Join(root, "control.safetensors"), seeded.Set(t, data, "sd1-controlnet").Tensors, "")
	embeddings := filepath.Join(root, "embeddings")
	seeded.Write(t, filepath.Join(embeddings, "toy.safetensors"), map[string]*ggml.Tensor{"emb_params": seeded.Tensor("emb_params", 3, 64)}, "")
	seeded.Write(t, filepath.Join(embeddings, "unfit.safetensors"), map[string]*ggml.Tensor{"emb_params": seeded.Tensor("emb_params", 2, 96)}, "")
	flags := jobs.Job{"model": {model}, "control-net": {control}, "embd-dir": {embeddings}, "backend": {"cpu"}, "width": {"72"}, "height": {"48"}, "steps": {"2"}}
	c := start(t, func(o *Config) { o.Defaults = flags })
	source, mask := c.upload(testenv.Must(os.ReadFile(data+"source.png"))(t)), c.upload(testenv.Must(os.ReadFile(data+"mask.png"))(t))
	const body = `{"prompt": %q, "seed": 7, "init-img": %q, "mask": %q, "control-image": %[3]q, "control-strength": 0.5}`
	served := c.make(body, "a toy", source, mask).at("id")

	asked := jobs.Job{
		"prompt": {"a toy"}, "seed": {"7"}, "init-img": {data + "source.png"}, "mask": {data + "mask.png"}, "control-image": {data + "mask.png"}, "control-strength": {"0.5"},
	}
	if !bytes.Equal(c.file(served), withoutServer(t, asked.Over(flags))) {
		t.Error("the result differs from that of the same options without the server")
	}
	c.check(c.want(http.StatusOK, "GET /api/v1/files/"+served+"/settings", ""), "request.embedding", "[toy.safetensors]", "missing", "[]")
	c.want(http.StatusBadRequest, "POST /api/v1/jobs", fmt.Sprintf(`{"prompt": "a", "init-img": %q}`, source))
	c.check(c.want(http.StatusBadRequest, "POST /api/v1/jobs", fmt.Sprintf(body, "an unfit toy", source, mask)), "error.field", "prompt")

	inline := func(name string) string {
		return base64.StdEncoding.EncodeToString(testenv.Must(os.ReadFile(data + name))(t))
	}
	const native = `{"prompt": "a toy", "seed": 7, "init_image": %q, "mask_image": %q, "control_image": %[2]q, "control_strength": 0.5}`
	result := c.decoded(c.finish("img_gen", fmt.Sprintf(native, inline("source.png"), inline("mask.png"))), "result.images.0.b64_json")
	if !reflect.DeepEqual(c.image(result), c.image(c.file(served))) {
		t.Error("sd-server's route gives another result")
	}
}

func TestJobsStayQueuedWhileTheDeviceIsDown(t *testing.T) {
	var isDown atomic.Bool
	c := start(t, func(o *Config) {
		o.Defaults["max-vram"] = []string{"1"}
		o.Models = map[string]map[string][]string{"other": {"precision": {"f32"}, "width": {"32"}, "height": {"32"}, "steps": {"1"}}}
		o.Open = func(ctx context.Context, config pipeline.Config) (*pipeline.Pipeline, error) {
			if config.MaxVRAM != 0 && isDown.Load() { // only the device gets that limit
				return nil, pipeline.ErrDevice
			}
			return pipeline.Open(ctx, config)
		}
	})
	c.want(http.StatusOK, "GET /health", "")
	isDown.Store(true)
	const body = `{"prompt": "a", "format": "png", "model": "other"}`
	awaitFailure := func(id string) {
		c.until("GET /api/v1/queue", func(r reply) bool {
			return r.at("jobs.0.id") != id || r.at("jobs.0.status") == "queued" && r.at("jobs.1.position") == "2" && r.at("jobs.0.started") == "<nil>"
		})
	}
	first, second, third := c.post(body), c.post(body), c.post(body)
	awaitFailure(first)
	c.want(http.StatusOK, "POST /api/v1/jobs/"+first+"/cancel", "")
	c.check(c.want(http.StatusOK, "GET /api/v1/jobs/"+third+"?wait=0.3", ""), "ended", "<nil>")
	awaitFailure(second)
	c.want(http.StatusServiceUnavailable, "GET /health", "")
	isDown.Store(false)
	c.await(second)
	c.await(third)
	c.want(http.StatusOK, "GET /health", "")
}

func TestStoredSettingsNeedAllPartsOfTheirModel(t *testing.T) {
	root := t.TempDir()
	if err := os.CopyFS(filepath.Join(root, "ltx"), os.DirFS("../../assets/demo")); err != nil {
		t.Fatal(err)
	}
	encoder := testenv.Must(os.ReadFile(filepath.Join(root, "ltx", "gemma.gguf")))(t)
	encoder[len(encoder)/2] ^= 1
	tunedPath := filepath.Join(t.TempDir(), "gemma.gguf")
	if err := os.WriteFile(tunedPath, encoder, 0o600); err != nil {
		t.Fatal(err)
	}
	plain := jobs.Job{"model": {root}, "diffusion-model": {filepath.Join(root, "ltx", "demo-distilled.gguf")}}
	tuned := jobs.Job{"llm": {tunedPath}}.Over(plain)
	file := withoutServer(t, jobs.Job{"prompt": {"a"}, "backend": {"cpu"}, "width": {"32"}, "height": {"32"}, "steps": {"1"}}.Over(tuned))

	c := start(t, func(o *Config) { o.ModelFolders = []string{root} })
	id := c.upload(file)
	c.check(c.want(http.StatusOK, "GET /api/v1/files/"+id+"/settings", ""), "request.model", "[demo-distilled.gguf]", "missing", "[map[field:llm name:gemma.gguf]]")
	c.check(c.want(http.StatusBadRequest, "POST /api/v1/jobs", fmt.Sprintf(`{"from": %q}`, id)), "error.field", "model")
	c.want(http.StatusAccepted, "POST /api/v1/jobs", fmt.Sprintf(`{"from": %q, "model": "demo-distilled"}`, id))

	c = start(t, func(o *Config) {
		o.ModelFolders, o.Models = []string{root}, map[string]map[string][]string{"tuned": tuned, "demo-distilled.gguf": plain}
	})
	c.check(c.want(http.StatusOK, "GET /api/v1/files/"+c.upload(file)+"/settings", ""), "request.model", "[tuned]", "missing", "[]")
	c.check(c.want(http.StatusOK, "GET /api/v1/models", ""), "models.2.name", "tuned", "models.3", "<nil>")
}

func TestWhatWasOffInAFileStaysOffUnderTheServersDefaults(t *testing.T) {
	flags := jobs.Job{"backend": {"cpu"}, "width": {"80"}, "height": {"48"}, "steps": {"2"}}
	flags["model"] = []string{seeded.Folder(t, seeded.Set(t, miniature, "miniature").Tensors, miniature+"configs.json")}
	lora := seeded.Write(t, filepath.Join(t.TempDir(), "ink.safetensors"), seeded.Set(t, miniature, "split-lora").Tensors, "")
	file := withoutServer(t, jobs.Job{"prompt": {"a"}}.Over(flags))
	c := start(t, func(o *Config) { o.Defaults = jobs.Job{"lora": {lora}, "hires": {"true"}}.Over(flags) })
	id := c.upload(file)
	c.check(c.want(http.StatusOK, "GET /api/v1/files/"+id+"/settings", ""), "request.hires", "[false]", "missing.0.field", "lora", "missing.1", "<nil>")
	if !bytes.Equal(c.file(c.make(`{"from": %q}`, id).at("id")), file) {
		t.Error("the server's defaults have changed the result")
	}
}
