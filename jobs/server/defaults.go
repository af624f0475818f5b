package server

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// readDefaults plans a job of them, so that their mistakes are the operator's to see, and not a client's.
func (s *server) readDefaults(ctx context.Context) error {
	s.Defaults = jobs.Job{"prompt": {""}}.Over(s.Defaults)
	var loraErr, upscalerErr error
	s.loraFolder, loraErr = takeFolder(s.Defaults, "lora-model-dir")
	s.upscalerFolder, upscalerErr = takeFolder(s.Defaults, "hires-upscalers-dir")
	if name := s.Defaults.Text("hires-upscaler"); s.upscalerFolder != "" && filepath.IsLocal(name) {
		s.Defaults["hires-upscaler"] = []string{filepath.Join(s.upscalerFolder, name)}
	}
	s.ownFiles = map[string]string{}
	_, err := jobs.Job{"hires": {"true"}}.Over(s.Defaults).Request(ctx, func(field, name string) (string, error) {
		if field != "lora-model-dir" {
			s.ownFiles[name] = name
		}
		return name, nil
	})
	if err = cmp.Or(loraErr, upscalerErr, err); err != nil {
		return err
	}
	if s.usual, err = s.overDefaults(jobs.Job{}).Request(ctx, jobs.Attached(s.ownFiles)); err != nil {
		return err
	}
	if s.usual, err = s.Pipeline.Resolve(s.usual); err != nil {
		return err
	}
	_, err = s.Pipeline.Resolve(pipeline.Request{Frames: 9, Preset: s.usual.Preset})
	s.makesClips = err == nil
	if err := s.Limits.check(&s.usual, 1); err != nil {
		return jobs.Refusef("with these defaults %w", err)
	}
	_, err = s.Pipeline.Plan(ctx, s.usual)
	return err
}

func takeFolder(fields jobs.Job, name string) (string, error) {
	if !fields.Has(name) {
		return "", nil
	}
	defer delete(fields, name)
	if _, err := os.ReadDir(fields.Text(name)); err != nil {
		return "", jobs.Refusef("--%s: %w; name a folder", name, err)
	}
	return filepath.Abs(fields.Text(name))
}

// overDefaults leaves out the defaults of a second stage unless there is one.
func (s *server) overDefaults(fields jobs.Job) jobs.Job {
	all := fields.Over(s.Defaults)
	if !all.Bool("hires") {
		maps.DeleteFunc(all, func(name string, _ []string) bool { return strings.HasPrefix(name, "hires-") && !fields.Has(name) })
	}
	return all
}

// usualStrength is for a job with a picture. A video model that held its only frame firmly would give it back as it is.
func (s *server) usualStrength(kind string) float64 {
	switch {
	case s.Defaults.Has("strength"):
		return s.Defaults.Number("strength")
	case !s.makesClips:
		return 0.75
	case kind == pictureKind:
		return 0.25
	}
	return 1
}
