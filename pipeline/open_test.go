package pipeline

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline/internal/modelfiles"
)

func TestFilesThatOpenBesideTheDeviceStillComeSecond(t *testing.T) {
	var notices []string
	var later modelfiles.Notice
	openFiles := func(ctx context.Context, files modelfiles.Config) (*modelfiles.Files, error) {
		files.Notice("early")
		later = files.Notice
		return modelfiles.Open(ctx, files)
	}
	config := demoOnDisk()
	config.Notice = func(text string) { notices = append(notices, text) }

	config.Backend = "cpu7"
	before := hostUse()["mapped files"]
	_, err := openWith(t.Context(), config, true, openFiles)
	if !errors.Is(err, ErrDevice) || notices != nil || hostUse()["mapped files"] > before {
		t.Errorf("a missing device gave %v and the notices %q, with %d more files mapped", err, notices, hostUse()["mapped files"]-before)
	}

	config.Backend = "cpu"
	p := testenv.Must(openWith(t.Context(), config, true, openFiles))(t)
	later("late")
	if err := p.Close(); err != nil || !slices.Equal(notices, []string{"early", "late"}) {
		t.Errorf("the notices are %q (%v)", notices, err)
	}
}
