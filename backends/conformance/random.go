package conformance

import (
	"crypto/sha256"
	"math/rand/v2"

	"github.com/reel/reel/ggml"
)

// random makes the leaves of one case, the same in every run.
type random struct {
	bytes   *rand.ChaCha8
	numbers *rand.Rand
	inputs  map[*ggml.Tensor][]byte
}

func newRandom(name string) *random {
	source := rand.NewChaCha8(sha256.Sum256([]byte(name)))
	return &random{bytes: source, numbers: rand.New(source), inputs: map[*ggml.Tensor][]byte{}}
}

func (r *random) input(t ggml.Type, shape []int, fill func(data []byte)) *ggml.Tensor {
	input := ggml.Input("", t, shape...)
	r.inputs[input] = make([]byte, t.Bytes(input.Len()))
	fill(r.inputs[input])
	return input
}

// bits has any pattern at all, NaNs included.
func (r *random) bits(t ggml.Type, shape ...int) *ggml.Tensor {
	return r.input(t, shape, func(data []byte) { _, _ = r.bytes.Read(data) })
}

// between is uniform over a range.
func (r *random) between(t ggml.Type, low, high float32, shape ...int) *ggml.Tensor {
	return r.input(t, shape, func(data []byte) {
		values := make([]float32, len(data)/t.Bytes(1))
		for i := range values {
			values[i] = low + (high-low)*r.numbers.Float32()
		}
		t.Encode(data, values)
	})
}

func (r *random) f32(shape ...int) *ggml.Tensor { return r.between(ggml.F32, -1, 1, shape...) }

// huge overflows F16.
func (r *random) huge(shape ...int) *ggml.Tensor { return r.between(ggml.F32, -2e5, 2e5, shape...) }

// strided is a matrix whose rows start at an odd offset and lie an odd distance apart.
func (r *random) strided(rows, cols int) *ggml.Tensor {
	return r.f32(rows, cols+3-cols%2).Slice(1, 1, cols+1)
}

func (r *random) literal(values ...float32) *ggml.Tensor {
	return r.input(ggml.F32, []int{len(values)}, func(data []byte) { ggml.F32.Encode(data, values) })
}

// index picks n rows, the last of them from just past the end.
func (r *random) index(n, rows int) *ggml.Tensor {
	return r.input(ggml.I32, []int{n}, func(data []byte) {
		index := ggml.Reinterpret[int32](data)
		for i := range index {
			index[i] = int32(r.numbers.IntN(rows))
		}
		index[n-1] = int32(rows)
	})
}

// scaleOffsets says where the F16 scales of a block lie, for the types that do not start with their only one.
var scaleOffsets = map[ggml.Type][]int{
	ggml.Q4_1: {0, 2}, ggml.Q5_1: {0, 2}, ggml.Q4_K: {0, 2}, ggml.Q5_K: {0, 2},
	ggml.Q2_K: {80, 82}, ggml.Q3_K: {108}, ggml.Q6_K: {208}, ggml.TQ1_0: {52}, ggml.TQ2_0: {64},
}

// weight has finite values of any stored type. Quantized blocks are random bits with modest scales.
func (r *random) weight(t ggml.Type, shape ...int) *ggml.Tensor {
	var leaf *ggml.Tensor
	if t.Float() {
		leaf = r.between(t, -1, 1, shape...)
	} else {
		leaf = r.bits(t, shape...)
	}
	data := r.inputs[leaf]
	delete(r.inputs, leaf)
	for at := 0; at < len(data) && !t.Float(); at += t.Bytes(t.BlockValues()) {
		r.makeModest(t, data[at:])
	}
	return ggml.Weight("", t, data, shape...)
}

// makeModest makes the values of a random block finite and modest.
func (r *random) makeModest(t ggml.Type, block []byte) {
	switch t {
	case ggml.I8, ggml.F4E2M1, ggml.NVFP4:
	case ggml.F8E4M3:
		if block[0]&0x7f == 0x7f {
			block[0]--
		}
	case ggml.F8E5M2:
		block[0] &^= 0x40 // the exponent's top bit
	case ggml.F8E8M0, ggml.MXFP4:
		block[0] = 120 + block[0]%8
	case ggml.IQ1_M:
		block[55] = block[55]&0x8f | 0x20 // the sign and the top of the exponent of its scattered scale
	default:
		offsets, ok := scaleOffsets[t]
		if !ok {
			offsets = []int{0}
		}
		for _, offset := range offsets {
			ggml.F16.Encode(block[offset:], []float32{(r.numbers.Float32() - 0.5) / 64})
		}
	}
}
