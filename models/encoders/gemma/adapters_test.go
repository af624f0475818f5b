package gemma

import (
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/weights"
)

func TestAdapterLayersHaveTheNamesOfTransformers(t *testing.T) {
	set := testenv.Must(weights.Open("testdata/folder"))(t)
	t.Cleanup(func() { _ = set.Close() })
	prefix, _ := huggingFacePrefix(set)
	model := testenv.Must(Load(set))(t)
	layers := model.AdapterLayers()
	for _, layer := range layers {
		if layer.Weight.Name != prefix+layer.Names[0]+".weight" {
			t.Errorf("%s is listed as %s", layer.Weight.Name, layer.Names[0])
		}
	}
	if want := 2 + 13*len(model.Layers); len(layers) != want {
		t.Errorf("%d of %d weights are listed", len(layers), want)
	}
}
