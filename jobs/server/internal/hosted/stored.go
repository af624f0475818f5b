package hosted

import (
	"context"
	"iter"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// This file finds the model that a result's settings were made with.

// Part is one of a model's files, or a name from the catalogue.
type Part struct {
	Flag, Name string
	hash       string // "" for such a name, and in the first release's settings
}

func (p Part) is(other Part) bool {
	if p.hash != "" && other.hash != "" {
		return p.hash == other.hash
	}
	return p.Name == other.Name
}

// partsOf leaves out the parts that the result's job has not used.
func partsOf(settings *pipeline.Settings, job jobs.Job) (parts []Part) {
	isImage := job.Int("video-frames") == 1
	unused := map[string]bool{
		"taesd": job.Bool("taesd-preview-only"), "control-net": !job.Has("control-image"), "audio-vae": isImage,
		"temporal-upscaler": !job.Bool("temporal-upscale"), "duration-head": !job.Bool("auto-duration"),
	}
	for _, o := range options.All() {
		if o.Scope != options.Model || !o.IsFile() || len(settings.Flags[o.Name]) == 0 || unused[o.Name] {
			continue
		}
		part := Part{Flag: o.Name, Name: filepath.Base(settings.Flags[o.Name][0])}
		if at := slices.IndexFunc(settings.Sources, func(source pipeline.Source) bool { return source.Flag == o.Name }); at >= 0 {
			part.hash = settings.Sources[at].Hash
		}
		parts = append(parts, part)
	}
	return parts
}

// Lacks lists the parts of a result's model that differ here. Where only this model has a part, Name says so.
func (m *Model) Lacks(stored *pipeline.Settings) (lacking []Part) {
	wanted, own := partsOf(stored, stored.Flags), partsOf(m.settings(), stored.Flags)
	if m.Options.Bool("taesd-preview-only") {
		own = slices.DeleteFunc(own, func(part Part) bool { return part.Flag == "taesd" })
	}
	for _, part := range wanted {
		if !slices.ContainsFunc(own, part.is) {
			lacking = append(lacking, part)
		}
	}
	for _, part := range own {
		if lacking == nil && !slices.ContainsFunc(wanted, part.is) {
			lacking = []Part{{Flag: part.Flag, Name: NameIn(stored.Flags) + " without " + part.Name}}
		}
	}
	return lacking
}

// Candidates yields the models that may be the one in a result's settings, and whether each has its name: first the one
// that a name finds, and last the default one. It searches the folders only if the first is not enough.
func (s *Set) Candidates(ctx context.Context, name string, flags jobs.Job) iter.Seq2[Source, bool] {
	return func(yield func(Source, bool) bool) {
		first, found := s.Find(ctx, name)
		if found && !yield(first, true) {
			return
		}
		for _, source := range s.List(ctx) {
			isNamed := strings.EqualFold(source.Name, NameIn(flags)) || strings.EqualFold(NameIn(source.Options), NameIn(flags))
			if isNamed && source.Name != first.Name && !yield(source, true) {
				return
			}
		}
		yield(s.Default, false)
	}
}
