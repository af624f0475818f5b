package weights_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/weights"
)

var samples = []string{"testdata/types.gguf", "testdata/types.safetensors"}

func open(t *testing.T, path string) *weights.Set {
	set := testenv.Must(weights.Open(path))(t)
	t.Cleanup(func() { _ = set.Close() })
	return set
}

func TestEveryTypeDequantizesAsGGUFPyAndPyTorchDo(t *testing.T) {
	for _, kind := range ggml.Types() {
		if slices.Contains([]ggml.Type{ggml.F32, ggml.I32, ggml.I8, ggml.F4E2M1, ggml.Q1_0, ggml.Q2_0}, kind) { // these have other tests
			continue
		}
		set := open(t, samples[0])
		if strings.HasPrefix(kind.String(), "F8") {
			set = open(t, samples[1])
		}
		stored, want := set.Tensors[kind.String()], set.Tensors[kind.String()+".values"]
		if stored.Type != kind || !slices.Equal(stored.Shape, want.Shape) || stored.Shape[0] != 2 {
			t.Fatalf("%s is read as %s %v", kind, stored.Type, stored.Shape)
		}
		same := func(a, b float32) bool { return a == b || (math.IsNaN(float64(a)) && math.IsNaN(float64(b))) }
		if !slices.EqualFunc(testgraph.Values(stored), testgraph.Values(want), same) {
			t.Errorf("%s decodes to other values", kind)
		}
	}
}

// gguf-py does not decode these two. Their levels follow each other from the lowest bits of a byte up.
func TestOneAndTwoBitTypesDequantizeByTheirFormulas(t *testing.T) {
	block := append([]byte{0, 0x38}, "sixteen odd byte"...) // a scale of 0.5
	for kind, level := range map[ggml.Type]func(i int) int{
		ggml.Q1_0: func(i int) int { return 2*int(block[2+i/8]>>(i%8)&1) - 1 },
		ggml.Q2_0: func(i int) int { return int(block[2+i/4]>>(i%4*2)&3) - 1 },
	} {
		for i, got := range testgraph.Values(ggml.Weight("", kind, slices.Repeat(block, 2), 2*kind.BlockValues())) {
			if want := 0.5 * float32(level(i%kind.BlockValues())); got != want {
				t.Fatalf("value %d of %s is %v, not %v", i, kind, got, want)
			}
		}
	}
}

func TestHalvesRoundAsPyTorchDoes(t *testing.T) {
	set := open(t, samples[1])
	for _, kind := range []ggml.Type{ggml.F16, ggml.BF16} {
		want := set.Tensors["wide."+kind.String()].Data
		got := make([]byte, len(want))
		kind.Encode(got, testgraph.Values(set.Tensors["wide"]))
		if !bytes.Equal(got, want) {
			t.Errorf("%s rounds otherwise", kind)
		}
	}
}

func TestMetadata(t *testing.T) {
	meta := open(t, samples[0]).Meta
	for key, want := range map[string]any{
		"text": "naïve", "negative": -7.0, "large": float64(1 << 40), "flag": true,
		"words": []string{"a", "bc"}, "numbers": []float64{0.5, -2},
	} {
		if !reflect.DeepEqual(meta[key], want) {
			t.Errorf("%s is %#v, not %#v", key, meta[key], want)
		}
	}
	set := open(t, samples[1])
	if scalar := set.Tensors["scalar"]; set.Text("text") != "naïve" || len(scalar.Shape) != 0 || testgraph.Values(scalar)[0] != 2.5 {
		t.Errorf("got %q and a scalar of %v", set.Text("text"), scalar.Shape)
	}
}

func TestEveryCutOffFileIsRefused(t *testing.T) {
	for _, path := range samples {
		data := testenv.Must(os.ReadFile(path))(t)
		for length := 9; length < len(data); length += 1 + length/50 {
			if _, err := weights.Parse("part", data[:length]); err == nil || !strings.Contains(err.Error(), "part: the file is cut off") {
				t.Fatalf("%s at %d bytes: %v", path, length, err)
			}
		}
	}
}

func safetensors(header string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + "12345678"
}

func TestOtherFilesAreNamedForWhatTheyAre(t *testing.T) {
	for content, want := range map[string]string{
		"":                                   "is empty",
		"\ufeff\n<!DOCTYPE html><html>":      "a web page",
		`{"error":{"code":404}}`:             "not a GGUF or safetensors",
		strings.Repeat("\x00", 1000):         "download is not finished",
		"GGUF\x01\x00\x00\x00":               "version 1",
		"version https://git-lfs.github.com": "Git LFS pointer",
		"GGUF\x00\x00\x00\x03":               "big-endian",
		"PK\x03\x04..........................archive/data.pkl":                                    "pickle checkpoint",
		"\x80\x02\x8a\x0alegacy":                                                                  "pickle checkpoint",
		safetensors(`{"a":{"dtype":"F64","shape":[2],"data_offsets":[0,8]}}`):                     "does not match its shape",
		safetensors(`{"a":{"dtype":"I64","shape":[2],"data_offsets":[0,16]}}`):                    "cut off",
		safetensors(`{"a":{"dtype":"F32","shape":[1],"data_offsets":[0,8]}}`):                     "does not match its shape",
		safetensors(`{"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`): "has the shape",
	} {
		path := filepath.Join(t.TempDir(), "a model")
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := weights.Open(path); err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestOtherTypesDoNotStopAFile(t *testing.T) {
	parse := func(entries string) *weights.Set {
		return testenv.Must(weights.Parse("file", []byte(safetensors("{"+entries+"}"))))(t)
	}
	set := parse(`"ids":{"dtype":"I32","shape":[0],"data_offsets":[0,0]},"mark":{"dtype":"BOOL","shape":[],"data_offsets":[0,1]},
		"text":{"dtype":"U8","shape":[7],"data_offsets":[1,8]},"none.weight":{"dtype":"F32","shape":[0,2],"data_offsets":[8,8]}`)
	if len(set.Raw) != 4 || string(set.Raw["text"].Data) != "2345678" || set.Undecodable() != nil {
		t.Errorf("got %v and %v", set.Raw, set.Undecodable())
	}
	set = parse(`"wide":{"dtype":"F64","shape":[1],"data_offsets":[0,8]}`)
	if got := testgraph.Values(set.Tensors["wide"])[0]; got != 6.821320051701325e-38 { // struct.unpack("<d", b"12345678")
		t.Errorf("the F64 is %v", got)
	}
	if err := parse(`"a.weight":{"dtype":"X9","shape":[3],"data_offsets":[0,8]}`).Undecodable(); err == nil || !strings.Contains(err.Error(), `"X9"`) {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(safetensors(`{"__metadata__":{"lora_adapter_metadata":"{\"alpha_pattern\":{\"a\":2}}"},
		"a.lora_A.weight":{"dtype":"F8_E4M3","shape":[1,2],"data_offsets":[0,2]},"a.lora_B.weight":{"dtype":"F16","shape":[1,1],"data_offsets":[2,4]},
		"a.lora_A.scale_weight":{"dtype":"F32","shape":[],"data_offsets":[4,8]}}`)))
	for _, path := range append(samples, "testdata/layouts/folded.gguf", "testdata/layouts/reshaped.gguf", "testdata/layouts/bare.gguf") {
		f.Add(testenv.Must(os.ReadFile(path))(f))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		set, err := weights.Parse("fuzz", data)
		if err != nil {
			return
		}
		if lora, err := set.LoRA(); err == nil && 2*len(lora.Updates) > len(set.Tensors) {
			t.Errorf("%d tensors make %d updates", len(set.Tensors), len(lora.Updates))
		}
		for name, tensor := range set.Tensors {
			if tensor.Op == ggml.OpWeight && len(tensor.Data) != tensor.Type.Bytes(len(testgraph.Values(tensor))) {
				t.Errorf("%s has %d bytes for %v", name, len(tensor.Data), tensor.Shape)
			}
		}
	})
}
