package batch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

const (
	maxGroupSize   = 16       // jobs whose prompts are encoded with one load of the text encoder
	embeddingBytes = 48 << 20 // of a job's two prompts, at most
)

// attempt is a task's run, and its outcome so far.
type attempt struct {
	task *task
	run  *jobs.Run
	err  error
}

func (s *session) runLocally(ctx context.Context) error {
	s.copies = newCopies(ctx, filepath.Join(s.folder.work, "inputs"), s.pending)
	ready, blocked, err := s.begin(ctx)
	if err != nil {
		return err
	}
	waiting := &queue{tasks: ready, blocked: blocked, devices: len(s.pipelines), groupSize: maxGroupSize}
	waiting.changed.L = &waiting.mutex
	if s.Config.MaxRAM > 0 { // prompt embeddings may take a sixteenth of it
		fitting := int(s.Config.MaxRAM/16/embeddingBytes) / len(s.pipelines)
		waiting.capped = true
		waiting.groupSize = min(max(fitting, 1), maxGroupSize)
	}
	devices, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, waiting.stopWaiting)
	for _, p := range s.pipelines {
		devices.Go(func() error { return s.runOn(ctx, p, waiting) })
	}
	return devices.Wait()
}

// runOn keeps one device busy: each job is saved while the next one runs.
func (s *session) runOn(ctx context.Context, p *pipeline.Pipeline, waiting *queue) error {
	saving, ctx := errgroup.WithContext(ctx)
	saving.SetLimit(1)
	for group := waiting.take(); len(group) > 0; group = waiting.take() {
		for i, a := range s.prepareGroup(ctx, p, group) {
			drafts, err := os.MkdirTemp(s.folder.work, "")
			if err != nil {
				return errors.Join(outputErrorf("%w", err), saving.Wait())
			}
			a.run.Files.Path = filepath.Join(drafts, path.Base(a.task.output))
			if a.err == nil {
				s.loadCheckpoint(a)
				a.err = a.run.Generate(ctx, p)
			}
			if errors.Is(a.err, pipeline.ErrDevice) && ctx.Err() == nil {
				s.storeCheckpoint(a) // before another device looks for it
				if waiting.giveBack(group[i:]) {
					s.Config.Notice(fmt.Sprintf("the other devices take over the jobs of %s: %v", p.Device().Name, a.err))
					return saving.Wait()
				}
			}
			saving.Go(func() error {
				err := s.saveAndFinish(ctx, a, p.Device().Name, waiting)
				if err != nil { // it ends the batch, and this device may be waiting for a blocked task
					waiting.stopWaiting()
				}
				return err
			})
			if ctx.Err() != nil {
				return saving.Wait()
			}
		}
	}
	return saving.Wait()
}

// prepareGroup reads and resolves the tasks, and encodes all of their prompts.
func (s *session) prepareGroup(ctx context.Context, p *pipeline.Pipeline, tasks []*task) []*attempt {
	var attempts []*attempt
	var resolved []*jobs.Run
	for _, t := range tasks {
		a := &attempt{task: t, run: jobs.NewRun(t.sealed, s.placeholderPath(t))}
		a.run.SaveLater = s.Config.MaxRAM == 0 // it holds two results in memory
		a.err = s.copies.read(ctx, t, a.run, s.maxRAM())
		if a.err == nil {
			a.run.Request.Progress = func(progress pipeline.Progress) { s.Progress(t.output, progress) }
			a.err = a.run.Resolve(ctx, p)
		}
		if a.err == nil {
			resolved = append(resolved, a.run)
		}
		attempts = append(attempts, a)
	}
	err := jobs.EncodePrompts(ctx, p, resolved...)
	if err != nil && ctx.Err() == nil { // each job then finds out whether it was the cause
		s.Config.Notice(fmt.Sprintf("some prompts are encoded one by one, because together they failed: %v", err))
	}
	return attempts
}

// saveAndFinish saves and records what an attempt has made. An interrupted task stays pending.
func (s *session) saveAndFinish(ctx context.Context, a *attempt, device string, waiting *queue) error {
	graceful, cancel := jobs.WithGrace(ctx)
	defer cancel()
	if jobs.HasResults(a.err) {
		a.err = a.run.Save(graceful)
	}
	if !jobs.HasResults(a.err) && ctx.Err() != nil {
		s.storeCheckpoint(a)
		return nil
	}
	s.copies.release(a.task)
	drafts := filepath.Dir(a.run.Files.Path)
	ready, unblocked, err := s.finish(ctx, a.task, drafts, jobs.Stats{Device: device, Seconds: a.run.Seconds}, a.err)
	for _, t := range ready {
		s.copies.add(t)
	}
	waiting.add(ready, unblocked)
	// Files that are still in the draft folder could not be moved to their places.
	left, _ := os.ReadDir(drafts)
	if !jobs.HasResults(a.err) || len(left) >= len(a.task.names) {
		s.storeCheckpoint(a)
	} else {
		s.dropCheckpoint(a.task)
	}
	return errors.Join(err, os.RemoveAll(drafts))
}
