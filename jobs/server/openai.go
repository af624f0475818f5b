package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/pipeline"
)

// This file has OpenAI's routes, as its Python client sends and reads them.

func failAsOpenAI(w http.ResponseWriter, f *refusal) {
	e := object{"message": f.message, "type": "invalid_request_error", "param": nil, "code": nil}
	if f.param != "" {
		e["param"] = f.param
	}
	switch {
	case f.status == http.StatusUnauthorized:
		e["code"] = "invalid_api_key"
	case f.status == http.StatusTooManyRequests:
		e["type"], e["code"] = "requests", "rate_limit_exceeded"
	case f.status >= http.StatusInternalServerError:
		e["type"] = "server_error"
	}
	if f.status == http.StatusConflict || f.status == http.StatusInternalServerError || f.status == http.StatusInsufficientStorage {
		w.Header().Set("X-Should-Retry", "false") // or the client runs a cancelled or failed job twice more
	}
	_ = send(w, f.status, object{"error": e}) // which has no file to miss
}

func (s *server) listModels(w http.ResponseWriter, _ *http.Request) error {
	model := object{"id": s.Model, "object": "model", "created": s.started.Unix(), "owned_by": "reel"}
	return send(w, http.StatusOK, object{"object": "list", "data": []object{model}})
}

var sizePattern = regexp.MustCompile(`^([1-9]\d{0,8})\s*[x×*]\s*([1-9]\d{0,8})$`)

// readCommon also takes the fields of a job that name no file, which a client sends as extra_body.
func (s *server) readCommon(r *reading) {
	r.ignore("model", "user", "safety_identifier")
	size := cmp.Or(r.word("size"), "auto")
	if match := sizePattern.FindStringSubmatch(size); match != nil {
		r.set("size", "width", match[1])
		r.set("size", "height", match[2])
	} else if size != "auto" {
		r.keep(badParam("size", "is %.40q; write it as in 768x512, or auto", size))
	}
	for _, param := range slices.Sorted(maps.Keys(r.params)) {
		if f, known := options.Lookup(param); known && f.Scope == options.Result && !f.IsFile() {
			r.move(param, f.Name)
		}
	}
	if !r.fields.Has("seed") && !s.Defaults.Has("seed") {
		r.set("seed", "seed", "-1") // as at OpenAI, asking again gives another result
	}
}

func (s *server) generateImages(w http.ResponseWriter, r *http.Request) error {
	return s.makeImages(w, r, func(*reading) {})
}

func (s *server) editImage(w http.ResponseWriter, r *http.Request) error {
	return s.makeImages(w, r, func(r *reading) {
		for _, param := range []string{"image", "image.0", "images.0.image_url"} {
			r.movePicture(param, "init-img")
		}
		if r.has("image.1") || r.has("images.1.image_url") {
			r.keep(badParam("image", "is given several times; reel starts from one picture"))
		} else if !r.fields.Has("init-img") && !r.has("images.0.file_id") {
			r.keep(badParam("image", "is missing; send the picture to edit"))
		}
		r.movePicture("mask", "mask")
		if r.movePicture("mask.image_url", "mask"); r.err == nil && r.fields.Has("mask") {
			r.err = whitenTransparent(r.fields.Text("mask"))
		}
	})
}

// whitenTransparent turns OpenAI's mask, which is transparent where to paint, into reel's.
func whitenTransparent(path string) error {
	given, err := pipeline.ReadPicture(path)
	if err != nil {
		return err
	}
	mask := image.NewGray(given.Bounds())
	for y := mask.Rect.Min.Y; y < mask.Rect.Max.Y; y++ {
		for x := mask.Rect.Min.X; x < mask.Rect.Max.X; x++ {
			if _, _, _, alpha := given.At(x, y).RGBA(); alpha < 0x8000 {
				mask.SetGray(x, y, color.Gray{Y: 255})
			}
		}
	}
	if !slices.Contains(mask.Pix, 255) {
		return badParam("mask", "has no transparent pixels; make it transparent where the picture is to change")
	}
	var file bytes.Buffer
	if err := png.Encode(&file, mask); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o600)
}

// makeImages answers when the job has ended. A client that hangs up before that cancels it.
func (s *server) makeImages(w http.ResponseWriter, request *http.Request, readPictures func(*reading)) error {
	j, err := s.submit(request, pictureKind, func(r *reading) {
		readPictures(r)
		r.move("n", "batch-count")
		r.moveFormat("png")
		for param, neutral := range map[string][]string{
			"response_format": {"b64_json"}, "quality": {"auto", "standard"}, "background": {"auto", "opaque"}, "moderation": {"auto", "low"},
			"stream": {"false"}, "partial_images": {"0"}, "store": {"false"},
		} {
			r.ignoreIf(param, neutral...)
		}
		s.readCommon(r)
	})
	if err != nil {
		return err
	}
	select {
	case <-j.done:
	case <-request.Context().Done():
		if s.serving.Err() == nil { // or the job stops with the server, and keeps its sampling
			s.queue.withdraw(j.id)
		}
		return errStopping
	}
	if j, err = s.queue.get(j.id); err != nil {
		return err
	}
	if err := cmp.Or(j.err, j.requireResult()); err != nil {
		return err
	}
	return send(w, http.StatusOK, object{
		"created": j.ended.Unix(), "model": s.Model, "preset": j.preset, "output_format": j.format, "size": fmt.Sprintf("%dx%d", j.size.X, j.size.Y),
		"data": slices.Repeat([]object{{"b64_json": fileContents}}, len(j.files)),
	}, j.files...)
}

func (s *server) createVideo(w http.ResponseWriter, request *http.Request) error {
	j, err := s.submit(request, clipKind, func(r *reading) {
		r.format = "mp4"
		r.movePicture("input_reference", "init-img")
		r.movePicture("input_reference.image_url", "init-img")
		s.readCommon(r)
		if text := r.word("seconds"); text != "" {
			seconds, err := strconv.ParseFloat(text, 64)
			if err != nil || !(seconds > 0 && seconds <= 1e6) {
				r.keep(badParam("seconds", "is %.40q; use a positive number such as 4", text))
			}
			r.set("seconds", "video-frames", fmt.Sprint(1+int(math.Round(seconds*cmp.Or(r.fields.Number("fps"), s.usual.FPS)))))
		}
	})
	if err != nil {
		return err
	}
	return send(w, http.StatusOK, s.asVideo(j))
}

func (s *server) asVideo(j job) object {
	video := object{
		"id": j.id, "object": "video", "model": j.model, "preset": j.preset, "prompt": j.fields.Text("prompt"), "remixed_from_video_id": nil,
		"status":   map[string]string{queued: queued, generating: "in_progress", completed: completed, failed: failed, cancelled: failed}[j.status],
		"progress": j.progress.Percent, "error": j.failure(), "created_at": j.created.Unix(), "completed_at": unixOrNull(j.ended), "expires_at": nil,
		"size": fmt.Sprintf("%dx%d", j.size.X, j.size.Y), "seconds": fmt.Sprintf("%.4g", float64(j.frames-1)/j.fps), "warning": j.warning,
	}
	if !j.pending() && s.Limits.KeepFor > 0 {
		video["expires_at"] = j.ended.Add(s.Limits.KeepFor).Unix()
	}
	return video
}

// isVideo leaves out the clips of the native routes that are no MP4.
func (j *job) isVideo() bool { return j.format == "mp4" }

func (s *server) videoOf(r *http.Request) (job, error) {
	j, err := s.queue.get(r.PathValue("id"))
	if err != nil || !j.isVideo() {
		return job{}, refuse(http.StatusNotFound, "there is no such video; it may have expired")
	}
	return j, nil
}

func (s *server) getVideo(w http.ResponseWriter, r *http.Request) error {
	j, err := s.videoOf(r)
	if err != nil {
		return err
	}
	return send(w, http.StatusOK, s.asVideo(j))
}

func (s *server) deleteVideo(w http.ResponseWriter, r *http.Request) error {
	j, err := s.videoOf(r)
	if err != nil {
		return err
	}
	if _, err := s.queue.remove(j.id); err != nil && !errors.Is(err, errGone) { // or it has just expired
		return err
	}
	return send(w, http.StatusOK, object{"id": j.id, "object": "video.deleted", "deleted": true})
}

func (s *server) listVideos(w http.ResponseWriter, r *http.Request) error {
	order, after := cmp.Or(r.URL.Query().Get("order"), "desc"), r.URL.Query().Get("after")
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), "20"))
	last, known := s.queue.numberOf(after)
	switch {
	case err != nil || limit < 0 || limit > 100:
		return badParam("limit", "must be from 0 to 100")
	case order != "asc" && order != "desc":
		return badParam("order", "must be asc or desc")
	case after != "" && !known:
		return badParam("after", "is no video's id")
	}
	all := slices.DeleteFunc(s.queue.list(), func(j job) bool {
		return !j.isVideo() || known && (order == "asc" && j.number <= last || order == "desc" && j.number >= last)
	})
	if order == "desc" {
		slices.Reverse(all)
	}
	videos, answer := []object{}, object{"object": "list", "has_more": len(all) > limit, "first_id": nil, "last_id": nil}
	for _, j := range all[:min(limit, len(all))] {
		videos, answer["first_id"], answer["last_id"] = append(videos, s.asVideo(j)), all[0].id, j.id
	}
	answer["data"] = videos
	return send(w, http.StatusOK, answer)
}

func (s *server) getVideoContent(w http.ResponseWriter, r *http.Request) error {
	j, err := s.videoOf(r)
	if err = cmp.Or(err, j.requireResult()); err != nil {
		return err
	}
	switch r.URL.Query().Get("variant") {
	case "", "video":
		return sendFile(w, r, j.files[0])
	case "thumbnail":
		return sendFile(w, r, filepath.Join(j.folder, thumbnailFile))
	case "spritesheet":
		return sendFile(w, r, filepath.Join(j.folder, spritesheetFile))
	}
	return badParam("variant", "must be video, thumbnail or spritesheet")
}
