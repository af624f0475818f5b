package jobs

import (
	"cmp"
	"context"
	"image"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/reel/reel/pipeline"
)

// Config reads the fields of the model and the device, but for threads, which is the whole process's.
func (j Job) Config() pipeline.Config {
	return pipeline.Config{
		Model: j.Text("model"), DiffusionModel: j.Text("diffusion-model"), TextEncoder: j.Text("llm"), TextEncoder2: j.Text("clip_g"),
		TextProjection: j.Text("embeddings-connectors"), VAE: j.Text("vae"), AudioVAE: j.Text("audio-vae"),
		TinyVAE: j.Text("taesd"), TinyVAEForPreviews: j.On("taesd-preview-only"),
		Backend: j.Text("backend"), Precision: pipeline.Precision(strings.ToLower(j.Text("precision"))),
		MaxVRAM: j.bytes("max-vram"), MaxRAM: j.bytes("max-ram"), MaxBuffer: j.bytes("max-buffer"),
		OpenCLLargeBuffer: j.On("opencl-large-buffer"),
	}
}

// Inputs gives the path of the file that a field names. A job opens no other file.
type Inputs func(field, name string) (path string, err error)

// InFolder takes names for paths, and relative ones as counting from a folder. "" is the working one.
func InFolder(folder string) Inputs {
	return func(_, name string) (string, error) {
		if folder == "" || filepath.IsAbs(name) {
			return name, nil
		}
		return filepath.Join(folder, name), nil
	}
}

// Attached knows only the files that came with a job: it has the path of each by its name. It suits a stranger's job.
func Attached(paths map[string]string) Inputs {
	return func(field, name string) (string, error) {
		if path := paths[name]; path != "" {
			return path, nil
		}
		return "", Refusef("%s names %q, which did not come with the job", field, name)
	}
}

// reader turns fields into values, and keeps the first mistake.
type reader struct {
	Job
	ctx    context.Context
	media  pipeline.InputReader
	inputs Inputs
	err    error
	read   []string // the paths of the files with prompts
}

func (f *reader) keep(err error) { f.err = cmp.Or(f.err, err) }

func (f *reader) locate(field, name string) (path string) {
	if name != "" && f.err == nil {
		path, f.err = f.inputs(field, name)
	}
	return path
}

func (f *reader) path(field string) string { return f.locate(field, f.Text(field)) }

const defaultSeed = 42

// Request reads the fields of the result, and the pictures, sound and text that they name.
func (j Job) Request(ctx context.Context, inputs Inputs) (pipeline.Request, error) {
	return j.RequestWithin(ctx, inputs, j.bytes("max-ram"))
}

// RequestWithin is Request for a job that lacks its process's cap on the host's memory, in bytes. 0 is no cap.
func (j Job) RequestWithin(ctx context.Context, inputs Inputs, maxRAM int64) (pipeline.Request, error) {
	f := &reader{Job: j, ctx: ctx, media: pipeline.InputReader{MaxRAM: maxRAM}, inputs: inputs}
	if f.checkGiven(); f.err != nil {
		return pipeline.Request{}, f.err
	}
	r := pipeline.Request{
		NegativePrompt: f.prompt("negative-prompt"), Width: j.Whole("width"), Height: j.Whole("height"), Frames: j.Whole("video-frames"),
		FPS: j.Number("fps"), Seed: defaultSeed,
		Image: f.picture(f.path("init-img")), EndImage: f.picture(f.path("end-img")), Mask: f.picture(f.path("mask")),
		Keyframes: f.keyframes(), Strength: f.optional("strength"),
		LoRAs: f.loras("lora"), LoRAFolder: f.path("lora-model-dir"), Hires: f.hires(),
		Preset: j.Text("preset"), Steps: j.Whole("steps"), Guidance: f.guidance(""), AudioGuidance: f.guidance("audio-"),
		STGBlocks: list(f, "stg-blocks", "block numbers, as in 0,2", strconv.Atoi), EmbeddedGuidance: f.optional("guidance"),
		ClipSkip: max(j.Whole("clip-skip"), 0), Sampler: j.Text("sampling-method"), Eta: f.optional("eta"), Schedule: j.Text("scheduler"),
		FlowShift: j.Number("flow-shift"), Sigmas: f.sigmas("sigmas"), RNG: j.Text("rng"), SamplerRNG: j.Text("sampler-rng"),
		StepCache: j.Number("step-cache"), NoiseFile: f.path("noise"), PreviewInterval: j.Whole("preview-interval"),
	}
	if prompt := f.prompt("prompt"); prompt != nil {
		r.Prompt = *prompt
	} else {
		f.keep(Refusef(`say what to make with -p, as in: reel generate -p "a red ball moving left with a high tone"`))
	}
	if r.LoRAFolder == "" {
		r.LoRAFolder, _ = inputs("lora-model-dir", ".") // without a folder the pipeline refuses tags
	}
	if j.Has("seed") {
		r.Seed = int64(j.Whole("seed"))
	}
	if r.Seed < 0 {
		r.Seed = int64(rand.Int32())
	}
	if j.Has("image-crf") {
		r.ImageCRF = new(j.Whole("image-crf"))
	}
	if path := f.path("continue"); path != "" { // first, since its frame rate says how much audio is needed
		r.Continue, f.err = f.media.VideoEnd(ctx, path, cmp.Or(j.Whole("continue-frames"), 9))
	}
	if path := f.path("audio"); path != "" {
		r.Audio, f.err = f.media.Audio(ctx, path, r.MaxAudioSeconds())
	}
	r.OtherInputs = f.read
	return r, f.err
}

// checkGiven finds the fields that would pass for absent, or have no effect.
func (f *reader) checkGiven() {
	for _, name := range []string{"width", "height", "video-frames", "fps", "steps", "batch-count", "continue-frames", "flow-shift", "hires-scale"} {
		if f.Has(name) && f.Number(name) == 0 { // the library would take 0 for its default
			f.keep(Refusef("--%s is 0; give a positive number or leave the flag out", name))
		}
	}
	for _, field := range Fields {
		name := field.Name
		if !f.Has(name) {
			continue
		}
		if field.Kind == Text && f.Text(name) == "" && !strings.HasSuffix(name, "prompt") {
			f.keep(Refusef("--%s is empty; give it a value or leave the flag out", name)) // such as a shell variable that is not set
		}
		for _, main := range []string{"hires", "continue", "preview", "taesd"} {
			if strings.HasPrefix(name, main+"-") && !f.Has(main) {
				f.keep(Refusef("--%s has no effect without --%s; add that, or leave it out", name, main))
			}
		}
	}
}

func (f *reader) optional(name string) *float64 {
	if !f.Has(name) {
		return nil
	}
	return new(f.Number(name))
}

func (f *reader) guidance(stream string) pipeline.Guidance {
	orBoth := func(name string) *float64 { return cmp.Or(f.optional(stream+name), f.optional(name)) }
	return pipeline.Guidance{
		CFG: f.optional(stream + "cfg-scale"), STG: orBoth("stg-scale"), Modality: orBoth("modality-scale"), Rescale: orBoth("guidance-rescale"),
	}
}

// prompt is a field's value, or what the file of its twin holds, or nil.
func (f *reader) prompt(name string) *string {
	switch inFile := f.Has(name + "-file"); {
	case f.Has(name) && inFile:
		f.keep(Refusef("--%s and --%s-file are both given; leave one out", name, name))
	case f.Has(name):
		return new(f.Text(name))
	case inFile:
		const enough = 4 << 20 // to be over the limit on a prompt, in any encoding
		path := f.path(name + "-file")
		f.read = append(f.read, path)
		file, err := os.Open(path)
		var text []byte
		if err == nil {
			defer func() { _ = file.Close() }() // it was only read
			text, err = io.ReadAll(transform.NewReader(io.LimitReader(file, enough), unicode.BOMOverride(encoding.Nop.NewDecoder())))
		}
		if err != nil {
			f.keep(Refusef("--%s-file: %w; check the path", name, err))
		}
		return new(strings.TrimSpace(lineEnds.Replace(string(text))))
	}
	return nil
}

func list[T any](f *reader, name, example string, parse func(string) (T, error)) (values []T) {
	for field := range strings.FieldsFuncSeq(f.Text(name), func(r rune) bool { return strings.ContainsRune(",; \t\n[]", r) }) {
		value, err := parse(field)
		if err != nil {
			f.keep(Refusef("--%s has %q; list %s", name, field, example))
		}
		values = append(values, value)
	}
	return values
}

func (f *reader) sigmas(name string) []float64 {
	return list(f, name, "numbers, as in 1,0.5,0", func(text string) (float64, error) { return strconv.ParseFloat(text, 64) })
}

func (f *reader) picture(path string) (picture image.Image) {
	if path != "" && f.err == nil {
		picture, f.err = f.media.Image(f.ctx, path)
	}
	return picture
}

var keyframePattern = regexp.MustCompile(`^(.+?):\s*(-?\d{1,9})\s*(?::\s*(\d*[.,]?\d+)\s*)?$`)

func (f *reader) keyframes() (keyframes []pipeline.Keyframe) {
	for _, text := range f.Job["keyframe"] {
		match := keyframePattern.FindStringSubmatch(text)
		if match == nil {
			f.keep(Refusef("--keyframe is %q; write it as in middle.png:60 or middle.png:60:0.8", text))
			return nil
		}
		k := pipeline.Keyframe{Image: f.picture(f.locate("keyframe", match[1]))}
		k.Frame, _ = strconv.Atoi(match[2])
		if strength, err := strconv.ParseFloat(strings.Replace(match[3], ",", ".", 1), 64); err == nil {
			k.Strength = &strength
		}
		keyframes = append(keyframes, k)
	}
	return keyframes
}

func (f *reader) loras(name string) (loras []pipeline.LoRA) {
	for _, text := range f.Job[name] {
		lora, err := pipeline.ParseLoRA(text)
		f.keep(err)
		lora.Path = f.locate(name, lora.Path)
		loras = append(loras, lora)
	}
	return loras
}

func (f *reader) hires() *pipeline.Hires {
	if !f.On("hires") {
		return nil
	}
	upscaler := f.Text("hires-upscaler")
	switch {
	case strings.EqualFold(upscaler, "latent"): // sd-cli's name for none
		upscaler = ""
	case upscaler == "" && f.Has("hires-upscalers-dir"):
		f.keep(Refusef("--hires-upscalers-dir has no effect without --hires-upscaler; name the file in that folder"))
	case f.Has("hires-upscalers-dir") && !filepath.IsAbs(upscaler):
		upscaler = filepath.Join(f.Text("hires-upscalers-dir"), upscaler)
	}
	return &pipeline.Hires{
		Upscaler: f.locate("hires-upscaler", upscaler), Scale: f.Number("hires-scale"), LoRAs: f.loras("hires-lora"), Steps: f.Whole("hires-steps"),
		Strength: f.optional("hires-denoising-strength"), Sigmas: f.sigmas("hires-sigmas"),
	}
}
