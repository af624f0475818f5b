package jobs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/pipeline"
)

const (
	maxGroup      = 16       // jobs whose prompts are encoded in one load of the text encoder
	encodingBytes = 48 << 20 // of a job's two prompts, at most
)

// line is the tasks that wait for a device of this machine.
type line struct {
	mutex   sync.Mutex
	tasks   []*task
	devices int // that still take tasks
	group   int
	capped  bool // the host's memory is, and a job's plan counts only its own decoded inputs
}

// take gives smaller groups towards the end if there are several devices, so that they finish together, and
// where the copies of many large inputs would be needed at once.
func (l *line) take() []*task {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	n := min(l.group, (len(l.tasks)+2*l.devices-2)/(2*l.devices-1))
	inputs := map[string]input{}
	for i, t := range l.tasks[:n] {
		maps.Copy(inputs, t.inputs)
		if len(t.inputs) > 0 && i > 0 && bytesOf(inputs) > bytesOf(l.tasks[0].inputs)+copyAheadBytes {
			n = i
			break
		}
		if l.capped && t.readsMedia() {
			n = max(i, 1) // so it is alone in its group
			break
		}
	}
	group := l.tasks[:n]
	if l.tasks = l.tasks[n:]; n == 0 {
		l.devices--
	}
	return group
}

func (t *task) readsMedia() bool {
	return slices.ContainsFunc([]string{"init-img", "end-img", "keyframe", "mask", "audio", "continue"}, t.job.Has)
}

// giveBack has other devices do some tasks, unless none is left.
func (l *line) giveBack(tasks []*task) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.devices == 1 {
		return false
	}
	l.tasks, l.devices = slices.Concat(tasks, l.tasks), l.devices-1
	return true
}

func (r *run) runHere(ctx context.Context) error {
	r.copies = newCopies(ctx, filepath.Join(r.folder.work, "inputs"), r.pending)
	waiting := &line{tasks: r.pending, devices: len(r.pipelines), group: maxGroup, capped: r.Config.MaxRAM > 0}
	if limit := r.Config.MaxRAM; limit > 0 { // of which the prompts get a sixteenth
		waiting.group = min(max(int(limit/16/encodingBytes)/len(r.pipelines), 1), maxGroup)
	}
	devices, ctx := errgroup.WithContext(ctx)
	for _, p := range r.pipelines {
		devices.Go(func() error { return r.runOn(ctx, p, waiting) })
	}
	return devices.Wait()
}

// runOn keeps a device busy: each job is saved while the next one runs.
func (r *run) runOn(ctx context.Context, p *pipeline.Pipeline, waiting *line) error {
	saving, ctx := errgroup.WithContext(ctx)
	saving.SetLimit(1)
	for group := waiting.take(); len(group) > 0; group = waiting.take() {
		for i, a := range r.encodeTogether(ctx, p, group) {
			t := group[i]
			drafts, err := os.MkdirTemp(r.folder.work, "")
			if err != nil {
				return errors.Join(outputError{err}, saving.Wait())
			}
			a.path = filepath.Join(drafts, path.Base(t.output))
			r.restoreSampling(t, a)
			a.render(ctx, p, r.Config.MaxRAM == 0)
			if errors.Is(a.err, pipeline.ErrDevice) && ctx.Err() == nil {
				r.keepSampling(t, a) // before another device looks for it
				if waiting.giveBack(group[i:]) {
					r.Config.Notice(fmt.Sprintf("the other devices take over the jobs of %s: %v", p.Device().Name, a.err))
					return saving.Wait()
				}
			}
			saving.Go(func() error { return r.conclude(ctx, t, a, p.Device().Name) })
			if ctx.Err() != nil {
				return saving.Wait()
			}
		}
	}
	return saving.Wait()
}

// conclude saves and records what an attempt has made. A task that was interrupted stays pending.
func (r *run) conclude(ctx context.Context, t *task, a *attempt, device string) error {
	graceful, cancel := withGrace(ctx)
	defer cancel()
	a.save(graceful)
	if a.err != nil && ctx.Err() != nil {
		r.keepSampling(t, a)
		return nil //nolint:nilerr // the batch reports the interruption
	}
	r.copies.release(t)
	failure, drafts := a.err, filepath.Dir(a.path)
	if failure == nil && a.silent {
		failure = errSilent
	}
	err := r.settle(t, drafts, Effort{Device: device, Seconds: a.seconds}, failure)
	// Files that are still drafts could not be given their names.
	left, _ := os.ReadDir(drafts)
	if a.err != nil || len(left) >= len(t.names) {
		r.keepSampling(t, a)
	} else {
		r.dropCheckpoint(t)
	}
	return errors.Join(err, os.RemoveAll(drafts))
}

// encodeTogether reads the tasks' inputs and runs the text stage for all of them.
func (r *run) encodeTogether(ctx context.Context, p *pipeline.Pipeline, tasks []*task) (all []*attempt) {
	began := time.Now()
	var sound []*attempt
	var requests []pipeline.Request
	for _, t := range tasks {
		a := &attempt{job: t.job}
		if a.request, a.err = r.copies.request(ctx, t, r.maxRAM()); a.err == nil {
			a.request.Progress = func(at pipeline.Progress) { r.Progress(t.output, at) }
			a.request, a.err = p.ResolveFor(ctx, a.request, filepath.Join(r.folder.work, path.Base(t.output)))
		}
		if all = append(all, a); a.err == nil {
			sound, requests = append(sound, a), append(requests, a.request)
		}
	}
	encodings, err := p.EncodePrompts(ctx, requests)
	if err != nil && ctx.Err() == nil { // each job then finds out whether it was the cause
		r.Config.Notice(fmt.Sprintf("some prompts are encoded one by one, because together they failed: %v", err))
	}
	for i, encoding := range encodings {
		sound[i].request.Encoding, sound[i].text = encoding, time.Since(began)/time.Duration(len(encodings))
	}
	return all
}
