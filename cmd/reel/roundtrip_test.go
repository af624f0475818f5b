package main

import (
	"bytes"
	"cmp"
	"image"
	"image/color"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/pipeline"
)

// tripModel is a small model with the least job that it runs.
type tripModel struct {
	job    jobs.Job
	output string
	// samples has the values to try for the options that the model is here for. Most others need none; see sampleOf.
	samples map[string]string
	// companions has what an option needs beside it, beyond the option that it goes With.
	companions map[string]jobs.Job
}

// tripModels moves to a folder with the files that its models and samples name. The quickest model comes first.
func tripModels(t *testing.T) []tripModel {
	folder := t.TempDir()
	write := func(name, data, set, prefix string) {
		seeded.Write(t, filepath.Join(folder, name+".safetensors"), seeded.Set(t, data, set).Tensors, prefix)
	}
	write("checkpoint", "../../models/sd/testdata", "sdxl", "")
	write("second-encoder", "../../models/sd/testdata", "sdxl", "conditioner.embedders.1.")
	write("controlnet", "../../models/sd/testdata", "sdxl-controlnet", "controlnet.")
	inversion := map[string]*ggml.Tensor{"clip_l": seeded.Tensor("l", 1, 64), "clip_g": seeded.Tensor("g", 1, 128)}
	seeded.Write(t, filepath.Join(folder, "embeddings", "ball.safetensors"), inversion, "")
	write("tiny", "../../vae/taesd/testdata", "diffusers", "")
	const h3Data = "../../models/h3/testdata/"
	h3 := seeded.Folder(t, seeded.Set(t, h3Data, "miniature").Tensors, h3Data+"configs.json")
	write("ref2va", h3Data, "miniature", "transformer.")
	tower := seeded.Set(t, h3Data, "miniature").Tensors
	maps.DeleteFunc(tower, func(name string, _ *ggml.Tensor) bool { return !strings.Contains(name, ".visual.") })
	seeded.Write(t, filepath.Join(folder, "tower", "model.safetensors"), tower, "text_encoder.")
	writeFile(t, filepath.Join(folder, "tower", "config.json"), contentOf(t, filepath.Join(h3, "text_encoder", "config.json")))
	write("x2", "../../pipeline/testdata", "upscaler", "")
	const ltx = "../../models/ltx/testdata"
	write("head", ltx, "2.5", "duration_head.")
	write("temporal", ltx, "temporal_upscaler", "")
	const wanData = "../../models/wan/testdata/"
	wanTensors := seeded.Set(t, wanData, "t2v").Tensors
	wan := seeded.Folder(t, wanTensors, wanData+"t2v.json")
	const fluxData = "../../models/mmdit/testdata/"
	flux := seeded.Folder(t, seeded.Set(t, fluxData, "flux").Tensors, fluxData+"flux.json")
	ltx25 := seeded.Folder(t, seeded.Set(t, ltx, "2.5").Tensors, ltx+"/2.5.json")
	for from, to := range map[string]string{"../../assets/demo": "demo", "testdata/v1/loras": "loras"} {
		if err := os.CopyFS(filepath.Join(folder, to), os.DirFS(from)); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	t.Chdir(folder)
	writeSquare(t, "in.png", image.Rect(0, 0, 99, 99), color.RGBA{255, 255, 255, 255})
	frames := pipeline.Clip{Frames: slices.Repeat([]image.Image{image.Rect(0, 0, 32, 32)}, 3)}
	if err := frames.Save("frames/%d.png"); err != nil {
		t.Fatal(err)
	}
	frames.Frames = slices.Repeat(frames.Frames, 8)
	if err := frames.Save("footage/%d.png"); err != nil {
		t.Fatal(err)
	}
	writeFile(t, "prompt.txt", []byte("a blue square"))
	audio := pipeline.Clip{Sound: &pipeline.Sound{SampleRate: 16000, Channels: 1, Samples: make([]float32, 800)}}
	if err := audio.Save("in.wav"); err != nil {
		t.Fatal(err)
	}
	seeded.Write(t, "noise.safetensors", map[string]*ggml.Tensor{"video": seeded.Tensor("video", 2, 128), "audio": seeded.Tensor("audio", 1, 128)}, "")

	seeded.Write(t, "expert.safetensors", wanTensors, "transformer.")
	least := jobs.Job{"prompt": {"a red ball"}, "width": {"32"}, "height": {"32"}, "steps": {"1"}}
	const lora = "loras/style.safetensors:0.5"
	ref2va := jobs.Job{"diffusion-model": {"ref2va.safetensors"}}
	demoFolder := jobs.Job{"model": {"demo"}}
	return append([]tripModel{{
		job:    jobs.Job{"model": {"checkpoint.safetensors"}}.Over(least),
		output: ".png",
		samples: map[string]string{
			"prompt": "a green ball", "negative-prompt": "blurry", "width": "64", "height": "64",
			"clip_g": "second-encoder.safetensors", "taesd": "tiny.safetensors", "clip-skip": "3", "hires-scale": "1.5",
			"precision": "f32", "preset": "turbo", "sampling-method": "heun", "scheduler": "karras", "rng": "cpu", "sampler-rng": "cpu",
			"control-net": "controlnet.safetensors", "embedding": "embeddings/ball.safetensors", "embd-dir": "embeddings",
		},
		companions: map[string]jobs.Job{"mask": {"init-img": {"in.png"}}, "control-image": {"control-net": {"controlnet.safetensors"}}},
	}, {
		job:    jobs.Job{"video-frames": {"9"}, "fps": {"200"}, "image-crf": {"0"}}.Over(least),
		output: ".avi",
		samples: map[string]string{
			"video-frames": "17", "fps": "120.5", "duration": "0.08", "window-frames": "9", "retake": "0.005:0.01", "regenerate": "both",
			"control-strength": "0.25", "canny": "true",
			"continue-frames": "1", "noise": "noise.safetensors",
			"model": "demo", "diffusion-model": "demo/demo-distilled.gguf", "llm": "demo/gemma.gguf", "vae": "demo/video_vae.safetensors",
			"embeddings-connectors": "demo/projections.safetensors", "audio-vae": "demo/audio_vae.safetensors",
			"lora": lora, "hires-lora": lora, "lora-model-dir": "loras", "hires-upscaler": "x2.safetensors", "hires-upscalers-dir": ".",
		},
		companions: map[string]jobs.Job{
			"hires": {"hires-upscaler": {"x2.safetensors"}}, "continue": {"continue-frames": {"1"}}, "lora-model-dir": {"prompt": {"a ball <lora:style:0.5>"}},
			"diffusion-model": demoFolder, "llm": demoFolder, "vae": demoFolder, "embeddings-connectors": demoFolder, "audio-vae": demoFolder,
			"control-video": {"lora": {lora}},
		},
	}, {
		job:        jobs.Job{"model": {h3}, "video-frames": {"22"}}.Over(least),
		output:     ".avi",
		samples:    map[string]string{"ref-image": "in.png", "llm_vision": "tower", "ref-video": "footage", "ref-audio": "in.wav"},
		companions: map[string]jobs.Job{"ref-image": ref2va, "ref-video": ref2va, "ref-audio": jobs.Job{"ref-image": {"in.png"}}.Over(ref2va)},
	}, {
		job:     jobs.Job{"model": {ltx25}, "video-frames": {"9"}, "fps": {"200"}}.Over(least),
		output:  ".mp4",
		samples: map[string]string{"duration-head": "head.safetensors", "temporal-upscaler": "temporal.safetensors"},
		companions: map[string]jobs.Job{
			"auto-duration": {"video-frames": {"17"}, "fps": {"8"}}, "temporal-upscale": {"temporal-upscaler": {"temporal.safetensors"}},
		},
	}, {
		job:     jobs.Job{"model": {wan}, "video-frames": {"5"}, "steps": {"2"}, "cfg-scale": {"1"}}.Over(least),
		output:  ".avi",
		samples: map[string]string{"high-noise-diffusion-model": "expert.safetensors", "high-noise-sampling-method": "heun"},
	}, {
		job:        jobs.Job{"model": {flux}, "preset": {"kontext"}}.Over(least),
		output:     ".png",
		samples:    map[string]string{"ref-resolution": "64"},
		companions: map[string]jobs.Job{"ref-resolution": {"ref-image": {"in.png"}}},
	}}, fakeTripModels(t, least)...)
}

// fakeTripModels take the options that only the fake families have. The build tag modeltest registers those.
func fakeTripModels(t *testing.T, least jobs.Job) []tripModel {
	if !slices.ContainsFunc(families.All(), func(family models.Family) bool { return family.Name == modeltest.Editor }) {
		return nil
	}
	return []tripModel{{
		job:    jobs.Job{"model": {modeltest.Write(t, modeltest.Editor)}}.Over(least),
		output: ".png",
	}}
}

// sampleOf is a value that no model has by default, or "".
func (m tripModel) sampleOf(o options.Option) string {
	byFile := map[options.FileKind]string{
		options.ImageFile: "in.png", options.KeyframeFile: "in.png:4:0.5", options.AudioFile: "in.wav", options.VideoFile: "default.avi",
		options.PromptFile: "prompt.txt", options.FootageFile: "frames",
	}
	byKind := map[options.Kind]string{options.Int: "2", options.Number: "0.25", options.Bool: "true", options.Ints: "1,2", options.Numbers: "1,0.25,0"}
	return cmp.Or(m.samples[o.Name], byFile[o.File], byKind[o.Kind])
}

// jobWith is the model's job with a sample of the option, and all that it needs.
func (m tripModel) jobWith(o options.Option) jobs.Job {
	job := m.job
	if o.With != "" {
		job = m.jobWith(options.Named(o.With))
	}
	job = m.companions[o.Name].Over(job)
	return jobs.Job{o.Name: {m.sampleOf(o)}}.Over(job)
}

// generate runs a job, and gives the job that the result's settings hold.
func (m tripModel) generate(t *testing.T, job jobs.Job, name string) jobs.Job {
	t.Helper()
	line := "generate|--backend|cpu|-o|" + name + m.output
	for option, values := range job {
		for _, value := range values {
			line += "|--" + option + "=" + value
		}
	}
	mustRun(t, line)
	return testenv.Must(jobs.Job{"from": {name + m.output}}.WithStored())(t)
}

func (m tripModel) spec(t *testing.T) models.Spec {
	config := m.job.Config()
	config.Backend = "cpu"
	p := testenv.Must(pipeline.Open(t.Context(), config))(t)
	defer func() { _ = p.Close() }()
	at := slices.IndexFunc(families.All(), func(family models.Family) bool { return family.Name == p.Capabilities().Family })
	return families.All()[at].Spec
}

// The test takes its options from the table. It fails for a new one that no model here takes, that has no sample, or
// whose value does not come back.
func TestEveryOptionSurvivesStoredSettings(t *testing.T) {
	all := tripModels(t)
	specs := make([]models.Spec, len(all))
	defaults := make([]jobs.Job, len(all))
	for i, m := range all {
		specs[i] = m.spec(t)
		defaults[i] = m.generate(t, m.job, "default")
	}

	for _, o := range options.All() {
		if !o.Supported() || (o.Scope != options.Result && o.Scope != options.Model) {
			continue
		}
		t.Run(o.Name, func(t *testing.T) {
			if o.Name == "int8-attention" { // the CPU refuses it, so no result is made
				stored := &pipeline.Settings{Flags: options.Stored(specs[0], jobs.Job{o.Name: {"true"}}.Config())}
				checkStored(t, o, "true", testenv.Must(jobs.Job{}.OverSettings("", stored))(t))
				return
			}
			if o.Name == "ref-video" { // its frames are scaled up to the model's own size
				testenv.Long(t)
			}
			if o.File == options.VideoFile || options.Named(o.With).File == options.VideoFile {
				testenv.Program(t, "ffmpeg")
			}
			at := slices.IndexFunc(all, func(m tripModel) bool { return m.samples[o.Name] != "" })
			if at < 0 {
				at = slices.IndexFunc(specs, o.TakenBy)
			}
			if at < 0 || all[at].sampleOf(o) == "" {
				t.Fatal("add a model that takes it, or a sample, to tripModels")
			}
			m := all[at]
			sample := m.sampleOf(o)
			if defaults[at].Text(o.Name) == sample {
				t.Fatalf("%s is its default; add another sample to tripModels", sample)
			}
			stored := m.generate(t, m.jobWith(o), "first")
			checkStored(t, o, sample, stored)
			if !o.IsFile() {
				return
			}
			// A file comes back through its hash, which must lead to the same result.
			m.generate(t, jobs.Job{"from": {"first" + m.output}}, "again")
			if !bytes.Equal(contentOf(t, "first"+m.output), contentOf(t, "again"+m.output)) {
				t.Error("--from gives another result")
			}
		})
	}
}

func checkStored(t *testing.T, o options.Option, want string, stored jobs.Job) {
	name := o.Name
	switch {
	case name == "hires-upscalers-dir": // is not stored, since the upscaler is found by its hash
		return
	case name == "embd-dir": // is stored as the files that the prompts mention
		name, want = "embedding", testenv.Must(filepath.Abs("embeddings/ball.safetensors"))(t)
	case name == "auto-duration": // is stored as the length that it chose
		name, want = "video-frames", "9"
	case o.File == options.PromptFile:
		name = o.ReplacedBy[0]
		want = string(contentOf(t, want))
	case o.IsFile():
		path, suffix, hasSuffix := strings.Cut(want, ":")
		want = testenv.Must(filepath.Abs(path))(t)
		if hasSuffix {
			want += ":" + suffix
		}
	}
	if !slices.Equal(stored[name], []string{want}) {
		t.Errorf("%s comes back as %q", want, stored[name])
	}
}
