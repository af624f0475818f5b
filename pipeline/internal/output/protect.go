package output

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/pipeline/internal/paths"
)

// Protected has the absolute paths of the files that a job reads. Nothing that it writes may replace one of them.
type Protected []string

// Protect leaves out empty paths.
func Protect(inputs ...string) (protected Protected) {
	for _, path := range inputs {
		if path != "" {
			protected = append(protected, paths.Absolute(path))
		}
	}
	return protected
}

// Check returns an ErrOutput if one of the paths leads to a protected file. It compares files and not names, so it sees
// through symbolic links, hard links and letter case.
func (p Protected) Check(outputs ...string) error {
	inputs := make([]fs.FileInfo, len(p))
	for i, path := range p {
		inputs[i], _ = os.Stat(path) // a file that is gone cannot be lost
	}
	for _, path := range outputs {
		existing, err := os.Stat(path)
		if err != nil { // new/../a.png will lead to a.png once the folder is made
			existing, err = os.Stat(filepath.Clean(path))
		}
		if err != nil {
			continue
		}
		for i, input := range inputs {
			if os.SameFile(input, existing) {
				return fault.Errorf(fault.ErrOutput, "writing %s would replace the input %s; choose another name", path, p[i])
			}
		}
	}
	return nil
}
