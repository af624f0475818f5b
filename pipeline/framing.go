package pipeline

import (
	"cmp"
	"image"

	"golang.org/x/image/draw"

	"github.com/reel/reel/models"
)

// framing lets a result have its source's size where the model cannot work at that size. The source is scaled to
// content, and padded on the right and below to the model's size. Each decoded frame is cropped to content again, and
// scaled to output. With the zero value the result is the decoded frames.
type framing struct{ content, output image.Point }

// sizing remembers the sides of a request before and after Resolve, so that resolving it again gives the same framing.
type sizing struct{ asked, resolved image.Point }

// outputSize is the size of a resolved request's result.
func (p *Pipeline) outputSize(r *Request) models.Size {
	size := p.resultSize(r)
	if r.framing != (framing{}) {
		size.Width, size.Height = r.framing.output.X, r.framing.output.Y
	}
	return size
}

// storedSides are the Width and Height that make a resolved request's result again. Either may be 0.
func (r *Request) storedSides() image.Point {
	if r.framing != (framing{}) {
		return r.sizing.asked
	}
	return image.Pt(r.Width, r.Height)
}

// framingFor picks the sides that the model is asked for, and the framing, of a request that keeps its source's size.
// asked has 0 for a side that the request leaves open. ok is false for any other request.
func framingFor(j *job, asked, usual models.Size) (sides image.Point, f framing, ok bool) {
	sides = image.Pt(asked.Width, asked.Height)
	agrees := func(own image.Point) bool {
		return cmp.Or(sides.X, own.X) == own.X && cmp.Or(sides.Y, own.Y) == own.Y
	}
	switch {
	case j.Mask != nil:
		source := j.Image.Bounds().Size()
		if !agrees(source) {
			return sides, f, false
		}
		sides.X, sides.Y = shapedLike(source, asked, usual)
		return sides, framing{content: sides, output: source}, true
	case j.Continue != nil:
		scale := 1
		if j.Hires != nil {
			scale = 2 // a video model's upscaler has no other
		}
		own := even(j.Continue.Frames[0].Bounds().Size()).Div(scale)
		if agrees(own) {
			sides = own
		}
		output := even(sides.Mul(scale))
		return sides, framing{content: output, output: output}, sides.X > 0 && sides.Y > 0
	}
	return sides, f, false
}

// even rounds sides up to what video encoders take.
func even(sides image.Point) image.Point {
	return image.Pt(sides.X+sides.X%2, sides.Y+sides.Y%2)
}

// settleFraming drops a framing that changes nothing, and tells of any other. It needs the job's last size.
func (p *Pipeline) settleFraming(j *job) error {
	size := p.resultSize(&j.Request)
	whole := image.Pt(size.Width, size.Height)
	if j.framing == (framing{whole, whole}) {
		j.framing = framing{}
	}
	if j.framing != (framing{}) {
		j.noticef("the result is %dx%d; the model works at %dx%d", j.framing.output.X, j.framing.output.Y, whole.X, whole.Y)
	}
	return nil
}

// contentIn is the part of a phase's frames, of that size, that is not padding.
func (j *job) contentIn(size image.Point) image.Point {
	if j.framing == (framing{}) {
		return size
	}
	content, last := j.framing.content, j.last().size
	return image.Pt(max(content.X*size.X/last.Width, 1), max(content.Y*size.Y/last.Height, 1))
}

// padded extends pixels [from.Y, from.X, 3] to a larger size, by repeating their last column and row.
func padded(pixels []float32, from, to image.Point) []float32 {
	if from == to {
		return pixels
	}
	result := make([]float32, 0, 3*to.X*to.Y)
	for y := range to.Y {
		row := pixels[3*from.X*min(y, from.Y-1):][:3*from.X]
		result = append(result, row...)
		for range to.X - from.X {
			result = append(result, row[len(row)-3:]...)
		}
	}
	return result
}

// stretched is a part of an image at a size, without a crop: the pixels must line up again when it is scaled back.
func stretched(m image.Image, part image.Rectangle, size image.Point) *image.RGBA {
	result := image.NewRGBA(image.Rectangle{Max: size})
	if part.Size() == size {
		draw.Draw(result, result.Rect, m, part.Min, draw.Src)
	} else {
		draw.CatmullRom.Scale(result, result.Rect, m, part, draw.Src, nil)
	}
	return result
}

// finishFrame turns a decoded frame into one of the result.
func (l *Latents) finishFrame(frame *image.RGBA) *image.RGBA {
	if l.framing != (framing{}) {
		frame = stretched(frame, image.Rectangle{Max: l.framing.content}, l.framing.output)
	}
	if l.overlay != nil {
		draw.Draw(frame, frame.Rect, l.overlay, image.Point{}, draw.Over)
	}
	return frame
}
