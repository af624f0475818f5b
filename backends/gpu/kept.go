package gpu

import (
	"errors"
	"slices"

	"github.com/reel/reel/ggml/compiler"
)

// fileWeights are the resident weights of a plan that lie in model files. They stay on the device after it has closed,
// for the next plan of its slot: another prompt or size has another graph, but the same weights. Until then they count
// as free memory, and give way to any plan that needs it.
type fileWeights struct {
	slot        string
	buffers     []*compiler.Buffer
	allocations []allocation
	whole       bool // all have been uploaded
}

// splitResident divides the weights that are not streamed into those that may be kept and the others.
func (b *Backend) splitResident(plan *compiler.Plan) (files fileWeights, others []*compiler.Buffer) {
	files.slot = plan.Slot
	keeps := plan.Slot != "" && !b.traits.Unified // there the host has other uses for the memory
	for _, w := range plan.Weights {
		switch {
		case w.Streamed:
		case keeps && w.Weight.Files != nil:
			files.buffers = append(files.buffers, w)
		default:
			others = append(others, w)
		}
	}
	return files, others
}

func sameData(a, b *compiler.Buffer) bool {
	return a.Size == b.Size && &a.Weight.Data[0] == &b.Weight.Data[0]
}

// adopt takes over what the slot's last plan has left, if those are the same weights, and frees it if not.
func (b *Backend) adopt(files *fileWeights) error {
	i := slices.IndexFunc(b.kept, func(k fileWeights) bool { return k.slot == files.slot })
	if i < 0 {
		return nil
	}
	kept := b.kept[i]
	b.kept = slices.Delete(b.kept, i, i+1)
	if !slices.EqualFunc(kept.buffers, files.buffers, sameData) {
		return b.free(kept.allocations)
	}
	files.allocations, files.whole = kept.allocations, true
	return nil
}

// makeRoom frees kept weights, the oldest first, until that many bytes can be allocated.
func (b *Backend) makeRoom(bytes int) error {
	for len(b.kept) > 0 {
		if room, err := b.room(); err != nil || room >= bytes {
			return err
		}
		oldest := b.kept[0]
		b.kept = slices.Delete(b.kept, 0, 1)
		if err := b.free(oldest.allocations); err != nil {
			return err
		}
	}
	return nil
}

// ForgetKept frees the weights that closed executables have left. It must come before their files are closed.
func (b *Backend) ForgetKept() (err error) {
	for _, k := range b.kept {
		err = errors.Join(err, b.free(k.allocations))
	}
	b.kept = nil
	return err
}

func (f fileWeights) bytes() (sum int) {
	for _, a := range f.allocations {
		sum += a.size
	}
	return sum
}
