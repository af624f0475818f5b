package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/reel/reel/internal/scratch"
)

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

// store is the folder of results, which several servers may share. A job runs in a folder under .work, and that is renamed
// to the job's ID once it has its record.
type store struct {
	folder string // absolute
	work   *scratch.Folder
}

func openStore(folder string) (*store, error) {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return nil, err
	}
	work, err := scratch.Claim(filepath.Join(folder, ".work"), "server-")
	if err != nil {
		return nil, err
	}
	return &store{folder: folder, work: work}, nil
}

// workFolder returns the folder for running jobs, and creates it again if the user has deleted it.
func (s *store) workFolder() string {
	_ = os.MkdirAll(s.work.Path, 0o700) // whoever writes there gets the error
	return s.work.Path
}

func (s *store) folderOf(id string) string { return filepath.Join(s.folder, id) }

// reservedBytes stay free, for the system and for a running job.
const reservedBytes = 256 << 20

// freeBytes is a variable so that tests can fill the disk.
var freeBytes = func(path string) (uint64, error) {
	usage, err := disk.Usage(path)
	if err == nil && usage.Total == 0 {
		err = errors.ErrUnsupported
	}
	if err != nil {
		return 0, err
	}
	return usage.Free, nil
}

// checkRoom refuses work that may write that many bytes, if the disk is nearly full.
func (s *store) checkRoom(bytes uint64) error {
	free, err := freeBytes(s.workFolder())
	if err != nil || free >= bytes+reservedBytes {
		return nil //nolint:nilerr // some network file systems do not report their size
	}
	return refuse(http.StatusInsufficientStorage, "the server's disk is nearly full, with %d MiB free where this needs %d; delete some results, or make room",
		free>>20, (bytes+reservedBytes)>>20)
}

// commit moves the folder of a job that has ended into the store, and returns the job as it is there.
func (s *store) commit(j job) (job, error) {
	_ = os.Remove(filepath.Join(j.folder, previewFile)) // most jobs have none
	if err := writeRecord(j); err != nil {
		return job{}, err
	}
	if err := os.Rename(j.folder, s.folderOf(j.id)); err != nil {
		return job{}, err
	}
	return readRecord(s.folderOf(j.id))
}

// load returns the stored jobs, oldest first. It logs and skips those that it cannot read.
func (s *store) load(log func(string)) ([]job, error) {
	entries, err := os.ReadDir(s.folder)
	if err != nil {
		return nil, err
	}
	var all []job
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), idPrefix) {
			continue
		}
		j, err := readRecord(s.folderOf(entry.Name()))
		if err != nil {
			log(fmt.Sprintf("%s is not listed: %v", entry.Name(), err))
			continue
		}
		all = append(all, j)
	}
	slices.SortFunc(all, func(a, b job) int { return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.id, b.id)) })
	return all, nil
}

// removeStored deletes a job's own files, and its folder unless the user has put others there.
func removeStored(j *job) error {
	for _, name := range append(slices.Clip(j.stored), recordFile) {
		if err := os.Remove(filepath.Join(j.folder, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	_ = os.Remove(j.folder)
	return nil
}
