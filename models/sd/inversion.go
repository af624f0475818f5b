package sd

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/clip"
	"github.com/reel/reel/weights"
)

// ReadInversion takes SDXL's clip_l and clip_g, or else one tensor: AUTOMATIC1111's emb_params, or diffusers', whose
// name is the word that it was trained for.
func (m *model) ReadInversion(set *weights.Set) (models.Inversion, error) {
	inversion := models.Inversion{Names: []string{models.InversionName(set.Path)}}
	keys := slices.Sorted(maps.Keys(set.Tensors))
	switch {
	case slices.Equal(keys, []string{"clip_g", "clip_l"}):
		slices.Reverse(keys)
	case set.Tensors["emb_params"] != nil:
		keys = []string{"emb_params"}
	case len(keys) != 1:
		return inversion, fmt.Errorf("it has %d tensors, so it is no textual inversion", len(keys))
	case keys[0] != "clip_l" && keys[0] != "clip_g":
		inversion.Names = append(inversion.Names, keys[0])
	}
	encoders := m.encoders()
	if len(keys) != len(encoders) {
		return inversion, fmt.Errorf("it is a textual inversion for %s, and this model is %s", []string{"SD 1 or SD 2", "SDXL"}[len(keys)-1], m.version)
	}
	for i, key := range keys {
		t, width := set.Tensors[key], encoders[i].Width()
		switch {
		case len(t.Shape) == 0 || len(t.Shape) > 2 || !t.Type.Float():
			return inversion, fmt.Errorf("its tensor %.60q is %s %v, and no list of vectors", key, t.Type, t.Shape)
		case t.Dim(-1) != width:
			return inversion, fmt.Errorf("its vectors have %d values, and those of this %s model %d", t.Dim(-1), m.version, width)
		case t.Len() > clip.MaxVectors*width:
			return inversion, fmt.Errorf("it has %d vectors, and a prompt has room for %d", t.Len()/width, clip.MaxVectors)
		}
		inversion.Vectors = append(inversion.Vectors, ggml.Const(weights.Dequantize(t), t.Len()/width, width))
	}
	if inversion.Vectors[0].Dim(0) != inversion.Vectors[len(keys)-1].Dim(0) {
		return inversion, errors.New("its clip_l and clip_g have different numbers of vectors")
	}
	return inversion, nil
}

func (m *model) TokenizeWith(prompt string, inversions []models.Inversion) models.Tokens {
	return m.vocabulary.TokenizeWith(prompt, inversions)
}
