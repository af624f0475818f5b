package input

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestAnImageRemembersItsFile(t *testing.T) {
	var data bytes.Buffer
	if err := png.Encode(&data, image.NewGray(image.Rect(0, 0, 4, 4))); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "a.png")
	if err := os.WriteFile(path, data.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
	m := testenv.Must(Reader{MaxBytes: 1 << 30}.Image(t.Context(), path))(t)
	want := Origin{path, fmt.Sprintf("%x", sha256.Sum256(data.Bytes()))}
	if _, got := Unwrap(m); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFileThatChangesWhileItIsReadIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.png")
	if err := os.WriteFile(path, []byte("abc"), 0o644); err != nil {
		t.Fatal(err)
	}
	_, err := readHashed(t.Context(), path, func() error { return os.WriteFile(path, []byte("cba"), 0o644) })
	if err == nil || !strings.Contains(err.Error(), "changed while") {
		t.Error(err)
	}
}
