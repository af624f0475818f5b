package pipeline

import (
	"image"
	"image/draw"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/weights"
	"github.com/reel/reel/weights/hub/hubtest"
)

// The expected values are those of diffusers' LTX2Pipeline; see tools/ltx_folders.py.
const ltxData = "../models/ltx/testdata/"

func ltxFolder(t *testing.T, version string) string {
	return seeded.Folder(t, seeded.Set(t, ltxData, version).Tensors, ltxData+version+".json")
}

func ltxRequest() Request {
	return Request{Prompt: "the red fox runs through snow", Width: 64, Height: 64, Frames: 9, Seed: 7, RNG: "cpu"}
}

// openExact takes any notice for a failure, such as one about unused tensors.
func openExact(t *testing.T, config Config, backend string) *Pipeline {
	config.Backend, config.Precision, config.Notice = backend, PrecisionF32, failOnNotice(t)
	return open(t, config)
}

// checkTrace compares a trace with the tensors of a file, where "frames@41" stands for every 41st value.
func checkTrace(t *testing.T, trace *Trace, path string) {
	t.Helper()
	for key, want := range readFile(t, path).Tensors {
		name, every, _ := strings.Cut(key, "@")
		stride, _ := strconv.Atoi(every)
		traced := trace.tensors[slices.IndexFunc(trace.tensors, func(t *ggml.Tensor) bool { return t.Name == name })]
		var got []float32
		for run := range slices.Chunk(testgraph.Values(traced), max(stride, 1)) {
			got = append(got, run[0])
		}
		testgraph.Near(t, filepath.Base(path)+": "+name, got, testgraph.Values(want), 2e-4)
	}
}

// checkVideo holds a request's frames to STEM.png, which has one below the other, and its trace to STEM.safetensors.
func checkVideo(t *testing.T, p *Pipeline, request Request, stem string) {
	t.Helper()
	request.Trace = &Trace{}
	checkClip(t, testenv.Must(p.Generate(t.Context(), request))(t), request.Trace, stem)
}

func checkClip(t *testing.T, clip *Clip, trace *Trace, stem string) {
	t.Helper()
	size := clip.Frames[0].Bounds().Size()
	strip := image.NewRGBA(image.Rect(0, 0, size.X, size.Y*len(clip.Frames)))
	for i, frame := range clip.Frames {
		draw.Draw(strip, frame.Bounds().Add(image.Pt(0, i*size.Y)), frame, image.Point{}, draw.Src)
	}
	quality := psnr(t, strip, readPNG(t, stem+".png"))
	if t.Logf("%s: %.1f dB", stem, quality); quality < 40 {
		t.Errorf("the frames are not within 40 dB of %s.png", stem)
	}
	checkTrace(t, trace, stem+".safetensors")
}

func TestLTXFoldersMatchDiffusers(t *testing.T) {
	folder := ltxFolder(t, "2.5")
	onEveryDevice(t, func(t *testing.T, device Device) {
		checkVideo(t, openExact(t, Config{Model: folder}, device.Name), ltxRequest(), ltxData+"2.5")
	})
	guided := ltxRequest()
	guided.Steps, guided.NegativePrompt = 3, new("rain")
	checkVideo(t, openExact(t, Config{Model: ltxFolder(t, "2.3")}, "cpu"), guided, ltxData+"2.3")
}

func TestDiffusionDecoderTakesItsNoiseFromTheSeed(t *testing.T) {
	decoder := seeded.Folder(t, seeded.Set(t, ltxData, "diffusion_decoder").Tensors, ltxData+"diffusion_decoder.json")
	config := Config{Model: ltxFolder(t, "2.5"), VAE: filepath.Join(decoder, "diffusion_decoder")}
	p, request, previews := openExact(t, config, "cpu"), ltxRequest(), 0
	sample := func() *Latents {
		return testenv.Must(p.Denoise(t.Context(), request, testenv.Must(p.EncodePrompt(t.Context(), request))(t)))(t)
	}
	latents := sample()
	onEveryDevice(t, func(t *testing.T, device Device) {
		silent := Request{NoSound: true, Trace: &Trace{}}
		checkClip(t, testenv.Must(openExact(t, config, device.Name).Decode(t.Context(), silent, latents))(t), silent.Trace, ltxData+"2.5-diffusion")
	})

	// The encoder is the folder's, a preview needs noise too, and saved latents keep their seed.
	request.Image, request.ImageCRF, request.Sigmas = pattern(0), new(0), []float64{1}
	request.OnPreview = func(image.Image) error { previews++; return nil }
	want := testenv.Must(p.Generate(t.Context(), request))(t)
	path := filepath.Join(t.TempDir(), "latents.safetensors")
	if err := sample().Save(path); err != nil {
		t.Fatal(err)
	}
	got := testenv.Must(p.DecodeVideo(t.Context(), Request{}, testenv.Must(ReadLatents(path))(t)))(t)
	if !reflect.DeepEqual(got, want.Frames) || previews != 2 {
		t.Errorf("the saved latents give other frames, or there are %d previews", previews)
	}
}

// checkLatent samples without decoding.
func checkLatent(t *testing.T, p *Pipeline, request Request, name string) {
	t.Helper()
	request.Trace = &Trace{}
	denoised(t, p, request)
	checkTrace(t, request.Trace, ltxData+name+".safetensors")
}

func TestSchedulerConfigSetsTheSampler(t *testing.T) {
	folder := ltxFolder(t, "2.5")
	with := func(scheduler string) Config {
		if err := os.WriteFile(filepath.Join(folder, "scheduler", "scheduler_config.json"), []byte(scheduler), 0o666); err != nil {
			t.Fatal(err)
		}
		return Config{Model: folder}
	}
	checkLatent(t, openExact(t, with(`{"_class_name": "LTXEulerAncestralRFScheduler", "eta": 0.5}`), "cpu"), ltxRequest(), "2.5-eta-0.5")
	for want, scheduler := range map[string]string{
		`scheduler is "DDIMScheduler"`: `{"_class_name": "DDIMScheduler"}`,
		"eta is 2":                     `{"_class_name": "LTXEulerAncestralRFScheduler", "eta": 2}`,
		"shift is +Inf":                `{"_class_name": "FlowMatchEulerDiscreteScheduler", "max_image_seq_len": 1024}`,
	} {
		_, err := Open(t.Context(), with(scheduler))
		wantError(t, err, ErrModel, want)
	}
}

var connectorsAsPublished = strings.NewReplacer(
	"connectors.video_text_proj_in", "text_embedding_projection.video_aggregate_embed",
	"connectors.audio_text_proj_in", "text_embedding_projection.audio_aggregate_embed",
	"text_encoder.model.language_model.", "model.", "text_encoder.model.vision_embedder.", "vision_model.",
)

// gemma4File is the miniature's text encoder as Lightricks publishes it: with the projections, and with the tokenizer
// as a tensor of bytes. It has no config, so its settings are the defaults.
func gemma4File(t *testing.T, folder string) string {
	vocabulary := contentOf(t, filepath.Join(folder, "tokenizer", "tokenizer.json"))
	tensors := map[string]weights.Raw{"tokenizer_json": {Type: "U8", Shape: []int{len(vocabulary)}, Data: []byte(vocabulary)}}
	for name, tensor := range seeded.Set(t, ltxData, "2.5").Tensors {
		if published := connectorsAsPublished.Replace(name); published != name {
			tensors[published] = weights.Raw{Type: "F32", Shape: tensor.Shape, Data: tensor.Data}
		}
	}
	return safetensorsOf(t, tensors)
}

func TestLTX25TakesOtherFilesForItsParts(t *testing.T) {
	folder := ltxFolder(t, "2.5")
	// Without a scheduler config the sampler is the official one.
	if err := os.RemoveAll(filepath.Join(folder, "scheduler")); err != nil {
		t.Fatal(err)
	}
	root := writeTree(t, map[string]string{"gemma4.safetensors": gemma4File(t, folder)})
	gguf := filepath.Join(root, "gemma4.gguf")
	if err := Convert(t.Context(), Conversion{Input: filepath.Join(root, "gemma4.safetensors"), Output: gguf, Type: "f32"}); err != nil {
		t.Fatal(err)
	}
	request := ltxRequest()
	request.Preset = "distilled"
	for _, config := range []Config{{TextEncoder: filepath.Join(root, "gemma4.safetensors")}, {TextEncoder: gguf}} {
		config.Model = folder
		checkLatent(t, openExact(t, config, "cpu"), request, "2.5-eta-1.0")
	}

	// The dev transformer is in a subfolder that the index does not list, and so is the upscaler.
	full := filepath.Join(folder, "transformer_full")
	if err := os.CopyFS(full, os.DirFS(filepath.Join(folder, "transformer"))); err != nil {
		t.Fatal(err)
	}
	upscaler := seeded.Write(t, filepath.Join(folder, "latent_upsampler", "diffusion_pytorch_model.safetensors"), seeded.Set(t, "testdata", "upscaler").Tensors, "")
	p := open(t, Config{Model: folder, DiffusionModel: full, Backend: "cpu", Precision: PrecisionF32})
	if found := testenv.Must(p.onDemand(t.Context(), models.Upscaler))(t); found != filepath.Dir(upscaler) || p.model.Presets()[0].Guessed {
		t.Errorf("the upscaler is %q, and the presets are %+v", found, p.model.Presets())
	}
	checkLatent(t, p, request, "2.5-eta-1.0")
	request.Hires = &Hires{}
	testenv.Must(p.Plan(t.Context(), request))(t)
}

func TestLTXVersionsAreKeptApart(t *testing.T) {
	const transformer, projection = "audio_patchify_proj.weight", "text_embedding_projection.video_aggregate_embed.weight"
	gemma4 := []string{"model.layers.0.pre_feedforward_layernorm.weight", "model.layers.0.layer_scalar"}
	root := writeTree(t, map[string]string{
		"ltx-2.3.safetensors": headerWith(t, transformer), "ltx-2.5.safetensors": headerWith(t, transformer, "keyframes_abs_pos_embedding"),
		"gemma3.safetensors": headerWith(t, markers[PartTextEncoder]), "projection.safetensors": headerWith(t, projection),
		"gemma4.safetensors": headerWith(t, append(gemma4, projection)...), "stock.safetensors": headerWith(t, gemma4...),
		"LTX23_vae.safetensors": headerWith(t, markers[PartVAE]), "ltx-2.5-vae.safetensors": headerWith(t, markers[PartVAE]),
	})
	path := func(name string) string { return filepath.Join(root, name+".safetensors") }
	for diffusion, want := range map[string][]string{"ltx-2.3": {"gemma3", "projection", "LTX23_vae"}, "ltx-2.5": {"gemma4", "ltx-2.5-vae"}} {
		files := testenv.Must(modelfiles.Open(t.Context(), Config{Model: root, DiffusionModel: path(diffusion)}.modelFiles()))(t)
		var got []string
		for _, set := range files.Sets[1:] {
			got = append(got, strings.TrimSuffix(filepath.Base(set.Path), ".safetensors"))
		}
		if err := files.Close(); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s is given %q (%v)", diffusion, got, err)
		}
	}
	for want, names := range map[string][2]string{
		"of LTX-2.5; use that of LTX-2.3": {"ltx-2.3", "gemma4"}, "of LTX-2.3; use that of LTX-2.5": {"ltx-2.5", "gemma3"},
		"a Gemma 4 other than LTX-2.5's": {"ltx-2.5", "stock"},
	} {
		_, err := Open(t.Context(), Config{DiffusionModel: path(names[0]), TextEncoder: path(names[1])})
		wantError(t, err, ErrModel, want)
	}
}

func TestGatedModelSaysWhereToAcceptItsLicense(t *testing.T) {
	files := map[string]string{}
	for _, file := range modelfiles.Lookup("ltx-2.5-distilled").Files {
		files[file.Path] = file.Path
	}
	h := hubtest.Start(t, map[string]map[string]string{"Lightricks/LTX-2.5": files})
	h.Intercept = func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/resolve/") && r.Header.Get("Authorization") == "" {
			w.Header().Set("X-Error-Code", "GatedRepo")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}
	_, err := Pull(t.Context(), Config{Model: "ltx-2.5-distilled"})
	wantError(t, err, ErrModel, "gated; accept its license at "+h.URL+"/Lightricks/LTX-2.5, and set HF_TOKEN")
	t.Setenv("HF_TOKEN", "test")
	if paths := testenv.Must(Pull(t.Context(), Config{Model: "ltx-2.5-distilled"}))(t); len(paths) != len(files) {
		t.Errorf("%q came of %q", paths, slices.Collect(maps.Keys(files)))
	}
}
