package jobs

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/reel/reel/internal/cache"
)

// checkpointFolders are where a batch on this machine keeps checkpoints. The second is for when its own disk is full.
func (f *folder) checkpointFolders() []string {
	folders := []string{filepath.Join(f.real, stateName, "unfinished")}
	if cached, err := cache.Folder(); err == nil {
		folders = append(folders, filepath.Join(cached, "unfinished", f.id))
	}
	return folders
}

func (t *task) checkpointName() string { return t.id + ".zip" }

// keepSampling stores what an attempt that did not end in the task's files has sampled.
func (r *run) keepSampling(t *task, a *attempt) {
	if a.sampled.isEmpty() {
		return
	}
	var err error
	for _, folder := range r.folder.checkpointFolders() {
		if err = a.storeCheckpoint(filepath.Join(folder, t.checkpointName())); err == nil {
			r.Config.Notice(fmt.Sprintf("the sampling of %s is kept, and the same command finishes it", t.output))
			return
		}
	}
	r.Config.Notice(fmt.Sprintf("the sampling of %s could not be kept: %v", t.output, err))
}

// restoreSampling gives an attempt what an earlier run has kept for its task.
func (r *run) restoreSampling(t *task, a *attempt) {
	for _, folder := range r.folder.checkpointFolders() {
		path := filepath.Join(folder, t.checkpointName())
		if _, err := os.Stat(path); err != nil {
			continue
		}
		err := a.loadCheckpoint(path)
		if err == nil {
			r.Config.Notice(fmt.Sprintf("%s goes on from the sampling that an earlier run kept", t.output))
			return
		}
		r.Config.Notice(fmt.Sprintf("%s starts over, since its kept sampling cannot be read: %v", t.output, err))
	}
}

func (r *run) dropCheckpoint(t *task) {
	for _, folder := range r.folder.checkpointFolders() {
		_ = os.Remove(filepath.Join(folder, t.checkpointName())) // most tasks have none
	}
}

// pruneCheckpoints leaves only those of rows that are still to be done.
func (r *run) pruneCheckpoints() {
	needed := map[string]bool{}
	for _, t := range r.pending {
		needed[t.checkpointName()] = r.results.records[t.output].Status != Done
	}
	for _, folder := range r.folder.checkpointFolders() {
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			if !needed[entry.Name()] {
				_ = os.RemoveAll(filepath.Join(folder, entry.Name())) // or the next run does
			}
		}
		_ = os.Remove(folder) // if it is empty
	}
}
