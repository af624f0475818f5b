package weights

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/edsrzf/mmap-go"
)

// mapping is a memory-mapped file. The file stays open, so that its size can be checked even after a rename.
type mapping struct {
	file *os.File
	data mmap.MMap
}

// mappedFiles is a set's ggml.MappedFiles.
type mappedFiles struct{ set *Set }

func (s *Set) addFile(path, prefix string) error {
	file, size, err := openRegular(path)
	if err != nil {
		return err
	}
	if size == 0 {
		return errors.Join(fmt.Errorf("%s: the file is empty; download it again", path), file.Close())
	}
	data, err := mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		return errors.Join(fmt.Errorf("%s: cannot map the file into memory: %w", path, err), file.Close())
	}
	s.mappings = append(s.mappings, mapping{file, data})
	err = s.add(path, prefix, data)
	for _, t := range s.Tensors { // all of a set's files are mapped, or none
		t.Files = mappedFiles{s}
	}
	return err
}

// Close unmaps the files. The tensors must not be used afterwards.
func (s *Set) Close() (err error) {
	for _, m := range s.mappings {
		err = errors.Join(err, m.data.Unmap(), m.file.Close())
	}
	s.mappings = nil
	return err
}

// Resized is an error if a file no longer has the size that it was mapped with. What it has lost cannot be read.
// A file that was deleted, or replaced by a rename, is still whole.
func (s *Set) Resized() error {
	for _, m := range s.mappings {
		info, err := m.file.Stat()
		if err != nil {
			return err
		}
		if info.Size() != int64(len(m.data)) {
			return fmt.Errorf("%s: the file has changed from %d to %d bytes while in use; start again when it is whole",
				m.file.Name(), len(m.data), info.Size())
		}
	}
	return nil
}

// Unfinished returns an error if a file looks like a preallocated download: aria2's control file lies beside it, or
// samples of its last 2% are all zeros. No network ends in zeros, but a LoRA may.
func (s *Set) Unfinished() error {
	const samples, sampleBytes = 16, 64
	for _, m := range s.mappings {
		step := len(m.data) / 50 / samples
		blank := step >= sampleBytes
		for i := 0; i < samples && blank; i++ {
			blank = isZeros(m.data[len(m.data)-i*step-sampleBytes:][:sampleBytes])
		}
		if _, err := os.Stat(m.file.Name() + ".aria2"); err == nil || blank {
			return fmt.Errorf("%s: %w", m.file.Name(), errUnfinished)
		}
	}
	return nil
}

func isZeros(data []byte) bool {
	return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 })
}
