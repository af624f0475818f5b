package server

import (
	"context"
	"maps"
	"os"
	"path/filepath"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/models"
)

// checkDefaults plans a job with the defaults alone, so that the operator sees their mistakes, and not a client.
func (s *server) checkDefaults(ctx context.Context) error {
	s.Defaults = jobs.Job{"prompt": {""}}.Over(s.Defaults)
	if err := s.findDefaultFiles(ctx); err != nil {
		return err
	}
	run, err := s.read(ctx, &job{options: s.overDefaults(jobs.Job{}), inputs: s.defaultFiles})
	if err != nil {
		return err
	}
	s.resolved, err = s.Pipeline.Resolve(run.Request)
	if err != nil {
		return err
	}
	if err := s.Limits.check(&s.resolved, 1); err != nil {
		return jobs.Refusef("with these defaults %w", err)
	}
	_, err = s.Pipeline.Plan(ctx, s.resolved)
	return err
}

// findDefaultFiles takes the LoRA and upscaler folders out of the defaults, and lists the files that the rest name.
func (s *server) findDefaultFiles(ctx context.Context) (err error) {
	s.loraFolder, err = takeFolder(s.Defaults, "lora-model-dir")
	if err != nil {
		return err
	}
	s.upscalerFolder, err = takeFolder(s.Defaults, "hires-upscalers-dir")
	if err != nil {
		return err
	}
	upscaler := s.Defaults.Text("hires-upscaler")
	if s.upscalerFolder != "" && filepath.IsLocal(upscaler) {
		s.Defaults["hires-upscaler"] = []string{filepath.Join(s.upscalerFolder, upscaler)}
	}
	s.defaultFiles = map[string]string{}
	collect := func(option, name string) (string, error) {
		if option != "lora-model-dir" {
			s.defaultFiles[name] = name
		}
		return name, nil
	}
	withHires := jobs.Job{"hires": {"true"}}.Over(s.Defaults) // a request may turn it on
	return jobs.NewRun(withHires, "").Read(ctx, collect, s.maxRAM)
}

func takeFolder(defaults jobs.Job, option string) (string, error) {
	if !defaults.Has(option) {
		return "", nil
	}
	folder := defaults.Text(option)
	delete(defaults, option)
	if _, err := os.ReadDir(folder); err != nil {
		return "", jobs.Refusef("--%s: %w; name a folder", option, err)
	}
	return filepath.Abs(folder)
}

// overDefaults adds the defaults to a request's options, but those of the hires stage only if it has one.
func (s *server) overDefaults(requested jobs.Job) jobs.Job {
	all := requested.Over(s.Defaults)
	if !all.Bool("hires") {
		maps.DeleteFunc(all, func(name string, _ []string) bool { return options.Named(name).With == "hires" && !requested.Has(name) })
	}
	return all
}

// defaultStrength is for a job with an init image. It is nil if the model takes none.
func (s *server) defaultStrength(kind string) *float64 {
	switch {
	case s.Defaults.Has("strength"):
		return new(s.Defaults.Number("strength"))
	case s.spec.Has(models.RoleInit):
		return new(0.75)
	case !s.spec.Has(models.RoleFirstFrame):
		return nil
	case kind == imageKind: // at full strength, a video's only frame would come back unchanged
		return new(0.25)
	}
	return new(1.0)
}
