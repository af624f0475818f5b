package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

var errStopping = refuse(http.StatusServiceUnavailable, "the server is stopping")

// submit receives a request, has the route's function read it, and queues the job if it is valid.
func (s *server) submit(request *http.Request, kind string, read func(*reader)) (job, error) {
	ctx := request.Context()
	body, err := s.receive(request)
	if err != nil {
		return job{}, err
	}
	defer body.close()
	if err := s.store.checkRoom(0); err != nil {
		return job{}, err
	}
	select {
	case s.bodies <- struct{}{}:
		defer func() { <-s.bodies }()
	case <-ctx.Done():
		return job{}, errStopping
	}
	params, err := body.params(request.Header.Get("Content-Type"))
	if err != nil {
		return job{}, err
	}
	if kind == videoKind && !s.spec.Has(models.Video) {
		return job{}, refuse(http.StatusBadRequest, "this server's model makes images, not video")
	}

	s.checking.Lock()
	defer s.checking.Unlock()
	if ctx.Err() != nil {
		return job{}, errStopping
	}
	folder, err := os.MkdirTemp(s.store.workFolder(), "")
	if err != nil {
		return job{}, err
	}
	r := &reader{job: job{kind: kind, options: jobs.Job{}, inputs: maps.Clone(s.defaultFiles), folder: folder}, params: params, spec: s.spec}
	accepted, err := s.readAndQueue(ctx, r, read)
	if err != nil {
		_ = os.RemoveAll(folder) // what is left is removed when the server ends
		return job{}, s.explain(err, &r.job)
	}
	return accepted, nil
}

func (s *server) readAndQueue(ctx context.Context, r *reader, read func(*reader)) (job, error) {
	if r.kind == imageKind {
		r.options["video-frames"] = []string{"1"}
	}
	read(r)
	r.fail(r.refuseRest(r.takesOptions))
	r.checkPrompts()
	if r.err != nil {
		return job{}, r.err
	}
	if err := s.check(ctx, &r.job); err != nil {
		return job{}, err
	}
	return s.queue.add(r.job)
}

// check adds the server's defaults to a job, resolves it, and holds it to the limits.
func (s *server) check(ctx context.Context, j *job) error {
	j.options = s.overDefaults(j.options)
	strength := s.defaultStrength(j.kind)
	if j.options.Has("init-img") && !j.options.Has("strength") && strength != nil {
		j.options["strength"] = []string{fmt.Sprint(*strength)}
	}
	run, err := s.read(ctx, j)
	if err != nil {
		return err
	}
	if err := s.Limits.check(&run.Request, j.count()); err != nil { // before the pipeline lays out a huge video
		return err
	}
	err = run.Resolve(ctx, s.Pipeline)
	if errors.Is(err, pipeline.ErrOutput) {
		s.Log(err.Error())
		return badParam("output_format", "is %s, in which the server cannot write this; its log says why, such as a lack of ffmpeg", j.format)
	}
	if err != nil {
		return err
	}
	request := run.Request
	j.options["seed"] = []string{fmt.Sprint(request.Seed)}
	j.model = s.Model
	j.preset = request.Preset
	j.size = resultSize(&request)
	j.frames = request.Frames
	j.fps = request.FPS
	if err := s.Limits.check(&request, j.count()); err != nil {
		return err
	}
	if err := s.store.checkRoom(j.maxBytes()); err != nil {
		return err
	}
	// Only a plan shows whether a LoRA or an upscaler fits the model, and planning would wait for a running job.
	if (request.Hires != nil || request.LoRAs != nil) && s.queue.idle() {
		_, err = s.Pipeline.Plan(ctx, request)
	}
	return err
}

// read starts a run of a job, which can open only the job's inputs.
func (s *server) read(ctx context.Context, j *job) (*jobs.Run, error) {
	run := jobs.NewRun(j.options, j.output())
	if err := run.Read(ctx, jobs.Attached(j.inputs), s.maxRAM); err != nil {
		return nil, err
	}
	return run, nil
}
