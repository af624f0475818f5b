package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

type executable struct {
	*Backend
	plan        *compiler.Plan
	allocations []allocation // but for those of files
	files       fileWeights
	sendsFiles  bool // a run needs all of files
	segments    []shaders.Address
	recording   Recording
	batches     []batch
	entries     map[int]entry // by their first instruction
	uploader    *uploader
	next        int // the batch whose turn it is
}

type allocation struct {
	address shaders.Address
	size    int
}

func (e *executable) alloc(size int) (shaders.Address, error) { return e.allocIn(&e.allocations, size) }

func (e *executable) allocIn(list *[]allocation, size int) (shaders.Address, error) {
	address, err := e.driver.Alloc(size)
	if err != nil {
		return 0, fmt.Errorf("allocating %d MiB on the GPU, after %d MiB: %w", size>>20, e.allocated>>20, err)
	}
	*list = append(*list, allocation{address, size})
	e.allocated += size
	return address, nil
}

func (e *executable) load() error {
	var others []*compiler.Buffer
	e.files, others = e.splitResident(e.plan)
	if err := e.adopt(&e.files); err != nil {
		return err
	}
	if err := e.makeRoom(e.Memory(e.plan) - e.files.bytes()); err != nil {
		return err
	}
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
	weights := newWeightLayout(e.plan, e.traits.MaxBuffer)
	if err := e.allocWeights(weights, others); err != nil {
		return err
	}
	b := batcher{plan: e.plan, weights: weights, launches: e.launcher(weights, scratch)}
	b.divide()
	e.batches, e.entries = b.batches, b.entries
	e.sendsFiles = !slices.ContainsFunc(e.files.buffers, func(w *compiler.Buffer) bool { return !weights.copies[w].sent })
	if err := e.setHandles(b.recorded); err != nil {
		return err
	}
	// Recording goes first, or its calls would wait in the driver while the uploader's threads pin their memory.
	if e.recording, err = e.driver.Record(b.recorded); err != nil {
		return err
	}
	e.uploader = startUploader(e.driver, weights.chunks, weights.needs, e.uploadsSent)
	e.uploadsSent = e.uploader.sent
	return nil
}

func (e *executable) allocWeights(weights *weightLayout, others []*compiler.Buffer) error {
	adopted := e.files.allocations // the same weights fill the same allocations
	err := weights.place(e.files.buffers, e.files.whole, func(size int) (shaders.Address, error) {
		if !e.files.whole {
			return e.allocIn(&e.files.allocations, size)
		}
		address := adopted[0].address
		adopted = adopted[1:]
		return address, nil
	})
	if err != nil {
		return err
	}
	if err := weights.place(others, false, e.alloc); err != nil {
		return err
	}
	return weights.allocRing(e.alloc)
}

func usesCodebooks(b *compiler.Buffer) bool {
	_, uses := blocks.CodebookStart(b.Weight.Type)
	return uses
}

// launcher gives the launches of an instruction whose weights have been scheduled.
func (e *executable) launcher(weights *weightLayout, scratch shaders.Address) func(*compiler.Instr) []Launch {
	l := launcher{Traits: e.traits, scratch: scratch, address: func(b *compiler.Buffer) shaders.Address {
		if b.Weight != nil {
			return weights.copies[b].address
		}
		return e.inArena(b.Offset)
	}}
	return l.launches
}

// setHandles first builds the kernels that Prepare has not.
func (e *executable) setHandles(batches [][]Launch) error {
	var kernels []*shaders.Kernel
	for _, batch := range batches {
		for i := range batch {
			kernels = append(kernels, batch[i].Kernel)
		}
	}
	if err := e.require(kernels); err != nil {
		return err
	}
	for _, batch := range batches {
		for i := range batch {
			batch[i].Handle = e.kernels[batch[i].Kernel]
		}
	}
	return nil
}

func (e *executable) inArena(offset int) shaders.Address {
	segments := e.plan.Segments
	i := sort.Search(len(segments), func(i int) bool { return segments[i].Offset > offset }) - 1
	return e.segments[i] + shaders.Address(offset-segments[i].Offset)
}

func (e *executable) Run(ctx context.Context, first int) (int, error) {
	entry := e.entries[first]
	if entry.batch == none {
		return entry.next, nil
	}
	err := e.AwaitWeights(ctx, first)
	if err == nil {
		err = e.runBatch(true)
	}
	return entry.next, err
}

// AwaitWeights also takes the batches before the instruction's own, which have only parts of the setup.
func (e *executable) AwaitWeights(ctx context.Context, first int) error {
	last := e.entries[first].batch
	if last == none {
		return nil
	}
	if e.next > last {
		e.next = 0
	}
	for {
		if err := e.uploader.await(ctx, e.next); err != nil {
			e.next = 0
			return err
		}
		if e.next == last {
			return nil
		}
		if err := e.runBatch(false); err != nil {
			return err
		}
	}
}

// runBatch runs what is left of the next batch's setup, and perhaps its other launches.
func (e *executable) runBatch(withMain bool) (err error) {
	b := &e.batches[e.next]
	if b.setup != none {
		err = e.recording.Run(b.setup)
	}
	if err == nil && withMain && b.main != none {
		err = e.recording.Run(b.main)
	}
	if err != nil {
		e.next = 0
		return err
	}
	b.setup = none
	e.uploader.finished(e.next)
	e.next++
	e.files.whole = e.files.whole || (e.next == len(e.batches) && e.sendsFiles)
	return nil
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
	if e.files.whole && e.files.buffers != nil {
		e.kept = append(e.kept, e.files)
	} else {
		err = errors.Join(err, e.free(e.files.allocations))
	}
	return errors.Join(err, e.free(e.allocations))
}
