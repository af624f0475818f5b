package input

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

	"github.com/reel/reel/media"
)

// SHA256 hashes a file as it is now, in hex. It returns "" unless the path leads to a regular file that can be read,
// or to a sequence of frames.
func SHA256(path string) string {
	files := []string{path}
	if sequence, _ := media.SequenceAt(path); sequence.Frames != nil {
		files = sequence.Files()
	} else if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	sum, _ := hashFiles(context.Background(), path, files)
	return sum
}

// readHashed calls read, which reads the file at path, and returns the SHA-256 of the bytes that it saw, in hex.
// ffmpeg opens the file by itself, so the hash is a pass of its own, and a file that changes meanwhile is refused.
func readHashed(ctx context.Context, path string, read func() error) (string, error) {
	before, err := os.Stat(path)
	if err != nil || !before.Mode().IsRegular() {
		return "", cmp.Or(read(), errChangedWhileRead(path)) // read has the better message
	}
	// A second write within one tick of the file system's clock (2 s on FAT) leaves the modification time as it is.
	fresh := time.Since(before.ModTime()).Abs() < 2*time.Second
	var sumBefore string
	if fresh {
		sumBefore, _ = hashFile(ctx, path) // an error shows again below
	}
	if err := read(); err != nil {
		return "", err
	}
	sum, err := hashFile(ctx, path)
	if err != nil {
		return "", err
	}
	after, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	same := os.SameFile(before, after) && before.Size() == after.Size() && before.ModTime().Equal(after.ModTime())
	if !same || (fresh && sumBefore != sum) {
		return "", errChangedWhileRead(path)
	}
	return sum, nil
}

func errChangedWhileRead(path string) error {
	return fmt.Errorf("%s: it changed while it was read; try again when it is complete", path)
}

func hashFile(ctx context.Context, path string) (string, error) {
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
		}
		if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}
