// Package cache keeps small JSON records in reel's cache folder, which users may delete at any time.
package cache

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/reel/reel/internal/atomicfile"
)

// Folder is REEL_CACHE_DIR, or else reel in the user's cache folder.
func Folder() (string, error) {
	if folder := os.Getenv("REEL_CACHE_DIR"); folder != "" {
		return folder, nil
	}
	user, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(user, "reel"), nil
}

// Table names a folder of records of one type. The name ends with the version of their format, as in "files-v1".
type Table[T any] string

// path spreads the records over 256 folders, by the SHA-256 of their keys.
func (t Table[T]) path(key string) (string, error) {
	folder, err := Folder()
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("%x.json", sha256.Sum256([]byte(key)))
	return filepath.Join(folder, string(t), name[:2], name[2:]), nil
}

func read[T any](path string) (record T, ok bool) {
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, &record) != nil {
		var zero T
		return zero, false
	}
	return record, true
}

// Load gives the zero value for a record that is missing or damaged.
func (t Table[T]) Load(key string) (record T) {
	if path, err := t.path(key); err == nil {
		record, _ = read[T](path)
	}
	return record
}

// Store replaces a record. If that fails it removes the old one, which no longer holds.
func (t Table[T]) Store(key string, record T) error {
	path, err := t.path(key)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil { // records hold the user's paths
		return err
	}
	var file atomicfile.Batch
	defer file.Abandon()
	err = file.Write(path, func(w io.Writer) error { return json.NewEncoder(w).Encode(record) })
	if err == nil {
		err = file.Commit()
	}
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}

// Prune removes obsolete records from the one of the 256 folders that holds the key. Calling it with each Store keeps
// the table small at little cost.
func (t Table[T]) Prune(key string, obsolete func(T) bool) {
	own, err := t.path(key)
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(filepath.Dir(own))
	for _, entry := range entries {
		path := filepath.Join(filepath.Dir(own), entry.Name())
		if record, ok := read[T](path); ok && filepath.Ext(path) == ".json" && obsolete(record) {
			_ = os.Remove(path)
		}
	}
}
