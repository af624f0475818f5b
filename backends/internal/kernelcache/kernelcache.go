// Package kernelcache keeps what a driver has compiled on disk. It is only ever a short cut: an entry that is
// missing, damaged or cannot be written costs a compilation and nothing else.
package kernelcache

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/cache"
)

// Entry is the path of one kernel's file, or "" if there is no folder for it.
type Entry string

// For finds the entry by everything that the compiled form depends on: device, driver, source and options.
func For(key ...any) Entry {
	folder, err := cache.Folder()
	if err != nil {
		return ""
	}
	return Entry(filepath.Join(folder, "kernels", fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, key...)))))
}

// Load returns nil unless the entry is whole. Drivers crash on damaged binaries, so each starts with its checksum.
func (e Entry) Load() []byte {
	data, _ := os.ReadFile(string(e))
	if len(data) <= sha256.Size {
		return nil
	}
	if sum := sha256.Sum256(data[sha256.Size:]); !bytes.Equal(sum[:], data[:sha256.Size]) {
		return nil
	}
	return data[sha256.Size:]
}

// Store replaces the entry.
func (e Entry) Store(binary []byte) {
	if e == "" {
		return
	}
	var file atomicfile.Batch
	defer file.Abandon()
	sum := sha256.Sum256(binary)
	err := file.Write(string(e), func(w io.Writer) error {
		_, err := w.Write(append(sum[:], binary...))
		return err
	})
	if err == nil {
		_ = file.Commit()
	}
}
