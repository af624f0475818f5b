package weights

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

// The layers and their values are comfy-kitchen's, or for plain FP8 PyTorch's; see tools/comfy_formats.py.
func TestScaledLayersHaveTheValuesOfTheirOwnLibrary(t *testing.T) {
	set := peeked(t, "testdata/comfy.safetensors")
	asGGUF, _ := converted(t, set, ggml.F32)
	if len(set.Tensors) != 2*10 || len(set.Raw) != 0 {
		t.Errorf("the tensors are %v and %v", slices.Sorted(maps.Keys(set.Tensors)), slices.Sorted(maps.Keys(set.Raw)))
	}
	for name, values := range set.Tensors {
		layer, ok := strings.CutSuffix(name, ".values")
		if !ok {
			continue
		}
		weight, want := set.Tensors[layer+".weight"], testgraph.Values(values)
		if weight == nil || !slices.Equal(weight.Shape, values.Shape) || len(weight.Data) > weight.Len() {
			t.Fatalf("%s is missing, of another shape, or no longer quantized: %v", layer, set.Undecodable())
		}
		testgraph.Near(t, layer+" on the host", testgraph.Values(weight), want, 1e-6)
		testgraph.Near(t, layer+" in a graph", testgraph.Run(t, weight.Cast(ggml.F32)), want, 1e-6)
		testgraph.Near(t, layer+" converted", testgraph.Values(asGGUF.Tensors[layer+".weight"]), want, 1e-6)
		testgraph.Near(t, layer+" in a matmul", testgraph.Run(t, values.MatMul(weight)), testgraph.Run(t, values.MatMul(values)), 1e-5)
	}
}

func text(s string) Raw { return Raw{"U8", []int{len(s)}, []byte(s)} }

func zeros(kind string, shape ...int) Raw {
	size, _, _ := listed{kind: kind, shape: shape}.wantedSize()
	return Raw{kind, shape, make([]byte, size)}
}

// parsed reads one layer, whose name has the prefix of a whole checkpoint.
func parsed(t testing.TB, layer map[string]Raw, meta map[string]string) *Set {
	header := map[string]any{"__metadata__": meta}
	data := []byte{}
	for _, name := range slices.Sorted(maps.Keys(layer)) {
		raw := layer[name]
		header["model.blocks.0."+name] = safetensorsEntry{raw.Type, raw.Shape, [2]uint64{uint64(len(data)), uint64(len(data) + len(raw.Data))}}
		data = append(data, raw.Data...)
	}
	return testenv.Must(Parse("file", append(appendText(nil, string(testenv.Must(json.Marshal(header))(t))), data...)))(t)
}

func TestFormatIsFoundWhereverConvertersPutIt(t *testing.T) {
	const whole = `{"format": "int8_tensorwise", "convrot": true, "convrot_groupsize": 16}`
	for marker, listed := range map[string]string{
		whole: "",
		`{"format": "int8_tensorwise", "params": {"convrot": true, "convrot_groupsize": 16}}`: "",
		`{"convrot": true, "convrot_groupsize": 16, "per_row": true}`:                         "",
		"": `{"layers": {"blocks.0": ` + whole + `}}`,
	} {
		layer := map[string]Raw{"weight": zeros("I8", 2, 32), "weight_scale": zeros("F32", 2, 1), "comfy_quant": text(marker)}
		set := parsed(t, layer, map[string]string{"_quantization_metadata": listed})
		if weight := set.Tensors["model.blocks.0.weight"]; weight == nil || weight.Quant.Rotation != 16 {
			t.Errorf("%s%s: %v", marker, listed, set.Undecodable())
		}
	}
}

func TestFormatsThatWeLackAreRefusedByName(t *testing.T) {
	i8, u8, fp8, scale := zeros("I8", 2, 32), zeros("U8", 2, 16), zeros("F8_E4M3", 2, 32), zeros("F32", 2, 1)
	format := func(name string) Raw { return text(`{"format": "` + name + `"}`) }
	for want, layer := range map[string]map[string]Raw{
		"ComfyUI's convrot_w4a4":    {"weight": i8, "weight_scale": scale, "comfy_quant": format("convrot_w4a4")},
		"ComfyUI's asym_w4a8_int8":  {"weight": i8, "comfy_quant": format("asym_w4a8_int8")},
		"ComfyUI's fp6":             {"weight": fp8, "weight_scale": scale, "comfy_quant": format("fp6")},
		"damaged comfy_quant":       {"weight": fp8, "weight_scale": scale, "comfy_quant": text("{")},
		"INT8 without comfy_quant":  {"weight": i8, "weight_scale": scale},
		"NVFP4 without comfy_quant": {"weight": u8, "weight_scale": zeros("F8_E4M3", 2, 2), "weight_scale_2": zeros("F32", 1)},
		"MXFP8 without comfy_quant": {"weight": fp8, "weight_scale": zeros("U8", 2, 1)},
		"float8_e4m3fn with convrot": {
			"weight": fp8, "weight_scale": scale, "comfy_quant": text(`{"format": "float8_e4m3fn", "convrot": true}`),
		},
		"nvfp4 with scales that do not fit": {
			"weight": u8, "weight_scale": zeros("F8_E4M3", 2, 2), "weight_scale_2": zeros("F32", 1), "comfy_quant": format("nvfp4"),
		},
		"int8_tensorwise with scales that do not fit": {
			"weight": i8, "weight_scale": scale, "comfy_quant": text(`{"format": "int8_tensorwise", "convrot": true}`),
		},
		"zero points":        {"weight": fp8, "weight_scale": scale, "weight_zero_point": scale},
		"bitsandbytes NF4":   {"weight": u8, "weight.absmax": scale, "weight.quant_state.bitsandbytes__nf4": text("{}")},
		"bitsandbytes INT8":  {"weight": i8, "SCB": scale},
		"Nunchaku SVDQuant":  {"qweight": i8, "wscales": scale},
		"GPTQ":               {"qweight": zeros("I32", 2, 2), "qzeros": zeros("I32", 2), "g_idx": zeros("I32", 2)},
		"compressed-tensors": {"weight_packed": u8, "weight_scale": scale},
	} {
		set := parsed(t, layer, nil)
		err := set.Undecodable()
		if err == nil || !strings.Contains(err.Error(), want) || set.Tensors["model.blocks.0.weight"] != nil {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// FuzzScaledLayer checks that whatever is taken for a weight can be dequantized, and alike on the host and in a graph.
func FuzzScaledLayer(f *testing.F) {
	f.Add(`{"format": "nvfp4"}`, byte(0), byte(2), byte(16), byte(1), byte(128), byte(4), true)
	f.Add(`{"format": "mxfp8"}`, byte(1), byte(2), byte(32), byte(0), byte(128), byte(4), false)
	f.Add(`{"convrot": true, "convrot_groupsize": 4}`, byte(2), byte(2), byte(8), byte(3), byte(2), byte(1), false)
	f.Add("", byte(1), byte(12), byte(24), byte(3), byte(2), byte(3), false)
	f.Fuzz(func(t *testing.T, marker string, kind, rows, cols, scaleKind, down, across byte, global bool) {
		filled := func(kind byte, shape ...int) Raw {
			raw := zeros([]string{"U8", "F8_E4M3", "I8", "F32", "F8_E8M0", "BF16", "I32"}[kind%7], shape...)
			copy(raw.Data, bytes.Repeat([]byte{0x3d, 0x41, 0x3e}, len(raw.Data)))
			return raw
		}
		layer := map[string]Raw{
			"weight": filled(kind, int(rows), int(cols)), "weight_scale": filled(scaleKind, int(down), int(across)), "comfy_quant": text(marker),
		}
		if global {
			layer["weight_scale_2"] = filled(3, 1)
		}
		weight := parsed(t, layer, nil).Tensors["model.blocks.0.weight"]
		if weight != nil && weight.Quant != nil {
			testgraph.Near(t, "weight", testgraph.Run(t, weight.Cast(ggml.F32)), testgraph.Values(weight), 1e-5)
		}
	})
}

func TestScaleOfAFusedAttentionWeightIsApplied(t *testing.T) {
	const two = 0x40 // in E4M3
	set := parsed(t, map[string]Raw{
		"in_proj_weight": {"F8_E4M3", []int{1, 1}, []byte{two}}, "in_proj_weight_scale": floats([]float32{3}, 1),
	}, nil)
	if got := testgraph.Values(set.Tensors["model.blocks.0.in_proj_weight"]); got[0] != 6 || len(set.Tensors) != 1 {
		t.Errorf("the weight is %v among %v", got, set.Unused())
	}
}
