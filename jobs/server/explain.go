package server

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/pipeline"
)

// explain turns a job's error into a refusal if the client can fix it. It returns any other error as it is, which
// clients see only as a failure of the server.
func (s *server) explain(err error, j *job) error {
	part, isPart := errors.AsType[*pipeline.PartError](err)
	switch {
	case errors.Is(err, context.Canceled):
		return errStopping
	case isPart:
		return refuse(http.StatusBadRequest, "this needs the model's %s, which the server was not given", part.Part)
	case errors.Is(err, pipeline.ErrRequest), errors.Is(err, pipeline.ErrOutOfMemory), errors.Is(err, pipeline.ErrNotFinite),
		errors.Is(err, pipeline.ErrModel) && s.isAboutClientsFile(err, j):
		return refuse(http.StatusBadRequest, "%s", s.withoutFolders(err.Error(), j))
	}
	return err
}

// isAboutClientsFile reports whether an error is about a LoRA or an upscaler that the request chose.
func (s *server) isAboutClientsFile(err error, j *job) bool {
	file, ok := errors.AsType[*fault.FileError](err)
	return ok && j.inputs[file.Path] != "" && s.defaultFiles[file.Path] == ""
}

// withoutFolders takes the server's folders out of a message.
func (s *server) withoutFolders(text string, j *job) string {
	for _, folder := range []string{j.folder, s.loraFolder, s.upscalerFolder} {
		if folder != "" {
			text = strings.ReplaceAll(text, folder+string(filepath.Separator), "")
		}
	}
	for path := range s.defaultFiles {
		text = strings.ReplaceAll(text, path, filepath.Base(path))
	}
	for _, o := range options.All() {
		if o.Scope == options.Model && o.IsFile() && s.Defaults.Has(o.Name) {
			path := s.Defaults.Text(o.Name)
			text = withBaseNames(text, path)
			text = withBaseNames(text, filepath.Clean(path))
		}
	}
	return text
}

// withBaseNames shortens a path, and the path of any file below it, to the base name.
func withBaseNames(text, path string) string {
	foldersBelow := regexp.MustCompile(regexp.QuoteMeta(strings.TrimRight(path, `/\`)) + `[/\\]([^\s/\\]+[/\\])*`)
	text = foldersBelow.ReplaceAllString(text, "")
	return strings.ReplaceAll(text, path, filepath.Base(path))
}
