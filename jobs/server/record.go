package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/jobs"
)

const (
	recordFile    = "job.json"
	recordVersion = 1
)

// record is a stored job. Its ID is the name of its folder, and all of its settings are in its results.
type record struct {
	Version int     `json:"version"`
	Kind    string  `json:"kind"`
	Status  string  `json:"status"` // completed, or failed with its sampling kept
	Error   string  `json:"error,omitempty"`
	Warning *string `json:"warning,omitempty"`

	Model  string  `json:"model"`
	Preset string  `json:"preset"`
	Prompt string  `json:"prompt"`
	Seed   int     `json:"seed"`
	Format string  `json:"output_format"`
	Width  int     `json:"width"`
	Height int     `json:"height"`
	Frames int     `json:"frames"`
	FPS    float64 `json:"fps"`

	Created time.Time `json:"created"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended"`

	Results []string `json:"results"`
	Files   []string `json:"files"` // all that the server wrote: results, thumbnails, uploads and latents
}

func writeRecord(j job) error {
	r := record{
		Version: recordVersion, Kind: j.kind, Status: j.status, Warning: j.warning,
		Model: j.model, Preset: j.preset, Prompt: j.options.Text("prompt"), Seed: j.options.Int("seed"), Format: j.format,
		Width: j.size.X, Height: j.size.Y, Frames: j.frames, FPS: j.fps,
		Created: j.created.UTC(), Started: j.started.UTC(), Ended: j.ended.UTC(), Results: []string{},
	}
	if j.err != nil {
		r.Error = refusalOf(j.err).message
	}
	for _, path := range j.files {
		r.Results = append(r.Results, filepath.Base(path))
	}
	entries, err := os.ReadDir(j.folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		r.Files = append(r.Files, entry.Name())
	}
	var file atomicfile.Batch
	defer file.Abandon()
	err = file.Write(filepath.Join(j.folder, recordFile), func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	})
	if err != nil {
		return err
	}
	return file.Commit()
}

func readRecord(folder string) (job, error) {
	data, err := os.ReadFile(filepath.Join(folder, recordFile))
	if err != nil {
		return job{}, err
	}
	r, err := parseRecord(data)
	if err != nil {
		return job{}, err
	}
	j := job{
		kind: r.Kind, format: r.Format, options: jobs.Job{"prompt": {r.Prompt}, "seed": {fmt.Sprint(r.Seed)}}, folder: folder,
		model: r.Model, preset: r.Preset, size: image.Pt(r.Width, r.Height), frames: r.Frames, fps: r.FPS,
		id: filepath.Base(folder), status: r.Status, warning: r.Warning, stored: r.Files,
		created: r.Created, started: r.Started, ended: r.Ended,
	}
	if r.Status == failed {
		j.err = refuse(http.StatusInternalServerError, "%s", r.Error)
		return j, nil
	}
	j.progress.Percent = 100
	for _, name := range r.Results {
		j.files = append(j.files, filepath.Join(folder, name))
	}
	return j, nil
}

// parseRecord accepts only names in the job's own folder, since those files are sent to clients, and deleted.
func parseRecord(data []byte) (r record, err error) {
	err = json.Unmarshal(data, &r)
	if r.Version > recordVersion {
		return r, errors.New("it is from a later release of reel")
	}
	isNoName := func(name string) bool { return !filepath.IsLocal(name) || filepath.Base(name) != name || name == "." }
	isNoResult := func(name string) bool { return filepath.Ext(name) != "."+r.Format || !slices.Contains(r.Files, name) }
	validHeader := err == nil && r.Version >= 1 && slices.Contains(formats[r.Kind], r.Format) && r.FPS > 0
	validStatus := r.Status == failed || r.Status == completed && len(r.Results) > 0
	validFiles := len(r.Files) > 0 && !slices.ContainsFunc(r.Files, isNoName) && !slices.ContainsFunc(r.Results, isNoResult)
	if !validHeader || !validStatus || !validFiles {
		return r, fmt.Errorf("its %s is damaged", recordFile)
	}
	return r, nil
}
