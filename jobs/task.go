package jobs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// task is a row that has been checked.
type task struct {
	line   int
	job    Job // over the defaults, with its seed settled
	prompt string
	preset string
	locate Inputs

	// sealed is the job as it runs. It names its preset, and each of its files by that input's id.
	sealed   Job
	inputs   map[string]input  // by their ids
	tags     []string          // the LoRAs in the sealed prompt, as values of the field "lora"
	sources  []string          // the paths of all files that it reads
	versions map[string]string // of the inputs, by the names that the row gives

	output string   // as the row names it, from the batch's folder, with slashes
	folder string   // of its files, likewise, but with links resolved
	names  []string // of the files that it makes there
	key    string   // changes with anything that the files depend on
	id     string   // changes with the key and the output
	shape  string   // is the same for tasks that run the same graphs
}

// digest is a hash of some values.
func digest(values ...any) string {
	text, _ := json.Marshal(values)
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// hashOf closes the file.
func hashOf(file *os.File, err error) (sum string, bytes int64, _ error) {
	if err != nil {
		return "", 0, err
	}
	hash := sha256.New()
	bytes, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), bytes, errors.Join(err, file.Close())
}

// checker turns the rows of a file into tasks.
type checker struct {
	*run
	inputs  map[string]input // by the paths that rows give
	indexed map[string]bool  // hashes of the lists of files that are in the index
	twins   map[string]int   // how many rows so far had each made-up name
}

func (c *checker) check(ctx context.Context, r row) (*task, error) {
	t := &task{line: r.line, job: r.job.Over(c.Defaults), locate: c.locator(r.job), inputs: map[string]input{}, versions: map[string]string{}}
	maps.DeleteFunc(t.job, func(name string, _ []string) bool { return !options.Named(name).PerJob() })
	if !t.job.Has("prompt") && !t.job.Has("prompt-file") {
		return nil, Refusef("there is no prompt; give one here, or one for all rows with -p")
	}
	request, err := c.readRequest(ctx, t)
	if err == nil {
		t.prompt = request.Prompt
		t.output, err = c.outputOf(r.job, t.job.Text("output"), request)
	}
	if err == nil {
		request, err = c.pipelines[0].ResolveFor(ctx, request, filepath.Join(c.folder.work, path.Base(t.output)))
		err = renamed(err, c.folder.work, t.output)
	}
	if err == nil {
		t.names, err = fileNames(t.job.Files(path.Base(t.output)), request)
	}
	if err == nil {
		t.folder, err = c.folder.resolve(path.Dir(t.output))
	}
	if err == nil {
		err = c.sealTags(t, request.LoRAFolder)
	}
	if err != nil {
		return nil, err
	}
	if c.Server != nil && !c.folder.dry {
		c.indexInputs(ctx, t, request)
	}
	delete(t.job, "output")
	t.key, t.shape = digest(t.job, t.versions, t.names, c.model), shapeOf(t, request)
	t.id, t.preset = digest(t.key, t.output), request.Preset
	if t.job.Int("seed") < 0 { // at random for each folder and output, but the same in every run
		request.Seed, _ = strconv.ParseInt(digest(c.folder.id, t.output)[:7], 16, 64)
	}
	t.job["seed"] = []string{strconv.FormatInt(request.Seed, 10)}
	t.sealed["seed"], t.sealed["preset"] = t.job["seed"], []string{t.preset}
	return t, nil
}

// indexInputs lets --from find a row's files on this machine, although a worker makes its result.
func (c *checker) indexInputs(ctx context.Context, t *task, request pipeline.Request) {
	files := digest(t.sources, request.Hires != nil)
	if c.indexed[files] {
		return
	}
	c.indexed[files] = true
	if err := c.pipelines[0].IndexInputs(ctx, request); err != nil && ctx.Err() == nil {
		c.Config.Notice(fmt.Sprintf("--from will need the files of these jobs named again: %v", err))
	}
}

// locator counts a row's paths from the job file's folder, and those of the defaults from the working one.
func (c *checker) locator(own Job) Inputs {
	return func(field, name string) (string, error) {
		if field == "hires-upscaler" && (own.Has("hires-upscalers-dir") || c.Defaults.Has("hires-upscalers-dir")) {
			field = "hires-upscalers-dir"
		}
		folder := filepath.Dir(c.File)
		if c.Defaults.Has(field) && !own.Has(field) {
			folder = ""
		}
		source, _ := InFolder(folder)(field, name)
		if field == "lora" || field == "hires-lora" {
			return c.findLoRA(source, name)
		}
		return source, nil
	}
}

// findLoRA gives the source if that exists, or else what the model's folder has under the name.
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

// outputOf checks the output that is given, or makes one up from the row alone if there is none or just an extension.
func (c *checker) outputOf(own Job, given string, request pipeline.Request) (string, error) {
	if given = filepath.ToSlash(given); given != path.Ext(given) {
		if !filepath.IsLocal(given) || driveLetter.MatchString(given) {
			return "", Refusef("the output %q leaves %s; give a path inside it, without .. or a leading /", given, c.Folder)
		}
		return path.Clean(given), nil
	}
	if given == "" {
		resolved, err := c.pipelines[0].Resolve(request)
		if err != nil {
			return "", err
		}
		if given = ".mp4"; resolved.Frames == 1 {
			given = ".png"
		}
	}
	words := strings.FieldsFunc(strings.ToLower(own.Text("prompt")), func(r rune) bool { return !unicode.In(r, unicode.L, unicode.M, unicode.N) })
	start := []rune(strings.Join(words, "-"))
	name := cmp.Or(strings.TrimSuffix(string(start[:min(len(start), 40)]), "-"), "job") + "-" + digest(own)[:8]
	if c.twins[name]++; c.twins[name] > 1 {
		name += "-" + strconv.Itoa(c.twins[name])
	}
	return name + given, nil
}

var driveLetter = regexp.MustCompile(`^[A-Za-z]:`)

const maxResults = 1000 // as in the pipeline

// resultPaths has the path of each result of a job whose output has been checked.
func resultPaths(files pipeline.Files, frames int) (paths []string) {
	all, _ := media.ParseOutput(files.Path)
	all.First = files.First
	count := max(files.Count, 1)
	for i := range count {
		paths = append(paths, all.Result(i, count, frames))
	}
	return paths
}

// fileNames lists the files that a resolved request makes.
func fileNames(files pipeline.Files, r pipeline.Request) (names []string, _ error) {
	count := cmp.Or(files.Count, 1)
	if count < 1 || count > maxResults || files.First < 0 {
		return nil, Refusef("there are to be %d results numbered from %d; use 1 to %d, from 0 or more", count, files.First, maxResults)
	}
	for _, name := range resultPaths(files, r.Frames) {
		one, err := media.ParseOutput(name)
		if err != nil {
			return nil, Refusef("%s: %w", name, err)
		}
		if one.First = files.First; one.Kind != media.KindSequence {
			names = append(names, name)
		}
		for frame := 0; one.Kind == media.KindSequence && frame < r.Frames; frame++ {
			names = append(names, one.Result(frame, 2, 1)) // frames are numbered as several single pictures are
		}
		silent := one.Kind == media.KindSequence || slices.Contains([]string{".gif", ".webp"}, strings.ToLower(path.Ext(name)))
		if silent && !r.NoSound {
			names = append(names, one.AudioName())
		}
	}
	return names, nil
}

func shapeOf(t *task, r pipeline.Request) string {
	rest := maps.Clone(t.sealed)
	for _, name := range strings.Fields("prompt prompt-file negative-prompt negative-prompt-file seed width height video-frames") {
		delete(rest, name)
	}
	for _, name := range strings.Fields("init-img end-img mask audio continue") {
		if rest.Has(name) {
			rest[name] = nil
		}
	}
	return digest(rest, t.tags, r.Width, r.Height, r.Frames, r.NoFrames)
}
