package output

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/media"
)

// inEmptyFolder also gives the test a cache of its own.
func inEmptyFolder(t *testing.T) {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	t.Chdir(t.TempDir())
}

var (
	blankFrame = image.NewRGBA(image.Rect(0, 0, 32, 32))
	silence    = &media.Audio{Rate: 8000, Channels: 1, Samples: make([]float32, 8000)}
)

func save(t *testing.T, path string, frames int, audio *media.Audio, inputs ...string) error {
	video := media.VideoOf(slices.Repeat([]image.Image{blankFrame}, frames), 24, audio)
	return Save(t.Context(), Files{Path: path}, video, Protect(inputs...))
}

// step is something that happens to the working folder.
type step struct {
	refusal string // what its error says, or "" if it is to succeed
	do      func() error
}

// run checks that a refused step leaves every file as it was, and returns the names of the files at the end.
func run(t *testing.T, steps ...step) string {
	t.Helper()
	contents := func() map[string]string {
		files := map[string]string{}
		for _, entry := range testenv.Must(os.ReadDir("."))(t) {
			files[entry.Name()] = string(testenv.Must(os.ReadFile(entry.Name()))(t))
		}
		return files
	}
	for i, s := range steps {
		before := contents()
		err := s.do()
		switch {
		case s.refusal == "" && err == nil:
		case s.refusal == "" || !errors.Is(err, fault.ErrOutput) || !strings.Contains(err.Error(), s.refusal):
			t.Fatalf("step %d gives %v, want %q", i, err, s.refusal)
		case !maps.Equal(contents(), before):
			t.Fatalf("step %d was refused, and changed the files", i)
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(contents())), " ")
}

func edit(path string) step {
	return step{"", func() error { return os.WriteFile(path, []byte("another program's"), 0o666) }}
}

const (
	foreign = "did not write it as part of"
	edited  = "has changed since reel wrote it"
)

func TestADerivedNameReplacesOnlyItsOwnOutput(t *testing.T) {
	inEmptyFolder(t)
	saving := func(path string) func() error { return func() error { return save(t, path, 3, silence) } }
	run(t,
		step{"", saving("song.wav")},
		step{foreign, saving("song_%d.png")},
		step{"", func() error { return save(t, "mine_2.png", 1, nil) }},
		step{foreign, saving("mine_%d.png")},
		step{"", saving("f_%d.png")},
		step{"", saving("f_%d.png")},
		step{foreign, saving("f_%d.jpg")}, // whose audio would go to f.wav too
		edit("f.wav"),
		step{edited, saving("f_%d.png")},
	)
}

func TestAShorterSequenceLeavesNoOlderFrames(t *testing.T) {
	inEmptyFolder(t)
	left := run(t,
		step{"", func() error { return save(t, "f_%d.png", 5, silence) }},
		step{"", func() error { return os.Remove("f_3.png") }},
		edit("f_9.png"),
		step{"would replace the input", func() error { return save(t, "f_%d.png", 2, nil, "f_4.png") }},
		step{"", func() error { return save(t, "f_%d.png", 2, nil) }},
		edit("f_1.png"),
		step{edited, func() error { return save(t, "f_%d.png", 1, nil) }},
	)
	if left != "f_0.png f_1.png f_9.png" {
		t.Errorf("the folder has %s", left)
	}
}

func TestAResultWhoseDecodingFailsAfterItsLastFrameIsNotSaved(t *testing.T) {
	inEmptyFolder(t)
	contents := media.Contents{Frames: 1, Width: 32, Height: 32, FPS: 24}
	results := testenv.Must(Prepare(t.Context(), Files{Path: "a.png", Count: 2}, contents, nil))(t)
	for _, failure := range []error{nil, fault.ErrDevice} {
		err := results.SaveNext(t.Context(), nil, "", func(emit func(image.Image) error) error {
			return cmp.Or(emit(blankFrame), failure)
		})
		if !errors.Is(err, failure) {
			t.Errorf("got %v, want %v", err, failure)
		}
	}
	got := fmt.Sprint(results.Saved(), results.Unsaved(), " ", run(t))
	if got != "[a_0.png] [a_1.png] a_0.png" {
		t.Errorf("the saved and unsaved results, and the folder, are %s", got)
	}
}
