package server

import (
	"cmp"
	"context"
	"image"
	"path/filepath"

	"golang.org/x/image/draw"

	"github.com/reel/reel/pipeline"
)

// The small images in a job's folder.
const (
	previewFile     = "preview.jpeg"
	thumbnailFile   = "thumbnail.jpeg"
	spritesheetFile = "spritesheet.jpeg"

	thumbnailSide = 512 // at most
	spriteSide    = 256
	sprites       = 8
)

// thumbnails collects a result's middle frame, and a spritesheet of evenly spaced frames, as they are decoded.
type thumbnails struct {
	frames           int
	thumbnail, sheet *image.RGBA
}

func (t *thumbnails) add(index int, frame image.Image) {
	whole := frame.Bounds()
	count := min(sprites, t.frames)
	if index == t.frames/2 && t.thumbnail == nil {
		t.thumbnail = image.NewRGBA(shrunk(whole, thumbnailSide))
		draw.BiLinear.Scale(t.thumbnail, t.thumbnail.Rect, frame, whole, draw.Src, nil)
	}
	sprite := shrunk(whole, spriteSide)
	if t.sheet == nil {
		t.sheet = image.NewRGBA(image.Rect(0, 0, count*sprite.Dx(), sprite.Dy()))
	}
	for i := range count {
		if index == i*(t.frames-1)/max(count-1, 1) {
			draw.BiLinear.Scale(t.sheet, sprite.Add(image.Pt(i*sprite.Dx(), 0)), frame, whole, draw.Src, nil)
		}
	}
}

func shrunk(r image.Rectangle, side int) image.Rectangle {
	size := r.Size().Mul(side).Div(max(r.Dx(), r.Dy(), side))
	return image.Rect(0, 0, max(size.X, 1), max(size.Y, 1))
}

func (t *thumbnails) save(ctx context.Context, folder string) error {
	return cmp.Or(saveImage(ctx, t.thumbnail, folder, thumbnailFile), saveImage(ctx, t.sheet, folder, spritesheetFile))
}

func saveImage(ctx context.Context, frame image.Image, folder, name string) error {
	return (&pipeline.Clip{Frames: []image.Image{frame}, FPS: 1}).SaveContext(ctx, filepath.Join(folder, name))
}
