package jobs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/reel/reel/pipeline"
)

// A batch keeps these in its folder, beside the outputs.
const (
	resultsName = "results.jsonl"
	stateName   = ".reel" // a folder with the lock, the id, the work and checkpoints
)

// folder is where a batch puts its outputs.
type folder struct {
	name string   // as the user gave it
	real string   // absolute, with links resolved
	root *os.Root // nil in a dry run if there is no folder yet
	dry  bool
	lock *flock.Flock
	id   string // random, and made once
	work string // has the files that are not whole yet, and is emptied by each run
}

type outputError struct{ error }

func (outputError) Is(target error) bool { return target == pipeline.ErrOutput }

func outputErrorf(format string, args ...any) error { return outputError{fmt.Errorf(format, args...)} }

// openFolder makes the folder and locks it. A dry run leaves it as it is.
func openFolder(name string, dry bool) (f *folder, err error) {
	f = &folder{name: name, dry: dry}
	if f.real, err = resolved(name); err == nil && dry {
		f.work = filepath.Join(os.TempDir(), "reel-"+rand.Text()) // which is never made, so a kill leaves nothing
		f.root, _ = os.OpenRoot(f.real)
	} else if err == nil {
		err = f.claim()
	}
	if err != nil {
		return nil, errors.Join(outputErrorf("cannot use the folder %s: %w", name, err), f.close())
	}
	id, _ := os.ReadFile(filepath.Join(f.real, stateName, "id"))
	f.id = digest(id)
	return f, nil
}

func (f *folder) claim() (err error) {
	if err = os.MkdirAll(f.real, 0o777); err == nil {
		f.root, err = os.OpenRoot(f.real)
	}
	if err == nil {
		err = f.root.MkdirAll(stateName, 0o777)
	}
	if err != nil {
		return err
	}
	f.lock = flock.New(filepath.Join(f.real, stateName, "lock"))
	if locked, err := f.lock.TryLock(); !locked {
		return errors.New(orElse(err, "another batch is running in it; wait for that, or name another folder"))
	}
	f.work = filepath.Join(f.real, stateName, "work")
	if err := errors.Join(os.RemoveAll(f.work), os.Mkdir(f.work, 0o777)); err != nil {
		return err
	}
	if id, _ := f.root.ReadFile(stateName + "/id"); len(id) == 0 {
		return f.replace(stateName+"/id", []byte(rand.Text()))
	}
	return nil
}

// replace writes a file so that it is whole or as it was.
func (f *folder) replace(name string, data []byte) error {
	const temporary = stateName + "/work/new"
	file, err := f.root.Create(temporary)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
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

// resolved is a path made absolute, with the links resolved in as much of it as exists.
func resolved(name string) (string, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) && name != filepath.Dir(name) {
		parent, err := resolved(filepath.Dir(name))
		return filepath.Join(parent, filepath.Base(name)), err
	}
	return filepath.EvalSymlinks(name)
}

// inside gives a file's path from the folder, or "" if it is elsewhere.
func (f *folder) inside(name string) (string, error) {
	name, err := resolved(name)
	if inside, _ := filepath.Rel(f.real, name); err == nil && filepath.IsLocal(inside) {
		return filepath.ToSlash(inside), nil
	}
	return "", err
}

// resolve follows the links in the path of a folder within this one.
func (f *folder) resolve(name string) (string, error) {
	inside, err := f.inside(filepath.Join(f.real, name))
	switch {
	case err != nil:
		return "", outputErrorf("cannot write in %s: %w", name, err)
	case inside == "":
		return "", Refusef("%s leads out of %s by a link; name a real folder inside it", name, f.name)
	}
	return inside, nil
}

// renamedError names an output where the error within names its draft.
type renamedError struct {
	error
	draft, output string
}

func (e renamedError) Error() string { return strings.ReplaceAll(e.error.Error(), e.draft, e.output) }
func (e renamedError) Unwrap() error { return e.error }

func renamed(err error, drafts, output string) error {
	if err == nil {
		return nil
	}
	return renamedError{err, filepath.Join(drafts, path.Base(output)), output}
}

// folded is the same for paths that some file system takes for one.
func folded(path string) string { return norm.NFC.String(cases.Fold().String(path)) }

const maxFiles = 1_000_000

// claims has the files that a batch makes, and the folders on the way to them, by their folded paths.
type claims struct{ files, folders map[string]*task }

func (c *claims) add(t *task) error {
	if len(c.files)+len(t.names) > maxFiles {
		return Refusef("the batch would make over %d files; split it", maxFiles)
	}
	for at := t.folder; at != "."; at = path.Dir(at) {
		key := folded(at)
		if key == stateName || key == resultsName {
			return Refusef("the batch keeps its records in %s; choose another name", at)
		}
		if other := c.files[key]; other != nil {
			return Refusef("%s is a folder here, and a file of line %d; rename one", at, other.line)
		}
		c.folders[key] = t
	}
	for _, name := range t.paths() {
		key := folded(name)
		if other := c.files[key]; other != nil {
			return Refusef("it would write %s, as would line %d (%s); give each a name of its own, by more than letter case",
				name, other.line, other.output)
		}
		if other := c.folders[key]; other != nil {
			return Refusef("%s is a file here, and a folder of line %d; rename one", name, other.line)
		}
		c.files[key] = t
	}
	return nil
}

// paths are those of the task's files, from the batch's folder.
func (t *task) paths() (paths []string) {
	for _, name := range t.names {
		paths = append(paths, path.Join(t.folder, name))
	}
	return paths
}
