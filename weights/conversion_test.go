package weights

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/internal/testenv"
)

func peeked(t *testing.T, path string) *Set {
	set := testenv.Must(Peek(path))(t)
	t.Cleanup(func() { _ = set.Close() })
	return set
}

// stored writes tensors of any type as a safetensors file.
func stored(t *testing.T, tensors map[string]Raw) *Set {
	header := map[string]any{"__metadata__": map[string]string{"config": "{}", "general.alignment": "7"}}
	data := []byte{}
	for name, raw := range tensors {
		header[name] = safetensorsEntry{raw.Type, raw.Shape, [2]uint64{uint64(len(data)), uint64(len(data) + len(raw.Data))}}
		data = append(data, raw.Data...)
	}
	path := filepath.Join(t.TempDir(), "in.safetensors")
	if err := os.WriteFile(path, append(appendText(nil, string(testenv.Must(json.Marshal(header))(t))), data...), 0o666); err != nil {
		t.Fatal(err)
	}
	return peeked(t, path)
}

func floats(values []float32, shape ...int) Raw {
	return Raw{"F32", shape, ggml.Reinterpret[byte](values)}
}

func converted(t *testing.T, set *Set, to ggml.Type) (out *Set, unfit []string) {
	file := testenv.Must(os.Create(filepath.Join(t.TempDir(), "out.gguf")))(t)
	c, last := testenv.Must(NewConversion(set, to))(t), 0.0
	unfit, err := c.Write(t.Context(), file, func(fraction float64) {
		if !(fraction >= last && fraction < 1) {
			t.Errorf("the share %v follows %v", fraction, last)
		}
		last = fraction
	})
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
	if size := testenv.Must(os.Stat(file.Name()))(t).Size(); size != c.Size() {
		t.Errorf("the file has %d bytes, not %d", size, c.Size())
	}
	return peeked(t, file.Name()), unfit
}

func wantTensor(t *testing.T, set *Set, name string, kind ggml.Type, want []float32) {
	t.Helper()
	got := make([]float32, set.Tensors[name].Len())
	blocks.Dequantize(set.Tensors[name].Type, got, set.Tensors[name].Data)
	if set.Tensors[name].Type != kind || !slices.Equal(got, want) {
		t.Errorf("%s is %s %v, want %s %v", name, set.Tensors[name].Type, got[:min(8, len(got))], kind, want[:min(8, len(want))])
	}
}

// A published GGUF of the same transformer has everything that must stay exact in F32.
func TestTheSameMatricesAreQuantizedAsInAPublishedFile(t *testing.T) {
	published := testenv.Must(FromManifest(os.DirFS("../assets"), "LTX-2.3-22B-distilled-1.1-Q4_K_M.gguf"))(t)
	whole := testenv.Must(FromManifest(os.DirFS("../assets"), "ltx-2.3-22b-dev.safetensors"))(t)
	c := testenv.Must(NewConversion(whole, ggml.Q4_K))(t)
	for _, e := range c.entries {
		theirs := published.Tensors[strings.TrimPrefix(e.name, "model.diffusion_model.")]
		if rounded := theirs != nil && theirs.Type != ggml.F32; rounded != (e.to == ggml.Q4_K) || !rounded && e.to != e.from {
			t.Errorf("%s goes from %s to %s", e.name, e.from, e.to)
		}
	}
	if c.Converted != 1744 {
		t.Errorf("%d matrices are converted", c.Converted)
	}
}

func TestInnerMatricesOfOtherNetworks(t *testing.T) {
	for want, names := range map[bool]string{
		true: `blk.3.attn_q.weight model.layers.0.mlp.up_proj.weight noise_refiner.1.attention.qkv.weight
			model.diffusion_model.middle_block.1.proj_in.weight unet.mid_block.attentions.0.transformer_blocks.0.attn1.to_q.weight
			conditioner.embedders.1.model.transformer.resblocks.0.attn.in_proj_weight`,
		false: `token_embd.weight lm_head.weight model.diffusion_model.time_embed.0.weight label_emb.0.2.weight t_embedder.mlp.0.weight
			all_final_layer.2-1.linear.weight final_layer.adaLN_modulation.1.weight conditioner.embedders.1.model.text_projection
			encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight transformer_blocks.0.attn1.to_q.lora_A.weight`,
	} {
		for name := range strings.FieldsSeq(names) {
			if isInnerMatrix(name, []int{256, 256}, true) != want {
				t.Errorf("%s: want %v", name, want)
			}
		}
	}
}

func TestEveryKindOfTensorKeepsItsValues(t *testing.T) {
	const two, minusHalf = 0x40, 0xb0 // in E4M3
	kernel := []float32{0.1, 0.2, 0.3, 0.4, 0.5, 0.6}
	out, unfit := converted(t, stored(t, map[string]Raw{
		"blocks.0.a.weight":       {"F8_E4M3", []int{2, 1}, []byte{two, minusHalf}},
		"blocks.0.a.weight_scale": floats([]float32{3}),
		"blocks.0.a.input_scale":  floats([]float32{9}),
		"blocks.0.a.comfy_quant":  {"U8", []int{2}, []byte("{}")},
		"blocks.0.b.weight":       {"F8_E4M3", []int{2, 2}, []byte{two, minusHalf, two, minusHalf}},
		"blocks.0.b.scale_weight": floats([]float32{1, 10}, 2, 1),
		"blocks.0.c.weight":       {"F64", []int{1, 2}, ggml.Reinterpret[byte]([]float64{1.5, -2})},
		"blocks.0.conv.weight":    floats(kernel, 1, 2, 1, 3, 1),
		"first.weight":            {"F8_E4M3", []int{1, 1}, []byte{two}},
		"first.weight_scale":      floats([]float32{0.1}, 1),
		"last.weight":             {"F8_E4M3", []int{1, 1}, []byte{minusHalf}},
		"scalar":                  {"BF16", nil, []byte{0x80, 0x3f}},
		"scaled_fp8":              {"F8_E4M3", []int{0}, nil},
		"v_pred":                  {"F16", []int{0}, nil},
		"ids":                     {"I64", []int{1, 2}, ggml.Reinterpret[byte]([]int64{5, 1 << 40})},
		"spiece_model":            {"U8", []int{3}, []byte{1, 200, 3}},
	}), ggml.F16)
	wantTensor(t, out, "blocks.0.a.weight", ggml.F16, []float32{6, -1.5})
	wantTensor(t, out, "blocks.0.b.weight", ggml.F16, []float32{2, -0.5, 20, -5})
	wantTensor(t, out, "blocks.0.c.weight", ggml.F16, []float32{1.5, -2})
	wantTensor(t, out, "blocks.0.conv.weight", ggml.F32, kernel)
	wantTensor(t, out, "first.weight", ggml.F32, []float32{0.2})
	wantTensor(t, out, "last.weight", ggml.BF16, []float32{-0.5})
	wantTensor(t, out, "scalar", ggml.F32, []float32{1})
	if len(out.Tensors) != 7 || len(unfit) != 0 || !slices.Equal(out.Tensors["blocks.0.conv.weight"].Shape, []int{1, 2, 1, 3, 1}) {
		t.Errorf("the tensors are %v, and %v do not fit", slices.Sorted(maps.Keys(out.Tensors)), unfit)
	}
	if len(out.Raw) != 3 || out.Raw["v_pred"].Shape[0] != 0 || !bytes.Equal(out.Raw["spiece_model"].Data, []byte{1, 200, 3}) ||
		!slices.Equal(ggml.Reinterpret[int64](out.Raw["ids"].Data), []int64{5, 1 << 40}) {
		t.Errorf("the others are %v", out.Raw)
	}
	if out.Text("config") != "{}" || out.Text(ConvertedFrom) != "in.safetensors" {
		t.Errorf("the metadata is %v", out.Meta)
	}
}

func TestALateOverflowKeepsItsTensorExact(t *testing.T) {
	fits := make([]float32, batchValues+96)
	for i := range fits {
		fits[i] = float32(i % 2039)
	}
	large := append(slices.Clone(fits[1:]), 1e5)
	out, unfit := converted(t, stored(t, map[string]Raw{
		"a.weight": floats(large, len(fits)/32, 32), "b.weight": floats(fits, len(fits)/32, 32),
		"c.weight": floats([]float32{1, float32(math.Inf(1))}, 1, 2),
	}), ggml.F16)
	wantTensor(t, out, "a.weight", ggml.F32, large)
	wantTensor(t, out, "b.weight", ggml.F16, fits)
	if !slices.Equal(unfit, []string{"a.weight", "c.weight"}) {
		t.Errorf("%v do not fit", unfit)
	}
}

// The file is gguf-py's, with another alignment and keys of many kinds.
func TestGGUFDequantizesExactlyAndKeepsItsKeys(t *testing.T) {
	in := peeked(t, "testdata/types.gguf")
	out, _ := converted(t, in, ggml.F32)
	for name, tensor := range in.Tensors {
		want := make([]float32, tensor.Len())
		blocks.Dequantize(tensor.Type, want, tensor.Data)
		wantTensor(t, out, name, ggml.F32, want)
	}
	got, want := out.ggufKeys(), in.ggufKeys()
	delete(want, "general.alignment")
	maps.DeleteFunc(got, func(key string, _ []byte) bool { return want[key] == nil })
	if !reflect.DeepEqual(got, want) || out.Number("negative", 0) != -7 || len(want["negative"]) != 4+2 {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestConversionRefusesWhatItWouldGetWrong(t *testing.T) {
	for says, tensors := range map[string]map[string]Raw{
		"do not fit":    {"a.weight": {"F8_E4M3", []int{4, 4}, make([]byte, 16)}, "a.weight_scale": floats(make([]float32, 3), 3, 1)},
		"cannot decode": {"a.weight": {"U8", []int{1, 1}, []byte{0}}},
		"GGUF lacks":    {"a": {"C64", []int{1}, make([]byte, 8)}},
		"no tensors":    {},
	} {
		if _, err := NewConversion(stored(t, tensors), ggml.F16); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
}

func TestWriteStopsWhenCanceled(t *testing.T) {
	file := testenv.Must(os.Create(filepath.Join(t.TempDir(), "out.gguf")))(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := testenv.Must(NewConversion(peeked(t, "testdata/types.gguf"), ggml.F32))(t).Write(ctx, file, func(float64) { cancel() })
	err = errors.Join(err, file.Close())
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
