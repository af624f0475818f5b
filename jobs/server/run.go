package server

import (
	"context"
	"errors"
	"fmt"
	"image"
	"path/filepath"
	"time"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// process runs a job and returns it as it has ended. Whatever it has made is then in the store.
func (s *server) process(ctx context.Context, j job) job {
	run, err := s.prepare(ctx, &j)
	if err == nil {
		err = s.generate(ctx, &j, run)
	}
	j.ended = time.Now()
	j.status = completed
	if err != nil {
		j.status = failed
		j.err = refusalOf(s.explain(err, &j))
	}
	canceledByClient := ctx.Err() != nil && s.serving.Err() == nil
	switch {
	case canceledByClient, ctx.Err() != nil && err != nil:
		s.Log(j.id + " was canceled")
	case err != nil:
		s.Log(fmt.Sprintf("%s failed: %v", j.id, err))
	default:
		s.Log(fmt.Sprintf("%s took %.1f s, with the preset %s", j.id, run.Seconds["total"], j.preset))
	}
	if canceledByClient || run == nil {
		return j
	}
	if err != nil && !s.keepSampling(&j, run) {
		return j
	}
	stored, err := s.store.commit(j)
	if err != nil {
		s.Log(fmt.Sprintf("%s cannot be stored: %v", j.id, err))
		j.status = failed
		j.err = refusalOf(err)
		j.files = nil
		return j
	}
	return stored
}

// prepare reads and resolves a job again, since the queue keeps no decoded inputs.
func (s *server) prepare(ctx context.Context, j *job) (*jobs.Run, error) {
	if err := s.store.checkRoom(j.maxBytes()); err != nil { // the jobs before it have taken some
		return nil, err
	}
	run, err := s.read(ctx, j)
	if err != nil {
		return nil, err
	}
	if err := run.Resolve(ctx, s.Pipeline); err != nil {
		return nil, err
	}
	if run.Request, err = s.Pipeline.ResolveDuration(ctx, run.Request); err != nil {
		return nil, err
	}
	j.frames = run.Request.Frames
	if j.format == "webp" { // its audio would need a second file
		run.Request.NoSound = true
	}
	run.Request.StoredName = func(path string) string {
		if filepath.Dir(path) == j.folder { // an upload, which moves to the store with the folder
			return filepath.Join(s.store.folderOf(j.id), filepath.Base(path))
		}
		return path
	}
	return run, nil
}

// generate makes a job's results and thumbnails in its folder, and reports its progress to the queue.
func (s *server) generate(ctx context.Context, j *job, run *jobs.Run) error {
	update := func(change func(*job)) { _, _ = s.queue.update(j.id, change) } // a job that is gone has been canceled
	thumbnails := &thumbnails{frames: j.frames}
	run.Request.OnFrame = func(index int, frame image.Image) error {
		j.size = frame.Bounds().Size()
		thumbnails.add(index, frame)
		return nil
	}
	run.Request.Progress = func(report pipeline.Progress) {
		update(func(j *job) {
			j.progress.advance(report, j.count(), j.options.Bool("hires") || j.options.Bool("temporal-upscale"))
		})
	}
	if j.preview {
		run.Request.OnPreview = func(preview image.Image) error {
			defer update(func(j *job) { j.progress.Previews++ })
			return saveImage(ctx, preview, j.folder, previewFile)
		}
	}
	err := run.Generate(ctx, s.Pipeline)
	j.files = run.Saved
	if !jobs.HasResults(err) {
		return err
	}
	if errors.Is(err, jobs.ErrAudioLost) { // clients fetch only the results of a completed job
		s.Log(fmt.Sprintf("%s: %v", j.id, err))
		j.warning = new(err.Error())
	}
	if err := thumbnails.save(context.WithoutCancel(ctx), j.folder); err != nil { // the result is still good
		s.Log(fmt.Sprintf("%s has no thumbnail: %v", j.id, err))
	}
	return nil
}

// keepSampling saves the latents of a failed or interrupted job in its folder. It reports whether the folder is now
// worth storing.
func (s *server) keepSampling(j *job, run *jobs.Run) bool {
	kept := len(run.Saved) > 0
	for _, result := range run.Unfinished {
		output := filepath.Base(result.Path)
		latents := output + ".latents"
		if err := result.Latents.Save(filepath.Join(j.folder, latents)); err != nil {
			s.Log(fmt.Sprintf("the sampling of %s could not be kept: %v", j.id, err))
			break
		}
		kept = true
		s.Log(fmt.Sprintf("the sampling is kept; to finish it, run in %s: %s", s.store.folderOf(j.id), run.DecodeCommand(latents, output)))
	}
	if kept {
		cause := refusalOf(j.err)
		j.err = refuse(cause.status, "%s; the sampling is kept in the job's folder, for reel decode", cause.message)
	}
	return kept
}
