package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// LongAttention is the Target.Int8Tokens from which int8 scores save more time than quantizing takes. Quantizing moves
// 10 bytes for each channel of a token, and the scores are 2 operations for each key.
const LongAttention = 2048

// ScaleTokens is the length of the runs of keys that share their scales; see Instr.
const ScaleTokens = 64

// Int8Scores reports whether the instruction is an attention whose queries and keys are codes.
func (in *Instr) Int8Scores() bool { return in.Op == ggml.OpAttention && in.In[0].Type == ggml.I8 }

// quantizesScores reports whether an attention is to compute its scores in int8.
func (t Target) quantizesScores(attention *ggml.Tensor) bool {
	q, k := attention.Src[0], attention.Src[1]
	long := t.Int8Tokens > 0 && min(q.Dim(0), k.Dim(0)) >= t.Int8Tokens
	return long && len(attention.Src) == 3 && slices.Contains(t.Int8HeadSizes, q.Dim(2))
}

// int8AttentionOperands quantizes the queries and the keys.
//
// Three changes come first that leave the softmax as it is, and keep a few large channels from taking the others' bits.
// The keys lose their mean over the tokens, as in SageAttention. Each channel of the queries is multiplied by a factor
// that the keys' is divided by. Then both are rotated.
func (l *lowering) int8AttentionOperands(q, k, v View) []View {
	q, k = l.inChunks(l.dense(q)), l.inChunks(l.dense(k))
	condensedQ, condensedK := l.condenseTokens(q), l.condenseTokens(k)
	quantize := func(x View, keys bool) (codes, scales View) {
		tokens, heads := x.Shape[0], x.Shape[1]
		scales = newView(ggml.F32, []int{tokens * heads, 1})
		in := &Instr{Op: ggml.OpQuantizeHeads, Attr: ggml.Attr{Center: keys}, In: []View{x, condensedQ, condensedK}, Aux: []View{scales}}
		return l.emit(in, ggml.I8, x.Shape), l.reshape(scales, tokens, heads, 1)
	}
	qCodes, qScales := quantize(q, false)
	kCodes, kScales := quantize(k, true)
	return []View{qCodes, kCodes, l.inChunks(v), qScales, kScales}
}

// inChunks is v [tokens, heads, size] with distinct tokens, in aligned chunks of eight values. No portable kernel takes
// codes, so the operands must suit the matrix hardware.
func (l *lowering) inChunks(v View) View {
	if v.Offset%8 != 0 || v.Strides[0]%8 != 0 || v.Strides[0] == 0 {
		return l.copied(v)
	}
	return v
}

// condenseTokens reduces dense x [tokens, heads, size] to [2, heads, size]: each channel's mean less and plus its
// standard deviation. Each pass leaves out up to one row in 64, which is harmless, since any mean and any factors give
// the same softmax.
func (l *lowering) condenseTokens(x View) View {
	const longestRun = 64
	for {
		rows, heads, size := x.Shape[0], x.Shape[1], x.Shape[2]
		bands := (rows + longestRun - 1) / longestRun
		run := rows / bands
		runs := l.reshape(x.between(0, 0, bands*run), bands, run, heads*size)
		condensed := l.emit(&Instr{Op: ggml.OpCondense, In: []View{runs}}, ggml.F32, []int{bands, 2, heads * size})
		x = l.reshape(condensed, 2*bands, heads, size)
		if bands == 1 {
			return x
		}
	}
}
