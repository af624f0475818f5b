// Package fault has the kinds of error that package pipeline exports, for the packages below it.
package fault

import (
	"errors"
	"fmt"
)

// The kinds. Package pipeline says what each means.
var (
	ErrRequest   = errors.New("invalid request")
	ErrModel     = errors.New("unusable model file")
	ErrOutput    = errors.New("output cannot be written")
	ErrDevice    = errors.New("device failed or is absent")
	ErrNotFinite = errors.New("result is not finite")
)

// kindError is of a kind without saying so in its text.
type kindError struct{ kind, error error }

func (e kindError) Error() string   { return e.error.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.error} }

// Errorf is fmt.Errorf for an error that errors.Is takes for one of the kind.
func Errorf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Errorf(format, args...)}
}

// FileError says which file an error is about, so that a caller can tell a job's own LoRA or upscaler from the model's
// files. It adds nothing to the message.
type FileError struct {
	Path string
	Err  error
}

func (e *FileError) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *FileError) Unwrap() error { return e.Err }

// InFile wraps err in a FileError. It returns nil for nil.
func InFile(path string, err error) error {
	if err == nil {
		return nil
	}
	return &FileError{Path: path, Err: err}
}
