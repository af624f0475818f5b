package server

import (
	"context"
	"errors"
	"fmt"
	"image"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/jobs/server/internal/store"
	"github.com/reel/reel/pipeline"
)

// maxDeaths is how many servers may die in one job. It may be what kills them, as by taking all memory.
const maxDeaths = 5

// process runs a job and returns it as it has ended. Whatever it has made is then in the store.
func (s *server) process(ctx context.Context, j job) job {
	run, err := s.run(ctx, &j)
	for errors.Is(err, pipeline.ErrDevice) && s.awaitDevice(ctx, &j, run, err) {
		run, err = s.run(ctx, &j)
	}
	canceledByClient := errors.Is(context.Cause(ctx), errCanceled)
	interrupted := ctx.Err() != nil && err != nil
	if interrupted && !canceledByClient && !j.attended {
		s.suspend(&j, run)
		return j
	}
	j.ended = time.Now()
	j.status = completed
	if err != nil {
		j.status = failed
		j.err = refusalOf(s.explain(err, &j))
	}
	switch {
	case canceledByClient, interrupted:
		s.Log(j.id + " was canceled")
	case err != nil:
		s.LogFailure(fmt.Sprintf("%s failed: %v", j.id, err))
	}
	if err == nil || errors.Is(err, pipeline.ErrDevice) {
		s.deviceFailed.Store(err != nil)
	}
	if canceledByClient || run == nil {
		return j
	}
	j.seconds = run.Seconds
	if err != nil && !s.keepSampling(&j, run) {
		return j
	}
	if err := s.commit(&j); err != nil {
		s.LogFailure(fmt.Sprintf("%s cannot be stored: %v", j.id, err))
		j.status = failed
		j.err = refusalOf(err)
		j.files = nil
	}
	if j.status == completed {
		s.Log(fmt.Sprintf("%s took %.1f s, with the preset %s", j.id, run.Seconds["total"], j.preset))
	}
	return j
}

// awaitDevice follows a job in which the device has failed. If the device still works, the job may be the cause, and is
// left to fail. Otherwise it is shown as queued until the device is back, and awaitDevice reports that it can run again.
func (s *server) awaitDevice(ctx context.Context, j *job, run *jobs.Run, failure error) bool {
	const longestPause = time.Minute
	isDown := func() bool { return errors.Is(s.models.Probe(ctx), pipeline.ErrDevice) }
	s.deviceFailed.Store(true)
	if !isDown() {
		return false
	}
	s.LogFailure(fmt.Sprintf("the jobs stay queued until the device works again, which may need a restart of the server: %v", failure))
	s.report(j, func(j *job) { j.awaitsWorker, j.progress, j.latest = true, progress{}, nil })
	if run != nil && run.HasCheckpoint() {
		_ = run.StoreCheckpoint(filepath.Join(j.folder, store.CheckpointFile)) // without it, the job starts over
	}
	for pause := time.Second; ; pause = min(2*pause, longestPause) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
		if !isDown() {
			break
		}
	}
	if ctx.Err() != nil {
		return false
	}
	s.deviceFailed.Store(false)
	s.report(j, func(j *job) { j.awaitsWorker, j.started = false, time.Now() })
	return true
}

// run makes a job's results among its drafts. The Run is nil if the job could not start.
func (s *server) run(ctx context.Context, j *job) (*jobs.Run, error) {
	if s.Remote != nil {
		return s.runRemotely(ctx, j)
	}
	deaths, err := store.CountStart(j.folder)
	if err != nil {
		return nil, err
	}
	if deaths >= maxDeaths {
		return nil, refuse(http.StatusInternalServerError, "the server or its device has died %d times while it ran this job, so it is given up; try a smaller one", deaths)
	}
	if err := s.checkRoom(j.maxBytes()); err != nil { // the jobs before it have taken some
		return nil, err
	}
	s.report(j, func(j *job) { j.progress.Stage = stageLoad })
	m, err := s.models.Load(ctx, j.source)
	if errors.Is(err, pipeline.ErrDevice) {
		return nil, err
	}
	if err != nil {
		return nil, s.explainModel(err, j.source)
	}
	defer m.Release()
	run, err := s.prepare(ctx, j, m)
	if err != nil {
		return nil, err
	}
	return run, s.generate(ctx, j, run, m)
}

// report changes the job that the queue shows.
func (s *server) report(j *job, change func(*job)) {
	_, _ = s.queue.update(j.id, func(j *job) { // a job that is gone has been canceled
		if j.pending() {
			change(j)
		}
	})
}

// resolve reads and resolves a job again, since the queue keeps no decoded inputs.
func (s *server) resolve(ctx context.Context, j *job, m *hosted.Model) (*jobs.Run, error) {
	if err := errors.Join(os.RemoveAll(j.drafts()), os.Mkdir(j.drafts(), 0o700)); err != nil { // a killed server may have left some
		return nil, err
	}
	run, err := s.read(ctx, j)
	if err != nil {
		return nil, err
	}
	return run, run.Resolve(ctx, m.Pipeline)
}

// prepare gives a run that is ready for this machine's device.
func (s *server) prepare(ctx context.Context, j *job, m *hosted.Model) (*jobs.Run, error) {
	run, err := s.resolve(ctx, j, m)
	if err != nil {
		return nil, err
	}
	if run.Request, err = m.Pipeline.ResolveDuration(ctx, run.Request); err != nil {
		return nil, err
	}
	j.frames = run.Request.Frames
	if j.format == "webp" || j.format == "gif" { // its audio would need a second file
		run.Request.NoSound = true
	}
	run.Request.StoredName = func(path string) string {
		if filepath.Dir(path) == j.folder { // an upload, which moves to the results with the folder
			return filepath.Join(s.store.FolderOf(j.id), filepath.Base(path))
		}
		return path
	}
	err = run.LoadCheckpoint(filepath.Join(j.folder, store.CheckpointFile))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		s.Log(fmt.Sprintf("%s starts over, because its checkpoint cannot be read: %v", j.id, err))
	}
	return run, nil
}

// generate makes a job's results and thumbnails, and reports its progress to the queue.
func (s *server) generate(ctx context.Context, j *job, run *jobs.Run, m *hosted.Model) error {
	thumbnails := &thumbnails{folder: j.folder, frames: j.frames, result: len(run.Saved)}
	run.Request.OnFrame = func(index int, frame image.Image) error {
		j.size = frame.Bounds().Size()
		thumbnails.add(index, frame)
		return nil
	}
	s.addCallbacks(j, run)
	err := run.Generate(ctx, m.Pipeline)
	j.files = run.Saved
	if err := thumbnails.finish(); err != nil { // the result is still good
		s.Log(fmt.Sprintf("%s has no thumbnail: %v", j.id, err))
	}
	return s.withWarning(j, err)
}

func (s *server) addCallbacks(j *job, run *jobs.Run) {
	run.Request.Progress = func(report pipeline.Progress) {
		s.report(j, func(j *job) {
			j.progress.advance(report, j.count(), j.options.Bool("hires") || j.options.Bool("temporal-upscale"))
		})
	}
	if j.preview {
		run.Request.OnPreview = func(preview image.Image) error {
			s.report(j, func(j *job) {
				j.latest = preview
				j.progress.Previews++
			})
			return nil
		}
	}
}

// withWarning turns the loss of the audio into a warning, and returns any other error.
func (s *server) withWarning(j *job, err error) error {
	if errors.Is(err, jobs.ErrAudioLost) { // clients fetch only the results of a completed job
		s.Log(fmt.Sprintf("%s: %v", j.id, err))
		j.warning = new(err.Error())
		return nil
	}
	return err
}

// suspend leaves an interrupted job to the next server, with what it has finished.
func (s *server) suspend(j *job, run *jobs.Run) {
	j.status = queued
	if s.Remote != nil {
		s.Log(j.id + " stays with the workers, and the next server collects it")
		return
	}
	store.CountStop(j.folder)
	if run == nil || !run.HasCheckpoint() {
		s.Log(j.id + " starts again with the server")
		return
	}
	if err := run.StoreCheckpoint(filepath.Join(j.folder, store.CheckpointFile)); err != nil {
		s.Log(fmt.Sprintf("%s starts again with the server; its sampling could not be kept: %v", j.id, err))
		return
	}
	s.Log(j.id + " goes on with the server; its sampling is kept")
}

// commit moves a job that has ended among the results.
func (s *server) commit(j *job) error {
	for _, draft := range j.files {
		if err := os.Rename(draft, filepath.Join(j.folder, filepath.Base(draft))); err != nil {
			return err
		}
	}
	record, err := s.store.Commit(j.folder, j.asRecord())
	if err != nil {
		return err
	}
	j.folder = s.store.FolderOf(j.id)
	j.stored = record.Files
	j.files = endedJob(record, j.folder).files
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
		s.LogFailure(fmt.Sprintf("the sampling is kept; to finish it, run in %s: %s", s.store.FolderOf(j.id), run.DecodeCommand(latents, output)))
	}
	if kept {
		cause := refusalOf(j.err)
		j.err = refuse(cause.status, "%s; the sampling is kept in the job's folder, for reel decode", cause.message)
	}
	return kept
}
