package pipeline

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// readHashed calls read, which reads the file at path, and returns the SHA-256 of the bytes that it saw, in hex.
// ffmpeg opens the file by itself, so the hash is a pass of its own, and a file that changes meanwhile is refused.
func readHashed[T any](ctx context.Context, path string, read func() (T, error)) (result T, sum string, err error) {
	before, err := os.Stat(path)
	if err != nil || !before.Mode().IsRegular() {
		_, readErr := read() // which words the error
		return result, "", cmp.Or(readErr, errChangedWhileRead(path))
	}
	// A second write within one tick of the file system's clock (2 s on FAT) leaves the modification time as it is.
	fresh := time.Since(before.ModTime()).Abs() < 2*time.Second
	var first string
	if fresh {
		first, _ = hashInput(ctx, path) // an error shows again below
	}
	result, err = read()
	if err != nil {
		return result, "", err
	}
	sum, err = hashInput(ctx, path)
	if err != nil {
		return result, "", err
	}
	after, err := os.Stat(path)
	if err != nil {
		return result, "", err
	}
	same := os.SameFile(before, after) && before.Size() == after.Size() && before.ModTime().Equal(after.ModTime())
	if !same || fresh && first != sum {
		return result, "", errChangedWhileRead(path)
	}
	return result, sum, nil
}

func errChangedWhileRead(path string) error {
	return fmt.Errorf("%s: it changed while it was read; try again when it is complete", path)
}

func hashInput(ctx context.Context, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close() //nolint:errcheck // it is only read
	hash := sha256.New()
	for ctx.Err() == nil {
		_, err := io.CopyN(hash, file, 16<<20)
		if errors.Is(err, io.EOF) {
			return hex.EncodeToString(hash.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}
