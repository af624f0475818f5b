package hosted

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline"
)

// Model is a Source that is open, until Release. Its users share it, and must not change it.
type Model struct {
	Source
	Pipeline     *pipeline.Pipeline
	OnDevice     bool // otherwise it is on the CPU, to check requests
	Capabilities pipeline.Capabilities
	Spec         models.Spec // without the limits of a loaded model

	Defaults jobs.Job // what requests leave open, without the prompt and any folder
	// DefaultFiles has the path of each LoRA, upscaler and embedding in the Defaults, by the name that it has there.
	DefaultFiles map[string]string
	// Resolved is a job with the defaults alone, unless that is refused with Unresolved, as for an unknown preset.
	Resolved   pipeline.Request
	Unresolved error

	set      *Set
	instance *instance
	folders  map[string]string // by the option that has named each
	settings func() *pipeline.Settings
}

// folderOptions name the folders from which requests may choose files. No job has them.
var folderOptions = []string{"lora-model-dir", "hires-upscalers-dir", "embd-dir"}

// Release lets the Set close the model's files.
func (m *Model) Release() { m.instance.users.Done() }

// Takes reports whether the model takes an option.
func (m *Model) Takes(option string) bool { return options.Named(option).TakenBy(m.Spec) }

// Choices lists the files that a request may name with an option.
func (m *Model) Choices(option string) Weights {
	switch {
	case options.Named(option).File == options.LoRAFile:
		return m.LoRAs()
	case option == "hires-upscaler":
		return m.Upscalers()
	case option == "embedding":
		return m.withDefaults(filesIn(m.foldersOf("embd-dir", "embeddings"), ".safetensors", ".pt", ".bin"), option)
	}
	return nil
}

// LoRAs lists those of --lora-model-dir and of each model folder's "loras", and the default ones.
func (m *Model) LoRAs() Weights {
	return m.withDefaults(WeightsIn(m.foldersOf("lora-model-dir", "loras")...), "lora", "hires-lora")
}

// Upscalers lists those of --hires-upscalers-dir, and the default one.
func (m *Model) Upscalers() Weights {
	return m.withDefaults(WeightsIn(m.folders["hires-upscalers-dir"]), "hires-upscaler")
}

// MentionedEmbeddings has the paths of the textual inversions that some prompts name. Of two with one name it has the first.
func (m *Model) MentionedEmbeddings(prompts ...string) (paths []string) {
	if !m.Takes("embedding") {
		return nil
	}
	for _, folder := range m.foldersOf("embd-dir", "embeddings") {
		for _, path := range jobs.MentionedEmbeddings(folder, prompts...) {
			if !slices.ContainsFunc(paths, func(other string) bool { return models.InversionName(other) == models.InversionName(path) }) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// foldersOf has the folder that an option names, and then ComfyUI's folder for such files in each model folder.
func (m *Model) foldersOf(option, subfolder string) (folders []string) {
	if m.folders[option] != "" {
		folders = append(folders, m.folders[option])
	}
	for _, folder := range m.set.Folders {
		folders = append(folders, filepath.Join(folder, subfolder))
	}
	return folders
}

func (m *Model) withDefaults(listed Weights, names ...string) Weights {
	for _, name := range names {
		for _, value := range m.Defaults[name] {
			if options.Named(name).File == options.LoRAFile {
				lora, _ := pipeline.ParseLoRA(value) // findDefaultFiles has read it
				value = lora.Path
			}
			path := m.DefaultFiles[value]
			isListed := listed[filepath.Base(path)] != "" || slices.Contains(slices.Collect(maps.Values(listed)), path)
			if filepath.IsAbs(path) && !isListed {
				listed[filepath.Base(path)] = path
			}
		}
	}
	return listed
}

func (s *Set) newModel(ctx context.Context, source Source, in *instance) (*Model, error) {
	m := &Model{
		Source: source, Pipeline: in.pipeline, OnDevice: in.onDevice, Capabilities: in.pipeline.Capabilities(),
		Defaults: inScope(source.Options, options.Result, options.Output), set: s, instance: in, settings: sync.OnceValue(in.pipeline.ModelSettings),
	}
	m.Spec = specOf(m.Capabilities)
	delete(m.Defaults, "prompt")
	if err := m.findDefaultFiles(ctx); err != nil {
		return nil, err
	}
	m.Resolved, m.Unresolved = m.Resolve(ctx, jobs.Job{})
	return m, nil
}

// Resolve gives the request of a job that has an empty prompt, some options that name no file, and the defaults.
func (m *Model) Resolve(ctx context.Context, requested jobs.Job) (pipeline.Request, error) {
	job := m.OverDefaults(jobs.Job{"prompt": {""}}.Over(requested))
	request, err := job.RequestWithin(ctx, jobs.Attached(m.DefaultFiles), m.set.MaxRAM())
	if err != nil {
		return request, err
	}
	return m.Pipeline.Resolve(request)
}

// OverDefaults adds the defaults to a request's options, but those of the hires stage only if it has one.
func (m *Model) OverDefaults(requested jobs.Job) jobs.Job {
	all := requested.Over(m.Defaults)
	if !all.Bool("hires") {
		maps.DeleteFunc(all, func(name string, _ []string) bool { return options.Named(name).With == "hires" && !requested.Has(name) })
	}
	return all
}

// findDefaultFiles takes the folders out of the defaults, and lists the files that the rest name.
func (m *Model) findDefaultFiles(ctx context.Context) (err error) {
	m.folders = map[string]string{}
	for _, option := range folderOptions {
		m.folders[option], err = takeFolder(m.Defaults, option)
		if err != nil {
			return err
		}
	}
	upscaler, folder := m.Defaults.Text("hires-upscaler"), m.folders["hires-upscalers-dir"]
	if folder != "" && filepath.IsLocal(upscaler) {
		m.Defaults["hires-upscaler"] = []string{filepath.Join(folder, upscaler)}
	}
	m.DefaultFiles = map[string]string{}
	collect := func(option, name string) (string, error) {
		if option != "lora-model-dir" {
			m.DefaultFiles[name] = absolute(name)
		}
		return name, nil
	}
	withHires := jobs.Job{"prompt": {""}, "hires": {"true"}}.Over(m.Defaults) // a request may turn it on
	return jobs.NewRun(withHires, "").Read(ctx, collect, m.set.MaxRAM())
}

func takeFolder(defaults jobs.Job, option string) (string, error) {
	if !defaults.Has(option) {
		return "", nil
	}
	folder := defaults.Text(option)
	delete(defaults, option)
	return checkFolder(option, folder)
}

func checkFolder(option, folder string) (string, error) {
	if _, err := os.ReadDir(folder); err != nil {
		return "", jobs.Refusef("--%s: %w; name a folder", option, err)
	}
	return filepath.Abs(folder)
}

// absolute lets a stored job run from another working folder. A name that is no path, as from the catalogue, stays.
func absolute(name string) string {
	if _, err := os.Stat(name); err != nil {
		return name
	}
	path, _ := filepath.Abs(name) // the working folder has just been used
	return path
}

// specOf puts a pipeline's capabilities in the form that the option table tests. The Parts are the whole family's.
func specOf(c pipeline.Capabilities) models.Spec {
	spec := models.Spec{
		Streams:  convert[models.StreamKind](c.Outputs),
		Inputs:   convert[models.Role](c.Inputs),
		Guidance: convert[models.GuidanceKind](c.Guidance),
		Settings: convert[models.Setting](c.Settings),
	}
	for _, family := range families.All() {
		if family.Name == c.Family {
			spec.Parts = family.Spec.Parts
		}
	}
	return spec
}

func convert[T ~string](names []string) (features []T) {
	for _, name := range names {
		features = append(features, T(name))
	}
	return features
}
