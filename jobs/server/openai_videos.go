package server

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
)

func (s *server) createVideo(w http.ResponseWriter, request *http.Request) error {
	j, err := s.submit(request, order{kind: videoKind, model: s.modelIfOffered(request), read: func(r *reader) {
		r.format = "mp4"
		r.moveImage("input_reference", "init-img")
		r.moveImage("input_reference.image_url", "init-img")
		s.readCommon(r)
		s.readSeconds(r)
		r.readExtraArgs()
	}})
	if err != nil {
		return err
	}
	return send(w, http.StatusOK, s.asVideo(j))
}

// readSeconds sets the number of frames, which the model then rounds to what it can make.
func (s *server) readSeconds(r *reader) {
	text := r.word("seconds")
	if text == "" {
		return
	}
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil || !(seconds > 0 && seconds <= 1e6) {
		r.fail(badParam("seconds", "is %.40q; use a positive number such as 4", text))
		return
	}
	fps := cmp.Or(r.options.Number("fps"), r.model.Resolved.FPS)
	r.set("seconds", "video-frames", fmt.Sprint(1+int(math.Round(seconds*fps))))
}

func (s *server) asVideo(j job) object {
	video := object{
		"id": j.id, "object": "video", "model": j.source.Name, "preset": j.preset, "prompt": j.options.Text("prompt"), "remixed_from_video_id": nil,
		"status":   map[string]string{queued: queued, generating: "in_progress", completed: completed, failed: failed, canceled: failed}[j.status],
		"progress": j.progress.Percent, "error": j.failure(), "created_at": j.created.Unix(), "completed_at": unixOrNull(j.ended), "expires_at": nil,
		"size": fmt.Sprintf("%dx%d", j.size.X, j.size.Y), "seconds": fmt.Sprintf("%.4g", float64(j.frames-1)/j.fps), "warning": j.warning,
	}
	if !j.pending() && s.Limits.KeepFor > 0 {
		video["expires_at"] = j.ended.Add(s.Limits.KeepFor).Unix()
	}
	return video
}

// isVideo reports whether OpenAI's routes list the job. They have only MP4.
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
	if _, err := s.queue.remove(j.id); err != nil && !errors.Is(err, errGone) { // it may have just expired
		return err
	}
	return send(w, http.StatusOK, object{"id": j.id, "object": "video.deleted", "deleted": true})
}

func (s *server) listVideos(w http.ResponseWriter, r *http.Request) error {
	order := cmp.Or(r.URL.Query().Get("order"), "desc")
	after := r.URL.Query().Get("after")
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
	videos := []object{}
	response := object{"object": "list", "has_more": len(all) > limit, "first_id": nil, "last_id": nil}
	for _, j := range all[:min(limit, len(all))] {
		videos = append(videos, s.asVideo(j))
		response["first_id"] = all[0].id
		response["last_id"] = j.id
	}
	response["data"] = videos
	return send(w, http.StatusOK, response)
}

func (s *server) getVideoContent(w http.ResponseWriter, r *http.Request) error {
	j, err := s.videoOf(r)
	if err := cmp.Or(err, j.requireResult()); err != nil {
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
