package batch

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// readAndSeal reads a task's job, hashing each file before it is read, and sets the sealed job.
func (c *checker) readAndSeal(ctx context.Context, t *task) (*jobs.Run, error) {
	byID := jobs.Job{}
	hashing := func(option, name string) (string, error) {
		source, err := t.locate(option, name)
		if err != nil || options.Named(option).File == options.Folder {
			return source, err
		}
		id, source, err := c.addNamed(ctx, t, option, name, source)
		// A list's values are read in order, and may end in a weight or a frame. Files that a folder supplies come after them.
		if options.Named(option).Kind == options.List && len(byID[option]) < len(t.job[option]) {
			value := t.job[option][len(byID[option])]
			_, suffix, _ := strings.Cut(value, name)
			id += suffix
		}
		byID[option] = append(byID[option], id)
		return source, err
	}
	run := jobs.NewRun(t.job, "")
	if err := run.Read(ctx, hashing, c.maxRAM()); err != nil {
		for _, n := range t.needs {
			err = jobs.WithName(err, n.path, n.name)
		}
		return nil, err
	}
	locate := t.locate
	t.locate = func(option, name string) (string, error) {
		if at := slices.IndexFunc(t.needs, func(n *need) bool { return n.option == option && n.name == name }); at >= 0 {
			return t.needs[at].path, nil
		}
		return locate(option, name)
	}
	t.sealed = maps.Clone(t.job)
	maps.Copy(t.sealed, byID)
	for _, name := range []string{"output", "lora-model-dir", "hires-upscalers-dir", "embd-dir"} {
		delete(t.sealed, name)
	}
	return run, nil
}

// addNamed adds what an option names to the task, and returns its ID and the path to read while the row is checked.
func (c *checker) addNamed(ctx context.Context, t *task, option, name, source string) (id, path string, _ error) {
	if options.Named(option).File.IsMedia() {
		n, err := c.needOf(ctx, t, option, name, source)
		if err != nil {
			return "", "", err
		}
		if n != nil {
			t.needs = append(t.needs, n)
			return n.id, n.path, nil
		}
	}
	id, err := c.addInput(t, option, name, source)
	return id, source, err
}

// addInput adds a file that an option names to the task, and returns its ID. Each file is hashed once for all rows.
func (c *checker) addInput(t *task, option, name, source string) (string, error) {
	in, known := c.inputs[source]
	if !known {
		var err error
		if options.Named(option).File.IsMedia() {
			in, err = jobs.HashVideo(source)
		} else {
			path, _ := jobs.WithExtension(source)
			in, err = jobs.HashInput(path)
		}
		if err != nil {
			return "", err
		}
		c.inputs[source] = in
	}
	return t.addInput(option, name, source, in), nil
}

func (t *task) addInput(option, name, source string, in jobs.Input) (id string) {
	// One name can mean two files, since a row's paths and a flag's are relative to different folders.
	if other, taken := t.versions[name]; taken && other != in.Version() {
		name = option + "\x00" + name
	}
	t.versions[name] = in.Version()
	id = in.ID()
	t.inputs[id] = in
	t.origins[id] = in.Source
	if in.Frames {
		t.origins[id] = source
	}
	for _, file := range slices.Sorted(maps.Keys(in.Hashes())) {
		t.sources = append(t.sources, filepath.Join(filepath.Dir(in.Source), file))
	}
	return id
}

// loraTag matches what the pipeline takes for a LoRA in a prompt.
var loraTag = regexp.MustCompile(`(?i)<\s*lora\s*:([^<>]*)>`)

// sealTags adds the LoRAs of a resolved prompt to the inputs, and rewrites its tags to name them by ID.
func (c *checker) sealTags(t *task, folder string) (err error) {
	if !loraTag.MatchString(t.prompt) {
		return nil
	}
	prompt := loraTag.ReplaceAllStringFunc(t.prompt, func(tag string) string {
		lora, _ := pipeline.ParseLoRA(loraTag.FindStringSubmatch(tag)[1])
		source, _ := jobs.InFolder(folder)("lora", lora.Path)
		id, failure := c.addInput(t, "prompt", source, source)
		err = cmp.Or(err, failure)
		weight := *cmp.Or(lora.Weight, new(1.0))
		value := id + ":" + strconv.FormatFloat(weight, 'g', -1, 64)
		t.tags = append(t.tags, value)
		return "<lora:" + value + ">"
	})
	t.sealed["prompt"] = []string{prompt}
	delete(t.sealed, "prompt-file")
	return err
}
