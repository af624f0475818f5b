// Package compiler turns a ggml graph into a plan for a back end, and runs it there.
//
// [Compile] lowers the graph to a [Plan]: a list of instructions over views of one arena, with element-wise ops fused
// into the instruction before them as its epilogue. A [Backend] loads the plan, and a [Program] replays it with new
// inputs.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package compiler

import "github.com/reel/reel/ggml"

// Plan is a graph made ready for a back end. It touches no device.
type Plan struct {
	Target
	Instrs   []*Instr
	Setup    int       // the number of instructions, at the front, that run only once
	Weights  []*Buffer // in order of first use
	Buffers  []*Buffer // those in the arena
	Arena    int       // bytes
	Segments []Segment // of the arena, in order
	// Ring is the bytes that streamed weights pass through: at least four times those of any one instruction.
	Ring int
	// Unbatched, set before loading, makes each instruction a batch of its own, so that it can be timed.
	Unbatched bool
	// ForgetWeights, likewise, drops each weight from RAM when it has been read; see ggml.MappedFiles. A GPU
	// does that in any case for the weights that it keeps.
	ForgetWeights bool
	// Slot, unless empty, lets a GPU keep the weights of files for the next plan of that slot.
	Slot string

	inputs map[*ggml.Tensor][]View // each as consecutive runs of values
}

// Segment is a range of the arena that no buffer reaches out of, so that it can be an allocation of its own.
type Segment struct{ Offset, Size int }

// Compile plans the computation of the outputs. Ops run in the order in which they were made, and a run hands
// out each output as soon as it is complete.
func Compile(target Target, outputs ...*ggml.Tensor) *Plan {
	p := lower(target, outputs)
	if target.Fuses {
		p.Instrs = foldLookups(p.Instrs, target.bufferLimit())
		p.Instrs = fuseEpilogues(p.Instrs)
	}
	if target.FusedNorm != nil {
		p.Instrs = fuseRoPE(p.Instrs, target.FusedNorm)
	}
	if target.FusedQuantize != nil {
		p.Instrs = fuseQuantize(p.Instrs, target.FusedQuantize)
	}
	if target.Fuses {
		p.Instrs = elideCopies(p.Instrs)
	}
	p.Instrs = expandSpans(p.Instrs)
	p.hoist(target.HoistBytes)
	if target.HoistBytes > 0 {
		p.Instrs = mergeProjections(p.Instrs)
	}
	p.split()
	if target.RunScaled != nil && len(target.Quantizations) > 0 {
		p.quantizeInEpilogues()
	}
	if target.SideStream {
		p.assignStreams()
	}
	p.place()
	return p
}

// LargestAllocation is the size of the largest allocation that the plan needs. It passes Target.MaxBuffer only if an
// operand that cannot be cut, such as the keys of one head, does.
func (p *Plan) LargestAllocation() (size int) {
	for _, segment := range p.Segments {
		size = max(size, segment.Size)
	}
	for _, b := range p.Weights {
		size = max(size, Aligned(b.Size))
	}
	return size
}

// SetupNeeds counts the setup's first instructions that must have run: before a run starts, and before each
// instruction of the run.
func (p *Plan) SetupNeeds() (beforeRun int, beforeInstr []int) {
	beforeInstr = make([]int, len(p.Instrs))
	if !p.DefersSetup || p.Unbatched {
		return p.Setup, beforeInstr
	}
	ready := map[*Buffer]int{}
	for at, in := range p.Instrs {
		if at < p.Setup {
			in.Writes(func(b *Buffer) { ready[b] = at + 1 })
			continue
		}
		in.Reads(func(b *Buffer) { beforeInstr[at] = max(beforeInstr[at], ready[b]) })
		if in.Op == ggml.OpOutput { // which is read without running anything
			beforeRun = max(beforeRun, beforeInstr[at])
		}
	}
	return beforeRun, beforeInstr
}

// FLOPs is those of one run.
func (p *Plan) FLOPs() (total float64) {
	for _, in := range p.Instrs[p.Setup:] {
		total += in.FLOPs()
	}
	return total
}
