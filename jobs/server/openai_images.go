package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"net/http"
	"os"
	"slices"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func (s *server) generateImages(w http.ResponseWriter, r *http.Request) error {
	return s.makeImages(w, r, func(*reader) {})
}

func (s *server) editImage(w http.ResponseWriter, r *http.Request) error {
	return s.makeImages(w, r, s.readEditImages)
}

// readEditImages passes all images to an editing model as references. Any other model starts from the only one, as in
// img2img. A mask applies to the first image, as at OpenAI.
func (s *server) readEditImages(r *reader) {
	r.moveImage("mask", "mask")
	r.moveImage("mask.image_url", "mask")
	hasMask := r.options.Has("mask")
	if hasMask && r.err == nil {
		r.err = whitenTransparent(r.pathOf("mask"))
	}

	var images []string
	if r.has("image") {
		images = append(images, "image")
	}
	images = slices.Concat(images, r.imageParams("image.%d"), r.imageParams("images.%d.image_url"))
	r.move("preset", "preset")
	takesReferences := r.takes("ref-image") && (len(images) > 1 || presetEdits(r))
	if len(images) > 1 && !takesReferences {
		r.fail(badParam("image", "is given several times; this server's model takes no reference images, so send one"))
		return
	}
	for i, param := range images {
		switch {
		case !takesReferences:
			r.moveImage(param, "init-img")
		case i == 0 && hasMask:
			r.moveImage(param, "ref-image", "init-img")
		default:
			r.moveImage(param, "ref-image")
		}
	}
	if !r.options.Has("init-img") && !r.options.Has("ref-image") && !r.has("images.0.file_id") {
		r.fail(badParam("image", "is missing; send the image to edit"))
	}
}

// presetEdits is false if the model may be an editing one, but the job's preset takes no references. Any other refusal
// is left for the job.
func presetEdits(r *reader) bool {
	asked := jobs.Job{}
	if r.options.Has("preset") {
		asked["preset"] = r.options["preset"]
	}
	request, err := r.model.Resolve(context.Background(), asked) // it reads no input, and so takes no time
	if err != nil {
		return true
	}
	request.References = []image.Image{image.NewGray(image.Rect(0, 0, 64, 64))}
	request.Notice = func(string) {}
	_, err = r.model.Pipeline.Resolve(request)
	return !errors.Is(err, pipeline.ErrRequest)
}

// whitenTransparent turns OpenAI's mask, which is transparent where to inpaint, into one that is white there.
func whitenTransparent(path string) error {
	isTransparent := func(c color.Color) bool {
		_, _, _, alpha := c.RGBA()
		return alpha < 0x8000
	}
	return rewriteMask(path, "has no transparent pixels; make it transparent where the image is to change",
		func(image.Image) func(color.Color) bool { return isTransparent })
}

// rewriteMask makes an upload white where its rule selects a pixel, and black elsewhere. ifEmpty refuses one without any.
func rewriteMask(path, ifEmpty string, ruleFor func(image.Image) func(color.Color) bool) error {
	upload, err := pipeline.ReadPicture(path)
	if err != nil {
		return err
	}
	selects := ruleFor(upload)
	mask := image.NewGray(upload.Bounds())
	for y := mask.Rect.Min.Y; y < mask.Rect.Max.Y; y++ {
		for x := mask.Rect.Min.X; x < mask.Rect.Max.X; x++ {
			if selects(upload.At(x, y)) {
				mask.SetGray(x, y, color.Gray{Y: 255})
			}
		}
	}
	if !slices.Contains(mask.Pix, 255) {
		return badParam("mask", "%s", ifEmpty)
	}
	var file bytes.Buffer
	if err := png.Encode(&file, mask); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o600)
}

// makeImages responds when the job has ended. A client that hangs up before that cancels it.
func (s *server) makeImages(w http.ResponseWriter, request *http.Request, readImages func(*reader)) error {
	j, err := s.submitAndWait(request, order{kind: imageKind, model: s.modelIfOffered(request), read: func(r *reader) {
		readImages(r)
		r.move("n", "batch-count")
		r.moveFormat("png")
		for param, neutral := range map[string][]string{
			"response_format": {"b64_json"}, "background": {"auto", "opaque"}, "moderation": {"auto", "low"},
			"stream": {"false"}, "partial_images": {"0"}, "store": {"false"},
			// These only tune a result, in ways that reel's models do not have.
			"quality": {"auto", "standard", "hd", "low", "medium", "high"}, "style": {"vivid", "natural"}, "input_fidelity": {"low", "high"},
		} {
			r.ignoreIf(param, neutral...)
		}
		s.readCommon(r)
		r.readExtraArgs()
	}})
	if err != nil {
		return err
	}
	return send(w, http.StatusOK, object{
		"created": j.ended.Unix(), "model": j.source.Name, "preset": j.preset, "output_format": j.format, "size": fmt.Sprintf("%dx%d", j.size.X, j.size.Y),
		"data": slices.Repeat([]object{{"b64_json": fileContents}}, len(j.files)),
	}, j.files...)
}
