package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/pipeline"
)

// This file finds weights by their names in the folders of --model-dir.

func modelDirFlag() cli.Flag {
	const help = "`folder`, such as ComfyUI/models, in which models, their parts and LoRAs are found by name; may be repeated"
	return group(options.Named("model").Section).flag(options.List, "model-dir", help, "")
}

// findInFolders replaces the names that flags and settings give with paths. A diffusion model that is found so gets its
// other parts from the same folder.
func (s *settings) findInFolders(c *cli.Context) error {
	folders := s.valueOf(c, options.Option{Name: "model-dir", Kind: options.List}).values
	for _, o := range options.All() {
		if len(folders) == 0 || o.File != options.ModelFile && o.File != options.LoRAFile || !hasFlag(c, o.Name) {
			continue
		}
		value := s.valueOf(c, o)
		value.values = slices.Clone(value.values)
		for i, text := range value.values {
			name, weight := text, ""
			if o.File == options.LoRAFile {
				name, weight = cutWeight(text)
			}
			folder, path, err := findWeights(folders, name)
			if err != nil {
				return err
			}
			if path == "" {
				continue
			}
			value.values[i] = path + weight
			s.applied[o.Name] = value
			s.searchBeside(c, o.Name, folder)
		}
	}
	return nil
}

func (s *settings) valueOf(c *cli.Context, o options.Option) setting {
	switch {
	case s.applied.has(o.Name):
		return s.applied[o.Name]
	case !c.IsSet(o.Name):
		return setting{}
	case o.Kind == options.List:
		return setting{values: c.StringSlice(o.Name)}
	}
	return setting{values: []string{c.String(o.Name)}}
}

// searchBeside makes the folder the model, if the option has just found the file of the diffusion model in it.
func (s *settings) searchBeside(c *cli.Context, option, folder string) {
	model, diffusion := s.valueOf(c, options.Named("model")), s.valueOf(c, options.Named("diffusion-model"))
	if option == "model" && diffusion.values == nil {
		if info, err := os.Stat(model.values[0]); err == nil && !info.IsDir() {
			s.applied["diffusion-model"] = setting{values: model.values}
			model.values = []string{folder}
			s.applied["model"] = model
		}
	}
	if option == "diffusion-model" && model.values == nil {
		s.applied["model"] = setting{values: []string{folder}}
	}
}

// findWeights returns the first model folder that has a name, and the path there. Both are "" if none has it, and for a name that
// already means something: a path, or a model of the catalogue.
func findWeights(folders []string, name string) (folder, path string, _ error) {
	if !filepath.IsLocal(name) || weightsAt(name) != "" {
		return "", "", nil
	}
	for _, folder := range folders {
		found := searchFolder(folder, name)
		if len(found) == 0 {
			continue
		}
		if named, _ := pipeline.Models(); slices.ContainsFunc(named, func(m pipeline.NamedModel) bool { return strings.EqualFold(m.Name, name) }) {
			break
		}
		if len(found) > 1 {
			return "", "", usagef("several files are named %s; add the folder of one:\n  %s", name, strings.Join(found, "\n  "))
		}
		return folder, found[0], nil
	}
	return "", "", nil
}

// weightsAt adds the extension that a path may lack. It is "" if nothing is there.
func weightsAt(path string) string {
	for _, extension := range []string{"", ".safetensors", ".gguf", ".sft"} {
		if _, err := os.Stat(path + extension); err == nil {
			return path + extension
		}
	}
	return ""
}

// searchFolder returns the distinct files of a name that are nearest to the root. It follows links.
func searchFolder(root, name string) (found []string) {
	const maxDepth, maxEntries = 6, 50_000 // as in the search of --model FOLDER
	var seen []os.FileInfo
	entries := 0
	current := []string{root}
	for depth := 0; depth <= maxDepth && found == nil; depth++ {
		var next []string
		for _, folder := range current {
			path := weightsAt(filepath.Join(folder, name))
			if info, err := os.Stat(path); err == nil && !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
				seen = append(seen, info)
				found = append(found, path)
			}
			if entries > maxEntries {
				continue
			}
			inside, _ := os.ReadDir(folder) // a link may lead to a file, and a drive may be absent
			entries += len(inside)
			for _, entry := range inside {
				if !entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), ".") {
					next = append(next, filepath.Join(folder, entry.Name()))
				}
			}
		}
		current = next
	}
	return found
}
