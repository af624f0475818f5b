package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// attentionOperands brings q, k, v and any biases into the layouts that Instr promises.
func (l *lowering) attentionOperands(t *ggml.Tensor) (operands []View) {
	for _, s := range t.Src[:3] {
		tokens := l.reshape(l.matrix(s), s.Dim(0), s.Dim(1)*s.Dim(2))
		operands = append(operands, l.reshape(l.rows(tokens), s.Shape...))
	}
	if l.target.quantizesScores(t) {
		return l.int8AttentionOperands(operands[0], operands[1], operands[2])
	}
	scores := []int{t.Dim(1), t.Dim(0), t.Src[1].Dim(0)} // heads, queries, keys
	for _, s := range t.Src[3:] {
		bias := l.floats(l.views[s])
		if slices.Min(bias.Strides) < 0 || bias.Strides[len(bias.Strides)-1] != 1 {
			bias = l.copied(bias)
		}
		operands = append(operands, bias.broadcast(scores).permuted([]int{1, 0, 2}))
	}
	return operands
}

// expandSpans replaces each block-causal attention by one instruction for each span, over the keys up to the span's
// end. No kernel then needs to know of spans, and none computes a masked block. It runs after fusion, so that every
// span has the epilogue and writes straight to its rows of the result.
func expandSpans(instrs []*Instr) []*Instr {
	expanded := make([]*Instr, 0, len(instrs))
	for _, in := range instrs {
		if len(in.Attr.Spans) == 0 {
			expanded = append(expanded, in)
			continue
		}
		whole := in.unfolded()
		cached := in.Depth() - in.In[0].Shape[0] // the keys before the first query
		start := 0
		for _, span := range in.Attr.Spans {
			end := start + span.Tokens
			part := whole.chunk(0, start, end)
			part.Attr = ggml.Attr{Value: in.Attr.Value, Causal: span.Causal, Start: cached + start}
			part.keepKeys(cached + end)
			expanded = append(expanded, part.folded())
			start = end
		}
	}
	return expanded
}

// keepKeys limits an attention to its first keys.
func (in *Instr) keepKeys(keys int) {
	for _, v := range in.byKey() {
		*v = v.between(0, 0, keys)
	}
	for i, bias := range in.Biases() {
		in.Biases()[i] = bias.between(2, 0, keys)
	}
}

// byQuery lists the operands of an attention whose first axes are [queries, heads].
func (in *Instr) byQuery() []*View {
	if in.Int8Scores() {
		return []*View{&in.In[0], &in.In[3]}
	}
	views := []*View{&in.In[0]}
	for i := range in.Biases() {
		views = append(views, &in.Biases()[i])
	}
	return views
}

// byKey lists those whose first axes are [keys, groups].
func (in *Instr) byKey() []*View {
	if in.Int8Scores() {
		return []*View{&in.In[1], &in.In[2], &in.In[4]}
	}
	return []*View{&in.In[1], &in.In[2]}
}

// cutAttention keeps the operands that a range of the queries (axis 0) or of the heads (axis 1) needs.
func (in *Instr) cutAttention(axis, start, end int) {
	sharing := in.In[0].Shape[1] / in.In[1].Shape[1]
	for _, v := range in.byQuery() {
		*v = v.between(axis, start, end)
	}
	if axis == 0 {
		in.Attr.Start += start
		return
	}
	for _, v := range in.byKey() {
		*v = v.between(1, start/sharing, (end-1)/sharing+1)
	}
}
