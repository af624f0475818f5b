package jobs

import (
	"archive/zip"
	"compress/flate"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/pipeline"
)

// A checkpoint lets a later run of the same job skip what an interrupted or failed one had finished. It is a zip file
// of the saved results and of the latents of the next ones, with a checkpointHeader as its comment. A run that uses
// checkpoints must have the folder of its output, its draft folder, to itself.
const checkpointVersion = 1

type checkpointHeader struct {
	Version   int  `json:"version"`
	Saved     int  `json:"saved"`
	Latents   int  `json:"latents"`
	AudioLost bool `json:"silent,omitempty"`
}

var errBadCheckpoint = errors.New("it is damaged, or from a later release of reel")

// HasCheckpoint reports whether the run has finished anything that a later one could resume from.
func (r *Run) HasCheckpoint() bool { return len(r.Saved) > 0 || len(r.resumable()) > 0 }

// resumable leaves out latents that still lack the job's hires stage, since decoding them gives the wrong size.
func (r *Run) resumable() []Unfinished {
	for i, result := range r.Unfinished {
		if r.Job.Bool("hires") && result.Latents.Settings().Flags["hires"] == nil {
			return r.Unfinished[:i]
		}
	}
	return r.Unfinished
}

// latentsPath cannot collide with a result, since no output format has this extension.
func latentsPath(folder string, i int) string {
	return filepath.Join(folder, fmt.Sprint(i, ".latents"))
}

// StoreCheckpoint writes a checkpoint to path. Its temporary files go beside that, since the drafts' disk may be full.
func (r *Run) StoreCheckpoint(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	temporary, err := os.MkdirTemp(filepath.Dir(path), "")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(temporary) }() // what is left is removed with the checkpoints
	for i, result := range r.resumable() {
		if err := result.Latents.Save(latentsPath(temporary, i)); err != nil {
			return err
		}
	}
	var file atomicfile.Batch
	defer file.Abandon()
	if err := file.Write(path, func(w io.Writer) error { return r.writeArchive(w, temporary) }); err != nil {
		return err
	}
	return file.Commit()
}

func (r *Run) writeArchive(w io.Writer, latentsFolder string) error {
	archive := zip.NewWriter(w)
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.NoCompression) })
	header, _ := json.Marshal(checkpointHeader{
		Version: checkpointVersion, Saved: len(r.Saved), Latents: len(r.resumable()), AudioLost: r.audioLost,
	})
	err := errors.Join(archive.SetComment(string(header)), archive.AddFS(os.DirFS(latentsFolder)))
	if err == nil && len(r.Saved) > 0 {
		err = archive.AddFS(os.DirFS(filepath.Dir(r.Files.Path)))
	}
	return errors.Join(err, archive.Close())
}

// LoadCheckpoint unpacks a checkpoint into a resolved run's empty draft folder. After an error the folder is empty
// again, and the job starts over.
func (r *Run) LoadCheckpoint(path string) error {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }() // it was only read
	var header checkpointHeader
	if err := json.Unmarshal([]byte(archive.Comment), &header); err != nil || header.Version != checkpointVersion {
		return errBadCheckpoint
	}
	paths := r.ResultPaths()
	if header.Saved < 0 || header.Latents < 0 || header.Latents > len(paths)-header.Saved {
		return errBadCheckpoint
	}
	drafts := filepath.Dir(r.Files.Path)
	unfinished, err := unpack(archive, drafts, paths[header.Saved:][:header.Latents])
	if err != nil {
		return errors.Join(err, os.RemoveAll(drafts), os.Mkdir(drafts, 0o700))
	}
	r.Saved = paths[:header.Saved]
	r.Unfinished = unfinished
	r.audioLost = header.AudioLost
	return nil
}

// unpack leaves the saved results in drafts, and reads the latents of the results that belong at paths.
func unpack(archive *zip.ReadCloser, drafts string, paths []string) ([]Unfinished, error) {
	if err := os.CopyFS(drafts, archive); err != nil {
		return nil, err
	}
	var unfinished []Unfinished
	for i, path := range paths {
		latents, err := pipeline.ReadLatents(latentsPath(drafts, i))
		if err != nil {
			return nil, err
		}
		if err := os.Remove(latentsPath(drafts, i)); err != nil {
			return nil, err
		}
		unfinished = append(unfinished, Unfinished{latents, path})
	}
	return unfinished, nil
}
