package cpu

import (
	"unsafe"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

func (e *executable) copy(in *compiler.Instr) {
	switch in.Out.Type.Bytes(1) {
	case 1:
		copyElements[uint8](e, in)
	case 2:
		copyElements[uint16](e, in)
	default:
		copyElements[uint32](e, in)
	}
}

func copyElements[T any](e *executable, in *compiler.Instr) {
	const perTask = 1 << 16
	views := compiler.MergeAxes(in.Out, in.In[0])
	to, from := views[0], views[1]
	dst, src := ggml.Reinterpret[T](e.memory(to.Buffer)), ggml.Reinterpret[T](e.memory(from.Buffer))
	shape, inner, total := to.Shape, len(to.Shape)-1, to.Len()
	dstStep, srcStep := to.Strides[inner], from.Strides[inner]

	e.parallel(ceilDiv(total, perTask), func(_ *worker, task int) {
		var index [ggml.MaxRank]int
		d, s := to.Offset, from.Offset
		move := func(axis, by int) {
			index[axis] += by
			d += by * to.Strides[axis]
			s += by * from.Strides[axis]
		}
		for axis, rest := inner, task*perTask; axis >= 0; axis-- {
			move(axis, rest%shape[axis])
			rest /= shape[axis]
		}
		for left := min(perTask, total-task*perTask); left > 0; {
			n := min(left, shape[inner]-index[inner])
			switch {
			case dstStep == 1 && srcStep == 1:
				copy(dst[d:d+n], src[s:s+n])
			case dstStep == 1 && srcStep > 0:
				gather(dst[d:d+n], src[s:], srcStep)
			default:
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

// gather takes every step-th element, four at a time and with one check of the bounds. It reorders the weights of
// each convolution in each step of an image model.
func gather[T any](dst, src []T, step int) {
	_ = src[(len(dst)-1)*step]
	first, pitch := unsafe.Pointer(&src[0]), step*int(unsafe.Sizeof(src[0]))
	at := func(offset int) T { return *(*T)(unsafe.Add(first, offset)) }
	offset := 0
	for ; len(dst) >= 4; dst, offset = dst[4:], offset+4*pitch {
		dst[0], dst[1], dst[2], dst[3] = at(offset), at(offset+pitch), at(offset+2*pitch), at(offset+3*pitch)
	}
	for i := range dst {
		dst[i] = at(offset + i*pitch)
	}
}
