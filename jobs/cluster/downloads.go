package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/reel/reel/jobs"
)

// fetchInputs downloads the inputs that the last job did not have, and returns each one's path by its name in the job.
func (w *deviceWorker) fetchInputs(ctx context.Context, d *delivery, inputs map[string]jobs.Input) (map[string]string, error) {
	paths := map[string]string{}
	var folders []string
	defer func() { w.keepOnly(folders) }()
	for name, in := range inputs {
		in.Path = in.SafePath()
		folder := filepath.Join(w.scratch, jobs.Digest(in))
		file := filepath.Join(folder, in.Path)
		paths[name] = in.ReadAt(file)
		if !slices.Contains(w.kept, folder) && !slices.Contains(folders, folder) {
			if err := w.fetchInput(ctx, d.batch, in, filepath.Dir(file)); err != nil {
				return nil, errors.Join(fmt.Errorf("cannot fetch %s: %w", in.Path, err), os.RemoveAll(folder))
			}
		}
		folders = append(folders, folder)
		d.inputBytes += bytesIn(filepath.Dir(file))
	}
	return paths, nil
}

func (w *deviceWorker) keepOnly(folders []string) {
	for _, old := range w.kept {
		if !slices.Contains(folders, old) {
			_ = os.RemoveAll(old) // what is left is removed with the scratch folder
		}
	}
	w.kept = folders
}

func (w *deviceWorker) fetchInput(ctx context.Context, batch string, in jobs.Input, folder string) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	for name, sum := range in.Hashes() {
		if !jobs.IsFileName(name) {
			return jobs.Refusef("%.60q is more than a file's name", name)
		}
		target := filepath.Join(folder, name)
		if err := w.get(ctx, inputObject(batch, sum), target); err != nil {
			return err
		}
		// The object's own hash only shows that it arrived as it was uploaded.
		fetched, _, err := jobs.HashFile(target)
		if err != nil {
			return err
		}
		if fetched != sum {
			return errors.New("the server's copy is not the file that the batch hashed")
		}
	}
	return nil
}

// bytesIn adds up the sizes of the files in a folder.
func bytesIn(folder string) (bytes int64) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}
