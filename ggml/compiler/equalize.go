package compiler

import (
	"cmp"
	"slices"

	"github.com/reel/reel/ggml"
)

// An int8 matmul rounds each row of both operands to one scale, so an outlier channel would leave the others no bits.
// Two changes, which cancel in the matmul, prevent that:
//
//   - Each channel of the input is multiplied, and the weight's column divided, by the size of that column. A channel
//     is then large only if it adds much to the result, however a network has split that between input and weight.
//   - Both are rotated by a Hadamard matrix, as in ComfyUI's convrot, which spreads what is still large over a run.
//
// The error is then about 1.2% of each row of the result, with or without outliers.

// The orders of rotation that OpQuantize has.
const longRotation, shortRotation = 256, 64

func rotationFor(depth int) int {
	if depth%longRotation == 0 {
		return longRotation
	}
	return shortRotation
}

// equalizer has the factors for the columns of some weights that take the same input. Each is F32 [depth].
type equalizer struct {
	weights             []*ggml.Tensor
	forInput, forWeight View
}

// findWeights notes the stored weight behind each tensor that no input affects, which is the largest of its leaves.
// It then lists, for each input of an equalized matmul, the weights that take it.
func (l *lowering) findWeights(graph []*ggml.Tensor) {
	var others []*ggml.Tensor // matmuls
	for _, t := range graph {
		if t.Op == ggml.OpWeight {
			l.origins[t] = t
		}
		variable := slices.ContainsFunc(t.Src, func(s *ggml.Tensor) bool { return l.origins[s] == nil })
		if len(t.Src) > 0 && !variable {
			largest := slices.MaxFunc(t.Src, func(a, b *ggml.Tensor) int { return cmp.Compare(l.origins[a].Len(), l.origins[b].Len()) })
			l.origins[t] = l.origins[largest]
		}
		if t.Op != ggml.OpMatMul || l.stored[t] != nil {
			continue
		}
		if !l.addTaker(t) {
			others = append(others, t)
		}
	}
	// A narrow matmul, such as that of an attention's gates, would otherwise be the only reader of the input in 16 bits.
	for _, t := range others {
		if l.takers[t.Src[0]] != nil {
			l.narrow[t] = true
			l.addTaker(t)
		}
	}
}

// addTaker lists a matmul's weight under its input if it is equalized, and reports whether it is.
func (l *lowering) addTaker(t *ggml.Tensor) bool {
	q := l.quantizationOf(t)
	if q == nil || !q.equalizes() {
		return false
	}
	l.takers[t.Src[0]] = append(l.takers[t.Src[0]], t.Src[1])
	return true
}

// equalizer gives the factors for an input and its weights. They come from all those weights together, so that the
// input is quantized once, and serve every guidance pass.
func (l *lowering) equalizer(x *ggml.Tensor) (forInput, forWeight View) {
	var weights []*ggml.Tensor
	for _, w := range l.takers[x] {
		weights = append(weights, cmp.Or(l.dequantized[w], w))
	}
	e := l.equalizers[weights[0]]
	if !slices.Equal(e.weights, weights) {
		sizes := columnSizes(l.takers[x])
		both := l.inSetup(ggml.Concat(0, sizes, ggml.Const([]float32{1}, 1).Div(sizes)))
		depth := x.Dim(-1)
		e = equalizer{weights, both.between(0, 0, depth), both.between(0, depth, 2*depth)}
		l.equalizers[weights[0]] = e
	}
	return e.forInput, e.forWeight
}

// columnSizes is in proportion to the root mean square of each column of some weights [any, depth], and never 0. Each
// row is normalized first, because each gets a scale of its own: a large one must not count for more.
func columnSizes(weights []*ggml.Tensor) *ggml.Tensor {
	const tiny, bandRows = 1e-30, 128
	depth := weights[0].Dim(1)
	var bands []*ggml.Tensor
	for _, w := range weights {
		rows := bandRows
		for w.Dim(0)%rows != 0 {
			rows--
		}
		if !w.Type.Float() {
			w = w.Autocast()
		}
		bands = append(bands, w.RMSNorm(tiny).Autocast().Reshape(-1, rows, depth).Condense().Reshape(1, -1, depth))
	}
	pair := ggml.Concat(1, bands...).Condense() // two rows with the mean square of them all
	return pair.Slice(1, 0, 1).Square().Add(pair.Slice(1, 1, 2).Square()).Shift(tiny).Sqrt().Reshape(depth)
}
