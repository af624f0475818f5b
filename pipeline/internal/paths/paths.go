// Package paths answers the two questions about a file's path that pipeline's packages share.
package paths

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Absent reports whether nothing exists at a path. A file that cannot be reached, such as for lack of permission, is not absent.
func Absent(path string) bool {
	_, err := os.Stat(path)
	isURL := strings.Contains(path, "://") // which Windows reports as an invalid path, not a missing one
	return errors.Is(err, fs.ErrNotExist) || (err != nil && isURL)
}

// Absolute is filepath.Abs, except that it keeps a ".." that follows a symbolic link: removing that would lead to another file.
func Absolute(path string) string {
	clean, err := filepath.Abs(path)
	if err != nil {
		return path
	}
	original, err := os.Stat(path)
	cleaned, _ := os.Stat(clean)
	if err != nil || os.SameFile(original, cleaned) {
		return clean
	}
	if filepath.IsAbs(path) {
		return path
	}
	working, _ := os.Getwd()
	return working + string(filepath.Separator) + path
}
