package gpu

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// batch is instructions whose weights arrive together. Each run takes the batches in order.
type batch struct {
	// These are numbers in the recording, or none. The setup's launches go first, and only in the first run.
	setup, main int
}

const none = -1

// entry says what executable.Run does for an instruction that starts a run of them.
type entry struct {
	batch int // the last that it takes, or none
	next  int // the instruction after that batch
}

// batcher divides a plan into batches, and schedules the uploads of the weights that each needs.
//
// If the plan defers its setup, each instruction of that joins the batch that first needs its result. The first run
// then starts before the last weights have arrived, and a streamed weight is uploaded once for both.
type batcher struct {
	plan     *compiler.Plan
	weights  *weightLayout
	launches func(*compiler.Instr) []Launch

	recorded [][]Launch
	batches  []batch
	entries  map[int]entry

	setupTaken int // instructions
	// Of the open batch:
	setup, main part
}

// part is the instructions of a batch that are submitted together.
type part struct {
	launches []Launch
	order    streamOrder
	work     float64
}

func (b *batcher) divide() {
	b.entries = map[int]entry{}
	before, needs := b.plan.SetupNeeds()
	b.divideSetup(before)
	b.divideRun(needs)
}

// divideSetup takes the setup's first instructions, which are not deferred.
func (b *batcher) divideSetup(count int) {
	for b.setupTaken < count {
		first := b.setupTaken
		for b.setupTaken < count && b.hasRoom(&b.setup, b.setupTaken) {
			b.takeSetup()
		}
		b.endBatch()
		b.entries[first] = entry{len(b.batches) - 1, b.setupTaken}
	}
	if count < b.plan.Setup {
		b.entries[count] = entry{none, b.plan.Setup}
	}
}

func (b *batcher) divideRun(needs []int) {
	plan := b.plan
	first := plan.Setup
	endEntry := func(next int) {
		if next > first {
			b.endBatch()
			b.entries[first] = entry{len(b.batches) - 1, next}
		}
		first = next
	}
	for at := plan.Setup; at < len(plan.Instrs); at++ {
		if plan.Instrs[at].Op == ggml.OpOutput {
			endEntry(at)
			first++
			continue
		}
		if !b.hasRoom(&b.main, at) {
			endEntry(at)
		}
		for b.setupTaken < needs[at] {
			if !b.hasRoom(&b.setup, b.setupTaken) {
				endEntry(at)
				b.endBatch()
			}
			b.takeSetup()
		}
		if b.weights.batchIsFull() {
			endEntry(at)
			b.endBatch()
		}
		b.add(&b.main, at)
	}
}

// hasRoom reports whether an instruction can join a part of the open batch.
func (b *batcher) hasRoom(p *part, at int) bool {
	if b.weights.batchIsFull() {
		return false
	}
	return len(p.launches) == 0 || (!b.plan.Unbatched && p.work+b.plan.Instrs[at].Work() <= b.plan.MaxWork)
}

func (b *batcher) takeSetup() {
	b.add(&b.setup, b.setupTaken)
	b.setupTaken++
}

func (b *batcher) add(p *part, at int) {
	in := b.plan.Instrs[at]
	b.weights.schedule(in, p == &b.main)
	p.launches = p.order.add(p.launches, in, b.launches(in))
	p.work += in.Work()
}

// endBatch does nothing if the open batch is empty.
func (b *batcher) endBatch() {
	if len(b.setup.launches) == 0 && len(b.main.launches) == 0 {
		return
	}
	b.batches = append(b.batches, batch{setup: b.record(&b.setup), main: b.record(&b.main)})
	b.weights.endBatch()
}

func (b *batcher) record(p *part) int {
	if len(p.launches) == 0 {
		return none
	}
	b.recorded = append(b.recorded, slices.Clone(p.launches))
	*p = part{launches: p.launches[:0]} // a launch has a kilobyte, so growing a new slice is slow
	return len(b.recorded) - 1
}
