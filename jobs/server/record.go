package server

import (
	"fmt"
	"image"
	"net/http"
	"path/filepath"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/jobs/server/internal/store"
)

// This file turns a job into its stored forms, and back.

func (j *job) summary() store.Summary {
	return store.Summary{
		ID: j.id, Kind: j.kind, Model: j.source.Name, Preset: j.preset, Prompt: j.options.Text("prompt"), Seed: j.options.Int("seed"),
		Format: j.format, Width: j.size.X, Height: j.size.Y, Frames: j.frames, FPS: j.fps, Created: j.created.UTC(),
		Request: j.request, Inputs: j.inputs, Retry: j.retry,
	}
}

func summarizedJob(s store.Summary, folder string) job {
	j := job{
		id: s.ID, kind: s.Kind, source: hosted.Source{Name: s.Model}, preset: s.Preset,
		options: jobs.Job{"prompt": {s.Prompt}, "seed": {fmt.Sprint(s.Seed)}},
		format:  s.Format, size: image.Pt(s.Width, s.Height), frames: s.Frames, fps: s.FPS, created: s.Created,
		request: s.Request, inputs: s.Inputs, retry: s.Retry, folder: folder,
	}
	if j.request == nil { // the first release stored none
		j.request = jobs.Job{"model": {s.Model}, "format": {s.Format}}.Over(j.options)
	}
	return j
}

func (j *job) asRequest() store.Request {
	return store.Request{Summary: j.summary(), ModelOptions: j.source.ModelOptions(), Options: j.options, Weights: j.weights, Preview: j.preview}
}

// acceptedJob runs with the model and the defaults that it was accepted with, whatever this server's are.
func acceptedJob(r store.Request, folder string) job {
	j := summarizedJob(r.Summary, folder)
	j.status = queued
	j.source.Options = r.ModelOptions
	j.options = r.Options
	j.weights = r.Weights
	j.preview = r.Preview
	return j
}

func (j *job) asRecord() store.Record {
	r := store.Record{Summary: j.summary(), Status: j.status, Warning: j.warning, Started: j.started.UTC(), Ended: j.ended.UTC(), Results: []string{}}
	if j.err != nil {
		r.Error = refusalOf(j.err).message
	}
	for _, path := range j.files {
		r.Results = append(r.Results, filepath.Base(path))
	}
	return r
}

func endedJob(r store.Record, folder string) job {
	j := summarizedJob(r.Summary, folder)
	j.status = r.Status
	j.warning = r.Warning
	j.stored = r.Files
	j.started, j.ended = r.Started, r.Ended
	if r.Status == failed {
		j.err = refuse(http.StatusInternalServerError, "%s", r.Error)
		return j
	}
	j.progress.Percent = 100
	for _, name := range r.Results {
		j.files = append(j.files, filepath.Join(folder, name))
	}
	return j
}
