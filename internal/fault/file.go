package fault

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
