package modelfiles

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline/internal/paths"
	"github.com/reel/reel/weights"
)

// Limits on the search of a folder. A model in ComfyUI's own folder, or in a Hugging Face cache, is at most 5 deep.
const (
	maxFolderDepth   = 6
	maxFolderEntries = 50_000
)

// modelFolder is the model files that were found under one folder.
type modelFolder struct {
	root    string
	notice  Notice
	found   []candidate
	skipped []error // why each file that looks like a model cannot be used

	seen    map[string]bool // paths with their links resolved
	entries int
}

// candidate is a file, or a Hugging Face folder, and the parts that each family detects in it.
type candidate struct {
	path, name  string
	parts       map[string][]models.Part // by the family's name
	unsupported bool                     // it is a model that reel does not run, though some of its parts may serve
}

func (c candidate) has(family models.Family, part models.Part) bool {
	return slices.Contains(c.parts[family.Name], part)
}

// isCheckpoint reports whether the file has a diffusion model of any kind.
func (c candidate) isCheckpoint() bool {
	return c.unsupported || slices.ContainsFunc(families.All(), func(family models.Family) bool { return c.has(family, models.Diffusion) })
}

// IsModelFile reports whether a name has the extension of a file of weights.
func IsModelFile(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return weights.IsPickle(name) || slices.Contains([]string{".safetensors", ".sft", ".gguf"}, extension)
}

// needsSearch reports whether a path is a folder other than a diffusers pipeline's.
func needsSearch(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir() && !isPipeline(path)
}

func isPipeline(path string) bool {
	_, err := os.Stat(weights.IndexPath(path))
	return path != "" && err == nil
}

func newModelFolder(root string, notice Notice) *modelFolder {
	return &modelFolder{root: root, notice: notice, seen: map[string]bool{}}
}

func searchFolder(ctx context.Context, root string, notice Notice) (*modelFolder, error) {
	f := newModelFolder(root, notice)
	return f, f.search(ctx, []string{root})
}

// search goes breadth first, so that a file with several links to it is known by its shortest path.
func (f *modelFolder) search(ctx context.Context, current []string) error {
	for range maxFolderDepth + 1 {
		var next []string
		for _, path := range current {
			next = append(next, f.visit(path)...)
			if f.entries > maxFolderEntries {
				return fault.Errorf(fault.ErrModel, "%s has over %d files; name the folder that the models are in", f.root, maxFolderEntries)
			}
			if err := ctx.Err(); err != nil {
				return err
			}
		}
		current = next
	}
	return nil
}

// visit looks at one path, and returns those inside it that are to be visited.
func (f *modelFolder) visit(path string) (inside []string) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil
	}
	resolved, _ = filepath.Abs(resolved)
	info, err := os.Stat(path)
	if err != nil || f.seen[resolved] {
		return nil
	}
	f.seen[resolved] = true
	switch {
	case info.IsDir() && needsSearch(path):
		return f.list(path)
	case !paths.Absent(path + ".aria2"): // aria2 creates a file at its full size, and fills it later
		f.skipped = append(f.skipped, fmt.Errorf("%s: it is still being downloaded", path))
	case info.IsDir() || (info.Mode().IsRegular() && IsModelFile(path)):
		f.consider(path)
	}
	return nil
}

// list returns the entries of a folder that may be or hold models. A folder of shards is itself a candidate.
func (f *modelFolder) list(path string) (inside []string) {
	entries, err := os.ReadDir(path)
	if err != nil {
		f.skipped = append(f.skipped, err)
	}
	f.entries += len(entries)
	hasShards := false
	for _, entry := range entries {
		name := entry.Name()
		switch {
		case weights.IsShard(name):
			hasShards = true
		case strings.HasPrefix(name, "."):
		case weights.IsPickle(name) && !strings.EqualFold(filepath.Ext(name), ".ckpt"): // other pickles are rarely checkpoints
		case IsModelFile(name) || (!entry.Type().IsRegular() && name != "blobs"):
			inside = append(inside, filepath.Join(path, name))
		}
	}
	if hasShards {
		f.consider(path)
	}
	return inside
}

func (f *modelFolder) consider(path string) {
	c, err := peekAt(path)
	if err != nil {
		f.skipped = append(f.skipped, err)
		return
	}
	f.found = append(f.found, c)
}

// peekAt detects a file's parts from its header alone.
func peekAt(path string) (candidate, error) {
	set, err := weights.Peek(path)
	if err != nil {
		return candidate{}, err
	}
	defer func() { _ = set.Close() }() // it was only read
	c := candidate{path: path, name: set.Name(), parts: map[string][]models.Part{}}
	for _, family := range families.All() {
		if parts := family.Detect(set); len(parts) > 0 {
			c.parts[family.Name] = parts
		}
	}
	if len(c.parts) == 0 {
		return c, Unusable(set)
	}
	c.unsupported = errUnsupported(set) != nil
	return c, set.Undecodable()
}
