package pipeline

import (
	"image"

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
