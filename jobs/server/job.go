package server

import (
	"cmp"
	"context"
	"image"
	"net/http"
	"path/filepath"
	"time"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/jobs/server/internal/store"
)

const (
	imageKind = store.ImageKind
	videoKind = store.VideoKind
)

// formats has the output formats of each kind on other programs' routes, the preferred one first.
var formats = map[string][]string{imageKind: {"png", "jpeg", "webp"}, videoKind: {"webm", "mp4", "webp", "avi"}}

// The states of a job, in sd-server's spelling.
const (
	queued     = "queued"
	generating = "generating"
	completed  = store.Completed
	failed     = store.Failed
	canceled   = "cancelled"
)

// job is what a client has asked for by any route, and what has become of it. The queue hands out copies.
type job struct {
	// A route's reader sets these.
	kind, format string
	preview      bool
	bySDAPI      bool
	options      jobs.Job
	inputs       []store.Input            // the uploads, which the options name by their files
	weights      map[string]store.Weights // the other files that the options may name
	folder       string

	// submit sets these.
	source   hosted.Source // of a stored job it has only the model's options
	request  jobs.Job      // what was asked for, as reel's own route takes it
	retry    store.Retry
	attended bool // its client waits for it, so it does not outlast the server
	preset   string
	size     image.Point
	frames   int
	fps      float64

	// The queue sets the rest.
	id                      string
	number                  int // counts up from 1
	status                  string
	awaitsWorker            bool     // it waits for a worker or a failed device, and clients see it as queued
	holdsUp                 bool     // the jobs after it, until it has ended or is sent to the workers
	position                int      // among the queued jobs, from 1
	secondsLeft             *float64 // an estimate, with the jobs ahead
	created, started, ended time.Time
	shape                   string // is the same for jobs that take the same time
	progress                progress
	latest                  image.Image        // its preview, while it runs
	seconds                 map[string]float64 // as jobs.Run has them
	files                   []string           // the paths of the results
	warning                 *string            // about the results
	stored                  []string           // the names of all its files, once its folder is among the results
	err                     error

	stop   context.CancelCauseFunc // set while it runs
	done   chan struct{}           // is closed when it ends
	expiry *time.Timer
}

func (j *job) drafts() string { return filepath.Join(j.folder, store.DraftFolder) }
func (j *job) output() string { return filepath.Join(j.drafts(), "result."+j.format) }
func (j *job) count() int     { return cmp.Or(j.options.Int("batch-count"), 1) }
func (j *job) pending() bool  { return j.status == queued || j.status == generating }

// paths has the files that the options may name, as jobs.Attached takes them.
func (j *job) paths() map[string]string {
	paths := map[string]string{}
	for name, file := range j.weights {
		paths[name] = file.Path
	}
	for _, in := range j.inputs {
		paths[in.File] = filepath.Join(j.folder, in.File)
	}
	return paths
}

// maxBytes is the size of the results without compression, which is how reel writes video when it has no ffmpeg.
func (j *job) maxBytes() uint64 {
	const bytesPerPixel = 3
	return uint64(j.size.X*j.size.Y) * bytesPerPixel * uint64(j.frames*j.count())
}

// failure is the job's "error" on other programs' routes. It is null unless the job has ended without a result.
func (j *job) failure() any {
	switch j.status {
	case canceled:
		return object{"code": canceled, "message": "the job was canceled"}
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
