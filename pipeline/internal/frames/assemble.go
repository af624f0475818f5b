package frames

import (
	"image"
	"image/draw"
	"iter"

	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/mask"
	"github.com/reel/reel/pipeline/internal/timeline"
)

// Assembly turns decoded frames into those of a result.
type Assembly struct {
	Frames  int // of the result; any further decoded ones are dropped
	Framing Framing
	Overlay *image.RGBA // of an inpainted image, or nil

	// With a Splice, the result is the Source with the decoded frames put in.
	Splice *timeline.Splice
	Source Frames
	Grid   mask.Grid
	Timing models.Timing
	Deep   bool // the source's pixels keep 16 bits
}

// Run has decode give its frames in order, and gives emit those of the result.
func (a Assembly) Run(decode func(add func(draw.Image) error) error, emit func(index int, frame image.Image) error) error {
	if a.Splice != nil {
		return a.splice(decode, emit)
	}
	index := -1
	return decode(func(frame draw.Image) error {
		if index++; index >= a.Frames {
			return nil
		}
		return emit(index, a.Framing.Finish(frame, a.Overlay))
	})
}

// kept is a source's frame as one of the result.
func (a Assembly) kept(source image.Image) draw.Image {
	if !a.Deep || source.Bounds().Size() != a.Grid.Image {
		return Opaque(source, a.Grid.Image)
	}
	return overWhite(image.NewRGBA64(image.Rectangle{Max: a.Grid.Image}), source)
}

func (a Assembly) splice(decode func(add func(draw.Image) error) error, emit func(int, image.Image) error) error {
	s := a.Splice
	next, stop := iter.Pull2(a.Source)
	defer stop()
	done := 0
	// advance emits the next frame, which is the source's if decoded is nil.
	advance := func(decoded draw.Image) error {
		source, err, _ := next()
		if err != nil {
			return err
		}
		var frame image.Image
		switch {
		case decoded == nil:
			frame = a.kept(source)
		case s.Cells == nil:
			frame = a.Framing.Finish(decoded, nil)
		default:
			overlay, painted := a.kept(source), a.Framing.Finish(decoded, nil)
			ClearCells(overlay, a.Grid, s.Cells[a.Timing.LatentFrame(done-s.Offset)*a.Grid.Cells.X*a.Grid.Cells.Y:])
			draw.Draw(painted, painted.Bounds(), overlay, image.Point{}, draw.Over)
			frame = painted
		}
		done++
		return emit(done-1, frame)
	}
	copyUpTo := func(end int) (err error) {
		for err == nil && done < end {
			err = advance(nil)
		}
		return err
	}

	if err := copyUpTo(s.From); err != nil {
		return err
	}
	if s.HasVideo() {
		index := s.Offset - 1
		err := decode(func(frame draw.Image) error {
			if index++; index < s.From || index >= s.To {
				return nil
			}
			return advance(frame)
		})
		if err != nil {
			return err
		}
	}
	return copyUpTo(a.Frames)
}
