package server

import (
	"cmp"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reel/reel/jobs/server/internal/store"
	"github.com/reel/reel/pipeline"
)

const (
	uploadRoute    = "POST /api/v1/files"
	maxUploadBytes = 1 << 30
	hashPrefix     = "sha256:"
)

var errUploadTooLarge = refuse(http.StatusRequestEntityTooLarge, "the file is over %d MiB; send a shorter or smaller one", maxUploadBytes>>20)

// uploadFile takes the body as the file, or the first part of a form.
func (s *server) uploadFile(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength > maxUploadBytes {
		return errUploadTooLarge
	}
	var from io.Reader = &uploadReader{from: r.Body, server: s, control: http.NewResponseController(w)}
	kind, attributes, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind == "multipart/form-data" {
		part, err := multipart.NewReader(from, attributes["boundary"]).NextPart()
		if err != nil || part.FileName() == "" {
			return refuse(http.StatusBadRequest, "the form does not start with a file; send the file as the whole body")
		}
		from = part
	}
	if err := s.checkRoom(uint64(max(r.ContentLength, 0))); err != nil {
		return err
	}
	sum, bytes, err := s.store.SaveUpload(from)
	switch {
	case err != nil:
		return explainBody(err, errUploadTooLarge)
	case bytes == 0:
		return refuse(http.StatusBadRequest, "the file is empty; send it as the body")
	}
	return send(w, http.StatusCreated, object{"id": hashPrefix + sum, "bytes": bytes})
}

// uploadReader gives a client bodyTimeout for each maxBodyBytes, and checks the disk as often, which uploads share.
type uploadReader struct {
	from    io.Reader
	server  *server
	control *http.ResponseController
	allowed int // bytes until the next check
}

func (u *uploadReader) Read(buffer []byte) (int, error) {
	if u.allowed <= 0 {
		u.allowed = maxBodyBytes
		_ = u.control.SetReadDeadline(time.Now().Add(bodyTimeout)) // if this fails, so does the read
		if err := u.server.checkRoom(maxBodyBytes); err != nil {
			return 0, err
		}
	}
	n, err := u.from.Read(buffer)
	u.allowed -= n
	return n, err
}

// heldFile is a file that clients know by an id.
type heldFile struct {
	path   string
	size   int64
	job    *job // of a result; nil for an input
	result int
}

var (
	hashID    = regexp.MustCompile(`^sha256:([0-9a-f]{64})$`)
	errNoFile = refuse(http.StatusNotFound, "there is no such file; it may have expired or been deleted")
)

// findFile looks up an id. The client's text becomes part of a path only if it is a hash.
func (s *server) findFile(id string) (heldFile, error) {
	if match := hashID.FindStringSubmatch(id); match != nil {
		return firstPresent(heldFile{}, s.pathsWithHash(match[1])...)
	}
	jobID, digits, _ := strings.Cut(id, ".")
	j, err := s.queue.get(jobID)
	if err := cmp.Or(err, j.requireResult()); err != nil {
		return heldFile{}, err
	}
	result, err := strconv.Atoi(cmp.Or(digits, "0"))
	if err != nil || result < 0 || result >= len(j.files) {
		return heldFile{}, errNoFile
	}
	return firstPresent(heldFile{job: &j, result: result}, j.files[result])
}

// pathsWithHash lists where an upload may be: among the uploads, or with the jobs that have used it. A completed job's
// copy comes before those that are about to move.
func (s *server) pathsWithHash(sum string) []string {
	paths := []string{s.store.UploadAt(sum)}
	var moving []string
	matches := func(in store.Input) bool { return in.SHA256 == sum }
	for _, j := range s.queue.filter(func(j *job) bool { return slices.ContainsFunc(j.inputs, matches) }) {
		name := j.inputs[slices.IndexFunc(j.inputs, matches)].File
		paths = append(paths, filepath.Join(s.store.FolderOf(j.id), name))
		if j.pending() {
			moving = append(moving, filepath.Join(j.folder, name))
		}
	}
	return append(paths, moving...)
}

func firstPresent(file heldFile, paths ...string) (heldFile, error) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			file.path, file.size = path, info.Size()
			return file, nil
		}
	}
	return heldFile{}, errNoFile
}

func (s *server) getFile(w http.ResponseWriter, r *http.Request) error {
	found, err := s.findFile(r.PathValue("file"))
	if err != nil {
		return err
	}
	if found.job != nil {
		w.Header().Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": downloadName(found.job, found.result)}))
		return sendFile(w, r, found.path)
	}
	file, err := openResult(found.path)
	if err != nil {
		return err
	}
	start, _ := io.ReadAll(io.NewSectionReader(file, 0, 512)) // if this fails, so does the rest
	mediaType := http.DetectContentType(start)
	if kind, _, _ := strings.Cut(mediaType, "/"); kind != "image" && kind != "video" && kind != "audio" {
		mediaType = "application/octet-stream" // a client's upload must never become a page of this origin
	}
	w.Header().Set("Content-Type", mediaType)
	http.ServeContent(w, r, "", time.Time{}, file)
	return file.Close()
}

func (s *server) getThumbnail(name string) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		found, err := s.findFile(r.PathValue("file"))
		switch {
		case err != nil:
			return err
		case found.job == nil:
			return refuse(http.StatusNotFound, "only a result has a thumbnail")
		}
		stored, err := firstPresent(found, filepath.Join(found.job.folder, thumbnailOf(name, found.result)))
		if err == nil {
			return sendFile(w, r, stored.path)
		}
		if found.job.kind != imageKind {
			return err
		}
		m, err := pipeline.ReadPicture(found.path) // the first release kept a thumbnail only of a job's first image
		if err != nil {
			return err
		}
		return sendJPEG(w, shrink(m, thumbnailSide))
	}
}
