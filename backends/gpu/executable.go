package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

type executable struct {
	*Backend
	plan        *compiler.Plan
	allocations []allocation
	segments    []shaders.Address
	recording   Recording
	batches     map[int]batch // by their first instruction
	uploader    *uploader
}

type allocation struct {
	address shaders.Address
	size    int
}

type batch struct {
	number, end int
}

func (e *executable) alloc(size int) (shaders.Address, error) {
	address, err := e.driver.Alloc(size)
	if err != nil {
		return 0, fmt.Errorf("allocating %d MiB on the GPU, after %d MiB: %w", size>>20, e.allocated>>20, err)
	}
	e.allocations = append(e.allocations, allocation{address, size})
	e.allocated += size
	return address, nil
}

func (e *executable) load() error {
	for _, segment := range e.plan.Segments {
		address, err := e.alloc(segment.Size)
		if err != nil {
			return err
		}
		e.segments = append(e.segments, address)
	}
	scratch, err := e.alloc(ownBytes)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(e.plan.Weights, usesCodebooks) {
		fill := func(staging []byte) { copy(staging, blocks.Codebooks) }
		if err := e.driver.Upload(scratch+scratchBytes, len(blocks.Codebooks), fill); err != nil {
			return err
		}
	}
	weights, err := layOutWeights(e.plan, e.traits.MaxBuffer, e.alloc)
	if err != nil {
		return err
	}
	batches := e.launches(weights, scratch)
	e.uploader = startUploader(e.driver, weights.chunks, weights.needs)
	e.recording, err = e.driver.Record(batches)
	return err
}

func usesCodebooks(b *compiler.Buffer) bool {
	_, uses := blocks.CodebookStart(b.Weight.Type)
	return uses
}

// launches divides the plan into batches, and schedules the uploads of the weights that each needs.
func (e *executable) launches(weights *weightLayout, scratch shaders.Address) (batches [][]Launch) {
	l := launcher{Traits: e.traits, scratch: scratch, address: func(b *compiler.Buffer) shaders.Address {
		if b.Weight != nil {
			return weights.copies[b].address
		}
		return e.inArena(b.Offset)
	}}
	instrs := e.plan.Instrs
	for first := 0; first < len(instrs); {
		if instrs[first].Op == ggml.OpOutput {
			first++
			continue
		}
		var launches []Launch
		var order streamOrder
		next := first
		for _, in := range instrs[first:e.plan.Batch(first, e.plan.MaxWork)] {
			if next > first && weights.batchIsFull() {
				break
			}
			weights.schedule(in)
			launches = order.add(launches, in, l.launches(in))
			next++
		}
		weights.endBatch()
		if next == e.plan.Setup {
			weights.endSetup()
		}
		for i := range launches {
			launches[i].Handle = e.kernels[launches[i].Kernel]
		}
		e.batches[first] = batch{len(batches), next}
		batches = append(batches, launches)
		first = next
	}
	return batches
}

func (e *executable) inArena(offset int) shaders.Address {
	segments := e.plan.Segments
	i := sort.Search(len(segments), func(i int) bool { return segments[i].Offset > offset }) - 1
	return e.segments[i] + shaders.Address(offset-segments[i].Offset)
}

func (e *executable) Run(ctx context.Context, first int) (int, error) {
	b := e.batches[first]
	err := e.uploader.await(ctx, b.number)
	if err == nil {
		err = e.recording.Run(b.number)
	}
	if err == nil {
		e.uploader.finished(b.number)
	}
	return b.end, err
}

func (e *executable) Write(b *compiler.Buffer, offset int, data []byte) error {
	return inChunks(e.traits.Transfers, len(data), func(at, size int) error {
		return e.driver.Upload(e.inArena(b.Offset+offset+at), size, func(staging []byte) { copy(staging, data[at:]) })
	})
}

func (e *executable) Read(b *compiler.Buffer, offset, size int, drain func(at int, part []byte)) error {
	if b.Weight != nil {
		drain(0, b.Weight.Data[offset:][:size])
		return nil
	}
	return inChunks(e.traits.Transfers, size, func(at, size int) error {
		return e.driver.Download(e.inArena(b.Offset+offset+at), size, func(staging []byte) { drain(at, staging) })
	})
}

func (e *executable) Close() (err error) {
	if e.uploader != nil {
		e.uploader.stop()
	}
	if e.recording != nil {
		err = e.recording.Close()
	}
	for _, b := range e.allocations {
		err = errors.Join(err, e.driver.Free(b.address))
		e.allocated -= b.size
	}
	return err
}
