package jobs

import (
	"errors"
	"path/filepath"
	"slices"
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

func TestInt8AttentionChangesOnlyTheIDsOfModelsThatUseIt(t *testing.T) {
	p := testenv.Must(pipeline.Open(t.Context(), pipeline.Config{Backend: "cpu"}))(t)
	defer func() { _ = p.Close() }()
	released := Digest(testenv.Must(p.ModelID(t.Context()))(t), "auto", false)[:16] // as batch folders of version 1 have it
	for _, on := range []bool{false, true} {
		id := testenv.Must(ModelID(t.Context(), p, pipeline.Config{Int8Attention: on}))(t)
		if (id != released) != on {
			t.Errorf("with the option %t the ID is %s, and was %s", on, id, released)
		}
	}
}

func TestSweptValuesAreALineOfCSV(t *testing.T) {
	job := Job{"sweep": {`Prompt="a fox, running", A FOX: running,`, `steps=4`}, "prompt": {"a cat"}, "sigmas": {"1,0"}}
	var got []string
	for _, cell := range testenv.Must(ParseSweep(job))(t).Cells {
		own := cell.Over(job)
		got = append(got, own.Text("prompt")+"|"+own.Text("sigmas")+"|"+cell.Path("a.png"))
	}
	want := []string{
		"a fox, running||a_prompt-a-fox-running_steps-4.png", "A FOX: running||a_prompt-a-fox-running~2_steps-4.png", "a cat||a_prompt-default_steps-4.png",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzSweep(f *testing.F) {
	f.Add(`prompt="a, b",../c,%d`, "lora=x/y:0.5,")
	f.Fuzz(func(t *testing.T, columns, rows string) {
		sweep, err := ParseSweep(Job{"sweep": {columns, rows}})
		if err != nil {
			return
		}
		seen := map[string]bool{}
		for _, cell := range sweep.Cells {
			name := cell.Path("a.png")
			if seen[name] || name != filepath.Base(name) || len(name) > 255 || strings.ContainsAny(name, `%*:\`) {
				t.Fatalf("a result is named %q", name)
			}
			seen[name] = true
		}
	})
}
