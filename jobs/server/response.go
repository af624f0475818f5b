package server

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

type object = map[string]any

// refusal is an error whose text may be shown to a client.
type refusal struct {
	status  int
	param   string // the parameter at fault, or ""
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status: status, message: fmt.Sprintf(format, args...)}
}

// badParam is a refusal whose message starts with the parameter's name.
func badParam(name, format string, args ...any) error {
	return &refusal{http.StatusBadRequest, name, name + " " + fmt.Sprintf(format, args...)}
}

// refusalOf replaces any other error by a generic one, since its text may have the server's paths.
func refusalOf(err error) *refusal {
	known, _ := errors.AsType[*refusal](err)
	return cmp.Or(known, &refusal{status: http.StatusInternalServerError, message: "the server has failed; its log says why"})
}

// fail sends an error in the format that the route's clients expect.
func (s *server) fail(w http.ResponseWriter, r *http.Request, err error) {
	f := refusalOf(err)
	if !errors.Is(err, f) {
		s.LogFailure(fmt.Sprintf("%s: %v", r.Pattern, err))
	}
	if f.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	switch path := r.URL.Path; {
	case strings.HasPrefix(path, "/v1/"):
		failAsOpenAI(w, f)
	case strings.HasPrefix(path, "/api/"), path == "/health", path == "/metrics":
		_ = send(w, f.status, object{"error": ownError(f)})
	default:
		_ = send(w, f.status, object{"error": f.message})
	}
}

// fileContents is a placeholder in a response for the base64 of a file. No client can guess it.
var fileContents = rand.Text()

// send writes a JSON response. It streams the files in place of each fileContents, in order.
func send(w http.ResponseWriter, status int, response object, paths ...string) error {
	text, err := json.Marshal(response)
	if err != nil {
		return err
	}
	files := make([]*os.File, len(paths))
	for i, path := range paths {
		files[i], err = openResult(path)
		if err != nil {
			return err
		}
		defer func() { _ = files[i].Close() }() // it was only read
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	for i, chunk := range bytes.Split(text, []byte(fileContents)) { // if this fails, there is nobody left to tell
		_, _ = w.Write(chunk)
		if i < len(files) {
			encoder := base64.NewEncoder(base64.StdEncoding, w)
			_, _ = io.Copy(encoder, files[i])
			_ = encoder.Close()
		}
	}
	return nil
}

var mediaTypes = map[string]string{
	"png": "image/png", "jpeg": "image/jpeg", "webp": "image/webp", "mp4": "video/mp4", "webm": "video/webm", "avi": "video/x-msvideo",
	"mov": "video/quicktime", "gif": "image/gif",
}

func sendFile(w http.ResponseWriter, r *http.Request, path string) error {
	file, err := openResult(path)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", mediaTypes[filepath.Ext(path)[1:]])
	http.ServeContent(w, r, "", time.Time{}, file)
	return file.Close()
}

func openResult(path string) (*os.File, error) {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, errGone
	}
	return file, err
}

// unixOrNull is null for the zero time.
func unixOrNull(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.Unix()
}
