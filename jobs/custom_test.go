package jobs

import (
	"errors"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

func TestAProgramsOwnLatentsCanBeDecodedButNotMadeAgain(t *testing.T) {
	p := testenv.Must(pipeline.Open(t.Context(), pipeline.Config{Backend: "cpu"}))(t)
	settings := testenv.Must(p.NewLatents(pipeline.Request{}))(t).Settings()
	if _, err := (Job{}).OverModelSettings("own.latents", settings); errors.Join(err, p.Close()) != nil {
		t.Error(err)
	}
	_, err := Job{}.OverSettings("own.png", settings)
	if !errors.Is(err, pipeline.ErrRequest) || !strings.Contains(err.Error(), "own.png was made by a program with its own latents") {
		t.Errorf("got %v", err)
	}
}
