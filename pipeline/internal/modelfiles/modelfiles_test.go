package modelfiles

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/testenv"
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

func TestAChangedWeightChangesTheIDsOfItsPartAndTheModelOnly(t *testing.T) {
	f := testenv.Must(Open(t.Context(), Config{}))(t)
	defer func() { _ = f.Close() }()
	ids := func() map[models.Part]string {
		all := map[models.Part]string{Whole: testenv.Must(f.ModelID(t.Context(), "label"))(t)}
		for part := range f.Parts {
			all[part] = testenv.Must(f.PartID(t.Context(), part))(t)
		}
		return all
	}
	before := ids()
	data := f.Parts[models.VAE].Stored()["decoder.conv_in.conv.weight"].Data // a copy of the embedded file's
	data[len(data)/2] ^= 1
	for part, id := range ids() {
		changed := id != before[part]
		if changed != (part == Whole || part == models.VAE) {
			t.Errorf("the ID of %q was %s, and is %s", part, before[part], id)
		}
	}
}

// FuzzHeaders changes the demo's headers inside their compression, whose checksum would refuse nearly any other change.
func FuzzHeaders(f *testing.F) {
	files := testenv.Must(Open(f.Context(), Config{}))(f)
	packed := testenv.Must(files.Headers(f.Context(), testenv.Must(files.Load())(f), nil))(f)
	h := testenv.Must(OpenHeaders(packed))(f).headers
	for _, set := range h.Sets { // so that most changes hit a name, a shape or the metadata
		for _, tensor := range set.Tensors {
			tensor.Data = nil
		}
	}
	var plain bytes.Buffer
	if err := errors.Join(gob.NewEncoder(&plain).Encode(h), files.Close()); err != nil {
		f.Fatal(err)
	}
	packer := testenv.Must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest)))(f)
	f.Add(uint32(0), []byte{})
	f.Add(uint32(5000), []byte{0})
	f.Fuzz(func(t *testing.T, at uint32, patch []byte) {
		changed := slices.Clone(plain.Bytes())
		copy(changed[int(at*2654435761>>1)%len(changed):], patch) // the engine tries small numbers first
		light, err := OpenHeaders(packer.EncodeAll(changed, nil))
		if err == nil {
			var model models.Model
			if model, err = light.Load(); err == nil {
				err = light.Seal(model, &PresetCache{})
			}
		}
		if err != nil && (len(patch) == 0 || !errors.Is(err, fault.ErrModel)) {
			t.Error(err)
		}
	})
}
