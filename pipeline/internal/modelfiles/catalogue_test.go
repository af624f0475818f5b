package modelfiles

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
)

func TestCatalogueIsConsistent(t *testing.T) {
	parts := []models.Part{Whole, entryLoRA}
	for _, family := range families.All() {
		for _, spec := range family.Spec.Parts {
			parts = append(parts, spec.Part)
		}
	}
	for _, entry := range Catalogue() {
		if entryNamed(entry.Name).Description != entry.Description || len(entry.Files) == 0 || entry.Gigabytes <= 0 {
			t.Errorf("%s is hidden or incomplete", entry.Name)
		}
		for _, file := range entry.Files {
			if !slices.Contains(parts, file.Part) || repoNamed(file.Repo) == "" || (file.Part == "") != (file.Path == "") {
				t.Errorf("%s has the file %+v", entry.Name, file)
			}
		}
		for part, name := range entry.Optional {
			if other := entryNamed(name); other == nil || other.Files[0].Part != part {
				t.Errorf("%s is no %s", name, part)
			}
		}
	}
}

func TestAMistypedNameGetsASuggestion(t *testing.T) {
	for name, want := range map[string]string{"z-imgae-turbo": "z-image-turbo", "ltx-2.3-distiled": "ltx-2.3-distilled", "qqq": ""} {
		_, err := Open(t.Context(), Config{Paths: []Path{{Whole, name}}})
		if !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s: %v", name, err)
		}
		_, rest, _ := strings.Cut(err.Error(), "did you mean ")
		suggested, _, _ := strings.Cut(rest, "?")
		if suggested != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}
