package gpu

import (
	"cmp"
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// weightLayout decides, batch by batch, where each weight lies and when it is uploaded. A resident weight has a
// place of its own. A streamed one goes to the head of a ring, over those that have been there longest.
type weightLayout struct {
	plan      *compiler.Plan
	maxBuffer int
	copies    map[*compiler.Buffer]*weightCopy
	starts    map[shaders.Address]bool // of allocations, which may lie end to end but cannot share an upload
	chunks    []chunk
	needs     []int // for each finished batch, the chunks up to its last

	ring       []shaders.Address // equal segments
	segment    int               // bytes
	head       int               // bytes that the ring has given out, over all its turns
	batchStart int               // the head when the batch began
	inRing     []*weightCopy     // oldest first
	overwrites int               // the batches that read what the ring has overwritten so far
}

type weightCopy struct {
	address  shaders.Address
	sent     bool
	position int  // in the ring, counted like its head
	readers  int  // the number of batches up to the last that reads it
	inMain   bool // an instruction outside the setup reads it
}

func newWeightLayout(plan *compiler.Plan, maxBuffer int) *weightLayout {
	return &weightLayout{
		plan: plan, maxBuffer: cmp.Or(maxBuffer, math.MaxInt) / compiler.Alignment * compiler.Alignment,
		copies: map[*compiler.Buffer]*weightCopy{}, starts: map[shaders.Address]bool{},
	}
}

// place puts resident weights in as few allocations as maxBuffer allows. sent says that they are there already.
func (w *weightLayout) place(rest []*compiler.Buffer, sent bool, alloc func(size int) (shaders.Address, error)) error {
	for len(rest) > 0 {
		var together []*weightCopy
		size := 0
		for ; len(rest) > 0 && (size == 0 || size+compiler.Aligned(rest[0].Size) <= w.maxBuffer); rest = rest[1:] {
			c := &weightCopy{address: shaders.Address(size), sent: sent}
			w.copies[rest[0]], together = c, append(together, c)
			size += compiler.Aligned(rest[0].Size)
		}
		base, err := alloc(size)
		if err != nil {
			return err
		}
		w.starts[base] = true
		for _, c := range together {
			c.address += base
		}
	}
	return nil
}

func (w *weightLayout) allocRing(alloc func(size int) (shaders.Address, error)) error {
	w.segment = min(w.plan.Ring, w.maxBuffer)
	for w.ringBytes() < w.plan.Ring {
		address, err := alloc(w.segment)
		if err != nil {
			return err
		}
		w.ring = append(w.ring, address)
		w.starts[address] = true
	}
	return nil
}

func (w *weightLayout) ringBytes() int { return len(w.ring) * w.segment }

// batchIsFull reports whether the batch has taken so much of the ring that it must end.
//
// An instruction takes under half of the ring (see compiler.Plan.Ring) and a batch starts one only within an eighth, so
// a copy that lay within three eighths of the head when the batch began is not overwritten during it.
func (w *weightLayout) batchIsFull() bool { return w.head-w.batchStart > w.ringBytes()/8 }

// schedule places the weights of the batch's next instruction, and queues the uploads of those that are not there.
func (w *weightLayout) schedule(in *compiler.Instr, inMain bool) {
	in.Reads(func(b *compiler.Buffer) {
		if b.Weight == nil {
			return
		}
		c := w.copies[b]
		if b.Streamed && (c == nil || w.batchStart-c.position > w.ringBytes()/8*3) {
			c = w.takeFromRing(compiler.Aligned(b.Size))
			w.copies[b] = c
		}
		c.readers = len(w.needs) + 1
		c.inMain = c.inMain || inMain
		if !c.sent {
			c.sent = true
			w.send(c, b)
		}
	})
}

func (w *weightLayout) takeFromRing(size int) *weightCopy {
	if used := w.head % w.segment; used+size > w.segment {
		w.head += w.segment - used
	}
	at := w.head % w.ringBytes()
	c := &weightCopy{address: w.ring[at/w.segment] + shaders.Address(at%w.segment), position: w.head}
	w.head += size
	for len(w.inRing) > 0 && w.inRing[0].position < w.head-w.ringBytes() {
		w.overwrites = max(w.overwrites, w.inRing[0].readers)
		w.inRing = w.inRing[1:]
	}
	w.inRing = append(w.inRing, c)
	return c
}

// readBytes is the size of a chunk that is read from a file. The system copies faster to staging memory that stays in a
// core's cache.
const readBytes = 2 << 20

// send adds a weight to the last chunk as far as it goes there, and the rest to new ones.
func (w *weightLayout) send(target *weightCopy, b *compiler.Buffer) {
	to, next := target.address, chunk{resident: !b.Streamed}
	if b.Streamed {
		next.after = w.overwrites
	}
	var files ggml.MappedFiles
	if w.plan.ForgetWeights || !b.Streamed {
		files = b.Weight.Files
	}
	limit := StagingBytes
	if files != nil {
		limit = readBytes
	}
	for data := b.Weight.Data[:b.Size]; len(data) > 0; {
		if w.starts[to] || !w.continues(to, next, limit) {
			next.to = to
			w.chunks = append(w.chunks, next)
		}
		c := &w.chunks[len(w.chunks)-1]
		offset := int(to - c.to)
		n := min(len(data), limit-offset)
		c.parts = append(c.parts, weightPart{target, offset, data[:n], files})
		c.size = offset + n
		to += shaders.Address(n)
		data = data[n:]
	}
}

// continues reports whether the last chunk ends just before an address, and could take more.
func (w *weightLayout) continues(to shaders.Address, like chunk, limit int) bool {
	if len(w.chunks) == 0 {
		return false
	}
	last := w.chunks[len(w.chunks)-1]
	size := compiler.Aligned(last.size)
	return size < limit && last.to+shaders.Address(size) == to && last.resident == like.resident && last.after == like.after
}

func (w *weightLayout) endBatch() {
	w.needs = append(w.needs, len(w.chunks))
	w.batchStart = w.head
}
