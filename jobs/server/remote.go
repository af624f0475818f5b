package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// runRemotely is run for a server with workers. All pending jobs are in it at once, but each enters when the one before is sent.
func (s *server) runRemotely(ctx context.Context, j *job) (*jobs.Run, error) {
	s.report(j, func(j *job) { j.awaitsWorker = true })
	if err := s.checkRoom(j.maxBytes()); err != nil {
		return nil, err
	}
	run, m, err := s.prepareForWorkers(ctx, j)
	if err != nil {
		return nil, err
	}
	defer m.Release()
	s.addCallbacks(j, run)
	report := run.Request.Progress
	run.Request.Progress = func(progress pipeline.Progress) {
		s.report(j, func(j *job) {
			if j.awaitsWorker {
				j.awaitsWorker, j.started = false, time.Now()
			}
		})
		report(progress)
	}
	err = s.Remote.Generate(ctx, jobs.RemoteRun{
		Run: run, ID: j.id, Lasting: !j.attended, Inputs: j.paths(), Pipeline: m.Pipeline, Config: m.ModelOptions().Config(),
		Sent: func() { s.queue.letNextStart(j.id) },
	})
	if errors.Is(err, jobs.ErrCanceled) { // by reel cancel
		_, _ = s.queue.cancel(j.id) // it may be gone already
	}
	j.files = run.Saved
	if err := j.readResults(ctx); err != nil { // the result is still good
		s.Log(fmt.Sprintf("%s has no thumbnail: %v", j.id, err))
	}
	return run, s.withWarning(j, err)
}

// prepareForWorkers decodes one job's inputs at a time, and keeps none of them. The caller must Release the model.
func (s *server) prepareForWorkers(ctx context.Context, j *job) (*jobs.Run, *hosted.Model, error) {
	s.checking.Lock()
	defer s.checking.Unlock()
	m, err := s.models.Use(ctx, j.source)
	if err != nil {
		return nil, nil, s.explainModel(err, j.source)
	}
	run, err := s.resolve(ctx, j, m)
	if err != nil {
		m.Release()
		return nil, nil, err
	}
	r := run.Request
	run.Request = pipeline.Request{Preset: r.Preset, Frames: r.Frames, NoSound: r.NoSound}
	return run, m, nil
}

// readResults makes the thumbnails of results that were made elsewhere, and finds a length that the model has chosen.
func (j *job) readResults(ctx context.Context) error {
	const maxReadBytes = 1 << 30 // for the frames that a decoder holds at once
	small := &thumbnails{folder: j.folder}
	for _, path := range j.files {
		video, err := media.Reader{MaxBytes: maxReadBytes}.Video(ctx, path)
		if err != nil {
			return err
		}
		if j.options.Bool("auto-duration") {
			j.frames = video.Frames
		}
		small.frames = video.Frames
		index := 0
		for frame, err := range video.ReadFrames(ctx, video.FPS, 0, video.Frames) {
			if err != nil {
				return err
			}
			small.add(index, frame)
			index++
		}
	}
	return small.finish()
}
