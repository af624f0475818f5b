package modelfiles

import (
	"bytes"
	"encoding/gob"
	"errors"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
)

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
