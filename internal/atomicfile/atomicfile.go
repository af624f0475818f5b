// Package atomicfile writes files under temporary names and renames them when they are complete. What a killed process
// leaves in a folder is removed by the next one that writes there.
package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Check reports whether the path could be written, and leaves nothing behind. It clears leftovers too.
func Check(path string) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && !info.Mode().IsRegular():
		return errors.New("it exists and is not an ordinary file")
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return cause(err)
	}
	folder := filepath.Dir(path)
	for { // missing folders will be made in the nearest that exists
		if _, err := os.Stat(folder); err == nil || folder == filepath.Dir(folder) {
			break
		}
		folder = filepath.Dir(folder)
	}
	clearLeftoversThrottled(folder) // so that a later check of free space does not count them
	probe, err := newLease(folder)
	if err != nil {
		return fmt.Errorf("no file can be made in %s: %w", folder, cause(err))
	}
	probe.release()
	return nil
}

// cause drops the path from an error, where that is a temporary name.
func cause(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}

// Batch is a set of files that get their names together. The caller defers Abandon.
type Batch struct {
	pending []pendingFile
	leases  map[string]*lease // by folder
}

type pendingFile struct{ temporary, path string }

// create makes a temporary file beside the path. Nobody may read it who may not read the file that it will replace.
func (b *Batch) create(path string) (*os.File, error) {
	folder := filepath.Dir(path)
	if b.leases[folder] == nil {
		if err := os.MkdirAll(folder, 0o777); err != nil {
			return nil, err
		}
		clearLeftovers(folder)
		l, err := newLease(folder)
		if err != nil {
			return nil, cause(err)
		}
		if b.leases == nil {
			b.leases = map[string]*lease{}
		}
		b.leases[folder] = l
	}
	mode := fs.FileMode(0o666)
	if old, err := os.Stat(path); err == nil {
		mode = old.Mode().Perm() | 0o600
	}
	file, err := os.OpenFile(b.leases[folder].nextName(), os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	return file, cause(err)
}

// Fill makes a temporary file for the path, and has fill put the content there, by the handle or by its name.
func (b *Batch) Fill(path string, fill func(*os.File) error) error {
	file, err := b.create(path)
	if err != nil {
		return err
	}
	b.pending = append(b.pending, pendingFile{file.Name(), path})
	err = fill(file)
	if err == nil {
		err = file.Sync()
	}
	return cause(errors.Join(err, file.Close()))
}

// Write is Fill through a buffer.
func (b *Batch) Write(path string, write func(io.Writer) error) error {
	return b.Fill(path, func(file *os.File) error {
		buffer := bufio.NewWriterSize(file, 1<<20)
		if err := write(buffer); err != nil {
			return err
		}
		return buffer.Flush()
	})
}

// Commit gives the files their names, and the permissions of those that they replace.
func (b *Batch) Commit() error {
	for _, file := range b.pending {
		if err := KeepPermissions(file.temporary, file.path); err != nil {
			return err
		}
	}
	for ; len(b.pending) > 0; b.pending = b.pending[1:] {
		if err := os.Rename(b.pending[0].temporary, b.pending[0].path); err != nil {
			return err
		}
	}
	b.Abandon()
	return nil
}

// Abandon removes the files that were not committed.
func (b *Batch) Abandon() {
	for _, file := range b.pending {
		_ = os.Remove(file.temporary) // the error that led here is the one to report
	}
	for _, lease := range b.leases {
		lease.release()
	}
	*b = Batch{}
}

// KeepPermissions gives a file that is about to be renamed the mode of the one that it will replace, if there is one,
// and that file's owner and group as far as this process may.
func KeepPermissions(replacement, path string) error {
	old, err := os.Stat(path)
	if err != nil || !old.Mode().IsRegular() {
		return nil //nolint:nilerr // there are no permissions to keep
	}
	current, err := os.Stat(replacement)
	if err == nil && current.Mode().Perm() != old.Mode().Perm() { // file systems without modes refuse any change
		err = os.Chmod(replacement, old.Mode().Perm())
	}
	keepOwner(replacement, old)
	return cause(err)
}
