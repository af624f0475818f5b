package gemma

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/weights"
)

func TestFolderMatchesTransformers(t *testing.T) {
	want := seeded.Read(t, "testdata/states.safetensors").Tensors
	for name, config := range map[string]string{
		"as saved":       "",
		"transformers 4": `{"text_config": {"num_hidden_layers": 7, "rope_scaling": {"factor": 8.0, "rope_type": "linear"}}}`,
	} {
		set := testenv.Must(weights.Open("testdata/folder"))(t)
		t.Cleanup(func() { _ = set.Close() })
		if config != "" {
			set.Meta["config"] = config
		}
		if !Detect(set) {
			t.Fatal("the folder is not recognized")
		}
		model := testenv.Must(Load(set))(t)
		if len(set.Tensors) != 0 {
			t.Errorf("%d tensors are left over", len(set.Tensors))
		}
		got := testgraph.Run(t, model.States(ggml.Reinterpret[int32](want["ids"].Data))...)
		testgraph.Near(t, name, got, testgraph.Values(want["states"]), 1e-5)

		if err := ggml.Build(func() { model.States([]int32{2, 32}) }); err == nil || !strings.Contains(err.Error(), "past its 32 rows") {
			t.Errorf("an id past the table gave %v", err)
		}
	}
}

func TestScaledFP8FileMatchesTransformers(t *testing.T) {
	want := seeded.Read(t, "testdata/fp8_states.safetensors").Tensors
	file := testenv.Must(os.ReadFile("testdata/fp8_scaled.safetensors"))(t)
	for _, spelling := range []string{"weight_scale", "scale_weight"} {
		set := testenv.Must(weights.Parse("", bytes.ReplaceAll(file, []byte("weight_scale"), []byte(spelling))))(t)
		model := testenv.Must(Load(set))(t)
		if len(set.Tensors) != 0 || set.Undecodable() != nil {
			t.Errorf("%d tensors are left over; %v", len(set.Tensors), set.Undecodable())
		}
		got := testgraph.Run(t, model.States(ggml.Reinterpret[int32](want["ids"].Data))...)
		testgraph.Near(t, spelling, got, testgraph.Values(want["states"]), 1e-5)
	}
}

// The file is testdata/folder as the first release converted it to q8_0. It must open in every later one.
func TestConvertedFileOfVersion1StillMatchesTransformers(t *testing.T) {
	want := seeded.Read(t, "testdata/states.safetensors").Tensors
	set := seeded.Read(t, "testdata/converted-v1.gguf")
	model := testenv.Must(Load(set))(t)
	if len(set.Unused()) != 0 || set.Text(weights.ConvertedFrom) != "gemma" {
		t.Errorf("%v are left over, and it was converted from %q", set.Unused(), set.Text(weights.ConvertedFrom))
	}
	got := testgraph.Run(t, model.States(ggml.Reinterpret[int32](want["ids"].Data))...)
	testgraph.Near(t, "states", got, testgraph.Values(want["states"]), 0x1p-6) // twice the step of 8-bit integers
}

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
