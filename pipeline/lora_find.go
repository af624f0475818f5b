package pipeline

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/fault"
)

// loraFolders are where ComfyUI and AUTOMATIC1111 keep LoRAs, seen from their folder of models or from their own.
var loraFolders = []string{"loras", "Lora", "models/loras", "models/Lora"}

// FindLoRA gives the file that a LoRA's Path stands for. A path that exists is returned as it is. If Config.Model is
// a folder, any other relative path is looked for in its "loras" folder, and then in that one's sub-folders. A name
// that is not there either is returned as it is, and one that several files have is an ErrRequest.
func (p *Pipeline) FindLoRA(name string) (string, error) {
	if !p.opened() {
		return "", ErrClosed
	}
	if _, file := findExtra(name); file != nil || !filepath.IsLocal(name) || !needsSearch(p.config.Model) {
		return name, nil
	}
	var level []string
	for _, folder := range loraFolders {
		level = append(level, filepath.Join(p.config.Model, folder))
	}
	var paths []string
	var files []os.FileInfo
	for depth, entries := 0, 0; depth < maxFolderDepth && entries < maxFolderEntries; depth++ {
		var next []string
		for _, folder := range level {
			path, file := findExtra(filepath.Join(folder, name))
			if file != nil && !slices.ContainsFunc(files, func(other os.FileInfo) bool { return os.SameFile(file, other) }) {
				paths, files = append(paths, path), append(files, file)
			}
			if entries < maxFolderEntries {
				inside, count := subFolders(folder)
				next, entries = append(next, inside...), entries+count
			}
		}
		if depth == 0 && len(paths) > 0 { // the name as ComfyUI lists it
			break
		}
		level = next
	}
	switch len(paths) {
	case 0:
		return name, nil
	case 1:
		return paths[0], nil
	}
	return "", fault.Errorf(ErrRequest, "several LoRAs are named %s; give the path of one:\n  %s", name, strings.Join(paths, "\n  "))
}

// subFolders follows links and skips hidden folders. It also counts all entries.
func subFolders(folder string) (paths []string, count int) {
	entries, _ := os.ReadDir(folder) // most of loraFolders do not exist
	for _, entry := range entries {
		if entry.Type().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			paths = append(paths, path)
		}
	}
	return paths, len(entries)
}

// findLoRAs replaces the names of the request's LoRAs by their paths. The caller's slices stay as they are.
func (p *Pipeline) findLoRAs(j *job) (err error) {
	lists := []*[]LoRA{&j.LoRAs}
	if j.Hires != nil {
		j.Hires = new(*j.Hires)
		lists = append(lists, &j.Hires.LoRAs)
	}
	for _, list := range lists {
		loras := slices.Clone(*list)
		for i := range min(len(loras), maxLoRAs) { // opening refuses more
			loras[i].Path, err = p.FindLoRA(loras[i].Path)
			if err != nil {
				return err
			}
		}
		*list = loras
	}
	return nil
}
