package modelfiles

import (
	"errors"
	"os"
	"slices"

	"github.com/reel/reel/weights"
)

// Extras keeps the LoRAs and upscalers of recent jobs mapped, so that graphs built on them can be reused. The zero value
// is ready for use. It is not safe for concurrent use.
type Extras struct {
	// Opener replaces weights.Open unless it is nil.
	Opener func(path string) (*weights.Set, error)

	files []extraFile
}

type extraFile struct {
	set  *weights.Set
	info os.FileInfo // from when it was mapped
}

// FindExtra adds the extension that the path of a LoRA or an upscaler may lack. The FileInfo is nil if there is no such file.
func FindExtra(path string) (string, os.FileInfo) {
	for _, extension := range []string{"", ".safetensors", ".gguf", ".pt", ".ckpt"} {
		info, err := os.Stat(path + extension)
		if err == nil && !info.IsDir() {
			return path + extension, info
		}
	}
	return path, nil
}

// unchanged is false if either is nil.
func unchanged(before, now os.FileInfo) bool {
	return os.SameFile(before, now) && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime())
}

// Open maps a file, unless it is mapped and has not changed since. Its extension may be left out.
func (e *Extras) Open(path string) (*weights.Set, error) {
	path, info := FindExtra(path)
	for _, file := range e.files {
		if unchanged(file.info, info) {
			return file.set, nil
		}
	}
	open := e.Opener
	if open == nil {
		open = weights.Open
	}
	set, err := open(path)
	if err != nil {
		return nil, modelError(err)
	}
	e.files = append(e.files, extraFile{set, info})
	return set, nil
}

// Len is the number of mapped files.
func (e *Extras) Len() int { return len(e.files) }

// CloseExcept unmaps all files but some. If there is any to unmap, it first calls dropGraphs, since a graph may read it.
func (e *Extras) CloseExcept(keep []*weights.Set, dropGraphs func() error) error {
	kept := filtered(e.files, func(file extraFile) bool { return slices.Contains(keep, file.set) })
	if len(kept) == len(e.files) {
		return nil
	}
	err := dropGraphs()
	for _, file := range e.files {
		if !slices.Contains(keep, file.set) {
			err = errors.Join(err, file.set.Close())
		}
	}
	e.files = kept
	return err
}
