package pipeline

import (
	"context"
	"fmt"
	"image"
	"os"
)

// previewMark is a preview's stored text, by which a later job knows that it may replace the file.
const previewMark = "A preview by reel"

// PreviewFile gives a Request.OnPreview that keeps an image file up to date, and the file's path. For the path "" that is
// preview.png, or preview-2.png and so on if a file of that name is an input or no preview.
func (p *Pipeline) PreviewFile(ctx context.Context, request Request, path string) (save func(image.Image) error, _ string, _ error) {
	if err := ended(ctx); err != nil {
		return nil, "", err
	}
	j, err := p.resolve(request)
	if err != nil {
		return nil, "", err
	}
	inputs := p.inputsOf(j)
	if path == "" {
		path = "preview.png"
		for n := 2; !isFreeForPreview(path) || inputs.refuse(path) != nil; n++ {
			path = fmt.Sprintf("preview-%d.png", n)
		}
	}
	oneFrame := p.contents(&j.Request)
	oneFrame.Frames, oneFrame.Audio = 1, false
	if _, err := newOutputs(ctx, Files{Path: path}, oneFrame, inputs); err != nil {
		return nil, "", err
	}
	return func(preview image.Image) error {
		clip := Clip{Frames: []image.Image{preview}, FPS: 1, Parameters: previewMark, inputs: inputs}
		return clip.SaveContext(ctx, path)
	}, path, nil
}

func isFreeForPreview(path string) bool {
	if _, err := os.Lstat(path); err != nil {
		return true
	}
	settings, err := ReadStoredSettings(path)
	return err == nil && settings.Parameters == previewMark
}
