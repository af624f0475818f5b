package output

import (
	"context"
	"fmt"
	"image"
	"os"

	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/settings"
)

// previewMark is a preview's stored text, by which a later job knows that it may replace the file.
const previewMark = "A preview by reel"

// Preview is an image file that shows a job's result so far.
type Preview struct {
	Path      string
	protected Protected
}

// NewPreview checks that previews of a result can be written at a path. For the path "" it picks preview.png, or
// preview-2.png and so on if a file of that name is an input or no preview.
func NewPreview(ctx context.Context, path string, result media.Contents, protected Protected) (*Preview, error) {
	if path == "" {
		path = "preview.png"
		for n := 2; !isFreeForPreview(path) || protected.Check(path) != nil; n++ {
			path = fmt.Sprintf("preview-%d.png", n)
		}
	}
	oneFrame := media.Contents{Frames: 1, Width: result.Width, Height: result.Height, FPS: result.FPS}
	if _, err := Prepare(ctx, Files{Path: path}, oneFrame, protected); err != nil {
		return nil, err
	}
	return &Preview{path, protected}, nil
}

// Save replaces the preview's file.
func (p *Preview) Save(ctx context.Context, m image.Image) error {
	video := media.VideoOf([]image.Image{m}, 1, nil)
	video.Parameters = previewMark
	return Save(ctx, Files{Path: p.Path}, video, p.protected)
}

func isFreeForPreview(path string) bool {
	if _, err := os.Lstat(path); err != nil {
		return true
	}
	text, err := settings.Read(path)
	return err == nil && text == previewMark
}
