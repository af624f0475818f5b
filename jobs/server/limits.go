package server

import (
	"cmp"
	"image"
	"math"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// resultSize is exact for a resolved video. An image's hires stage may round it up by a few pixels.
func resultSize(r *pipeline.Request) image.Point {
	scale := 1.0
	if r.Hires != nil {
		scale = cmp.Or(r.Hires.Scale, 1)
	}
	side := func(n int) int { return int(min(max(math.Round(float64(n)*scale), 0), math.MaxInt32)) }
	return image.Pt(side(r.Width), side(r.Height))
}

func (l Limits) check(r *pipeline.Request, count int) error {
	steps := r.Steps + r.HighNoise.Steps // Resolve sets it from Sigmas
	if h := r.Hires; h != nil {
		steps = max(steps, h.Steps, len(h.Sigmas)-1)
	}
	size := resultSize(r)
	switch {
	case size.X*size.Y > l.Pixels:
		return jobs.Refusef("the size %dx%d is over the server's limit of %d pixels (--max-pixels)", size.X, size.Y, l.Pixels)
	case r.Frames > l.Frames:
		return jobs.Refusef("%d frames are over the server's limit of %d (--max-frames)", r.Frames, l.Frames)
	case steps > l.Steps:
		return jobs.Refusef("%d steps are over the server's limit of %d (--max-steps)", steps, l.Steps)
	case count < 1 || count > l.Count:
		return jobs.Refusef("%d images are asked for; the server makes 1 to %d in a job (--max-count)", count, l.Count)
	}
	return nil
}
