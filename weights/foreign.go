package weights

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// foreignFormats lists the quantizations that reel lacks, each with a tensor name suffix that only its layers have. The
// first match counts.
var foreignFormats = []struct{ last, name string }{
	{"weight.quant_state.bitsandbytes__nf4", "bitsandbytes NF4"},
	{"weight.quant_state.bitsandbytes__fp4", "bitsandbytes FP4"},
	{"SCB", "bitsandbytes INT8"},
	{"wscales", "Nunchaku SVDQuant"},
	{"g_idx", "GPTQ"},
	{"qzeros", "AWQ or GPTQ"},
	{"weight_packed", "compressed-tensors"},
	{"weight_global_scale", "compressed-tensors"},
	{"weight_zero_point", "integers with zero points"},
	{"weight._data", "optimum-quanto"},
	{"weight._data._data", "optimum-quanto"},
	{"_weight_qdata", "torchao"},
	{"W_q", "HQQ"},
	{"biases", "MLX"},
	{"zero_point", "SDNQ"},
}

// foreignFormat names the quantization of the layer with that prefix, if it is one of those.
func (s *Set) foreignFormat(prefix string) string {
	for _, format := range foreignFormats {
		if s.has(prefix + format.last) {
			return format.name
		}
	}
	return ""
}

const decodable = "use a BF16, F16, FP8 or GGUF file, or one in ComfyUI's int8, NVFP4 or MXFP8"

// Undecodable returns an error for the first weight whose format reel cannot dequantize, or nil. Such a weight is not
// among the Tensors, so this is the real cause when a network is not detected or lacks a tensor.
func (s *Set) Undecodable() error {
	name, format := s.firstForeignLayer()
	if format == "" {
		names := s.undecodable()
		if len(names) == 0 {
			return nil
		}
		name, format = names[0], s.Raw[names[0]].Type
	}
	return fmt.Errorf("%s: tensor %q is in the format %q, which reel cannot decode; %s", s.Path, name, format, decodable)
}

func (s *Set) firstForeignLayer() (weight, format string) {
	for _, name := range slices.Concat(slices.Collect(maps.Keys(s.Tensors)), slices.Collect(maps.Keys(s.Raw))) {
		for _, foreign := range foreignFormats {
			layer, found := strings.CutSuffix(name, foreign.last)
			if found && strings.HasSuffix(layer, ".") && s.Tensors[layer+"weight"] == nil {
				weight = min(cmp.Or(weight, layer+"weight"), layer+"weight")
			}
		}
	}
	if weight == "" {
		return "", ""
	}
	return weight, s.foreignFormat(strings.TrimSuffix(weight, "weight"))
}
