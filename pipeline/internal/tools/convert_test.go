package tools

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/fault"
)

func TestAnOutputLargerThanTheDiskIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "a.gguf")
	err := checkDiskSpace(path, 1<<60)
	if !errors.Is(err, fault.ErrOutput) || !strings.Contains(err.Error(), "make room") {
		t.Error(err)
	}
	if err := checkDiskSpace(path, 1); err != nil {
		t.Error(err)
	}
}

func TestAMistypedTypeGetsASuggestion(t *testing.T) {
	_, err := parseType("Q8")
	if !errors.Is(err, fault.ErrRequest) || !strings.Contains(err.Error(), "did you mean q8_0?") {
		t.Error(err)
	}
}
