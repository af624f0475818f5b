package main_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

var (
	cComment    = regexp.MustCompile(`(?s)/\*.*?\*/`)
	declaration = regexp.MustCompile(`(?m)REEL_\w+ = \d+|^(typedef|int|const) [^;]*;`)
)

// Compiled hosts depend on each line of testdata/declarations.txt. reel.h may add others.
func TestDeclarationsArePinned(t *testing.T) {
	header := cComment.ReplaceAllString(string(testenv.Must(os.ReadFile("reel.h"))(t)), "")
	var declared []string
	for _, text := range declaration.FindAllString(header, -1) {
		declared = append(declared, strings.Join(strings.Fields(text), " "))
	}
	for line := range strings.Lines(string(testenv.Must(os.ReadFile("testdata/declarations.txt"))(t))) {
		if !slices.Contains(declared, strings.TrimSpace(line)) {
			t.Errorf("reel.h no longer declares %s", line)
		}
	}
}
