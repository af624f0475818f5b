package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/jobs"
)

// The stored files of a job. A release may add fields to either without changing its version.
const (
	recordFile    = "job.json"
	recordVersion = 1

	requestFile    = "request.json"
	requestVersion = 1
)

// The kinds of job, by sd-server's names.
const (
	ImageKind = "img_gen"
	VideoKind = "vid_gen"
)

// The states in which a job is stored.
const (
	Completed = "completed"
	Failed    = "failed" // with its sampling kept
)

// Formats has the output formats of each kind.
var Formats = map[string][]string{ImageKind: {"png", "jpeg", "webp"}, VideoKind: {"mp4", "webm", "mov", "avi", "gif", "webp"}}

// Summary is what is known of a job once it is accepted. It has no paths.
type Summary struct {
	ID      string `json:"-"` // the name of its folder
	Version int    `json:"version"`

	Kind    string    `json:"kind"`
	Model   string    `json:"model"`
	Preset  string    `json:"preset"`
	Prompt  string    `json:"prompt"`
	Seed    int       `json:"seed"`
	Format  string    `json:"output_format"`
	Width   int       `json:"width"`
	Height  int       `json:"height"`
	Frames  int       `json:"frames"`
	FPS     float64   `json:"fps"`
	Created time.Time `json:"created"`

	Request jobs.Job `json:"request,omitempty"` // as a client may send it
	Inputs  []Input  `json:"inputs,omitempty"`
	Retry   Retry    `json:"idempotency,omitzero"`
}

// Input is a file that came with a job.
type Input struct {
	File   string `json:"file"` // its name in the job's folder
	SHA256 string `json:"sha256"`
}

// Retry recognizes a request that is sent again. Both fields are hashes.
type Retry struct {
	Key  string `json:"key"`
	Body string `json:"body"`
}

// Request is an accepted job that has not ended. It has the paths of weights, and is removed when the job ends.
type Request struct {
	Summary
	ModelOptions jobs.Job           `json:"model_options"`
	Options      jobs.Job           `json:"options"` // with the server's defaults
	Weights      map[string]Weights `json:"weights,omitempty"`
	Preview      bool               `json:"preview,omitempty"`
}

// Weights is a LoRA or an upscaler that a job's options may name.
type Weights struct {
	Path  string `json:"path"`
	Field string `json:"field,omitempty"` // of the request that chose it; "" for a default
}

// Record is a job that has ended. All of its settings are in its results.
type Record struct {
	Summary
	Status  string    `json:"status"`
	Error   string    `json:"error,omitempty"`
	Warning *string   `json:"warning,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended"`

	Results []string `json:"results"`
	Files   []string `json:"files"` // all that the server wrote: results, thumbnails, uploads and latents
}

func writeJSON(path string, value any) error {
	return writeFile(path, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	})
}

// writeFile leaves the whole file on the disk, or none.
func writeFile(path string, write func(io.Writer) error) error {
	var file atomicfile.Batch
	defer file.Abandon()
	if err := file.Write(path, write); err != nil {
		return err
	}
	return file.Commit()
}

var errLater = errors.New("it is from a later release of reel")

// isNoName is true of all but the name of a file in the job's own folder. Those files are sent to clients, and deleted.
func isNoName(name string) bool {
	return !filepath.IsLocal(name) || filepath.Base(name) != name || name == "."
}

func (s *Summary) isValid() bool {
	badInput := slices.ContainsFunc(s.Inputs, func(in Input) bool { return isNoName(in.File) })
	return s.Version >= 1 && slices.Contains(Formats[s.Kind], s.Format) && s.FPS > 0 && !badInput
}

func parseRecord(data []byte) (r Record, err error) {
	err = json.Unmarshal(data, &r)
	if r.Version > recordVersion {
		return r, errLater
	}
	isNoResult := func(name string) bool { return filepath.Ext(name) != "."+r.Format || !slices.Contains(r.Files, name) }
	validStatus := r.Status == Failed || r.Status == Completed && len(r.Results) > 0
	validFiles := len(r.Files) > 0 && !slices.ContainsFunc(r.Files, isNoName) && !slices.ContainsFunc(r.Results, isNoResult)
	if err != nil || !r.isValid() || !validStatus || !validFiles {
		return r, fmt.Errorf("its %s is damaged", recordFile)
	}
	return r, nil
}

func parseRequest(data []byte) (r Request, err error) {
	err = json.Unmarshal(data, &r)
	if r.Version > requestVersion {
		return r, errLater
	}
	if err != nil || !r.isValid() || !r.Options.Has("prompt") {
		return r, fmt.Errorf("its %s is damaged", requestFile)
	}
	return r, nil
}
