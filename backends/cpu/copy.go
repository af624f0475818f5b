package cpu

import "github.com/reel/reel/ggml"

func (e *executable) copy(in *ggml.Instr) {
	switch in.Out.Type.Bytes(1) {
	case 1:
		copyElements[uint8](e, in)
	case 2:
		copyElements[uint16](e, in)
	default:
		copyElements[uint32](e, in)
	}
}

func copyElements[T any](e *executable, in *ggml.Instr) {
	const perTask = 1 << 16
	views := ggml.MergeAxes(in.Out, in.In[0])
	to, from := views[0], views[1]
	dst, src := ggml.Reinterpret[T](e.block(to.Block)), ggml.Reinterpret[T](e.block(from.Block))
	shape, inner, total := to.Shape, len(to.Shape)-1, to.Len()
	dstStep, srcStep := to.Strides[inner], from.Strides[inner]

	e.parallel(ceilDiv(total, perTask), func(_ *worker, task int) {
		var index [ggml.MaxRank]int
		d, s := to.Offset, from.Offset
		move := func(axis, by int) {
			index[axis], d, s = index[axis]+by, d+by*to.Strides[axis], s+by*from.Strides[axis]
		}
		for axis, rest := inner, task*perTask; axis >= 0; axis-- {
			move(axis, rest%shape[axis])
			rest /= shape[axis]
		}
		for left := min(perTask, total-task*perTask); left > 0; {
			n := min(left, shape[inner]-index[inner])
			if dstStep == 1 && srcStep == 1 {
				copy(dst[d:d+n], src[s:s+n])
			} else {
				for i := range n {
					dst[d+i*dstStep] = src[s+i*srcStep]
				}
			}
			left -= n
			move(inner, n)
			for axis := inner; axis > 0 && index[axis] == shape[axis]; axis-- {
				move(axis, -shape[axis])
				move(axis-1, 1)
			}
		}
	})
}
