package server

import (
	"cmp"
	"context"
	"image"
	"net/http"
	"path/filepath"
	"time"

	"github.com/reel/reel/jobs"
)

// The kinds of job, by sd-server's names.
const (
	imageKind = "img_gen"
	videoKind = "vid_gen"
)

// formats has the output formats of each kind, the preferred one first.
var formats = map[string][]string{imageKind: {"png", "jpeg", "webp"}, videoKind: {"webm", "mp4", "webp", "avi"}}

// The states of a job, in sd-server's spelling.
const (
	queued     = "queued"
	generating = "generating"
	completed  = "completed"
	failed     = "failed"
	canceled   = "cancelled"
)

// job is what a client has asked for by any route, and what has become of it. The queue hands out copies.
type job struct {
	// A route sets these.
	kind, format string
	preview      bool
	options      jobs.Job
	inputs       map[string]string // the files that the options may name, as jobs.Attached takes them
	folder       string

	// server.check sets these.
	model, preset string
	size          image.Point
	frames        int
	fps           float64

	// The queue sets the rest.
	id                      string
	number                  int // counts up from 1
	status                  string
	position                int // among the queued jobs, from 1
	created, started, ended time.Time
	progress                progress
	files                   []string // the paths of the results
	warning                 *string  // about the results
	stored                  []string // the names of all its files, once its folder is in the store
	err                     error

	stop   context.CancelFunc // set while it runs
	done   chan struct{}      // is closed when it ends
	expiry *time.Timer
}

func (j *job) output() string { return filepath.Join(j.folder, "result."+j.format) }
func (j *job) count() int     { return cmp.Or(j.options.Int("batch-count"), 1) }
func (j *job) pending() bool  { return j.status == queued || j.status == generating }

// maxBytes is the size of the results without compression, which is how reel writes video when it has no ffmpeg.
func (j *job) maxBytes() uint64 {
	const bytesPerPixel = 3
	return uint64(j.size.X*j.size.Y) * bytesPerPixel * uint64(j.frames*j.count())
}

// failure is the job's "error" in a response. It is null unless the job has ended without a result.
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
