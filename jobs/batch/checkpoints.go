package batch

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/reel/reel/internal/cache"
)

// checkpointFolders are where a local batch keeps checkpoints. The second is for when the batch's own disk is full.
func (f *folder) checkpointFolders() []string {
	folders := []string{filepath.Join(f.real, stateName, "unfinished")}
	if cached, err := cache.Folder(); err == nil {
		folders = append(folders, filepath.Join(cached, "unfinished", f.id))
	}
	return folders
}

func (t *task) checkpointName() string { return t.id + ".zip" }

// storeCheckpoint keeps what a failed or interrupted attempt has finished.
func (s *session) storeCheckpoint(a *attempt) {
	if !a.run.HasCheckpoint() {
		return
	}
	var err error
	for _, folder := range s.folder.checkpointFolders() {
		err = a.run.StoreCheckpoint(filepath.Join(folder, a.task.checkpointName()))
		if err == nil {
			s.Config.Notice(fmt.Sprintf("the sampling of %s is kept, and the same command finishes it", a.task.output))
			return
		}
	}
	s.Config.Notice(fmt.Sprintf("the sampling of %s could not be kept: %v", a.task.output, err))
}

// loadCheckpoint gives an attempt what an earlier one has kept, if anything.
func (s *session) loadCheckpoint(a *attempt) {
	for _, folder := range s.folder.checkpointFolders() {
		path := filepath.Join(folder, a.task.checkpointName())
		if _, err := os.Stat(path); err != nil {
			continue
		}
		err := a.run.LoadCheckpoint(path)
		if err == nil {
			s.Config.Notice(fmt.Sprintf("%s resumes from the sampling that an earlier run kept", a.task.output))
			return
		}
		s.Config.Notice(fmt.Sprintf("%s starts over, since its kept sampling cannot be read: %v", a.task.output, err))
	}
}

func (s *session) dropCheckpoint(t *task) {
	for _, folder := range s.folder.checkpointFolders() {
		_ = os.Remove(filepath.Join(folder, t.checkpointName())) // most tasks have none
	}
}

// pruneCheckpoints removes all but those of rows that are still to be done.
func (s *session) pruneCheckpoints() {
	needed := map[string]bool{}
	for _, t := range s.pending {
		needed[t.checkpointName()] = s.results.records[t.output].Status != Done
	}
	for _, folder := range s.folder.checkpointFolders() {
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			if !needed[entry.Name()] {
				_ = os.RemoveAll(filepath.Join(folder, entry.Name())) // the next run tries again
			}
		}
		_ = os.Remove(folder) // this fails unless it is empty
	}
}
