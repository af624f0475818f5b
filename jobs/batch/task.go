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
	origins  map[string]string     // the inputs' paths as the row means them, by ID
	tags     []string              // the LoRAs in the sealed prompt, as values of the option "lora"
	sources  []string              // the paths of all files that it reads
	versions map[string]string     // of the inputs, by the names that the row gives

	output  string   // as the row names it: relative to the batch's folder, with slashes
	folder  string   // the output's folder, with links resolved
	names   []string // of the files that it makes there
	key     string   // changes with anything that the files depend on
	id      string   // changes with the key and the output
	shape   string   // is the same for tasks that run the same graphs
	keyed   jobs.Job // the job as the key has it; nil once the key is final
	outline pipeline.Outline
	isSheet bool // it is the contact sheet of the tasks that it needs

	needs      []*need
	dependents []*task // the pending ones
	unmet      int     // the number of its needs whose tasks have not ended
	earlier    *Record // from before this run, if there is one
	done       bool
}

func newTask(line int) *task {
	return &task{line: line, inputs: map[string]jobs.Input{}, origins: map[string]string{}, versions: map[string]string{}}
}

func (t *task) setKey(modelID string) {
	t.key = jobs.Digest(t.keyed, t.versions, t.names, modelID)
	t.id = jobs.Digest(t.key, t.output)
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

	made         map[string]madeFile // by folded path in the batch's folder
	unmade       map[string]bool     // folded paths that no row is waited for to make
	placeholders map[string]string   // their paths, by a digest of what they hold
	// misfits has, for each flag of jobs.EncodingOptions, nil if an output has taken it, or else why the last one did not.
	misfits map[string]error
}

func newChecker(s *session) *checker {
	return &checker{
		session: s, inputs: map[string]jobs.Input{}, indexed: map[string]bool{}, nameCount: map[string]int{},
		made: map[string]madeFile{}, unmade: map[string]bool{}, placeholders: map[string]string{}, misfits: map[string]error{},
	}
}

func (c *checker) check(ctx context.Context, r row) (*task, error) {
	t := newTask(r.line)
	t.job = r.cell.Over(r.job.Over(c.Defaults))
	t.locate = c.locator(r)
	maps.DeleteFunc(t.job, func(name string, _ []string) bool { return !options.Named(name).PerJob() })
	for _, name := range c.Optional {
		if !t.job.Uses(name) && !r.job.Has(name) && !r.cell.Values.Has(name) {
			delete(t.job, name)
		}
	}
	if !t.job.Has("prompt") && !t.job.Has("prompt-file") {
		return nil, jobs.Refusef("there is no prompt; give one here, or one for all rows with -p")
	}
	run, err := c.readAndSeal(ctx, t)
	if err != nil {
		return nil, err
	}
	t.prompt = run.Request.Prompt
	if err := c.resolveOutputs(ctx, t, r, run); err != nil {
		return nil, err
	}
	request := run.Request
	if t.outline, err = c.pipelines[0].Outline(request); err != nil {
		return nil, err
	}
	if err := c.sealTags(t, request.LoRAFolder); err != nil {
		return nil, err
	}
	if c.indexes() && t.needs == nil {
		c.indexInputs(ctx, t, request)
	}

	delete(t.job, "output")
	t.keyed = maps.Clone(t.job)
	t.setKey(c.modelID)
	if t.needs == nil {
		t.keyed = nil
	}
	t.shape = shapeOf(t, request)
	t.preset = request.Preset
	if t.job.Int("seed") < 0 { // random for each folder and output, but the same in every run and in all of a sheet
		request.Seed, _ = strconv.ParseInt(jobs.Digest(c.folder.id, cmp.Or(r.sheet, t).output)[:7], 16, 64)
	}
	t.job["seed"] = []string{strconv.FormatInt(request.Seed, 10)}
	t.sealed["seed"] = t.job["seed"]
	t.sealed["preset"] = []string{t.preset}
	return t, nil
}

// resolveOutputs resolves the run, and sets the task's output, names and folder.
func (c *checker) resolveOutputs(ctx context.Context, t *task, r row, run *jobs.Run) (err error) {
	if named := cmp.Or(r.sheet, t); named.output == "" {
		if named.output, err = c.outputOf(r.job, t.job.Text("output"), run.Request); err != nil {
			return err
		}
	}
	if r.sheet != nil {
		t.output = r.cell.Path(r.sheet.output)
	}
	for _, name := range c.misfitFlags(t.job, r.job, t.output) {
		delete(t.job, name)
		delete(t.sealed, name)
	}
	run.Files = t.job.Files("")
	run.Files.Path = c.placeholderPath(t)
	if err := run.Resolve(ctx, c.pipelines[0]); err != nil {
		return jobs.WithOutputName(err, c.folder.work, t.output)
	}
	t.names, err = run.FileNames()
	if err != nil {
		return err
	}
	t.folder, err = c.folder.resolve(path.Dir(t.output))
	return err
}

func (c *checker) indexes() bool { return c.Submit != nil && !c.folder.dryRun && !c.headersOnly }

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

// locator takes a row's paths as relative to the job file's folder, and those of the flags to the working folder.
func (c *checker) locator(r row) jobs.Inputs {
	row := r.job
	return func(option, name string) (string, error) {
		if option == "hires-upscaler" && (row.Has("hires-upscalers-dir") || c.Defaults.Has("hires-upscalers-dir")) {
			option = "hires-upscalers-dir"
		}
		folder := filepath.Dir(c.File)
		if c.Defaults.Has(option) && !row.Has(option) || r.cell.Values.Has(option) {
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
	if _, exists := jobs.WithExtension(source); exists {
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
