package jobs

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/pipeline"
	"github.com/reel/reel/weights"
)

// input is a file that a job reads, as it was when the batch hashed it.
type input struct {
	// Path is the name for a copy of it, with slashes. The first release sent the submitter's whole path.
	Path   string            `json:"path"`
	SHA256 string            `json:"sha256"`
	Config string            `json:"config,omitempty"` // the hash of a PEFT adapter's settings
	Beside map[string]string `json:"beside,omitempty"` // the hashes of its other shards, by their base names

	source string // its path on the batch's machine
	bytes  int64  // of all its files
}

// PEFT keeps a LoRA's scale in a file beside it.
const adapterName, adapterConfigName = "adapter_model.safetensors", "adapter_config.json"

// Trainers give all LoRAs these names, so that the folder's name tells what one is.
var fixedLoRAName = regexp.MustCompile(`(?i)^(adapter_model|pytorch_lora_weights)\.`)

// id differs between inputs of one name.
func (in input) id() string { return digest(in)[:16] + "/" + in.Path }

// files has the hash of the file, and of those that are read with it, by their base names.
func (in input) files() map[string]string {
	files := map[string]string{}
	maps.Copy(files, in.Beside)
	if in.Config != "" {
		files[adapterConfigName] = in.Config
	}
	files[path.Base(in.Path)] = in.SHA256
	return files
}

// sources has the path of each of those files by its hash.
func (in input) sources() map[string]string {
	paths := map[string]string{}
	for name, sum := range in.files() {
		paths[sum] = filepath.Join(filepath.Dir(in.source), name)
	}
	return paths
}

// version changes with the contents, and is part of a task's key.
func (in input) version() string {
	if len(in.Beside) > 0 {
		return digest(in.SHA256, in.Config, in.Beside)
	}
	return in.SHA256 + in.Config
}

// addInput hashes a file that a job names in a field, unless another row has named it, and gives its id.
func (c *checker) addInput(t *task, field, name, source string) (string, error) {
	in, known := c.inputs[source]
	if !known {
		var err error
		if in, err = hashInput(source); err != nil {
			return "", err
		}
		c.inputs[source] = in
	}
	// One name can mean two files: a row's counts from the job file's folder, and a flag's from the working one.
	if other, taken := t.versions[name]; taken && other != in.version() {
		name = field + "\x00" + name
	}
	t.versions[name] = in.version()
	t.inputs[in.id()] = in
	t.sources = append(t.sources, slices.Collect(maps.Values(in.sources()))...)
	return in.id(), nil
}

// withExtension adds the one that a LoRA's name may leave out.
func withExtension(source string) (_ string, exists bool) {
	for _, extension := range []string{"", ".safetensors", ".gguf"} {
		if info, err := os.Stat(source + extension); err == nil && !info.IsDir() {
			return source + extension, true
		}
	}
	return source, false
}

func hashInput(source string) (in input, err error) {
	source, _ = withExtension(source)
	if info, err := os.Stat(source); err == nil && !info.Mode().IsRegular() {
		return in, Refusef("%s is a folder, a pipe or a device; name a file", source)
	}
	in = input{Path: filepath.Base(source), source: source}
	in.SHA256, in.bytes, err = hashOf(os.Open(source))
	if errors.Is(err, fs.ErrNotExist) {
		return in, Refusef("%s: %w; check the path", source, fs.ErrNotExist)
	} else if err != nil {
		return in, Refusef("%w; name a file", err)
	}
	folder := filepath.Dir(source)
	if in.Path == adapterName {
		in.Config, _, _ = hashOf(os.Open(filepath.Join(folder, adapterConfigName))) // which it need not have
	}
	if parent := filepath.Base(folder); fixedLoRAName.MatchString(in.Path) && filepath.IsLocal(parent) {
		in.Path = path.Join(parent, in.Path)
	}
	return in, in.hashShards()
}

func (in *input) hashShards() error {
	set, err := weights.Peek(in.source)
	if err != nil {
		return nil //nolint:nilerr // it is an image or the like, or the pipeline will say what is wrong
	}
	defer func() { _ = set.Close() }() // it was only read
	for _, shard := range set.Files() {
		name := filepath.Base(shard)
		if name == path.Base(in.Path) {
			continue
		}
		sum, bytes, err := hashOf(os.Open(shard))
		if errors.Is(err, fs.ErrNotExist) { // a text inside the file, under a name like a file's
			continue
		} else if err != nil {
			return Refusef("%w", err)
		}
		if in.Beside == nil {
			in.Beside = map[string]string{}
		}
		in.Beside[name] = sum
		in.bytes += bytes
	}
	return nil
}

// readRequest hashes each of a task's files before it reads it, and fills in the sealed job.
func (c *checker) readRequest(ctx context.Context, t *task) (pipeline.Request, error) {
	renamed := Job{}
	request, err := t.job.RequestWithin(ctx, func(field, name string) (string, error) {
		source, err := t.locate(field, name)
		if err != nil || field == "lora-model-dir" {
			return source, err
		}
		id, err := c.addInput(t, field, name, source)
		if options.Named(field).Kind == options.List { // whose values are read in order, and end with a weight or a frame
			_, numbers, _ := strings.Cut(t.job[field][len(renamed[field])], name)
			id += numbers
		}
		renamed[field] = append(renamed[field], id)
		return source, err
	}, c.maxRAM())
	t.sealed = maps.Clone(t.job)
	maps.Copy(t.sealed, renamed)
	for _, name := range []string{"output", "lora-model-dir", "hires-upscalers-dir"} {
		delete(t.sealed, name)
	}
	return request, err
}

// loraTag is the pipeline's.
var loraTag = regexp.MustCompile(`(?i)<\s*lora\s*:([^<>]*)>`)

// sealTags adds the LoRAs in a prompt that the pipeline has accepted to the inputs, and has the tags name their ids.
func (c *checker) sealTags(t *task, folder string) (err error) {
	if !loraTag.MatchString(t.prompt) {
		return nil
	}
	prompt := loraTag.ReplaceAllStringFunc(t.prompt, func(tag string) string {
		lora, _ := pipeline.ParseLoRA(loraTag.FindStringSubmatch(tag)[1])
		source, _ := InFolder(folder)("lora", lora.Path)
		id, failure := c.addInput(t, "prompt", source, source)
		err = cmp.Or(err, failure)
		value := id + ":" + strconv.FormatFloat(*cmp.Or(lora.Weight, new(1.0)), 'g', -1, 64)
		t.tags = append(t.tags, value)
		return "<lora:" + value + ">"
	})
	t.sealed["prompt"] = []string{prompt}
	delete(t.sealed, "prompt-file")
	return err
}

func bytesOf(inputs map[string]input) (bytes int64) {
	for _, in := range inputs {
		bytes += in.bytes
	}
	return bytes
}
