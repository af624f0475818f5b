package weights

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Fingerprints are stored in users' files, so these numbers never change.
const (
	wholeHashBytes = 16 << 20
	hashedSamples  = 64
	sampledBytes   = 16 << 10
)

// Fingerprint identifies the set's files without reading gigabytes. For one file of up to 16 MiB it is "sha256:" and
// that file's SHA-256. Otherwise it is "sampled:" and the SHA-256 of, for each weight file in turn, its size in decimal,
// a newline, and either all of it or, past 16 MiB, 64 evenly spaced runs of 16 KiB from its first byte to its last.
// That tells fine-tunes and quantizations apart, but does not find damage.
func (s *Set) Fingerprint() (string, error) {
	hash := sha256.New()
	whole := len(s.mappings) == 1 && s.mappings[0].file.Name() == s.Path && len(s.mappings[0].data) <= wholeHashBytes
	for _, m := range s.mappings {
		size := int64(len(m.data))
		if !whole {
			_, _ = fmt.Fprintln(hash, size)
		}
		runs, length := int64(hashedSamples), int64(sampledBytes)
		if size <= wholeHashBytes {
			runs, length = 1, size
		}
		for i := range runs {
			start := (size - length) * i / max(runs-1, 1)
			if _, err := io.CopyN(hash, io.NewSectionReader(m.file, start, length), length); err != nil {
				return "", fmt.Errorf("%s: %w", m.file.Name(), err)
			}
		}
	}
	if whole {
		return fmt.Sprintf("sha256:%x", hash.Sum(nil)), nil
	}
	return fmt.Sprintf("sampled:%x", hash.Sum(nil)), nil
}

// ShortHash returns the eight digits by which AUTOMATIC1111 and Civitai (as "AutoV1") identify a checkpoint: the start
// of the SHA-256 of the 64 KiB after its first MiB. It is "" unless the set is one file of at least that size.
func (s *Set) ShortHash() string {
	const start, length = 1 << 20, 1 << 16
	if len(s.mappings) != 1 {
		return ""
	}
	hash := sha256.New()
	if _, err := io.CopyN(hash, io.NewSectionReader(s.mappings[0].file, start, length), length); err != nil {
		return ""
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:4])
}

// Files lists the paths that the set was read from: its weights, and a folder's settings and vocabularies.
func (s *Set) Files() []string {
	paths := []string{s.Path}
	for _, m := range s.mappings {
		paths = append(paths, m.file.Name())
	}
	folder := s.Path
	if info, err := os.Stat(folder); err == nil && !info.IsDir() {
		folder = filepath.Dir(folder)
	}
	for key := range s.Meta {
		if IsText(filepath.Base(key)) {
			paths = append(paths, filepath.Join(folder, key))
		}
	}
	return paths
}

// FingerprintOf is the Fingerprint of the weights at a path, or "" if they cannot be read.
func FingerprintOf(path string) string {
	set, err := Peek(path)
	if err != nil {
		return ""
	}
	defer func() { _ = set.Close() }() // it was only read
	hash, _ := set.Fingerprint()
	return hash
}
