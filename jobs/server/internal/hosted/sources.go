// Package hosted has the models that a server offers. One at a time is on the device. The others are opened on the CPU,
// which reads only their headers, to describe them and to check requests.
package hosted

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// Source is a model that requests may name.
type Source struct {
	Name, Description string
	Options           jobs.Job // its files, and its defaults
}

// ModelOptions are those that decide which pipeline is opened.
func (s Source) ModelOptions() jobs.Job { return inScope(s.Options, options.Model) }

// Key is the same for sources that can share a pipeline.
func (s Source) Key() string { return jobs.Digest(s.ModelOptions()) }

// Paths lists what the model's options name, each as a path or a name from the catalogue.
func (s Source) Paths() (paths []string) {
	for name, values := range s.ModelOptions() {
		if options.Named(name).IsFile() {
			paths = append(paths, values...)
		}
	}
	return paths
}

// NameIn returns the name by which a result's settings know the model that some options open.
func NameIn(flags jobs.Job) string {
	return filepath.Base(cmp.Or(flags.Text("diffusion-model"), flags.Text("model"), "demo"))
}

func inScope(job jobs.Job, scopes ...options.Scope) jobs.Job {
	kept := jobs.Job{}
	for name, values := range job {
		if slices.Contains(scopes, options.Named(name).Scope) {
			kept[name] = values
		}
	}
	return kept
}

// source adds to a model's own options those of the server that suit any model. A size, a sampler or a LoRA is
// meant for one, and would ruin the results of another.
func (s *Set) source(name, description string, own jobs.Job) Source {
	shared := inScope(s.Defaults, options.Output)
	for _, name := range append([]string{"precision", "int8-attention"}, folderOptions...) {
		if s.Defaults.Has(name) {
			shared[name] = s.Defaults[name]
		}
	}
	all := own.Over(shared)
	for name := range all {
		if o := options.Named(name); o.Scope == options.Model && o.IsFile() {
			all[name] = []string{absolute(all.Text(name))}
		}
	}
	return Source{name, description, all}
}

// defaultName is what clients see: never the name of a folder that was only searched for the model.
func defaultName(ctx context.Context, p *pipeline.Pipeline, flags jobs.Job) (string, error) {
	info, err := os.Stat(cmp.Or(flags.Text("diffusion-model"), flags.Text("model")))
	if err == nil && info.IsDir() {
		parts, err := p.PartIDs(ctx)
		return parts[pipeline.PartDiffusionModel].File, err
	}
	return NameIn(flags), nil
}

// listLifetime is how long a search of the cache and the folders is trusted. It reads the header of every file.
const listLifetime = 10 * time.Second

// List has the default model, the named ones, and then those in the cache and in the folders.
func (s *Set) List(ctx context.Context) []Source {
	s.listing.Lock()
	defer s.listing.Unlock()
	if time.Since(s.listedAt) > listLifetime {
		s.listed.Store(new(s.search(context.WithoutCancel(ctx)))) // other requests get the result too
		s.listedAt = time.Now()
	}
	return *s.listed.Load()
}

func (s *Set) search(ctx context.Context) []Source {
	all := []Source{s.Default}
	for _, name := range slices.Sorted(maps.Keys(s.Named)) {
		if !strings.EqualFold(name, s.Default.Name) {
			all = append(all, s.source(name, "", s.Named[name]))
		}
	}
	local, err := s.otherModels(ctx)
	if err != nil {
		s.Log(fmt.Sprintf("some models are not offered: %v", err))
	}
	for _, model := range local {
		source := s.source(model.Name, model.Description, model.Flags)
		if strings.EqualFold(source.Name, s.Default.Name) || source.Key() == s.Default.Key() {
			all[0].Description = source.Description
			continue
		}
		if slices.ContainsFunc(all, func(other Source) bool { return source.hasNameOf(other) && source.Key() == other.Key() }) {
			continue // a named model that only adds defaults to it
		}
		for n := 2; slices.ContainsFunc(all, source.hasNameOf); n++ { // files of one name in several folders
			source.Name = fmt.Sprintf("%s (%d)", model.Name, n)
		}
		all = append(all, source)
	}
	return all
}

func (s *Set) otherModels(ctx context.Context) (others []pipeline.LocalModel, _ error) {
	if s.Remote == nil {
		return pipeline.LocalModels(ctx, s.Folders...)
	}
	models, err := s.Remote.Models(ctx)
	for _, name := range slices.Sorted(maps.Keys(models)) {
		if s.Named[name] == nil {
			others = append(others, pipeline.LocalModel{Name: name, Flags: models[name]})
		}
	}
	return others, err
}

func (s Source) hasNameOf(other Source) bool { return strings.EqualFold(s.Name, other.Name) }

// Find returns the model that a client or a result's settings mean by a name. "" is the default one.
func (s *Set) Find(ctx context.Context, name string) (Source, bool) {
	name = strings.TrimSpace(name)
	if name == "" || name == s.Default.Name {
		return s.Default, true
	}
	if last := s.listed.Load(); last != nil { // a known model need not wait for a search
		if source, found := named(*last, name); found {
			return source, true
		}
	}
	return named(s.List(ctx), name)
}

func named(all []Source, name string) (Source, bool) {
	for _, nameOf := range []func(Source) string{
		func(source Source) string { return source.Name },
		func(source Source) string { return Stem(source.Name) },
		func(source Source) string { return NameIn(source.Options) },
	} {
		matches := slices.DeleteFunc(slices.Clone(all), func(source Source) bool { return !strings.EqualFold(nameOf(source), name) })
		if len(matches) == 1 {
			return matches[0], true
		}
	}
	return Source{}, false
}
