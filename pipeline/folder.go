package pipeline

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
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
	config  Config
	found   []candidate
	skipped []error // files that look like models and cannot be used

	seen    map[string]bool // paths with their links resolved
	entries int
}

// candidate is a file, or a Hugging Face folder, and the parts that it holds for each family.
type candidate struct {
	path, name string
	holds      map[string][]models.Part
}

func (c candidate) has(family models.Family, part models.Part) bool {
	return slices.Contains(c.holds[family.Name], part)
}

func isModelFile(name string) bool {
	return weights.IsPickle(name) || slices.Contains([]string{".safetensors", ".sft", ".gguf"}, strings.ToLower(filepath.Ext(name)))
}

// needsSearch reports whether a path is a folder other than a diffusers pipeline's.
func needsSearch(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir() && isAbsent(filepath.Join(path, weights.PipelineIndex))
}

func searchFolder(ctx context.Context, root string, config Config) (*modelFolder, error) {
	f := &modelFolder{root: root, config: config, seen: map[string]bool{}}
	// Level by level, so that of several ways to a file the shortest names it.
	for depth, level := 0, []string{root}; depth <= maxFolderDepth; depth++ {
		var next []string
		for _, path := range level {
			next = append(next, f.visit(path)...)
			if f.entries > maxFolderEntries {
				return nil, fault.Errorf(ErrModel, "%s has over %d files; name the folder that the models are in", root, maxFolderEntries)
			}
			if err := ctx.Err(); err != nil {
				return nil, err
			}
		}
		level = next
	}
	return f, nil
}

// visit looks at one path, and gives those inside it that are to be visited.
func (f *modelFolder) visit(path string) (inside []string) {
	resolved, err := filepath.EvalSymlinks(path)
	resolved, _ = filepath.Abs(resolved)
	info, absent := os.Stat(path)
	if err != nil || absent != nil || f.seen[resolved] {
		return nil
	}
	f.seen[resolved] = true
	switch {
	case info.IsDir() && needsSearch(path):
		return f.list(path)
	case !isAbsent(path + ".aria2"): // which makes a file at its full size, and fills it later
		f.skipped = append(f.skipped, fmt.Errorf("%s: it is still being downloaded", path))
	case info.IsDir() || (info.Mode().IsRegular() && isModelFile(path)):
		f.consider(path)
	}
	return nil
}

func (f *modelFolder) list(path string) (inside []string) {
	entries, err := os.ReadDir(path)
	if err != nil {
		f.skipped = append(f.skipped, err)
	}
	f.entries += len(entries)
	isNetwork := false
	for _, entry := range entries {
		switch name := entry.Name(); {
		case weights.IsShard(name):
			isNetwork = true
		case strings.HasPrefix(name, "."):
		case weights.IsPickle(name) && !strings.EqualFold(filepath.Ext(name), ".ckpt"): // the others are rarely checkpoints
		case isModelFile(name) || !entry.Type().IsRegular() && name != "blobs":
			inside = append(inside, filepath.Join(path, name))
		}
	}
	if isNetwork {
		f.consider(path)
	}
	return inside
}

func (f *modelFolder) consider(path string) {
	if c, err := peekAt(path); err != nil {
		f.skipped = append(f.skipped, err)
	} else {
		f.found = append(f.found, c)
	}
}

// peekAt reads only the header.
func peekAt(path string) (candidate, error) {
	set, err := weights.Peek(path)
	if err != nil {
		return candidate{}, err
	}
	defer func() { _ = set.Close() }() // it was only read
	c := candidate{path, set.Name(), map[string][]models.Part{}}
	for _, family := range families.All() {
		c.holds[family.Name] = family.Detect(set)
	}
	if len(rolesOf(set)) == 0 && errOther(set) != nil {
		return c, errOther(set)
	}
	return c, set.Undecodable()
}

// pick gives the paths of a whole model: those that are given, and the other parts from the folder. It also gives the
// diffusion model, with which those were paired.
func (f *modelFolder) pick(given []namedPath) (paths []namedPath, main candidate, err error) {
	if path := pathOf(models.Diffusion, given); path != "" {
		main, _ = peekAt(path) // opening it will say what is wrong
	} else if main, err = f.pickDiffusion(given); err != nil {
		return nil, main, err
	} else {
		given = slices.Insert(given, 0, namedPath{part: models.Diffusion, path: main.path})
	}
	at := slices.IndexFunc(families.All(), func(family models.Family) bool { return main.has(family, models.Diffusion) })
	if at < 0 {
		return given, main, nil
	}
	family := families.All()[at]
	for _, part := range []models.Part{models.TextEncoder, models.TextProjection, models.VAE, models.AudioVAE, models.TextEncoder2} {
		path := main.path
		switch {
		case pathOf(part, given) != "":
			continue
		case main.has(family, part):
		case part == models.TextEncoder2 && (len(f.holding(family, part)) == 0 || !misses(family, part, given)):
			continue
		default:
			if path, err = f.pickPart(family, part, main); err != nil {
				return nil, main, err
			}
		}
		if path != "" {
			given = append(given, namedPath{part: part, path: path})
		} else if family.Spec.Requires(part) {
			return nil, main, f.errLacks(part)
		}
	}
	return given, main, nil
}

// misses reports whether a model needs a part that only some of its family have. Only loading it can tell.
func misses(family models.Family, part models.Part, given []namedPath) bool {
	f := newFiles()
	defer func() { _ = f.close() }() // they were only read
	for _, named := range given {
		if f.add(named, weights.Open) != nil {
			return false // opening it again will say what is wrong
		}
	}
	_, _, err := family.Load(f.parts)
	return errors.Is(err, models.MissingPart{Part: part})
}

// pickDiffusion takes the only diffusion model of a family that the given parts belong to.
func (f *modelFolder) pickDiffusion(given []namedPath) (candidate, error) {
	possible := slices.Clone(families.All())
	for _, named := range given {
		c, _ := peekAt(named.path) // opening it will say what is wrong
		if fits := filtered(possible, func(family models.Family) bool { return c.has(family, named.part) }); len(fits) > 0 {
			possible = fits
		}
	}
	found := filtered(f.found, func(c candidate) bool {
		return slices.ContainsFunc(possible, func(family models.Family) bool { return c.has(family, models.Diffusion) })
	})
	if len(found) == 0 {
		return candidate{}, f.errLacks(models.Diffusion)
	}
	return found[0], f.settle(models.Diffusion, found)
}

// holding lists the files that have a part. A tiny VAE could stand in for the VAE, but it changes the result, so it is
// never taken unasked.
func (f *modelFolder) holding(family models.Family, part models.Part) []candidate {
	return filtered(f.found, func(c candidate) bool { return c.has(family, part) && !c.has(family, models.TinyVAE) })
}

// pickPart gives "" if no file has the part. Among several it prefers one that is not another model's checkpoint, and
// then the one whose name has the most words of the diffusion model's.
func (f *modelFolder) pickPart(family models.Family, part models.Part, main candidate) (string, error) {
	found := f.holding(family, part)
	if len(found) == 0 {
		return "", nil
	}
	if own := filtered(found, func(c candidate) bool { return !c.has(family, models.Diffusion) }); len(own) > 0 {
		found = own
	}
	shared := func(c candidate) int {
		return len(filtered(nameWords(c.name), func(word string) bool { return slices.Contains(nameWords(main.name), word) }))
	}
	best := slices.MaxFunc(found, func(a, b candidate) int { return shared(a) - shared(b) })
	if tied := filtered(found, func(c candidate) bool { return shared(c) == shared(best) }); len(tied) == 1 {
		found = tied
	}
	return found[0].path, f.settle(part, found)
}

var (
	nameWord   = regexp.MustCompile(`([a-z]{3,})(?:[-_]?(\d+)(?:\.(\d))?)?`)
	emptyWords = []string{"safetensors", "sft", "gguf", "model", "models", "scaled", "mixed"}
)

// nameWords are those of a name that may tell which model a file belongs to. A word with a version counts again
// with it, however that is spelt: "abc-2.3" and "abc23" both have "abc" and "abc23".
func nameWords(name string) (words []string) {
	for _, m := range nameWord.FindAllStringSubmatch(name, -1) {
		if !slices.Contains(emptyWords, m[1]) {
			words = append(words, m[1], m[1]+m[2]+m[3])
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(words)))
}

// settle says which file was picked, or refuses to choose among several.
func (f *modelFolder) settle(part models.Part, found []candidate) error {
	if len(found) == 1 {
		f.config.noticef("the %s is %s", part, found[0].path)
		return nil
	}
	mistake := &PartError{Part: Part(part), Path: f.root}
	for _, c := range found {
		mistake.Candidates = append(mistake.Candidates, c.path)
	}
	return mistake
}

// errLacks tells of the files that were skipped, since the part may be in one of them.
func (f *modelFolder) errLacks(part models.Part) error {
	const most = 5
	for _, err := range f.skipped[:min(len(f.skipped), most)] {
		f.config.noticef("skipped %v", err)
	}
	if len(f.skipped) > most {
		f.config.noticef("skipped %d more", len(f.skipped)-most)
	}
	return &PartError{Part: Part(part), Path: f.root}
}

func filtered[T any](all []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted(item) })
}
