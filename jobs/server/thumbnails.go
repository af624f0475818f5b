package server

import (
	"bytes"
	"cmp"
	"fmt"
	"image"
	"image/jpeg"
	"net/http"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/image/draw"
)

// The small images of a job's first result. Those of the next are thumbnail_1.jpeg and so on.
const (
	thumbnailFile   = "thumbnail.jpeg"
	spritesheetFile = "spritesheet.jpeg"

	thumbnailSide = 512 // at most
	spriteSide    = 256
	sprites       = 8
)

func thumbnailOf(name string, result int) string {
	if result == 0 {
		return name
	}
	return fmt.Sprintf("%s_%d.jpeg", name[:len(name)-len(".jpeg")], result)
}

// thumbnails collects each result's middle frame, and a spritesheet of evenly spaced frames, as they are decoded.
type thumbnails struct {
	folder           string
	frames           int
	result           int // the one whose frames are arriving
	thumbnail, sheet *image.RGBA
	scaling          sync.WaitGroup // each takes some milliseconds, for which the decoder need not wait
	err              error
}

func (t *thumbnails) add(index int, frame image.Image) {
	if index == 0 {
		_ = t.finish() // it keeps the error
	}
	whole := frame.Bounds()
	count := min(sprites, t.frames)
	if index == t.frames/2 {
		t.scaling.Go(func() { t.thumbnail = shrink(frame, thumbnailSide) })
	}
	sprite := shrunk(whole, spriteSide)
	if t.sheet == nil {
		t.sheet = image.NewRGBA(image.Rect(0, 0, count*sprite.Dx(), sprite.Dy()))
	}
	for i := range count {
		if index == i*(t.frames-1)/max(count-1, 1) {
			t.scaling.Go(func() {
				draw.BiLinear.Scale(t.sheet, sprite.Add(image.Pt(i*sprite.Dx(), 0)), frame, whole, draw.Src, nil)
			})
		}
	}
}

// finish saves the images of the result so far, and returns the first error of all results.
func (t *thumbnails) finish() error {
	t.scaling.Wait()
	if t.thumbnail != nil {
		for name, m := range map[string]image.Image{thumbnailFile: t.thumbnail, spritesheetFile: t.sheet} {
			t.err = cmp.Or(t.err, os.WriteFile(filepath.Join(t.folder, thumbnailOf(name, t.result)), asJPEG(m), 0o600))
		}
		t.result++
	}
	t.thumbnail, t.sheet = nil, nil
	return t.err
}

func shrunk(r image.Rectangle, side int) image.Rectangle {
	size := r.Size().Mul(side).Div(max(r.Dx(), r.Dy(), side))
	return image.Rect(0, 0, max(size.X, 1), max(size.Y, 1))
}

func shrink(m image.Image, side int) *image.RGBA {
	small := image.NewRGBA(shrunk(m.Bounds(), side))
	draw.BiLinear.Scale(small, small.Rect, m, m.Bounds(), draw.Src, nil)
	return small
}

// asJPEG lays the image over white.
func asJPEG(m image.Image) []byte {
	flat := image.NewRGBA(m.Bounds())
	draw.Draw(flat, flat.Rect, image.White, image.Point{}, draw.Src)
	draw.Draw(flat, flat.Rect, m, flat.Rect.Min, draw.Over)
	var file bytes.Buffer
	_ = jpeg.Encode(&file, flat, &jpeg.Options{Quality: 90}) // it refuses only a side over 65535
	return file.Bytes()
}

func sendJPEG(w http.ResponseWriter, m image.Image) error {
	w.Header().Set("Content-Type", mediaTypes["jpeg"])
	_, _ = w.Write(asJPEG(m)) // if this fails, there is nobody left to tell
	return nil
}

func (s *server) getPreview(w http.ResponseWriter, r *http.Request) error {
	j, err := s.queue.get(r.PathValue("job"))
	switch {
	case err != nil:
		return err
	case j.status == completed:
		return sendFile(w, r, filepath.Join(j.folder, thumbnailFile))
	case j.latest != nil:
		return sendJPEG(w, j.latest)
	}
	return refuse(http.StatusConflict, `the job has no preview now; one that was sent with "preview": true has after its first step`)
}
