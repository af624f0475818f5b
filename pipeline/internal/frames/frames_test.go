package frames

import (
	"image"
	"image/color"
	"image/draw"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
)

func TestEdgesAreOpenCVs(t *testing.T) {
	read := func(name string) image.Image {
		return testenv.Must(media.Reader{MaxBytes: 1 << 30}.Image(t.Context(), "testdata/"+name))(t)
	}
	scene := read("scene.png")
	size := scene.Bounds().Size()
	got, want := media.Cover(Edges(scene, size), size.X, size.Y), media.Cover(read("edges.png"), size.X, size.Y)
	if !slices.Equal(got, want) || !slices.Contains(want, 1) {
		t.Error("the edges differ")
	}
}

func framesOf(images ...image.Image) Frames {
	return func(yield func(image.Image, error) bool) {
		for _, m := range images {
			if !yield(m, nil) {
				return
			}
		}
	}
}

func TestGatherStepsAfterTheSecondFrame(t *testing.T) {
	var images []image.Image
	for width := range Spanned(3, 4) {
		images = append(images, image.Rect(0, 0, width, 1))
	}
	got := testenv.Must(Gather(framesOf(images...), 3, 4, 1, func(m image.Image) []float32 { return []float32{float32(m.Bounds().Dx())} }))(t)
	if !slices.Equal(got, []float32{0, 1, 4, 7}) {
		t.Errorf("it takes the frames %v", got)
	}
}

// Each mask has a frame without a mark, then one with a mark in its second cell, and then ends.
func TestMaskVideosWithTransparency(t *testing.T) {
	filled := func(ground, mark color.Color) image.Image {
		m := image.NewNRGBA(image.Rect(0, 0, 16, 8))
		draw.Draw(m, m.Rect, image.NewUniform(ground), image.Point{}, draw.Src)
		m.Set(12, 4, mark)
		return m
	}
	photo := color.NRGBA{250, 240, 150, 255}
	for name, c := range map[string][2]color.Color{
		"white": {color.Black, color.White}, "strokes": {color.Transparent, color.White}, "hole": {photo, color.Transparent},
	} {
		grid := Framing{}.Grid(image.Pt(16, 8), image.Pt(2, 1))
		cells, _, err := MaskCells(framesOf(filled(c[0], c[0]), filled(c[0], c[1])), grid, 3, models.Timing{FrameStride: 8}.LatentFrame)
		if err != nil || !slices.Equal(cells, []float32{0, 0, 0, 1, 0, 1}) {
			t.Errorf("%s selects %v, with %v", name, cells, err)
		}
	}
}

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
