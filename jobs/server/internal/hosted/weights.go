package hosted

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Weights has the paths of the files that requests may choose from, by names that are relative and have slashes.
type Weights map[string]string

// WeightsIn lists the safetensors and GGUF files in some folders. Of two files with one name it has the first.
func WeightsIn(folders ...string) Weights { return filesIn(folders, ".safetensors", ".gguf") }

func filesIn(folders []string, extensions ...string) Weights {
	found := Weights{}
	for _, folder := range slices.Backward(folders) {
		if folder == "" {
			continue
		}
		_ = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && slices.Contains(extensions, strings.ToLower(path.Ext(name))) {
				found[name] = filepath.Join(folder, name)
			}
			return nil // what cannot be read is not offered
		})
	}
	return found
}

// Names are sorted.
func (w Weights) Names() []string { return slices.Sorted(maps.Keys(w)) }

// Stem is a name without its extension.
func Stem(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }

// Choose returns the listed name that a client means. Its text is only compared, and never becomes part of a path.
// The error completes a sentence that starts with the parameter's name.
func (w Weights) Choose(wanted string) (string, error) {
	wanted = strings.ReplaceAll(strings.TrimSpace(wanted), `\`, "/")
	matches := slices.DeleteFunc(w.Names(), func(name string) bool {
		return !strings.EqualFold(name, wanted) && !strings.EqualFold(Stem(name), wanted)
	})
	switch {
	case slices.Contains(matches, wanted):
		return wanted, nil
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return "", fmt.Errorf("could be any of %q; give one of those", matches)
	}
	return "", fmt.Errorf("is %.100q, which this server does not offer; choose one that it lists for the model", wanted)
}
