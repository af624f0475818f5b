package tools

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/backends/benchmark"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/weights"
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

func TestTheHeadersOfRealShapesLoad(t *testing.T) {
	testenv.Long(t)
	for _, s := range Synthetics() {
		t.Run(s.Case, func(t *testing.T) {
			var list []modelfiles.Path
			byPath := map[string]*weights.Set{}
			for _, set := range testenv.Must(s.Files(false))(t) {
				byPath[set.Path] = set
				for _, part := range s.family.Detect(set) {
					list = append(list, modelfiles.Path{Part: part, Path: set.Path})
				}
				for _, w := range set.Tensors {
					if w.Len() <= 8<<10 { // the others stay without values
						w.Data = benchmark.Random(w.Type, w.Len(), 1)
					}
				}
			}
			files := testenv.Must(modelfiles.OpenWith(list, func(path string) (*weights.Set, error) { return byPath[path], nil }))(t)
			headers := testenv.Must(files.Headers(t.Context(), testenv.Must(files.Load())(t), nil))(t)
			light := testenv.Must(modelfiles.OpenHeaders(headers))(t)
			if err := light.Seal(testenv.Must(light.Load())(t), &modelfiles.PresetCache{}); err != nil {
				t.Error(err)
			}
		})
	}
}
