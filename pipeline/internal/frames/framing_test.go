package frames

import (
	"image"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/media"
)

func TestPaddingRepeatsTheEdge(t *testing.T) {
	got := Pad([]float32{1, 2, 3, 4, 5, 6}, image.Pt(2, 1), image.Pt(3, 2))
	if want := slices.Repeat([]float32{1, 2, 3, 4, 5, 6, 4, 5, 6}, 2); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestHugePhotoIsShrunkForH264(t *testing.T) {
	photo := image.NewGray(image.Rect(0, 0, 4800, 2800))
	for i := range photo.Pix {
		photo.Pix[i] = uint8(i%4800*200/4800 + i/4800*50/2800)
	}
	shrunk := shrinkForH264(photo)
	if size := shrunk.Bounds().Size(); size.X*size.Y > shrunkH264Pixels {
		t.Error(size)
	}
	testgraph.Near(t, "the photo", media.Cover(shrunk, 25, 25), media.Cover(photo, 25, 25), 0.005)
}
