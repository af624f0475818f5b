package server

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"math"
	"net/http"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// Limits bounds what clients can ask for. What is 0 comes from DefaultLimits.
type Limits struct {
	Pixels  int // of one frame of a result
	Frames  int
	Steps   int // of each stage
	Count   int // results of one job
	Queue   int // jobs that wait or run
	Keep    int // results in the folder
	KeepFor time.Duration
}

// DefaultLimits are those of reel serve. They keep all results forever.
func DefaultLimits() Limits {
	return Limits{Pixels: 2048 * 2048, Frames: 481, Steps: 100, Count: 10, Queue: 64}
}

func (l *Limits) complete() error {
	if min(l.Pixels, l.Frames, l.Steps, l.Count, l.Queue, l.Keep) < 0 || l.KeepFor < 0 {
		return jobs.Refusef("a limit is negative; use 0 for its default")
	}
	usual := DefaultLimits()
	l.Pixels = cmp.Or(l.Pixels, usual.Pixels)
	l.Frames = cmp.Or(l.Frames, usual.Frames)
	l.Steps = cmp.Or(l.Steps, usual.Steps)
	l.Count = cmp.Or(l.Count, usual.Count)
	l.Queue = cmp.Or(l.Queue, usual.Queue)
	return nil
}

// overLimit is a refusal that names the option at fault apart from its message.
func overLimit(option, format string, args ...any) error {
	return &refusal{http.StatusBadRequest, option, fmt.Sprintf(format, args...)}
}

// workingSize is that of the last stage: exact for a resolved video, while an image's may be rounded up by a few pixels.
func workingSize(r *pipeline.Request) image.Point {
	scale := 1.0
	if r.Hires != nil {
		scale = cmp.Or(r.Hires.Scale, 1)
	}
	side := func(n int) int { return int(min(max(math.Round(float64(n)*scale), 0), math.MaxInt32)) }
	return image.Pt(side(r.Width), side(r.Height))
}

func (l Limits) checkSize(option string, size image.Point) error {
	if size.X*size.Y > l.Pixels {
		return overLimit(option, "the size %dx%d is over the server's limit of %d pixels (--max-pixels)", size.X, size.Y, l.Pixels)
	}
	return nil
}

func (l Limits) check(r *pipeline.Request, count int) error {
	sizeOption, lengthOption, stepsOption := "width", "video-frames", "steps"
	steps := r.Steps + r.HighNoise.Steps // Resolve sets it from Sigmas
	if h := r.Hires; h != nil && max(h.Steps, len(h.Sigmas)-1) > steps {
		steps, stepsOption = max(h.Steps, len(h.Sigmas)-1), "hires-steps"
	}
	if r.Hires != nil && l.checkSize("", image.Pt(r.Width, r.Height)) == nil {
		sizeOption = "hires"
	}
	frames := r.Frames
	if r.Duration > 0 {
		frames, lengthOption = max(frames, int(min(r.Duration*max(r.FPS, 1), math.MaxInt32))), "duration"
	}
	if err := l.checkSize(sizeOption, workingSize(r)); err != nil {
		return err
	}
	switch {
	case frames > l.Frames:
		return overLimit(lengthOption, "%d frames are over the server's limit of %d (--max-frames)", frames, l.Frames)
	case steps > l.Steps:
		return overLimit(stepsOption, "%d steps are over the server's limit of %d (--max-steps)", steps, l.Steps)
	case count < 1 || count > l.Count:
		return overLimit("batch-count", "%d results are asked for; the server makes 1 to %d in a job (--max-count)", count, l.Count)
	}
	return nil
}

// reservedBytes stay free, for the system and for a running job.
const reservedBytes = 256 << 20

// freeBytes is a variable so that tests can fill the disk.
var freeBytes = func(path string) (uint64, error) {
	usage, err := disk.Usage(path)
	if err == nil && usage.Total == 0 {
		err = errors.ErrUnsupported
	}
	if err != nil {
		return 0, err
	}
	return usage.Free, nil
}

// checkRoom refuses work that may write that many bytes, if the disk is nearly full.
func (s *server) checkRoom(bytes uint64) error {
	free, err := freeBytes(s.store.WorkFolder())
	if err != nil || free >= bytes+reservedBytes {
		return nil //nolint:nilerr // some network file systems do not report their size
	}
	return refuse(http.StatusInsufficientStorage, "the server's disk is nearly full, with %d MiB free where this needs %d; delete some results, or make room",
		free>>20, (bytes+reservedBytes)>>20)
}
