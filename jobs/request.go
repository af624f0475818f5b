package jobs

import (
	"cmp"
	"context"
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

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/pipeline"
)

// This file fills the pipeline's structs from a job, by the table of options.

const (
	defaultSeed           = 42
	defaultContinueFrames = 9
)

// Config has the options of the model and the device, but for threads, which is the whole process's.
func (j Job) Config() pipeline.Config {
	var config pipeline.Config
	_ = j.fill(&config) // only a list of numbers can be wrong, and Config has none
	config.Precision = pipeline.Precision(strings.ToLower(string(config.Precision)))
	return config
}

// Files has the options that say how results are saved at a path.
func (j Job) Files(path string) pipeline.Files {
	var files pipeline.Files
	_ = j.fill(&files) // only a list of numbers can be wrong, and Files has none
	files.Path = path
	return files
}

// fill sets the fields of the struct that target points to. It leaves out the files of a result, which Inputs locates.
func (j Job) fill(target any) error {
	for _, o := range options.All() {
		name := o.Name
		if !j.Has(name) {
			name = o.Fallback
		}
		if isInput(o) || !o.Fills(target) {
			continue
		}
		for _, text := range j[name] {
			value, err := o.Decode(text)
			if err != nil {
				return Refusef("--%s %w", name, err)
			}
			o.Assign(target, value)
		}
	}
	return nil
}

func isInput(o options.Option) bool { return o.Scope == options.Result && o.IsFile() }

// Inputs gives the path of the file that an option names. A job opens no other file.
type Inputs func(option, name string) (path string, err error)

// InFolder takes names for paths, and relative ones as counting from a folder. "" is the working folder.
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
	return func(option, name string) (string, error) {
		if paths[name] == "" {
			return "", Refusef("%s names %q, which did not come with the job", option, name)
		}
		return paths[name], nil
	}
}

// Request has the options of the result, with the images, audio, video and text that they name.
func (j Job) Request(ctx context.Context, inputs Inputs) (pipeline.Request, error) {
	return j.RequestWithin(ctx, inputs, j.Config().MaxRAM)
}

// RequestWithin is Request for a job that lacks its process's limit on RAM, in bytes. 0 is no limit.
func (j Job) RequestWithin(ctx context.Context, inputs Inputs, maxRAM int64) (pipeline.Request, error) {
	if err := j.check(); err != nil {
		return pipeline.Request{}, err
	}
	request := pipeline.Request{Seed: defaultSeed}
	if err := j.fill(&request); err != nil {
		return pipeline.Request{}, err
	}
	if request.Seed < 0 {
		request.Seed = int64(rand.Int32())
	}
	request.ClipSkip = max(request.ClipSkip, 0) // sd-cli's -1 is the model's own

	reader := inputReader{job: j, inputs: inputs, media: pipeline.InputReader{MaxRAM: maxRAM}, request: &request}
	if err := reader.readAll(ctx); err != nil {
		return pipeline.Request{}, err
	}
	if request.LoRAFolder == "" {
		request.LoRAFolder, _ = inputs("lora-model-dir", ".") // without a folder the pipeline refuses LoRA tags
	}
	return request, nil
}

// check refuses options that contradict each other, would pass for absent, or have no effect.
func (j Job) check() error {
	for _, o := range options.All() {
		if !j.Has(o.Name) {
			continue
		}
		isText := o.Kind == options.Text || o.IsNumberList()
		switch {
		case !o.Supported():
			return Refusef("--%s cannot be used: %s", o.Name, o.Lacking())
		case o.NonZero && j.Number(o.Name) == 0:
			return Refusef("--%s is 0; give a positive number or leave the flag out", o.Name)
		case isText && j.Text(o.Name) == "" && !isPrompt(o): // such as a shell variable that is not set
			return Refusef("--%s is empty; give it a value or leave the flag out", o.Name)
		case o.OrWith != "" && !j.Has(o.With) && !j.Has(o.OrWith):
			return Refusef("--%s has no effect without --%s or --%s; add one, or leave it out", o.Name, o.With, o.OrWith)
		case o.OrWith == "" && o.With != "" && !j.Has(o.With):
			return Refusef("--%s has no effect without --%s; add that, or leave it out", o.Name, o.With)
		case o.File == options.PromptFile && j.Has(o.ReplacedBy[0]):
			return Refusef("--%s and --%s are both given; leave one out", o.ReplacedBy[0], o.Name)
		}
	}
	if j.Bool("hires") && j.Has("hires-upscalers-dir") && !j.Has("hires-upscaler") {
		return Refusef("--hires-upscalers-dir has no effect without --hires-upscaler; name the file in that folder")
	}
	if !j.Has("prompt") && !j.Has("prompt-file") {
		return Refusef(`say what to make with -p, as in: reel generate -p "a red ball moving left with a high tone"`)
	}
	return nil
}

// inputReader puts the files that a job names into its request.
type inputReader struct {
	job     Job
	inputs  Inputs
	media   pipeline.InputReader
	request *pipeline.Request
}

// readAll keeps an order on which the key of a batch's job depends, where one name stands for two files. Audio comes
// last, because the input videos decide how much of it is needed.
func (r inputReader) readAll(ctx context.Context) error {
	ordered := []options.Option{options.Named("negative-prompt-file")}
	var audio []options.Option
	for _, o := range options.All() {
		switch {
		case o.File == options.AudioFile:
			audio = append(audio, o)
		case isInput(o) && o.Name != ordered[0].Name:
			ordered = append(ordered, o)
		}
	}
	for _, o := range append(ordered, audio...) {
		if !o.Fills(r.request) { // such as the upscaler of a second stage that is off
			continue
		}
		for _, text := range r.job[o.Name] {
			value, err := r.read(ctx, o, text)
			if err != nil {
				return err
			}
			if mask, isVideo := value.(*pipeline.Video); isVideo && o.Name == "mask" {
				r.request.MaskVideo = mask
			} else {
				o.Assign(r.request, value)
			}
		}
	}
	return r.addEmbeddings()
}

// read gives what goes into the option's field for one of its values.
func (r inputReader) read(ctx context.Context, o options.Option, text string) (any, error) {
	switch {
	case o.File == options.KeyframeFile:
		return r.readKeyframe(ctx, o, text)
	case o.File == options.LoRAFile:
		return r.locateLoRA(o, text)
	case o.Name == "hires-upscaler":
		return r.locateUpscaler(text)
	case text == "":
		return nil, Refusef("--%s is empty; give it a value or leave the flag out", o.Name)
	}
	path, err := r.inputs(o.Name, text)
	if err != nil {
		return nil, err
	}
	switch o.File {
	case options.ImageFile:
		if o.Name == "mask" && r.job.Has("init-video") { // a still is a video of one frame
			return r.media.Video(ctx, path)
		}
		return r.media.Image(ctx, path)
	case options.FootageFile:
		return r.media.Video(ctx, path)
	case options.AudioFile:
		return r.media.Audio(ctx, path, r.request.MaxAudioSeconds())
	case options.VideoFile:
		return r.media.VideoEnd(ctx, path, cmp.Or(r.job.Int("continue-frames"), defaultContinueFrames))
	case options.PromptFile:
		r.request.OtherInputs = append(r.request.OtherInputs, path)
		prompt, err := readPrompt(path)
		if err != nil {
			return nil, Refusef("--%s: %w; check the path", o.Name, err)
		}
		return prompt, nil
	default:
		return path, nil
	}
}

// readPrompt reads UTF-8, or UTF-16 with a byte order mark.
func readPrompt(path string) (string, error) {
	const enough = 4 << 20 // bytes to be over the limit on a prompt, in either encoding
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // it was only read
	decoder := unicode.BOMOverride(encoding.Nop.NewDecoder())
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, enough), decoder))
	if err != nil {
		return "", err
	}
	return strings.TrimSpace(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))), nil
}

// keyframePattern matches FILE:FRAME or FILE:FRAME:STRENGTH. The strength may have a decimal comma.
var keyframePattern = regexp.MustCompile(`^(.+?):\s*(-?\d{1,9})\s*(?::\s*(\d*[.,]?\d+)\s*)?$`)

func (r inputReader) readKeyframe(ctx context.Context, o options.Option, text string) (pipeline.Keyframe, error) {
	var keyframe pipeline.Keyframe
	match := keyframePattern.FindStringSubmatch(text)
	if match == nil {
		return keyframe, Refusef("--%s is %q; write it as in middle.png:60 or middle.png:60:0.8", o.Name, text)
	}
	keyframe.Frame, _ = strconv.Atoi(match[2])
	strength, err := strconv.ParseFloat(strings.Replace(match[3], ",", ".", 1), 64)
	if err == nil {
		keyframe.Strength = &strength
	}
	path, err := r.inputs(o.Name, match[1])
	if err != nil {
		return keyframe, err
	}
	keyframe.Image, err = r.media.Image(ctx, path)
	return keyframe, err
}

func (r inputReader) locateLoRA(o options.Option, text string) (pipeline.LoRA, error) {
	lora, err := pipeline.ParseLoRA(text)
	if err != nil || lora.Path == "" {
		return lora, err
	}
	lora.Path, err = r.inputs(o.Name, lora.Path)
	return lora, err
}

func (r inputReader) locateUpscaler(name string) (string, error) {
	if strings.EqualFold(name, "latent") { // sd-cli's name for none
		return "", nil
	}
	if r.job.Has("hires-upscalers-dir") && !filepath.IsAbs(name) {
		name = filepath.Join(r.job.Text("hires-upscalers-dir"), name)
	}
	return r.inputs("hires-upscaler", name)
}
