package sd

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// A prompt's cross-attention keys and values are the same at every step, so the text stage computes them. Their
// weights, an eighth of SDXL's, then need not be in VRAM during denoising.

// project returns the cross-attention keys and values of all blocks for the hidden states [tokens, width] of a prompt.
// Those of one width form a table [2·blocks, tokens, width], in the order in which the blocks run.
func project(levels []level, states *ggml.Tensor) (tables []*ggml.Tensor) {
	parts := map[int][]*ggml.Tensor{}
	for _, l := range levels {
		for _, t := range l.Transformers {
			n := t.width()
			for _, b := range t.Blocks {
				keys := b.CrossAttention.Key.Forward(states)
				values := b.CrossAttention.Value.Forward(states)
				parts[n] = append(parts[n], keys.Reshape(1, states.Dim(0), n), values.Reshape(1, states.Dim(0), n))
			}
		}
	}
	for _, n := range tableWidths(levels) {
		tables = append(tables, ggml.Concat(0, parts[n]...))
	}
	return tables
}

func tableWidths(levels []level) (widths []int) {
	for _, l := range levels {
		for _, t := range l.Transformers {
			if len(t.Blocks) > 0 && !slices.Contains(widths, t.width()) {
				widths = append(widths, t.width())
			}
		}
	}
	return widths
}

// crossAttentionCache holds the keys and values of all guidance passes, and hands them out block by block.
type crossAttentionCache struct {
	passes int
	// tables has, for each width, one [2·blocks, tokens, passes, width], or one for each pass if their lengths differ.
	tables map[int][]*ggml.Tensor
	taken  map[int]int
}

type keysAndValues struct{ keys, values *ggml.Tensor } // [tokens, passes, width]

// newPrompts takes the tables that project returned for each pass.
func newPrompts(passes [][]*ggml.Tensor) *crossAttentionCache {
	p := &crossAttentionCache{passes: len(passes), tables: map[int][]*ggml.Tensor{}, taken: map[int]int{}}
	for i, first := range passes[0] {
		var tables []*ggml.Tensor
		for _, pass := range passes {
			tables = append(tables, pass[i].Autocast().Reshape(first.Dim(0), -1, 1, first.Dim(2)))
		}
		if !slices.ContainsFunc(tables, func(t *ggml.Tensor) bool { return t.Dim(1) != first.Dim(1) }) {
			tables = []*ggml.Tensor{ggml.Concat(2, tables...)}
		}
		p.tables[first.Dim(2)] = tables
	}
	return p
}

// next returns the keys and values of the next block of that width.
func (p *crossAttentionCache) next(width int) (sources []keysAndValues) {
	at := p.taken[width]
	p.taken[width] += 2
	for _, t := range p.tables[width] {
		row := func(i int) *ggml.Tensor { return t.Slice(0, i, i+1).Reshape(t.Shape[1:]...) }
		sources = append(sources, keysAndValues{row(at), row(at + 1)})
	}
	return sources
}
