package modelfiles

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/weights"
)

// This file passes a model without its weights to a machine that only checks jobs.

const (
	headersVersion  = 1
	maxHeadersBytes = 512 << 20 // unpacked
)

var errNoWeights = fault.Errorf(fault.ErrModel, "this pipeline has only a model's headers, so it can check a job and not plan or run it")

// headers is a stored format: gob, compressed with Zstandard.
type headers struct {
	Version int
	Family  string
	Demo    bool
	Sets    []weights.Header
	Parts   map[models.Part]int // indices of Sets
	LoRAs   []weights.Header

	ModelID  string
	PartIDs  map[models.Part]string
	Variant  string
	Settings []byte // how results name the model, as JSON
}

// variantOf is what a family has concluded from the files. It must conclude the same from their headers.
func variantOf(model models.Model) string {
	text := model.IDLabel()
	for _, preset := range model.Presets() {
		text += fmt.Sprintf(" %s %t", preset.Name, preset.Guessed)
	}
	return text
}

// Headers encodes the files of a loaded model.
func (f *Files) Headers(ctx context.Context, model models.Model, settings []byte) (_ []byte, err error) {
	h := headers{
		Version: headersVersion, Family: f.Family.Name, Demo: f.Demo, Parts: map[models.Part]int{}, PartIDs: map[models.Part]string{}, Variant: variantOf(model),
		Settings: settings,
	}
	if h.ModelID, err = f.ModelID(ctx, model.IDLabel()); err != nil {
		return nil, err
	}
	for _, set := range f.Sets {
		h.Sets = append(h.Sets, set.Header())
	}
	for part, set := range f.Parts {
		h.Parts[part] = slices.Index(f.Sets, set)
		if h.PartIDs[part], err = f.PartID(ctx, part); err != nil {
			return nil, err
		}
	}
	for _, path := range f.LoRAs {
		set, err := weights.Peek(path)
		if err != nil {
			return nil, modelError(err)
		}
		defer func() { _ = set.Close() }() // it was only read
		h.LoRAs = append(h.LoRAs, set.Header())
	}
	var plain bytes.Buffer
	var encodeErr error
	if err := ggml.ReadMapped(func() { encodeErr = gob.NewEncoder(&plain).Encode(h) }); err != nil || encodeErr != nil {
		return nil, modelError(cmp.Or(err, encodeErr))
	}
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	return packer.EncodeAll(plain.Bytes(), nil), packer.Close()
}

// OpenHeaders is Open for what Headers has encoded. Call Seal once the model is loaded.
func OpenHeaders(data []byte) (*Files, error) {
	unpacker, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxHeadersBytes))
	if err != nil {
		return nil, errHeaders(err)
	}
	defer unpacker.Close()
	f := newFiles(Config{})
	f.headers = &headers{}
	if err := gob.NewDecoder(io.LimitReader(unpacker, maxHeadersBytes)).Decode(f.headers); err != nil {
		return nil, errHeaders(err)
	}
	h := f.headers
	family := slices.IndexFunc(families.All(), func(family models.Family) bool { return family.Name == h.Family })
	if h.Version != headersVersion || family < 0 {
		return nil, errHeaders(fmt.Errorf("they have the format %d and the family %.40q", h.Version, h.Family))
	}
	f.Family, f.Demo = families.All()[family], h.Demo
	for _, header := range h.Sets {
		set, err := header.Set()
		if err != nil {
			return nil, errHeaders(err)
		}
		f.Sets = append(f.Sets, set)
	}
	for part, i := range h.Parts {
		if i >= 0 && i < len(f.Sets) {
			f.Parts[part] = f.Sets[i]
		}
	}
	for _, spec := range f.Family.Spec.Parts {
		if spec.Required && f.Parts[spec.Part] == nil {
			return nil, errHeaders(&PartError{Part: spec.Part})
		}
	}
	return f, nil
}

// SettingsInHeaders returns what Headers was given, if the files are from OpenHeaders.
func (f *Files) SettingsInHeaders() (settings []byte, ok bool) {
	if f.headers == nil {
		return nil, false
	}
	return f.headers.Settings, true
}

func errHeaders(cause error) error {
	return fault.Errorf(fault.ErrModel, "the model's headers cannot be used: %v; run one release of reel everywhere, or use the model's files", cause)
}

// Seal makes Build refuse all further graphs, and gives the cache the presets of the LoRAs that come with the model.
func (f *Files) Seal(model models.Model, presets *PresetCache) error {
	f.sealed = true
	if variantOf(model) != f.headers.Variant {
		return errHeaders(errors.New("they give other presets than its files"))
	}
	presets.fixed = map[string]cachedPreset{}
	for _, header := range f.headers.LoRAs {
		set, err := header.Set()
		if err != nil {
			return errHeaders(err)
		}
		f.LoRAs = append(f.LoRAs, set.Path)
		presets.fixed[set.Path] = cachedPreset{preset: model.PresetWith(set)}
	}
	return nil
}
