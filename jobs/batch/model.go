package batch

import (
	"context"
	"os"
	"path/filepath"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// openModel sets the pipelines. A submitter has one, which only checks the jobs.
func (s *session) openModel(ctx context.Context) error {
	headers, err := s.fetchHeaders(ctx)
	if err != nil {
		return err
	}
	if headers != nil {
		p, err := pipeline.OpenHeaders(ctx, headers, s.Config.Notice)
		s.pipelines, s.headersOnly = []*pipeline.Pipeline{p}, true
		return err
	}
	config := s.Config
	if s.Submit != nil {
		config = jobs.ForChecking(config)
	}
	s.pipelines, err = jobs.OpenAll(ctx, config)
	return err
}

// fetchHeaders keeps a copy in the folder, so that the results can be collected after the workers are gone.
func (s *session) fetchHeaders(ctx context.Context) ([]byte, error) {
	if s.Headers == nil {
		return nil, nil
	}
	c := s.Config
	name := stateName + "/headers-" + jobs.Digest(c.Model, c.DiffusionModel, c.TextEncoder, c.TextEncoder2, c.TextProjection, c.VAE, c.TinyVAE, c.AudioVAE, c.OtherParts)
	headers, err := s.Headers(ctx)
	switch {
	case err != nil:
		return nil, err
	case headers == nil:
		if headers, _ = os.ReadFile(filepath.Join(s.folder.real, name)); headers != nil {
			c.Notice("jobs are checked against the model that the workers had in the last run")
		}
	case !s.folder.dryRun:
		if err := s.folder.replace(name, headers); err != nil {
			return nil, outputErrorf("%w", err)
		}
	}
	return headers, nil
}
