package server

import (
	"context"
	"errors"
	"fmt"
	"image"
	"net/http"
	"path/filepath"
	"time"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// run does a job and gives it as it has ended. If it has made something, that is in the store.
func (s *server) run(ctx context.Context, j job) job {
	err := s.store.checkRoom(j.mostBytes()) // again, since the jobs before it have taken some
	if err == nil {
		err = s.generate(ctx, &j)
	}
	j.ended, j.status = time.Now(), completed
	if err != nil {
		j.status, j.err = failed, refusalOf(s.explain(err, j.folder))
	}
	withdrawn := ctx.Err() != nil && s.serving.Err() == nil
	switch {
	case withdrawn, ctx.Err() != nil && err != nil:
		s.Log(j.id + " was cancelled")
	case err != nil:
		s.Log(fmt.Sprintf("%s failed: %v", j.id, err))
	default:
		s.Log(fmt.Sprintf("%s took %.1f s, with the preset %s", j.id, j.ended.Sub(j.started).Seconds(), j.preset))
	}
	if withdrawn || err != nil && !s.keepSampling(&j, err) {
		return j
	}
	stored, err := s.store.commit(j)
	if err != nil {
		s.Log(fmt.Sprintf("%s cannot be stored: %v", j.id, err))
		j.status, j.err, j.files = failed, refusalOf(err), nil
		return j
	}
	return stored
}

// generate makes a job's results and small images in its folder, and keeps the queue told of its progress.
func (s *server) generate(ctx context.Context, j *job) error {
	update := func(change func(*job)) { _, _ = s.queue.with(j.id, change) } // a job that is gone has been cancelled
	small := &stills{frames: j.frames}
	hooks := jobs.Hooks{
		Inputs: jobs.Attached(j.inputs),
		Check: func(r *pipeline.Request) error {
			r.NoSound = r.NoSound || j.format == "webp" // which would have it in a second file
			r.StoredName = func(path string) string {
				if filepath.Dir(path) == j.folder { // an upload, which moves with the folder
					return filepath.Join(s.store.folderOf(j.id), filepath.Base(path))
				}
				return path
			}
			r.OnFrame = func(index int, frame image.Image) error {
				j.size = frame.Bounds().Size()
				small.add(index, frame)
				return nil
			}
			return nil
		},
		Progress: func(report pipeline.Progress) {
			update(func(j *job) { j.progress.advance(report, j.count(), j.fields.Bool("hires")) })
		},
	}
	if j.preview {
		hooks.Preview = func(picture image.Image) error {
			defer update(func(j *job) { j.progress.Previews++ })
			return savePicture(ctx, picture, j.folder, previewFile)
		}
	}
	outcome, err := jobs.Run(ctx, s.Pipeline, j.fields, j.output(), hooks)
	j.files = outcome.Saved
	if _, unfinished := errors.AsType[*pipeline.UnfinishedError](err); errors.Is(err, pipeline.ErrSoundLost) && !unfinished {
		s.Log(fmt.Sprintf("%s: %v", j.id, err))
		j.warning = new("the sound was not finite, so the clip has none")
		err = nil
	}
	if err != nil {
		return err
	}
	if err := small.save(context.WithoutCancel(ctx), j.folder); err != nil { // the result counts without them
		s.Log(fmt.Sprintf("%s has no thumbnail: %v", j.id, err))
	}
	return nil
}

// keepSampling saves the latents of a job that failed or was interrupted after sampling, and tells whether it has any.
func (s *server) keepSampling(j *job, failure error) bool {
	unfinished, ok := errors.AsType[*pipeline.UnfinishedError](failure)
	if !ok {
		return false
	}
	kept := len(j.files) > 0
	for i, latents := range unfinished.Latents {
		name := filepath.Base(unfinished.Paths[i])
		if err := latents.Save(filepath.Join(j.folder, name+".latents")); err != nil {
			s.Log(fmt.Sprintf("the sampling of %s could not be kept: %v", j.id, err))
			break
		}
		kept = true
		s.Log(fmt.Sprintf("the sampling is kept; to finish it, run in %s: reel decode -o %s %[2]s.latents", s.store.folderOf(j.id), name))
	}
	if kept {
		cause := refusalOf(j.err)
		j.err = refuse(cause.status, "%s; the sampling is kept in the job's folder, for reel decode", cause.message)
	}
	return kept
}

// failure is null unless the job has ended without a result.
func (j *job) failure() any {
	switch j.status {
	case cancelled:
		return object{"code": "cancelled", "message": "the job was cancelled"}
	case failed:
		return object{"code": "generation_failed", "message": refusalOf(j.err).message}
	}
	return nil
}

func (j *job) requireResult() error {
	if j.status != completed {
		return refuse(http.StatusConflict, "the job has no result; its status is %s", j.status)
	}
	return nil
}
