// Package scratch gives a process a working folder of its own, and clears those that killed processes have left.
package scratch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
)

// Folder is empty when it is claimed.
type Folder struct {
	Path string
	lock *flock.Flock
}

// Claim takes the first of the folders PREFIX0, PREFIX1 and so on in parent that no process holds.
func Claim(parent, prefix string) (*Folder, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	clearAbandoned(parent, prefix)
	for n := 0; ; n++ {
		f, err := tryLock(filepath.Join(parent, fmt.Sprint(prefix, n)))
		if err != nil {
			return nil, err
		}
		if f == nil {
			continue
		}
		if err := errors.Join(os.RemoveAll(f.Path), os.Mkdir(f.Path, 0o700)); err != nil {
			return nil, errors.Join(err, f.lock.Close())
		}
		return f, nil
	}
}

// tryLock gives nil if another process holds the folder. Lock files stay, since removing one would let two processes
// lock different files of one name.
func tryLock(path string) (*Folder, error) {
	lock := flock.New(path + ".lock")
	locked, err := lock.TryLock()
	if !locked {
		return nil, err
	}
	return &Folder{path, lock}, nil
}

func clearAbandoned(parent, prefix string) {
	entries, _ := os.ReadDir(parent) // what cannot be cleared does not stop the work
	for _, entry := range entries {
		number, hasPrefix := strings.CutPrefix(entry.Name(), prefix)
		if _, err := strconv.Atoi(number); err != nil || !hasPrefix {
			continue
		}
		if f, _ := tryLock(filepath.Join(parent, entry.Name())); f != nil {
			_ = f.Close()
		}
	}
}

// Close removes the folder. What cannot be removed yet, such as a mapped file on Windows, goes with the next Claim.
func (f *Folder) Close() error {
	_ = os.RemoveAll(f.Path)
	return f.lock.Close()
}
