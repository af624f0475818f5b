package server

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// weightsIn lists the files that requests may choose from, relative to the folder and with slashes.
func weightsIn(folder string) (names []string) {
	if folder == "" {
		return nil
	}
	_ = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && slices.Contains([]string{".safetensors", ".gguf"}, strings.ToLower(path.Ext(name))) {
			names = append(names, name)
		}
		return nil // what cannot be read is not offered
	})
	return names
}

func stem(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }

// choose returns the path of a listed file. The client's text is only compared, and never becomes part of a path.
func choose(folder string, names []string, param, wanted string) (string, error) {
	wanted = strings.ReplaceAll(strings.TrimSpace(wanted), `\`, "/")
	matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !strings.EqualFold(name, wanted) && !strings.EqualFold(stem(name), wanted)
	})
	switch {
	case slices.Contains(matches, wanted):
		return filepath.Join(folder, matches[slices.Index(matches, wanted)]), nil
	case len(matches) == 1:
		return filepath.Join(folder, matches[0]), nil
	case len(matches) > 1:
		return "", badParam(param, "could be any of %q; give one of those", matches)
	}
	return "", badParam(param, "is %.100q, which this server does not offer; /sdcpp/v1/capabilities lists what it does", wanted)
}
