package ggml

import (
	"cmp"
	"slices"
)

// Ancestors lists the tensors and all that they depend on, oldest first.
func Ancestors(tensors []*Tensor) []*Tensor {
	var all []*Tensor
	seen := map[*Tensor]bool{}
	for pending := slices.Clone(tensors); len(pending) > 0; {
		t := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if !seen[t] {
			seen[t] = true
			all = append(all, t)
			pending = append(pending, t.Src...)
		}
	}
	slices.SortFunc(all, ByAge)
	return all
}

// ByAge orders tensors as they were made, which puts each after its sources.
func ByAge(a, b *Tensor) int { return cmp.Compare(a.serial, b.serial) }

// Rewrite rebuilds the graph behind the outputs, op by op in order, and returns the new outputs. replace gets each op
// with its new sources and returns its replacement: op.WithSources(src...), unless it is to change.
func Rewrite(outputs []*Tensor, replace func(op *Tensor, src []*Tensor) *Tensor) []*Tensor {
	replaced := map[*Tensor]*Tensor{}
	lookUp := func(old []*Tensor) (now []*Tensor) {
		for _, t := range old {
			now = append(now, replaced[t])
		}
		return now
	}
	for _, t := range Ancestors(outputs) {
		replaced[t] = t
		if len(t.Src) > 0 {
			replaced[t] = replace(t, lookUp(t.Src))
		}
	}
	return lookUp(outputs)
}

// WithSources is t's op on other sources of the same shapes.
func (t *Tensor) WithSources(src ...*Tensor) *Tensor {
	return (&Tensor{Op: t.Op, Type: t.Type, Shape: t.Shape, Src: src, Attr: t.Attr, Name: t.Name}).sealed()
}
