// Package film makes one video or image of several files: shots one after the other, or results side by side. It decodes
// their frames only as they are asked for.
package film

import (
	"cmp"
	"context"
	"fmt"
	"image"
	"iter"
	"math"
	"strconv"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/settings"
)

const usualFPS = 24

// A jump in the waveform would click, so the audio fades out and in at a cut. A continuation's audio is crossfaded in
// ahead of the cut, since a model's audio can end some 30 ms before its frames do. These are in samples.
const (
	cutFade     = media.VideoRate / 200
	overlapLead = media.VideoRate / 10
	overlapFade = media.VideoRate / 50
)

// Shot has the fields of pipeline.Shot, which describes them.
type Shot struct {
	Path    string
	Overlap *int
	FPS     float64
}

// source is an open file, with the frames from skip on in use.
type source struct {
	*media.VideoFile
	path string
	fps  float64
	skip int
}

// open takes what the shot leaves open from the settings that are stored in its file.
func open(ctx context.Context, reader media.Reader, shot Shot) (source, error) {
	file, err := reader.Video(ctx, shot.Path)
	if err != nil {
		return source{}, input.Error(ctx, err)
	}
	text, _ := settings.Read(file.Files()[0]) // another program's file has none
	stored := settings.Parse(text).Flags
	storedFPS, _ := strconv.ParseFloat(stored.First("fps"), 64)
	storedOverlap, _ := strconv.Atoi(stored.First("continue-frames"))
	s := source{file, shot.Path, cmp.Or(file.FPS, shot.FPS, storedFPS, usualFPS), *cmp.Or(shot.Overlap, &storedOverlap)}
	if !(s.fps >= 0.01 && s.fps <= 1000) {
		return s, fault.Errorf(fault.ErrRequest, "%s: %v is no frame rate", s.path, s.fps)
	}
	if s.skip < 0 || s.skip >= file.Frames {
		return s, fault.Errorf(fault.ErrRequest, "%s has %d frames, so its overlap cannot be %d", s.path, file.Frames, s.skip)
	}
	return s, nil
}

// lengthAt is the number of the source's frames at another rate.
func (s source) lengthAt(fps float64) int {
	return max(int(math.Round(float64(s.Frames-s.skip)*fps/s.fps)), 1)
}

// shown gives count frames at a rate, each passed through fit. Frames are repeated or dropped, and the last is held.
func (s source) shown(ctx context.Context, fps float64, count int, fit func(image.Image) image.Image) iter.Seq2[image.Image, error] {
	return func(yield func(image.Image, error) bool) {
		length := s.Frames - s.skip
		wanted := func(given int) int { return min(int((float64(given)+0.5)*s.fps/fps), length-1) }
		index, given := 0, 0
		for frame, err := range s.ReadFrames(ctx, s.fps, s.skip, length) {
			if err != nil {
				yield(nil, input.Error(ctx, err))
				return
			}
			if wanted(given) == index {
				frame = fit(frame)
			}
			for ; given < count && wanted(given) == index; given++ {
				if !yield(frame, nil) {
					return
				}
			}
			index++
		}
	}
}

// Assembly is a video whose frames come from other files. Close it when it is saved.
type Assembly struct {
	media.Video
	Inputs  []string // the paths of those files
	Notices []string
	stops   []func()
}

// Close ends the decoding.
func (a *Assembly) Close() {
	for _, stop := range a.stops {
		stop()
	}
}

// pull gives the frames of a sequence, which must have as many as are asked for.
func (a *Assembly) pull(all iter.Seq2[image.Image, error]) func() (image.Image, error) {
	next, stop := iter.Pull2(all)
	a.stops = append(a.stops, stop)
	return func() (image.Image, error) {
		frame, err, _ := next()
		return frame, err
	}
}

// Join plays the shots in turn, at the size and rate of the first. With deep their frames are read in 16 bits.
func Join(ctx context.Context, reader media.Reader, shots []Shot, deep bool) (*Assembly, error) {
	a := &Assembly{}
	var sources []source
	for _, shot := range shots {
		s, err := open(ctx, reader, shot)
		if err != nil {
			return nil, err
		}
		s.Deep = deep
		sources = append(sources, s)
		a.Size, a.FPS = cmp.Or(a.Size, s.Size), cmp.Or(a.FPS, s.fps)
		a.Frames += s.lengthAt(a.FPS)
		a.Inputs = append(a.Inputs, s.Files()...)
		if s.Size != a.Size || math.Abs(s.fps/a.FPS-1) > 1e-4 {
			a.Notices = append(a.Notices, fmt.Sprintf("%s is %dx%d at %.5g fps, so it is fitted to the first shot's %dx%d at %.5g fps",
				s.path, s.Size.X, s.Size.Y, s.fps, a.Size.X, a.Size.Y, a.FPS))
		}
	}
	if err := a.joinAudio(ctx, reader, sources); err != nil {
		return nil, err
	}
	a.Next = a.pull(func(yield func(image.Image, error) bool) {
		for _, s := range sources {
			for frame, err := range s.shown(ctx, a.FPS, s.lengthAt(a.FPS), a.cover) {
				if !yield(frame, err) || err != nil {
					return
				}
			}
		}
	})
	return a, nil
}

// cover scales a frame to cover the film's size, and keeps its center.
func (a *Assembly) cover(frame image.Image) image.Image {
	bounds := frame.Bounds()
	if bounds.Size() == a.Size {
		return frame
	}
	part := image.Pt(min(bounds.Dx(), max(bounds.Dy()*a.Size.X/a.Size.Y, 1)), min(bounds.Dy(), max(bounds.Dx()*a.Size.Y/a.Size.X, 1)))
	corner := bounds.Min.Add(bounds.Size().Sub(part).Div(2))
	return frames.Stretch(frame, image.Rectangle{corner, corner.Add(part)}, a.Size)
}

// joinAudio starts each shot's audio at the sample of its first frame, so that no rounding adds up.
func (a *Assembly) joinAudio(ctx context.Context, reader media.Reader, sources []source) error {
	at := func(frame int, fps float64) int { return int(math.Round(float64(frame) / fps * media.VideoRate)) }
	var track []float32
	frame := 0
	for _, s := range sources {
		start := at(frame, a.FPS)
		frame += s.lengthAt(a.FPS)
		own, err := s.ReadAudio(ctx, reader.MaxBytes, float64(s.Frames)/s.fps)
		if err != nil {
			return input.Error(ctx, err)
		}
		if own != nil && track == nil {
			track = make([]float32, 2*at(a.Frames, a.FPS))
			a.Audio = &media.Audio{Rate: media.VideoRate, Channels: 2, Samples: track}
		}
		if track == nil {
			continue
		}
		skipped, end := at(s.skip, s.fps), at(frame, a.FPS)
		samples := make([]float32, 2*(skipped+end-start)) // silent where the shot has no audio
		if own != nil {
			copy(samples, own.ForVideo().Samples)
		}
		copy(track[2*start:], samples[2*skipped:])
		if own != nil && skipped > 0 {
			crossfade(track[:2*start], samples[:2*skipped])
		} else {
			fadeAround(track[:2*start], track[2*start:2*end])
		}
	}
	return nil
}

// crossfade hands the end of the stereo samples before a cut over to the end of the next shot's overlap.
func crossfade(before, overlap []float32) {
	lead := min(overlapLead, len(before)/2, len(overlap)/4)
	before, overlap = before[len(before)-2*lead:], overlap[len(overlap)-2*lead:]
	for i := range before {
		rising := min((float32(i/2)+0.5)/float32(min(overlapFade, lead)), 1)
		before[i] += rising * (overlap[i] - before[i])
	}
}

// fadeAround fades the stereo samples before a cut out, and those after it in.
func fadeAround(before, after []float32) {
	n := min(cutFade, len(before)/2, len(after)/2)
	for i := range 2 * n {
		rising := (float32(i/2) + 0.5) / float32(n)
		before[len(before)-1-i] *= rising
		after[i] *= rising
	}
}
