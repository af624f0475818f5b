// Package store keeps a server's jobs on disk. Several servers may share its folder:
//
//	ID/                 a job that has ended, with its job.json
//	.queue/N/ID/        an accepted job, with its request.json; N is locked by the server that will run it
//	.work/server-N/     uploads and jobs that need not outlast their server
//
// A job's folder moves from the last to the first by renaming, so a kill leaves it whole in one of them.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/internal/scratch"
)

// IDPrefix starts the ID of every job.
const IDPrefix = "job_"

// DefaultFolder is where results go without --out-dir: under the system's usual folder for user data.
func DefaultFolder() (string, error) { return defaultFolder(runtime.GOOS) }

func defaultFolder(system string) (string, error) {
	variable, usual := "XDG_DATA_HOME", ".local/share"
	switch system {
	case "windows":
		variable, usual = "LOCALAPPDATA", "AppData/Local"
	case "darwin":
		usual = "Library/Application Support"
	}
	if data := os.Getenv(variable); filepath.IsAbs(data) { // XDG says to ignore a relative one
		return filepath.Join(data, "reel", "results"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(home, usual, "reel", "results"), nil
}

// Store is a folder of results, and one server's part of its queue.
type Store struct {
	Folder string // absolute

	log       func(string)
	work      *scratch.Folder
	queue     string
	queueLock *flock.Flock
}

// Open takes over the queues of the servers that have stopped or were killed.
func Open(folder string, log func(string)) (*Store, error) {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return nil, err
	}
	s := &Store{Folder: folder, log: log}
	s.work, err = scratch.Claim(filepath.Join(folder, ".work"), "server-")
	if err != nil {
		return nil, err
	}
	if err := s.claimQueue(); err != nil {
		return nil, errors.Join(err, s.work.Close())
	}
	return s, nil
}

// Close leaves the queue to the next server.
func (s *Store) Close() error { return errors.Join(s.work.Close(), s.queueLock.Close()) }

// WorkFolder returns the folder for temporary files, and creates it again if the user has deleted it.
func (s *Store) WorkFolder() string {
	_ = os.MkdirAll(s.work.Path, 0o700) // whoever writes there gets the error
	return s.work.Path
}

// FolderOf is where a job is once it has ended.
func (s *Store) FolderOf(id string) string { return filepath.Join(s.Folder, id) }

// Commit moves the folder of a job that has ended among the results. It fills in the record's Files.
func (s *Store) Commit(folder string, r Record) (Record, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return r, err
	}
	for _, entry := range entries {
		if !slices.Contains(runFiles, entry.Name()) {
			r.Files = append(r.Files, entry.Name())
		}
	}
	r.Version = recordVersion
	if err := writeJSON(filepath.Join(folder, recordFile), r); err != nil {
		return r, err
	}
	return r, s.publish(folder, r.ID)
}

// publish is the part of Commit that a later server repeats, if this one is killed in it.
func (s *Store) publish(folder, id string) error {
	for _, name := range runFiles {
		if err := os.RemoveAll(filepath.Join(folder, name)); err != nil {
			return err
		}
	}
	return os.Rename(folder, s.FolderOf(id))
}

// Records returns the jobs that have ended. It logs and skips those that it cannot read.
func (s *Store) Records() ([]Record, error) {
	const readers = 16 // a cold or remote disk answers several reads in the time of one
	ids, err := jobsIn(s.Folder)
	records := make([]Record, len(ids))
	var reading errgroup.Group
	reading.SetLimit(readers)
	for i, id := range ids {
		reading.Go(func() error {
			r, err := readFile(filepath.Join(s.FolderOf(id), recordFile), parseRecord)
			if err != nil {
				s.log(fmt.Sprintf("%s is not listed: %v", id, err))
			} else {
				r.ID = id
				records[i] = r
			}
			return nil
		})
	}
	err = cmp.Or(reading.Wait(), err)
	return slices.DeleteFunc(records, func(r Record) bool { return r.ID == "" }), err
}

func jobsIn(folder string) (ids []string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), IDPrefix) {
			ids = append(ids, entry.Name())
		}
	}
	return ids, err
}

func readFile[T any](path string, parse func([]byte) (T, error)) (value T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	return parse(data)
}

// Remove deletes the Files of a job that has ended, and its folder unless the user has put others there.
func Remove(folder string, files []string) error {
	for _, name := range append(slices.Clip(files), recordFile) {
		if err := os.Remove(filepath.Join(folder, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	_ = os.Remove(folder)
	return nil
}
