package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"
)

const uploadLifetime = 24 * time.Hour

// SaveInput copies a file into a job's folder.
func SaveInput(path string, from io.Reader) error {
	return writeFile(path, func(w io.Writer) error {
		_, err := io.Copy(w, from)
		return err
	})
}

// UploadAt is the path of the upload with a SHA-256, which the caller has checked to be hex.
func (s *Store) UploadAt(sum string) string { return filepath.Join(s.work.Path, "upload-"+sum) }

// SaveUpload keeps a file for a day, or until Close. Only the disk's errors are an fs.PathError.
func (s *Store) SaveUpload(from io.Reader) (sum string, bytes int64, err error) {
	file, err := os.CreateTemp(s.WorkFolder(), "body")
	if err != nil {
		return "", 0, err
	}
	defer func() { _ = os.Remove(file.Name()) }() // it is gone if all went well
	hash := sha256.New()
	bytes, err = io.Copy(io.MultiWriter(file, hash), from)
	if err := errors.Join(err, file.Close()); err != nil {
		return "", 0, err
	}
	sum = hex.EncodeToString(hash.Sum(nil))
	path := s.UploadAt(sum)
	time.AfterFunc(uploadLifetime, func() {
		info, err := os.Stat(path)
		if err == nil && time.Since(info.ModTime()) > uploadLifetime-time.Minute { // it may have been sent again since
			_ = os.Remove(path)
		}
	})
	return sum, bytes, os.Rename(file.Name(), path)
}
