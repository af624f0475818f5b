package batch

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/jobs"
)

// A batch keeps these in its folder, beside the outputs.
const (
	resultsName = "results.jsonl"
	stateName   = ".reel" // a folder with the lock, the ID, working files and checkpoints
)

// folder is where a batch puts its outputs.
type folder struct {
	name   string   // as the user gave it
	real   string   // absolute, with links resolved
	root   *os.Root // nil in a dry run if the folder does not exist
	dryRun bool
	lock   *flock.Flock
	id     string // random, and the same in every run
	work   string // holds drafts and copies of inputs; each run empties it
}

func outputErrorf(format string, args ...any) error {
	return fault.Errorf(fault.ErrOutput, format, args...)
}

// openFolder creates the folder and locks it. A dry run does neither.
func openFolder(name string, dryRun bool) (*folder, error) {
	f := &folder{name: name, dryRun: dryRun}
	if err := f.open(); err != nil {
		return nil, errors.Join(outputErrorf("cannot use the folder %s: %w", name, err), f.close())
	}
	id, _ := os.ReadFile(filepath.Join(f.real, stateName, "id"))
	f.id = jobs.Digest(id)
	return f, nil
}

func (f *folder) open() (err error) {
	f.real, err = realPath(f.name)
	if err != nil {
		return err
	}
	if f.dryRun {
		f.work = filepath.Join(os.TempDir(), "reel-"+rand.Text()) // it is created only for placeholders
		f.root, _ = os.OpenRoot(f.real)
		return nil
	}
	if err := os.MkdirAll(f.real, 0o777); err != nil {
		return err
	}
	f.root, err = os.OpenRoot(f.real)
	if err != nil {
		return err
	}
	if err := f.root.MkdirAll(stateName, 0o777); err != nil {
		return err
	}
	return f.claim()
}

// claim locks the folder, empties its working files, and gives it an ID if it is new.
func (f *folder) claim() error {
	f.lock = flock.New(filepath.Join(f.real, stateName, "lock"))
	locked, err := f.lock.TryLock()
	if err != nil {
		return err
	}
	if !locked {
		return errors.New("another batch is running in it; wait for that, or name another folder")
	}
	f.work = filepath.Join(f.real, stateName, "work")
	if err := errors.Join(os.RemoveAll(f.work), os.Mkdir(f.work, 0o777)); err != nil {
		return err
	}
	id, _ := f.root.ReadFile(stateName + "/id")
	if len(id) == 0 {
		return f.replace(stateName+"/id", []byte(rand.Text()))
	}
	return nil
}

// replace writes a file atomically.
func (f *folder) replace(name string, data []byte) error {
	const temporary = stateName + "/work/new"
	file, err := f.root.Create(temporary)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return f.root.Rename(temporary, name)
}

func (f *folder) close() (err error) {
	if f.work != "" {
		err = os.RemoveAll(f.work)
	}
	if f.root != nil {
		err = errors.Join(err, f.root.Close())
	}
	if f.lock != nil {
		err = errors.Join(err, f.lock.Close())
	}
	return err
}

// realPath makes a path absolute, and resolves the links in as much of it as exists.
func realPath(name string) (string, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) && name != filepath.Dir(name) {
		parent, err := realPath(filepath.Dir(name))
		return filepath.Join(parent, filepath.Base(name)), err
	}
	return filepath.EvalSymlinks(name)
}

// resolve follows the links in a subfolder's relative path, and refuses one that leads outside.
func (f *folder) resolve(subfolder string) (string, error) {
	target, err := realPath(filepath.Join(f.real, subfolder))
	if err != nil {
		return "", outputErrorf("cannot write in %s: %w", subfolder, err)
	}
	relative, _ := filepath.Rel(f.real, target) // "" on another drive, which is not local
	if !filepath.IsLocal(relative) {
		return "", jobs.Refusef("%s leads out of %s by a link; name a real folder inside it", subfolder, f.name)
	}
	return filepath.ToSlash(relative), nil
}

// relative gives a path as the records have it, if it leads into the folder.
func (f *folder) relative(name string) (_ string, inside bool) {
	target, _ := realPath(name)
	relative, _ := filepath.Rel(f.real, target)
	return filepath.ToSlash(relative), filepath.IsLocal(relative)
}

// pathOf is the inverse of relative.
func (f *folder) pathOf(relative string) string {
	return filepath.Join(f.name, filepath.FromSlash(relative))
}
