package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

// Each line of the file is a command and flags that scripts may give it, with = after those that take a value.
func TestEveryPinnedFlagIsTaken(t *testing.T) {
	for line := range strings.Lines(string(testenv.Must(os.ReadFile("testdata/flags.txt"))(t))) {
		command, flags, _ := strings.Cut(strings.TrimSpace(line), " ")
		for flag := range strings.FieldsSeq(flags) {
			name, takesValue := strings.CutSuffix(flag, "=")
			given := command + "|--" + name
			if takesValue {
				given += "|0"
			}
			if _, stderr, code := reel(t.Context(), given+"|--help"); code != 0 {
				t.Errorf("%s --%s: %s", command, name, stderr)
			}
		}
	}
}

func TestExitCodesArePinned(t *testing.T) {
	for want, err := range map[int]error{
		0: nil, 1: errors.New("other"), 2: pipeline.ErrRequest, 3: pipeline.ErrModel, 4: pipeline.ErrOutput, 5: pipeline.ErrOutOfMemory,
		6: pipeline.ErrDevice, 7: pipeline.ErrNotFinite, 8: pipeline.ErrSoundLost, 130: context.Canceled,
	} {
		if got := exitCodeFor(err); got != want {
			t.Errorf("%v exits with %d, not %d", err, got, want)
		}
	}
}
