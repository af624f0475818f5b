package gpu

import (
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// Whatever two instructions share memory must be ordered by their lanes and waits, and no others need be.
func TestLanesOrderWhatSharesMemory(t *testing.T) {
	weight := func(rows, cols int) *ggml.Tensor { return ggml.Weight("", ggml.BF16, nil, rows, cols) }
	large, small := ggml.Input("", ggml.F32, 8192, 512), ggml.Input("", ggml.F32, 16, 512)
	for range 4 {
		small = small.MatMul(weight(512, 512)).RMSNorm(0)
		large = large.MatMul(weight(512, 512)).RMSNorm(0)
		large, small = large.Mul(small.Slice(0, 0, 1)), small.Add(large.Slice(0, 0, 16))
	}
	instrs := compiler.Compile(compiler.Target{MatrixType: ggml.BF16, Fuses: true, SideStream: true}, ggml.Concat(0, large, small)).Instrs
	instrs = instrs[:len(instrs)-1]
	var order lanes
	var batch []Launch
	known := [2]int{-1, -1} // for each lane, the last launch of the other that it has waited for
	overlaps := 0
	for i, in := range instrs {
		batch = order.add(batch, in, make([]Launch, 1))
		if after := batch[i].After; after != nil {
			known[flag(in.Side)] = *after
		}
		for j, earlier := range instrs[:i] {
			if earlier.Side == in.Side || j <= known[flag(in.Side)] {
				continue
			}
			overlaps++
			for _, pair := range [][2]*compiler.Instr{{in, earlier}, {earlier, in}} {
				written := pair[0].Out.Buffer
				check := func(b *compiler.Buffer) {
					if b.Weight == nil && max(b.Offset, written.Offset) < min(b.Offset+b.Size, written.Offset+written.Size) {
						t.Errorf("instructions %d and %d race", j, i)
					}
				}
				pair[1].Reads(check)
				check(pair[1].Out.Buffer)
			}
		}
	}
	if overlaps < 8 {
		t.Errorf("only %d pairs can run together", overlaps)
	}
}
