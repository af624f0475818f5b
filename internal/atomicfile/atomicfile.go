// Package atomicfile writes files under temporary names and renames them when they are whole.
package atomicfile

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Check reports whether the path could be written, and leaves nothing behind.
func Check(path string) error {
	switch info, err := os.Stat(path); {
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
	probe, err := createIn(folder)
	if err != nil {
		return fmt.Errorf("no file can be made in %s: %w", folder, cause(err))
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// cause drops the path from an error, where that is a temporary name.
func cause(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}

// createIn differs from os.CreateTemp in giving the file the usual permissions.
func createIn(folder string) (*os.File, error) {
	return os.OpenFile(filepath.Join(folder, ".reel-"+rand.Text()+".tmp"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
}

// Batch is files that appear together. The caller defers Abandon.
type Batch struct{ pending [][2]string }

// Fill makes a temporary file for the path, and has fill put the content there, by the handle or by its name.
func (b *Batch) Fill(path string, fill func(*os.File) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := createIn(filepath.Dir(path))
	if err != nil {
		return cause(err)
	}
	b.pending = append(b.pending, [2]string{file.Name(), path})
	if err = fill(file); err == nil {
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

// Commit gives the files their names.
func (b *Batch) Commit() error {
	for ; len(b.pending) > 0; b.pending = b.pending[1:] {
		if err := os.Rename(b.pending[0][0], b.pending[0][1]); err != nil {
			return err
		}
	}
	return nil
}

// Abandon removes the files that were not committed.
func (b *Batch) Abandon() {
	for _, names := range b.pending {
		_ = os.Remove(names[0]) // the error that led here is the one to report
	}
	b.pending = nil
}
