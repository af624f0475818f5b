package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/jpeg"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// A worker reports on a job that asks for it under these, and its jobID. Nothing of it is stored.
const (
	progressSubjects = "reel.progress." // the body is a progressMessage
	previewSubjects  = "reel.previews." // the body is a JPEG

	progressInterval = 250 * time.Millisecond // between reports that end no step
	withdrawTimeout  = 5 * time.Second
)

type progressMessage struct {
	Stage    pipeline.Stage `json:"stage"`
	Loading  bool           `json:"loading,omitempty"`
	Fraction float64        `json:"fraction"`
	Step     int            `json:"step,omitempty"`
	Steps    int            `json:"steps,omitempty"`
}

// Fleet is the jobs.Remote of the workers on one server. Each job is a batch of its own.
type Fleet struct {
	server Server
	roster *connection

	mutex   sync.Mutex
	byModel map[string]*connection

	hashing sync.Mutex
	hashed  map[string]hashedFile // by path
}

type hashedFile struct {
	jobs.Input
	info os.FileInfo
}

// Open connects, and creates the streams if the server lacks them. notice may be called from several goroutines at once.
func (server Server) Open(ctx context.Context, notice func(string)) (*Fleet, error) {
	roster, err := connectTo(ctx, server, "", modelInfo{}, notice)
	if err != nil {
		return nil, err
	}
	return &Fleet{server: server, roster: roster, byModel: map[string]*connection{}, hashed: map[string]hashedFile{}}, nil
}

// Close must come after the last Generate.
func (f *Fleet) Close() {
	f.roster.close()
	for _, c := range f.byModel {
		c.close()
	}
}

// IsConnected is false while the server is away.
func (f *Fleet) IsConnected() bool { return f.roster.client.IsConnected() }

// Models gives a model's ID as its option "model", which Headers takes.
func (f *Fleet) Models(ctx context.Context) (map[string]jobs.Job, error) {
	workers, err := f.roster.workers(ctx)
	models := map[string]jobs.Job{}
	for _, worker := range workers {
		name := worker.Names[0]
		if other, taken := models[name]; taken && other.Text("model") != worker.Model {
			name = fmt.Sprintf("%s (%s)", name, worker.Model)
		}
		if jobs.IsFileName(worker.Model) {
			models[name] = jobs.Job{
				"model": {worker.Model}, "precision": {string(worker.Precision)},
				"int8-attention": {fmt.Sprint(worker.Int8Attention)}, "taesd-preview-only": {fmt.Sprint(worker.TinyVAEForPreviews)},
			}
		}
	}
	return models, err
}

func (f *Fleet) connectionFor(ctx context.Context, run jobs.RemoteRun) (*connection, error) {
	model, err := jobs.ModelID(ctx, run.Pipeline, run.Config)
	if err != nil {
		return nil, err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for f.byModel[model] == nil {
		run.Config.Notice = f.roster.notice
		c, err := connect(ctx, f.server, run.Pipeline, run.Config)
		switch {
		case err == nil:
			f.byModel[model] = c
		case !f.roster.client.IsReconnecting():
			return nil, err
		case pause(ctx, time.Second) != nil: // an accepted job waits for the server
			return nil, ctx.Err()
		}
	}
	return f.byModel[model], nil
}

// hash remembers large files, which are LoRAs that many jobs use.
func (f *Fleet) hash(path string) (jobs.Input, error) {
	const large, mostFiles = 16 << 20, 1024
	info, err := os.Stat(path)
	if err != nil || info.Size() < large {
		return jobs.HashInput(path)
	}
	f.hashing.Lock()
	defer f.hashing.Unlock()
	if old := f.hashed[path]; os.SameFile(old.info, info) && old.info.Size() == info.Size() && old.info.ModTime().Equal(info.ModTime()) {
		return old.Input, nil
	}
	if len(f.hashed) >= mostFiles {
		clear(f.hashed)
	}
	in, err := jobs.HashInput(path)
	if err == nil {
		f.hashed[path] = hashedFile{in, info}
	}
	return in, err
}

// Generate waits for a worker without limit.
func (f *Fleet) Generate(ctx context.Context, run jobs.RemoteRun) error {
	task, err := run.Task(f.hash)
	if err != nil {
		return err
	}
	c, err := f.connectionFor(ctx, run)
	if err != nil {
		return err
	}
	batch := jobs.Digest(run.ID)
	stop, err := c.watch(jobID(batch, task.ID), run.Request)
	if err != nil {
		return err
	}
	defer stop()
	var outcome error
	ended := false
	s := newSubmitter(c, jobs.Submission{
		Batch: batch, Tasks: []*jobs.Task{task}, Scratch: filepath.Dir(run.Files.Path),
		Finish: func(_ *jobs.Task, drafts string, stats jobs.Stats, err error) ([]*jobs.Task, error) {
			run.Seconds, outcome, ended = stats.Seconds, err, true
			if !jobs.HasResults(outcome) {
				return nil, nil
			}
			return nil, takeResults(run.Run, drafts)
		},
	})
	s.watched, s.previewed = run.Request.Progress != nil, run.Request.OnPreview != nil
	s.sent = run.Sent
	err = s.run(ctx)
	resumes := run.Lasting && ctx.Err() != nil && !errors.Is(context.Cause(ctx), jobs.ErrCanceled)
	if err != nil && (ended || !resumes) { // a submitter that waits for nothing clears its batch from the server
		withdrawing, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
		defer cancel()
		_ = newSubmitter(c, jobs.Submission{Batch: batch}).run(withdrawing) // what is left expires
	}
	if ended && (!jobs.HasResults(outcome) || run.Saved != nil) {
		return outcome
	}
	return err
}

// takeResults leaves out the WAV of a format without audio.
func takeResults(run *jobs.Run, drafts string) error {
	for _, path := range run.ResultPaths() {
		if err := os.Rename(filepath.Join(drafts, filepath.Base(path)), path); err != nil {
			return fault.Errorf(fault.ErrOutput, "%w", err)
		}
	}
	run.Saved = run.ResultPaths()
	return nil
}

// watch passes a worker's reports to the request's callbacks, until stop.
func (c *connection) watch(id string, request pipeline.Request) (stop func(), _ error) {
	const largestSide = 8192
	progress, err := c.client.Subscribe(progressSubjects+id, func(m *nats.Msg) {
		var report progressMessage
		if json.Unmarshal(m.Data, &report) == nil && request.Progress != nil {
			request.Progress(pipeline.Progress(report))
		}
	})
	if err != nil {
		return nil, err
	}
	previews, err := c.client.Subscribe(previewSubjects+id, func(m *nats.Msg) {
		if size, err := jpeg.DecodeConfig(bytes.NewReader(m.Data)); err != nil || max(size.Width, size.Height) > largestSide || request.OnPreview == nil {
			return
		}
		if preview, err := jpeg.Decode(bytes.NewReader(m.Data)); err == nil {
			_ = request.OnPreview(preview) // it cannot stop a job on another machine
		}
	})
	return func() { _, _ = progress.Unsubscribe(), previews.Unsubscribe() }, err // they go with the connection anyway
}

// addCallbacks reports a job's progress here, and to a submitter that has asked for it. A report that is lost is not missed.
func (w *deviceWorker) addCallbacks(d *delivery, message jobMessage) {
	id := jobID(d.batch, d.task)
	var last pipeline.Progress
	var sent time.Time
	d.run.Request.Progress = func(now pipeline.Progress) {
		w.change(func() { w.state.Stage, w.state.Fraction = string(now.Stage), now.Fraction })
		w.Progress(d.output, now)
		if message.Watch && (now.Stage != last.Stage || now.Step != last.Step || now.Fraction == 1 || time.Since(sent) > progressInterval) {
			report, _ := json.Marshal(progressMessage(now))
			_ = w.client.Publish(progressSubjects+id, report)
			last, sent = now, time.Now()
		}
	}
	if message.Preview {
		d.run.Request.OnPreview = func(preview image.Image) error {
			var file bytes.Buffer
			if jpeg.Encode(&file, preview, nil) == nil {
				_ = w.client.Publish(previewSubjects+id, file.Bytes())
			}
			return nil
		}
	}
}
