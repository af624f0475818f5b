package pipeline

import (
	"cmp"
	"fmt"
	"image"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// recorder gathers the settings that a result stores, and the paths that only this machine's index gets.
type recorder struct {
	storedSettings
	files []sourceFile
}

// sourceFile is a Source and where it lies.
type sourceFile struct {
	path   string // "" if the index is not to have it
	folder string // that was searched for it, or ""
	name   string // as in Source
	hash   string
}

func newRecorder() *recorder {
	return &recorder{storedSettings: storedSettings{Version: settingsVersion, Flags: map[string][]string{}}}
}

// parameters describes one result of a job, counted from 0.
func (p *Pipeline) parameters(j *job, result int) string {
	r := p.record(j)
	r.Flags["seed"] = spelled(j.Seed + int64(result))
	if err := r.index(); err != nil {
		j.noticef("--from will need this job's files named again, because the cache cannot be written: %v", err)
	}
	return joinParameters(p.infotext(j, r), r.storedSettings)
}

// record has all that decides a job's result but the seed, under the names of the command's flags.
func (p *Pipeline) record(j *job) *recorder {
	r := newRecorder()
	for name, value := range p.valuesOf(j) {
		if !reflect.ValueOf(value).IsZero() {
			r.Flags[name] = spelled(value)
		}
	}
	p.recordModel(r)
	r.addPrompt(j.Prompt, j.LoRAFolder, j.weightsAt)
	for _, l := range j.LoRAs {
		r.add("lora", j.weightsAt(l.Path), withNumber("", new(l.weight())))
	}
	if j.Hires != nil {
		p.recordHires(r, j)
	}
	for _, input := range j.mediaInputs() {
		r.add(input.flag, j.mediaAt(input.path, input.sha256), input.suffix)
	}
	if j.NoiseFile != "" {
		r.add("noise", j.mediaAt(j.NoiseFile, sha256Of(j.NoiseFile)), "")
	}
	return r
}

// valuesOf has the flags that name no file. Those that are zero are not stored.
func (p *Pipeline) valuesOf(j *job) map[string]any {
	sides := j.storedSides()
	flags := map[string]any{
		"precision": p.config.Precision, "taesd-preview-only": p.config.TinyVAEForPreviews,
		"negative-prompt": j.NegativePrompt, "width": sides.X, "height": sides.Y, "video-frames": j.Frames, "fps": j.FPS,
		"strength": j.Strength, "image-crf": j.ImageCRF,
		"preset": j.Preset, "steps": j.Steps, "guidance": j.EmbeddedGuidance, "clip-skip": j.ClipSkip,
		"sampling-method": j.Sampler, "eta": j.Eta, "scheduler": j.Schedule, "flow-shift": j.FlowShift, "sigmas": j.Sigmas,
		"rng": j.RNG, "sampler-rng": j.SamplerRNG, "step-cache": j.StepCache, "stg-blocks": j.STGBlocks,
	}
	for s := range j.rounds[0].streams {
		g, prefix := []Guidance{j.Guidance, j.AudioGuidance}[s], []string{"", "audio-"}[s]
		flags[prefix+"cfg-scale"], flags[prefix+"guidance-rescale"] = g.CFG, g.Rescale
		if p.animator != nil {
			flags[prefix+"stg-scale"], flags[prefix+"modality-scale"] = g.STG, g.Modality
		}
	}
	if h := j.Hires; h != nil {
		flags["hires"], flags["hires-scale"] = true, h.Scale
		flags["hires-steps"], flags["hires-denoising-strength"], flags["hires-sigmas"] = h.Steps, h.Strength, h.Sigmas
	}
	if j.Continue != nil {
		flags["continue-frames"] = len(j.Continue.Frames)
	}
	return flags
}

// spelled writes a value as it would be typed after its flag.
func spelled(value any) []string {
	switch value := reflect.Indirect(reflect.ValueOf(value)).Interface().(type) {
	case []int, []float64:
		return []string{strings.ReplaceAll(strings.Trim(fmt.Sprint(value), "[]"), " ", ",")}
	default:
		return []string{fmt.Sprint(value)}
	}
}

// withNumber appends a weight or a strength, as in style:0.8.
func withNumber(text string, number *float64) string {
	if number == nil {
		return text
	}
	return text + ":" + strconv.FormatFloat(*number, 'f', -1, 64)
}

// add gives a flag one more value, which names a file. An input from memory has neither name nor hash.
func (r *recorder) add(flag string, file sourceFile, suffix string) {
	r.addSource(flag, len(r.Flags[flag]), file)
	r.Flags[flag] = append(r.Flags[flag], cmp.Or(file.name, file.hash)+suffix)
}

func (r *recorder) addSource(flag string, index int, file sourceFile) {
	if file.hash != "" {
		r.Sources = append(r.Sources, Source{Flag: flag, Index: index, Name: file.name, Hash: file.hash, Searched: file.folder != ""})
		r.files = append(r.files, file)
	}
}

// addPrompt takes the folders out of the prompt's LoRA tags.
func (r *recorder) addPrompt(prompt, folder string, weightsAt func(path string) sourceFile) {
	tags := 0
	r.Flags["prompt"] = []string{loraTag.ReplaceAllStringFunc(prompt, func(tag string) string {
		l, _ := ParseLoRA(loraTag.FindStringSubmatch(tag)[1]) // the job has been resolved
		path := l.Path
		if !filepath.IsAbs(path) {
			path = filepath.Join(folder, path)
		}
		file := weightsAt(path)
		file.folder = absolute(folder)
		r.addSource("prompt", tags, file)
		tags++
		if !strings.ContainsAny(l.Path, `/\`) {
			return tag
		}
		return tagOf(withoutExtension(file.name), l.weight())
	})}
}

func tagOf(path string, weight float64) string { return "<lora:" + withNumber(path, &weight) + ">" }

// withoutExtension is a model file's name as AUTOMATIC1111 has it.
func withoutExtension(name string) string {
	if isModelFile(name) {
		return strings.TrimSuffix(name, filepath.Ext(name))
	}
	return name
}

func (r *Request) storedName(path string) string {
	if r.StoredName != nil && path != "" {
		return r.StoredName(path)
	}
	return path
}

// indexedPath is the absolute path by which the user knows a file that the request reads. A StoredName that names no
// file here stays as it is.
func (r *Request) indexedPath(path string) string {
	stored := r.storedName(path)
	if stored == "" || (stored != path && isAbsent(stored)) {
		return stored
	}
	return absolute(stored)
}

// baseName also cuts the folders of a path from another system, which a worker may be given.
func baseName(path string) string {
	return filepath.Base(strings.ReplaceAll(path, `\`, "/"))
}

// weightsAt describes a LoRA or an upscaler that the job has opened.
func (j *job) weightsAt(path string) sourceFile {
	path, _ = findExtra(path)
	file := sourceFile{path: j.indexedPath(path)}
	file.name = baseName(cmp.Or(file.path, path))
	if at := slices.IndexFunc(j.opened, func(set *weights.Set) bool { return set.Path == path }); at >= 0 {
		file.hash, _ = j.opened[at].Fingerprint() // without one, --from looks for the name alone
	} else { // it was mapped under another spelling of its path
		file.hash = fingerprintOf(path)
	}
	return file
}

func (r *Request) mediaAt(path, sha256 string) sourceFile {
	if sha256 == "" {
		return sourceFile{}
	}
	return sourceFile{path: r.indexedPath(path), hash: wholeHash + sha256}
}

// mediaInput is an image, audio or video that a request has, and the flag's value that would name it.
type mediaInput struct{ flag, path, sha256, suffix string }

func (r *Request) mediaInputs() (inputs []mediaInput) {
	addImage := func(flag string, m image.Image, suffix string) {
		if m != nil {
			_, path := unwrapped(m)
			inputs = append(inputs, mediaInput{flag, path, imageSHA256(m), suffix})
		}
	}
	addImage("init-img", r.Image, "")
	addImage("end-img", r.EndImage, "")
	addImage("mask", r.Mask, "")
	for _, k := range r.Keyframes {
		addImage("keyframe", k.Image, withNumber(":"+strconv.Itoa(k.Frame), k.Strength))
	}
	if r.Audio != nil {
		inputs = append(inputs, mediaInput{"audio", r.Audio.path, r.Audio.sha256, ""})
	}
	if r.Continue != nil {
		inputs = append(inputs, mediaInput{"continue", r.Continue.path, r.Continue.sha256, ""})
	}
	return inputs
}

// partFlags name the parts of a model. The part "" is Config.Model.
var partFlags = map[models.Part]string{
	"": "model", models.Diffusion: "diffusion-model", models.TextEncoder: "llm", models.TextEncoder2: "clip_g",
	models.TextProjection: "embeddings-connectors", models.VAE: "vae", models.TinyVAE: "taesd", models.AudioVAE: "audio-vae",
}

func fileOfSet(set *weights.Set) sourceFile {
	path := absolute(set.Path)
	hash, _ := set.Fingerprint() // without one, --from looks for the name alone
	return sourceFile{path: path, name: filepath.Base(path), hash: hash}
}

// setAt is the model's set that was opened by that path, or nil.
func (f *files) setAt(path string) *weights.Set {
	if at := slices.IndexFunc(f.sets, func(set *weights.Set) bool { return set.Path == path }); at >= 0 {
		return f.sets[at]
	}
	return nil
}

// isHubName tells a name from the catalogue or the hub, which is public, from a path.
func (f *files) isHubName(value string) bool {
	within := func(set *weights.Set) bool {
		inside, err := filepath.Rel(value, set.Path)
		return err == nil && filepath.IsLocal(inside)
	}
	return !slices.ContainsFunc(f.sets, within) && (catalogued(value) != nil || repoNamed(value) != "")
}

// searchedFolder is Config.Model if that is a folder in which the parts were looked for, or else "".
func (p *Pipeline) searchedFolder() string {
	if model := p.config.Model; model != "" && p.files.setAt(model) == nil && !p.files.isHubName(model) {
		return absolute(model)
	}
	return ""
}

// recordModel stores a searched folder as the files that were picked from it.
func (p *Pipeline) recordModel(r *recorder) {
	named, folder := p.config.paths(), p.searchedFolder()
	for _, part := range slices.Sorted(maps.Keys(partFlags)) {
		value, set := pathOf(part, named), p.files.parts[part]
		if part == "" {
			set = p.files.setAt(value)
		}
		switch {
		case value != "" && p.files.isHubName(value):
			r.Flags[partFlags[part]] = []string{value}
		case set != nil && (value != "" || folder != ""):
			file := fileOfSet(set)
			if part == models.Diffusion {
				file.folder = folder
			}
			r.add(partFlags[part], file, "")
		}
	}
}

// recordHires also stores the upscaler and the LoRA that a searched folder has supplied.
func (p *Pipeline) recordHires(r *recorder, j *job) {
	if j.Hires.Upscaler != "" {
		r.add("hires-upscaler", j.weightsAt(j.Hires.Upscaler), "")
	}
	for _, l := range j.Hires.LoRAs {
		r.add("hires-lora", j.weightsAt(l.Path), withNumber("", new(l.weight())))
	}
	if p.searchedFolder() == "" {
		return
	}
	for _, set := range j.opened { // the upscaler is opened before the second stage's LoRA
		file := fileOfSet(set)
		named := slices.ContainsFunc(r.files, func(other sourceFile) bool { return other.hash == file.hash })
		switch {
		case named:
		case r.Flags["hires-upscaler"] == nil:
			r.add("hires-upscaler", file, "")
		default:
			r.add("hires-lora", file, ":1")
		}
	}
}
