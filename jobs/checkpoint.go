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

// checkpoint is the sampling that an attempt has finished. The next attempt at the job starts from it.
type checkpoint struct {
	saved   int                 // results whose files are in the folder of drafts
	latents []*pipeline.Latents // of the results after those
}

// A stored checkpoint is a zip file of the drafts and of the latents, with a checkpointHeader as its comment.
const checkpointVersion = 1

type checkpointHeader struct {
	Version int  `json:"version"`
	Saved   int  `json:"saved"`
	Latents int  `json:"latents"`
	Silent  bool `json:"silent,omitempty"`
}

func (c *checkpoint) isEmpty() bool { return c.saved == 0 && len(c.latents) == 0 }

// advance counts the next result as saved.
func (c *checkpoint) advance() {
	c.saved++
	c.latents = c.latents[min(1, len(c.latents)):]
}

// latentsPath is no output's, since none has this extension.
func latentsPath(drafts string, i int) string {
	return filepath.Join(drafts, fmt.Sprint(i, ".latents"))
}

// storeCheckpoint writes one at a path. It works in that path's folder, since the disk of the drafts may be full.
func (a *attempt) storeCheckpoint(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	temporary, err := os.MkdirTemp(filepath.Dir(path), "")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(temporary) }() // or it goes with the checkpoints
	for i, latents := range a.sampled.latents {
		if err := latents.Save(latentsPath(temporary, i)); err != nil {
			return err
		}
	}
	var file atomicfile.Batch
	defer file.Abandon()
	err = file.Write(path, func(w io.Writer) error {
		archive := zip.NewWriter(w)
		archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.NoCompression) })
		header, _ := json.Marshal(checkpointHeader{checkpointVersion, a.sampled.saved, len(a.sampled.latents), a.silent})
		err := errors.Join(archive.SetComment(string(header)), archive.AddFS(os.DirFS(temporary)))
		if err == nil && a.sampled.saved > 0 {
			err = archive.AddFS(os.DirFS(filepath.Dir(a.path)))
		}
		return errors.Join(err, archive.Close())
	})
	if err != nil {
		return err
	}
	return file.Commit()
}

// loadCheckpoint fills the empty folder of drafts. After an error that is empty again, and the job starts over.
func (a *attempt) loadCheckpoint(path string) error {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }() // it was only read
	var header checkpointHeader
	err = json.Unmarshal([]byte(archive.Comment), &header)
	if err != nil || header.Version != checkpointVersion || header.Saved < 0 {
		return errors.New("it is damaged, or from a later release of reel")
	}
	drafts := filepath.Dir(a.path)
	loaded := checkpoint{saved: header.Saved}
	err = os.CopyFS(drafts, archive)
	for i := 0; i < header.Latents && err == nil; i++ {
		var latents *pipeline.Latents
		latents, err = pipeline.ReadLatents(latentsPath(drafts, i))
		err = errors.Join(err, os.Remove(latentsPath(drafts, i)))
		loaded.latents = append(loaded.latents, latents)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(drafts), os.Mkdir(drafts, 0o700))
	}
	a.sampled, a.silent = loaded, header.Silent
	return nil
}
