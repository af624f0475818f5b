package pipeline

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/cache"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/weights"
)

// The index leads from the hash in a result's settings back to the file on this machine. It is only a hint: a file
// counts as found when it still has that hash.

type indexEntry struct {
	Paths  []string `json:"paths"`            // latest first
	Folder string   `json:"folder,omitempty"` // the latest that was searched for it
}

const (
	fileIndex       = cache.Table[indexEntry]("files-v1")
	maxIndexedPaths = 8
	wholeHash       = "sha256:"
)

// IndexInputs notes where this machine has the files of a request and of the model, so that ReadSettings finds them
// for a result that another machine makes. Making a result does so by itself.
func (p *Pipeline) IndexInputs(ctx context.Context, request Request) error {
	j, err := p.resolve(request)
	if err != nil {
		return err
	}
	if err := p.acquire(ctx); err != nil {
		return err
	}
	defer p.release()
	if err := p.record(j).index(); err != nil {
		return fault.Errorf(ErrOutput, "cannot write the index of input files: %w", err)
	}
	return nil
}

func (r *recorder) index() error {
	for _, file := range r.files {
		old := fileIndex.Load(file.hash)
		folder := cmp.Or(file.folder, old.Folder)
		if file.path == "" || (slices.Index(old.Paths, file.path) == 0 && folder == old.Folder) {
			continue
		}
		others := slices.DeleteFunc(old.Paths, func(path string) bool { return path == file.path })
		if len(others) >= maxIndexedPaths {
			others = slices.DeleteFunc(others, isAbsent)
		}
		paths := append([]string{file.path}, others[:min(len(others), maxIndexedPaths-1)]...)
		if err := fileIndex.Store(file.hash, indexEntry{paths, folder}); err != nil {
			return err
		}
	}
	return nil
}

// fingerprintOf is "" for weights that cannot be read.
func fingerprintOf(path string) string {
	set, err := weights.Peek(path)
	if err != nil {
		return ""
	}
	defer func() { _ = set.Close() }() // it was only read
	hash, _ := set.Fingerprint()
	return hash
}

// sha256Of is "" unless the path leads to an ordinary file that can be read.
func sha256Of(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	sum, _ := hashInput(context.Background(), path)
	return sum
}

func hasHash(path, hash string) bool {
	if want, whole := strings.CutPrefix(hash, wholeHash); whole {
		return want != "" && sha256Of(path) == want
	}
	return hash != "" && fingerprintOf(path) == hash
}

// find gives the source's path, or else sets Err and gives the path that it had if that is gone, or "".
// Weights are also looked for by their name in the working folder.
func (s *Source) find(entry indexEntry) string {
	candidates := entry.Paths
	if s.Name != "" {
		sameName := filtered(entry.Paths, func(path string) bool { return filepath.Base(path) == s.Name })
		candidates = slices.Concat(sameName, entry.Paths, []string{baseName(s.Name)})
	}
	if at := slices.IndexFunc(candidates, func(path string) bool { return hasHash(path, s.Hash) }); at >= 0 {
		s.Path = candidates[at]
		return s.Path
	}
	kind, what := ErrModel, s.Name+" ("+s.Hash+")"
	if s.Name == "" {
		kind, what = ErrRequest, "the file with the hash "+s.Hash
	}
	switch {
	case len(entry.Paths) == 0:
		s.Err = fault.Errorf(kind, "%s, which this machine does not know", what)
	case isAbsent(entry.Paths[0]):
		s.Err = fault.Errorf(kind, "%s, which is no longer at %s", what, entry.Paths[0])
		return entry.Paths[0]
	default:
		s.Err = fault.Errorf(kind, "%s, but %s has changed since", what, entry.Paths[0])
	}
	return ""
}

// maxSources is above the sum of the limits on a request's files.
const maxSources = 256

// locateSources puts paths in the place of names and hashes.
func (s *Settings) locateSources() {
	tagPaths := map[int]string{}
	for i := range s.Sources {
		source := &s.Sources[i]
		if i >= maxSources {
			source.Err = fault.Errorf(ErrRequest, "more files than a job can have")
			continue
		}
		entry := fileIndex.Load(source.Hash)
		path := source.find(entry)
		if path == "" {
			continue
		}
		if source.Searched && source.Err == nil && entry.Folder != "" && !isAbsent(entry.Folder) {
			s.restoreFolder(source.Flag, entry.Folder)
		}
		switch values := s.Flags[source.Flag]; {
		case source.Flag == "prompt":
			tagPaths[source.Index] = path
		case source.Index >= 0 && source.Index < len(values):
			values[source.Index] = path + strings.TrimPrefix(values[source.Index], cmp.Or(source.Name, source.Hash))
		}
	}
	if len(tagPaths) > 0 && len(s.Flags["prompt"]) > 0 {
		s.Flags["prompt"][0] = withTagPaths(s.Flags["prompt"][0], firstValue(s.Flags, "lora-model-dir"), tagPaths)
	}
}

// restoreFolder gives back the folder that a job searched, in which a changed job may find more: other LoRAs, an upscaler.
func (s *Settings) restoreFolder(sourceFlag, folder string) {
	flag := "model"
	if sourceFlag == "prompt" {
		flag = "lora-model-dir"
	}
	if s.Flags[flag] == nil {
		s.Flags[flag] = []string{folder}
	}
}

// withTagPaths rewrites those of a prompt's LoRA tags that would not lead from the folder to their files.
func withTagPaths(prompt, folder string, paths map[int]string) string {
	tags := 0
	return loraTag.ReplaceAllStringFunc(prompt, func(tag string) string {
		path := paths[tags]
		tags++
		l, err := ParseLoRA(loraTag.FindStringSubmatch(tag)[1])
		if path == "" || err != nil {
			return tag
		}
		if found, _ := findExtra(filepath.Join(folder, l.Path)); found == path {
			return tag
		}
		return tagOf(absolute(path), l.weight())
	})
}
