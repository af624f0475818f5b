package settings

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/cache"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/pipeline/internal/paths"
	"github.com/reel/reel/weights"
)

// fileIndex leads from the hash in a result's settings back to the file on this machine. It is only a hint: a file
// counts as found when it still has that hash.
const fileIndex = cache.Table[indexEntry]("files-v1")

type indexEntry struct {
	Paths  []string `json:"paths"`            // latest first
	Folder string   `json:"folder,omitempty"` // the latest that was searched for the file
}

const (
	maxIndexedPaths = 8
	maxSources      = 256       // above the sum of the limits on a request's files
	sha256Prefix    = "sha256:" // marks the hash of a whole file; large weights are only sampled
)

func (r *recorder) index() error {
	for _, file := range r.files {
		old := fileIndex.Load(file.hash)
		folder := cmp.Or(file.folder, old.Folder)
		upToDate := slices.Index(old.Paths, file.path) == 0 && folder == old.Folder
		if file.path == "" || upToDate {
			continue
		}
		others := slices.DeleteFunc(old.Paths, func(path string) bool { return path == file.path })
		if len(others) >= maxIndexedPaths {
			others = slices.DeleteFunc(others, paths.Absent)
		}
		others = others[:min(len(others), maxIndexedPaths-1)]
		entry := indexEntry{Paths: append([]string{file.path}, others...), Folder: folder}
		if err := fileIndex.Store(file.hash, entry); err != nil {
			return err
		}
	}
	return nil
}

// Locate sets each source's Path or Err, and puts the paths in the place of the names and hashes in Flags.
func (s *Stored) Locate() {
	tagPaths := map[int]string{}
	for i := range s.Sources {
		source := &s.Sources[i]
		if i >= maxSources {
			source.Err = fault.Errorf(fault.ErrRequest, "more files than a job can have")
			continue
		}
		entry := fileIndex.Load(source.Hash)
		path := source.find(entry)
		if path == "" {
			continue
		}
		if source.Searched && source.Err == nil && entry.Folder != "" && !paths.Absent(entry.Folder) {
			s.restoreFolder(source.Flag, entry.Folder)
		}
		values := s.Flags[source.Flag]
		switch {
		case source.Flag == "prompt":
			tagPaths[source.Index] = path
		case source.Index >= 0 && source.Index < len(values):
			suffix := strings.TrimPrefix(values[source.Index], cmp.Or(source.Name, source.Hash))
			values[source.Index] = path + suffix
		}
	}
	if len(tagPaths) > 0 && len(s.Flags["prompt"]) > 0 {
		s.Flags["prompt"][0] = withTagPaths(s.Flags.First("prompt"), s.Flags.First("lora-model-dir"), tagPaths)
	}
}

// find sets Path and returns it. If no file has the hash it sets Err, and returns the last known path if nothing is there
// now, or else "". Weights are also looked for by their name in the working folder.
func (s *Source) find(entry indexEntry) string {
	candidates := entry.Paths
	if s.Name != "" {
		sameName := slices.DeleteFunc(slices.Clone(entry.Paths), func(path string) bool { return filepath.Base(path) != s.Name })
		candidates = slices.Concat(sameName, entry.Paths, []string{baseName(s.Name)})
	}
	for _, path := range candidates {
		if hasHash(path, s.Hash) {
			s.Path = path
			return path
		}
	}
	kind := fault.ErrModel
	what := s.Name + " (" + s.Hash + ")"
	if s.Name == "" {
		kind = fault.ErrRequest
		what = "the file with the hash " + s.Hash
	}
	switch {
	case len(entry.Paths) == 0:
		s.Err = fault.Errorf(kind, "%s, which this machine does not know", what)
	case paths.Absent(entry.Paths[0]):
		s.Err = fault.Errorf(kind, "%s, which is no longer at %s", what, entry.Paths[0])
		return entry.Paths[0]
	default:
		s.Err = fault.Errorf(kind, "%s, but %s has changed since", what, entry.Paths[0])
	}
	return ""
}

func hasHash(path, hash string) bool {
	if sum, whole := strings.CutPrefix(hash, sha256Prefix); whole {
		return sum != "" && input.SHA256(path) == sum
	}
	return hash != "" && weights.FingerprintOf(path) == hash
}

// restoreFolder puts back the folder that the job searched, so that an edited job can find other LoRAs or an upscaler there.
func (s *Stored) restoreFolder(sourceFlag, folder string) {
	flag := "model"
	if sourceFlag == "prompt" {
		flag = "lora-model-dir"
	}
	if s.Flags != nil && s.Flags[flag] == nil {
		s.Flags.Set(flag, folder)
	}
}

// withTagPaths rewrites those of a prompt's LoRA tags that would not lead from the folder to their files.
func withTagPaths(prompt, folder string, tagPaths map[int]string) string {
	return replaceTags(prompt, func(index int, tag string) string {
		path := tagPaths[index]
		l, err := parseTag(tag)
		if path == "" || err != nil {
			return tag
		}
		fromFolder, _ := modelfiles.FindExtra(filepath.Join(folder, l.Path))
		if fromFolder == path {
			return tag
		}
		return retagged(tag, paths.Absolute(path), l.Strength())
	})
}
