package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/internal/suggest"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// This file finds weights by their names in the folders of --model-dir.

func modelDirFlag() cli.Flag {
	const help = "`folder`, such as ComfyUI/models, in which models, their parts and LoRAs are found by name; may be repeated"
	return group(options.Named("model").Section).flag(options.List, "model-dir", help, "")
}

// findInFolders gives the flags and the settings that name weights their paths.
func (s *settings) findInFolders(c *cli.Context) error {
	job := jobs.Job{}
	for _, o := range options.All() {
		if namesWeights(o) && hasFlag(c, o.Name) {
			job[o.Name] = s.valuesOf(c, o.Name)
		}
	}
	s.folders = s.valuesOf(c, "model-dir")
	found, err := withPaths(job, s.folders)
	for name, values := range found {
		for _, value := range values {
			if plain, _ := cutWeight(value); filepath.IsLocal(plain) && slices.Contains(job[name], value) {
				s.unfound = append(s.unfound, plain)
			}
		}
		if !slices.Equal(values, job[name]) {
			value := s.applied[name]
			value.values = values
			s.applied[name] = value
		}
	}
	return err
}

// explainAbsent adds what the settings know to the error about a name that leads to no weights.
func (s *settings) explainAbsent(err error) error {
	at := slices.IndexFunc(s.unfound, func(name string) bool {
		return errors.Is(err, fs.ErrNotExist) && strings.HasPrefix(err.Error(), name+": ")
	})
	if at < 0 {
		return err
	}
	for _, folder := range s.folders {
		state := "has no such file"
		if _, absent := os.Stat(folder); absent != nil {
			state = "is not there"
		}
		err = fmt.Errorf("%w\nthe model folder %s %s", err, folder, state)
	}
	if meant := suggest.Closest(s.unfound[at], slices.Sorted(maps.Keys(s.models))); meant != "" && meant != s.chosen {
		err = fmt.Errorf("%w\nthe settings have a model named %s", err, meant)
	}
	return err
}

func namesWeights(o options.Option) bool {
	return o.File == options.ModelFile || o.File == options.LoRAFile
}

func (s *settings) valuesOf(c *cli.Context, name string) []string {
	_, isList := c.Generic(name).(*cli.StringSlice)
	switch {
	case s.applied.has(name):
		return s.applied[name].values
	case !c.IsSet(name):
		return nil
	case isList:
		return c.StringSlice(name)
	}
	return []string{c.String(name)}
}

// namedModels has the options of each model's table, for a server.
func (s *settings) namedModels(c *cli.Context) (map[string]map[string][]string, error) {
	named := map[string]map[string][]string{}
	for name, table := range s.models {
		job := jobs.Job{}
		for option, value := range table {
			if o := options.Named(option); hasFlag(c, option) && o.Scope != options.Device {
				job[option] = value.values
			}
		}
		if !namesModel(job.Has) {
			job["model"] = []string{name}
		}
		found, err := withPaths(job, c.StringSlice("model-dir"))
		if err != nil {
			return nil, fmt.Errorf("the model %s: %w", name, err)
		}
		if absentModel(found) == nil || usesNATS(c) { // a request must not start a download
			named[name] = found
		}
	}
	return named, nil
}

// withPaths replaces the names of weights that are in the folders. A diffusion model that is found so gets its other
// parts from the same folder.
func withPaths(job jobs.Job, folders []string) (jobs.Job, error) {
	found := maps.Clone(job)
	foundIn := map[string]string{}
	for option, values := range job {
		o := options.Named(option)
		if !namesWeights(o) {
			continue
		}
		found[option] = slices.Clone(values)
		for i, name := range values {
			weight := ""
			if o.File == options.LoRAFile {
				name, weight = cutWeight(name)
			}
			folder, path, err := findWeights(folders, name)
			if err != nil {
				return nil, err
			}
			if path != "" {
				found[option][i], foundIn[option] = path+weight, folder
			}
		}
	}
	info, err := os.Stat(found.Text("model"))
	switch {
	case foundIn["model"] != "" && !job.Has("diffusion-model") && err == nil && !info.IsDir():
		found["model"], found["diffusion-model"] = []string{foundIn["model"]}, found["model"]
	case foundIn["diffusion-model"] != "" && !job.Has("model"):
		found["model"] = []string{foundIn["diffusion-model"]}
	}
	return found, nil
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
