package weights

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
)

// Raw is a tensor that reel does not compute with: one of another type, or an empty one.
type Raw struct {
	Type  string // as safetensors spells it
	Shape []int
	Data  []byte
}

// undecodable lists the weights whose types reel cannot compute with. Other Raw tensors are indices, marks or texts.
func (s *Set) undecodable() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.Raw)), func(name string) bool {
		raw := s.Raw[name]
		return len(raw.Data) == 0 || raw.Type == "F64" || (!strings.HasSuffix(name, "weight") && !strings.HasPrefix(raw.Type, "F"))
	})
}

// Unused lists the weights that no network has bound.
func (s *Set) Unused() []string {
	return append(slices.Sorted(maps.Keys(s.Tensors)), s.undecodable()...)
}

// downcastF64 converts F64 weights, which some merged checkpoints have, to F32 copies in memory.
func (s *Set) downcastF64() {
	for name, raw := range s.Raw {
		if raw.Type != "F64" || slices.Contains(raw.Shape, 0) {
			continue
		}
		values := make([]float32, len(raw.Data)/8)
		for i := range values {
			values[i] = float32(math.Float64frombits(binary.LittleEndian.Uint64(raw.Data[8*i:])))
		}
		s.Tensors[name] = ggml.Weight(name, ggml.F32, ggml.Reinterpret[byte](values), raw.Shape...)
		delete(s.Raw, name)
	}
}
