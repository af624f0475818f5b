package ggml

// markSide picks the instructions that are too small to fill a device, such as those of the audio stream.
func (p *Plan) markSide() {
	const mostValues, mostFLOPs = 1 << 21, 1e10
	for _, in := range p.Instrs[p.Setup:] {
		in.Side = in.Op != OpOutput && max(in.Out.Len(), in.In[0].Len()) <= mostValues && in.FLOPs() <= mostFLOPs
	}
}

// The lanes that write and read a block. Blocks share memory only if those are the same, or one lane would keep
// waiting for the other to be done with it.
const (
	sideWrites = 1 << iota
	sideReads
)

func (p *Plan) laneUse() map[*Block]int {
	use := map[*Block]int{}
	for _, in := range p.Instrs {
		if in.Side {
			use[in.Out.Block] |= sideWrites
			in.Reads(func(b *Block) { use[b] |= sideReads })
		}
	}
	return use
}
