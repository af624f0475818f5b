package atomicfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

// A lease is an empty file .reel-NAME.lock that its process keeps locked. The system drops the lock when the process
// dies, which is how others tell leftovers from work in progress. The temporary files .reel-NAME.N.tmp belong to it.
type lease struct {
	lock  *flock.Flock
	files int
}

var (
	leaseName     = regexp.MustCompile(`^\.reel-.+\.lock$`)
	temporaryName = regexp.MustCompile(`^(\.reel-[A-Z2-7]{26})(\.\d+)?\.tmp$`)
)

func newLease(folder string) (*lease, error) { return takeLease(folder, rand.Text()) }

// takeLease fails with fs.ErrExist if a live process has a lease of that name.
func takeLease(folder, name string) (*lease, error) {
	path := filepath.Join(folder, ".reel-"+name+".lock")
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
		if errors.Is(err, fs.ErrExist) && clearIfDead(path) {
			continue
		}
		if err != nil {
			return nil, err
		}
		_ = file.Close() // nothing was written
		l, err := lockExisting(path)
		switch {
		case l != nil:
			return l, nil
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			// The file system has no locks. Others cannot lock the file either, and so leave it alone.
			return &lease{lock: flock.New(path)}, nil
		}
		// Another process took the file for a leftover before it was locked, and removes it.
		time.Sleep(time.Millisecond)
	}
}

// lockExisting gives nil if another holds the lock, or if the path has come to name another file.
func lockExisting(path string) (*lease, error) {
	lock := flock.New(path, flock.SetFlag(os.O_RDWR))
	locked, err := lock.TryLock()
	if !locked {
		return nil, err
	}
	held, _ := lock.Stat()
	named, _ := os.Stat(path)
	if !os.SameFile(held, named) {
		return nil, lock.Close()
	}
	return &lease{lock: lock}, nil
}

func (l *lease) nextName() string {
	l.files++
	return fmt.Sprintf("%s.%d.tmp", strings.TrimSuffix(l.lock.Path(), ".lock"), l.files)
}

// release reports whether the file is gone. If not, the next process clears it.
func (l *lease) release() bool {
	err := os.Remove(l.lock.Path())
	_ = l.lock.Close()
	if err != nil { // Windows removes no file that is open
		err = os.Remove(l.lock.Path())
	}
	return err == nil
}

// clearIfDead reports whether there is no longer a lease at the path.
func clearIfDead(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > 0 {
		return errors.Is(err, fs.ErrNotExist)
	}
	l, _ := lockExisting(path)
	return l != nil && l.release()
}

// clearLeftovers removes the leases and the temporary files of dead processes.
func clearLeftovers(folder string) {
	entries, _ := os.ReadDir(folder) // writing there will say what is wrong
	for _, entry := range entries {
		if leaseName.MatchString(entry.Name()) {
			clearIfDead(filepath.Join(folder, entry.Name()))
		}
	}
	for _, entry := range entries {
		if isLeftover(folder, entry) {
			_ = os.Remove(filepath.Join(folder, entry.Name())) // it may be another user's
		}
	}
}

// lastCleared limits how often a folder is listed, which is slow for a large one and a job with a thousand results.
var lastCleared struct {
	sync.Mutex
	folder string
	at     time.Time
}

func clearLeftoversThrottled(folder string) {
	lastCleared.Lock()
	defer lastCleared.Unlock()
	absolute, _ := filepath.Abs(folder)
	if absolute != lastCleared.folder || time.Since(lastCleared.at) > time.Second {
		clearLeftovers(folder)
		lastCleared.folder = absolute
		lastCleared.at = time.Now()
	}
}

func isLeftover(folder string, entry fs.DirEntry) bool {
	match := temporaryName.FindStringSubmatch(entry.Name())
	if match == nil {
		return false
	}
	if match[2] == "" { // the first release took no lease, so only age can tell
		info, err := entry.Info()
		return err == nil && time.Since(info.ModTime()) > 24*time.Hour
	}
	_, err := os.Lstat(filepath.Join(folder, match[1]+".lock"))
	return errors.Is(err, fs.ErrNotExist)
}

// Reserve claims a path at which no file exists, against all others who call Reserve, until release is called or the
// process ends. It makes no file of that name. The error is fs.ErrExist if the path is taken.
func Reserve(path string) (release func(), err error) {
	l, err := takeLease(filepath.Dir(path), filepath.Base(path))
	if err != nil {
		return nil, cause(err)
	}
	if _, err := os.Lstat(path); err == nil {
		l.release()
		return nil, fs.ErrExist
	}
	return func() { l.release() }, nil
}
