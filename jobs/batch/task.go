package batch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// task is a row that has been checked.
type task struct {
	line   int
	job    jobs.Job // the row over the defaults, with a definite seed
	prompt string
	preset string
	locate jobs.Inputs

	// sealed is the job as it runs: it names its preset, and each of its files by the input's ID.
	sealed   jobs.Job
	inputs   map[string]jobs.Input // by ID
	tags     []string              // the LoRAs in the sealed prompt, as values of the option "lora"
	sources  []string              // the paths of all files that it reads
	versions map[string]string     // of the inputs, by the names that the row gives

	output string   // as the row names it: relative to the batch's folder, with slashes
	folder string   // the output's folder, with links resolved
	names  []string // of the files that it makes there
	key    string   // changes with anything that the files depend on
	id     string   // changes with the key and the output
	shape  string   // is the same for tasks that run the same graphs
}

// paths are those of the task's files, relative to the batch's folder.
func (t *task) paths() (paths []string) {
	for _, name := range t.names {
		paths = append(paths, path.Join(t.folder, name))
	}
	return paths
}

func (t *task) readsMedia() bool {
	return slices.ContainsFunc(options.All(), func(o options.Option) bool { return o.File.IsMedia() && t.job.Has(o.Name) })
}

// portable is the task for a worker. That has no LoRA folder, so the prompt's tags become options.
func (t *task) portable() *jobs.Task {
	job := maps.Clone(t.sealed)
	if len(t.tags) > 0 {
		job["prompt"] = []string{loraTag.ReplaceAllString(t.prompt, "")}
		job["lora"] = slices.Concat(t.sealed["lora"], t.tags)
	}
	return &jobs.Task{Job: job, Output: path.Base(t.output), Inputs: t.inputs, ID: t.id, Files: t.names}
}

// checker turns the rows of a file into tasks.
type checker struct {
	*session
	inputs    map[string]jobs.Input // by the paths that rows give
	indexed   map[string]bool       // digests of the lists of files that indexInputs has seen
	nameCount map[string]int        // how many rows so far got each generated name
}

func newChecker(s *session) *checker {
	return &checker{session: s, inputs: map[string]jobs.Input{}, indexed: map[string]bool{}, nameCount: map[string]int{}}
}

func (c *checker) check(ctx context.Context, r row) (*task, error) {
	t := &task{
		line: r.line, job: r.job.Over(c.Defaults), locate: c.locator(r.job),
		inputs: map[string]jobs.Input{}, versions: map[string]string{},
	}
	maps.DeleteFunc(t.job, func(name string, _ []string) bool { return !options.Named(name).PerJob() })
	if !t.job.Has("prompt") && !t.job.Has("prompt-file") {
		return nil, jobs.Refusef("there is no prompt; give one here, or one for all rows with -p")
	}
	run, err := c.readAndSeal(ctx, t)
	if err != nil {
		return nil, err
	}
	t.prompt = run.Request.Prompt
	if err := c.resolveOutputs(ctx, t, r.job, run); err != nil {
		return nil, err
	}
	request := run.Request
	if err := c.sealTags(t, request.LoRAFolder); err != nil {
		return nil, err
	}
	if c.Submit != nil && !c.folder.dryRun {
		c.indexInputs(ctx, t, request)
	}

	delete(t.job, "output")
	t.key = jobs.Digest(t.job, t.versions, t.names, c.modelID)
	t.id = jobs.Digest(t.key, t.output)
	t.shape = shapeOf(t, request)
	t.preset = request.Preset
	if t.job.Int("seed") < 0 { // random for each folder and output, but the same in every run
		request.Seed, _ = strconv.ParseInt(jobs.Digest(c.folder.id, t.output)[:7], 16, 64)
	}
	t.job["seed"] = []string{strconv.FormatInt(request.Seed, 10)}
	t.sealed["seed"] = t.job["seed"]
	t.sealed["preset"] = []string{t.preset}
	return t, nil
}

// resolveOutputs resolves the run, and sets the task's output, names and folder.
func (c *checker) resolveOutputs(ctx context.Context, t *task, row jobs.Job, run *jobs.Run) (err error) {
	t.output, err = c.outputOf(row, t.job.Text("output"), run.Request)
	if err != nil {
		return err
	}
	run.Files.Path = c.placeholderPath(t)
	if err := run.Resolve(ctx, c.pipelines[0]); err != nil {
		return jobs.WithOutputName(err, c.folder.work, t.output)
	}
	run.Files.Path = path.Base(t.output)
	t.names, err = fileNames(run)
	if err != nil {
		return err
	}
	t.folder, err = c.folder.resolve(path.Dir(t.output))
	return err
}

// indexInputs lets --from find a row's files on this machine, although a worker makes its result.
func (c *checker) indexInputs(ctx context.Context, t *task, request pipeline.Request) {
	files := jobs.Digest(t.sources, request.Hires != nil)
	if c.indexed[files] {
		return
	}
	c.indexed[files] = true
	if err := c.pipelines[0].IndexInputs(ctx, request); err != nil && ctx.Err() == nil {
		c.Config.Notice(fmt.Sprintf("--from will need the files of these jobs named again: %v", err))
	}
}

// locator takes a row's paths as relative to the job file's folder, and those of the defaults to the working folder.
func (c *checker) locator(row jobs.Job) jobs.Inputs {
	return func(option, name string) (string, error) {
		if option == "hires-upscaler" && (row.Has("hires-upscalers-dir") || c.Defaults.Has("hires-upscalers-dir")) {
			option = "hires-upscalers-dir"
		}
		folder := filepath.Dir(c.File)
		if c.Defaults.Has(option) && !row.Has(option) {
			folder = ""
		}
		source, _ := jobs.InFolder(folder)(option, name)
		if option == "lora" || option == "hires-lora" {
			return c.findLoRA(source, name)
		}
		return source, nil
	}
}

// findLoRA returns source if that exists, or else the LoRA of that name in the model's folder.
func (c *checker) findLoRA(source, name string) (string, error) {
	if _, exists := withExtension(source); exists {
		return source, nil
	}
	found, err := c.pipelines[0].FindLoRA(name)
	if found == name {
		return source, err
	}
	return found, err
}

var driveLetter = regexp.MustCompile(`^[A-Za-z]:`)

// outputOf checks the output that a job names. If that is empty or only an extension, it generates a name.
func (c *checker) outputOf(row jobs.Job, output string, request pipeline.Request) (string, error) {
	output = filepath.ToSlash(output)
	extension := path.Ext(output)
	if output != extension {
		if !filepath.IsLocal(output) || driveLetter.MatchString(output) {
			return "", jobs.Refusef("the output %q leaves %s; give a path inside it, without .. or a leading /", output, c.Folder)
		}
		return path.Clean(output), nil
	}
	if extension == "" {
		resolved, err := c.pipelines[0].Resolve(request)
		if err != nil {
			return "", err
		}
		extension = jobs.DefaultExtension(resolved.Frames)
	}
	return c.generateName(row) + extension, nil
}

// generateName depends on the row alone, so that adding or moving rows renames nothing.
func (c *checker) generateName(row jobs.Job) string {
	words := strings.FieldsFunc(strings.ToLower(row.Text("prompt")), func(r rune) bool { return !unicode.In(r, unicode.L, unicode.M, unicode.N) })
	slug := []rune(strings.Join(words, "-"))
	start := strings.TrimSuffix(string(slug[:min(len(slug), 40)]), "-")
	name := cmp.Or(start, "job") + "-" + jobs.Digest(row)[:8]
	c.nameCount[name]++
	if c.nameCount[name] > 1 {
		name += "-" + strconv.Itoa(c.nameCount[name])
	}
	return name
}

// fileNames lists the files that a resolved run makes, with each frame of a sequence and any separate WAV.
func fileNames(run *jobs.Run) ([]string, error) {
	var names []string
	for _, name := range run.ResultPaths() {
		output, err := media.ParseOutput(name)
		if err != nil {
			return nil, jobs.Refusef("%s: %w", name, err)
		}
		output.First = run.Files.First
		if output.Kind == media.KindSequence {
			for frame := range run.Request.Frames {
				names = append(names, output.Result(frame, 2, 1)) // frames are numbered like several single images
			}
		} else {
			names = append(names, name)
		}
		holdsNoAudio := output.Kind == media.KindSequence || slices.Contains([]string{".gif", ".webp"}, strings.ToLower(path.Ext(name)))
		if holdsNoAudio && !run.Request.NoSound {
			names = append(names, output.AudioName())
		}
	}
	return names, nil
}

// shapeOf digests what a task's graphs depend on. Of a single input image, audio or video, only its presence counts.
func shapeOf(t *task, r pipeline.Request) string {
	rest := maps.Clone(t.sealed)
	for _, name := range strings.Fields("prompt prompt-file negative-prompt negative-prompt-file seed width height video-frames") {
		delete(rest, name)
	}
	for name := range rest {
		o := options.Named(name)
		if o.File.IsMedia() && o.Kind != options.List {
			rest[name] = nil
		}
	}
	return jobs.Digest(rest, t.tags, r.Width, r.Height, r.Frames, r.NoFrames)
}
