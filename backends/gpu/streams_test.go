package gpu

import (
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// Whatever two instructions share memory must be ordered by their streams and waits, and no others need be.
func TestStreamsOrderWhatSharesMemory(t *testing.T) {
	weight := func(rows, cols int) *ggml.Tensor { return ggml.Weight("", ggml.BF16, nil, rows, cols) }
	large, small := ggml.Input("", ggml.F32, 8192, 512), ggml.Input("", ggml.F32, 16, 512)
	for range 4 {
		small = small.MatMul(weight(512, 512)).RMSNorm(0)
		large = large.MatMul(weight(512, 512)).RMSNorm(0)
		large, small = large.Mul(small.Slice(0, 0, 1)), small.Add(large.Slice(0, 0, 16))
	}
	instrs := compiler.Compile(compiler.Target{MatrixType: ggml.BF16, Fuses: true, SideStream: true}, ggml.Concat(0, large, small)).Instrs
	instrs = instrs[:len(instrs)-1]
	var order streamOrder
	var batch []Launch
	known := [2]int{-1, -1} // for each stream, the last launch of the other that it has waited for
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
				pair[0].Writes(func(written *compiler.Buffer) {
					check := func(b *compiler.Buffer) {
						if b.Weight == nil && max(b.Offset, written.Offset) < min(b.Offset+b.Size, written.Offset+written.Size) {
							t.Errorf("instructions %d and %d race", j, i)
						}
					}
					pair[1].Reads(check)
					pair[1].Writes(check)
				})
			}
		}
	}
	if overlaps < 8 {
		t.Errorf("only %d pairs can run together", overlaps)
	}
}

func TestAStreamWaitsForASecondResult(t *testing.T) {
	view := func(offset int) compiler.View {
		return compiler.View{Buffer: &compiler.Buffer{Offset: offset, Size: 256}}
	}
	x, codes, scales, y := view(0), view(256), view(512), view(768)
	quantize := &compiler.Instr{Op: ggml.OpQuantize, In: []compiler.View{x}, Out: codes, Aux: []compiler.View{scales}, Side: true}
	readScales := &compiler.Instr{Op: ggml.OpMap, In: []compiler.View{scales}, Out: y}
	var order streamOrder
	batch := order.add(nil, quantize, make([]Launch, 1))
	batch = order.add(batch, readScales, make([]Launch, 1))
	if batch[1].After == nil {
		t.Error("the main stream reads the scales without waiting for the side stream")
	}
}
