package weights

import (
	"fmt"
	"strings"

	"github.com/reel/reel/ggml"
)

// restoreShapes undoes what ComfyUI-GGUF does to quantize a tensor whose rows are not whole blocks: it stores the
// values in rows of 256, and the true shape in the metadata.
func (s *Set) restoreShapes() error {
	for key, value := range s.Meta {
		name, ok := strings.CutPrefix(key, "comfy.gguf.orig_shape.")
		t := s.Tensors[name]
		if !ok || t == nil {
			continue
		}
		sizes, _ := value.([]float64)
		var shape []int
		for _, size := range sizes[:min(len(sizes), ggml.MaxRank+1)] {
			shape = append(shape, int(size))
		}
		if values, err := count(name, shape); err != nil || len(shape) == 0 || values != t.Len() {
			return fmt.Errorf("%s: %w", s.Path, damaged("tensor %q %v cannot have the shape %v of its metadata", name, t.Shape, shape))
		}
		s.Tensors[name] = Reshaped(t, shape...)
	}
	return nil
}

// unfoldKernels undoes what stable-diffusion.cpp does to fit a 3-D convolution into GGUF's four dimensions: it stores
// [out, in, time, rows, columns] as [out·in, time, rows, columns]. The bias's length is out.
func (s *Set) unfoldKernels() {
	for name, t := range s.Tensors {
		layer, isWeight := strings.CutSuffix(name, "weight")
		bias := s.Tensors[layer+"bias"]
		if !s.hasGGUF || !isWeight || bias == nil || len(t.Shape) != 4 {
			continue
		}
		out := bias.Len()
		transposed := t.Dim(1) == out && out > 3 // such a 2-D kernel is [in, out, rows, columns]
		if t.Dim(0) > out && t.Dim(0)%out == 0 && !transposed {
			s.Tensors[name] = Reshaped(t, out, t.Dim(0)/out, t.Dim(1), t.Dim(2), t.Dim(3))
		}
	}
}

// Reshaped gives one of a set's tensors another shape of as many values. It is still a weight, and still quantized,
// unless its new rows would cut through blocks or scales; it then has no Data of its own.
func Reshaped(t *ggml.Tensor, shape ...int) *ggml.Tensor {
	for t.Op != ggml.OpWeight {
		t = t.Src[0]
	}
	if shape[len(shape)-1]%t.Type.BlockValues() != 0 || t.Quant != nil && shape[0] != t.Dim(0) {
		return t.Reshape(shape...)
	}
	weight := ggml.Weight(t.Name, t.Type, t.Data, shape...)
	weight.Quant, weight.Files = t.Quant, t.Files
	return weight
}
