package compiler

import (
	"cmp"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
)

// splitter rewrites instructions so that none passes a device's limits on the size of an allocation or on the work of
// one kernel. It halves an instruction until each operand lies in one allocation, or is small enough to be copied
// into one. What cannot be halved, such as one row of a norm, stays too large, which shows in Plan.LargestAllocation.
type splitter struct {
	pager
	maxWork float64
	instrs  []*Instr
}

// gatherBytes is the size up to which copying an operand costs less than cutting its instruction further.
const gatherBytes = 16 << 20

func (p *Plan) split() {
	s := &splitter{
		pager: pager{
			limit:       p.bufferLimit(),
			weightLimit: cmp.Or(p.MaxWeight, math.MaxInt),
			pages:       map[page]*Buffer{},
			intact:      map[*Buffer]bool{},
		},
		maxWork: cmp.Or(p.MaxWork, math.Inf(1)),
	}
	for _, in := range p.Instrs {
		switch {
		case in.Op == ggml.OpOutput:
			in.In = s.runs(in.In[0])
			s.instrs = append(s.instrs, in)
		case in.Work() <= s.maxWork && !slices.ContainsFunc(in.Views(), func(v *View) bool { return s.oversize(*v) }):
			s.instrs = append(s.instrs, in)
		default:
			s.add(in.unfolded())
		}
		if in.hoisted {
			p.Setup = len(s.instrs)
		}
	}
	for input, parts := range p.inputs {
		p.inputs[input] = s.runs(parts[0])
	}
	p.Instrs = s.instrs
}

// validLayout reports whether cutting has left an operand in the layout that Instr promises.
func (in *Instr) validLayout(v *View) bool {
	for i := range in.Epilogue {
		if v == &in.Epilogue[i].Operand {
			_, ok := v.asOperand(matrixShape(v.Shape))
			return ok
		}
	}
	for i := range in.In {
		if v == &in.In[i] && in.mayBeStrided(i) {
			return true
		}
	}
	return v.dense()
}

// mayBeStrided reports whether the kernels take input i with gaps between its rows.
func (in *Instr) mayBeStrided(i int) bool {
	switch in.Op {
	case ggml.OpMap, ggml.OpReduce, ggml.OpNorm, ggml.OpMatMul, ggml.OpQuantize:
		return i == 0
	}
	return in.Op == ggml.OpAttention
}

// distinct is the view without the repeats of a broadcast.
func (v View) distinct() View {
	v.Shape = slices.Clone(v.Shape)
	for axis, stride := range v.Strides {
		if stride == 0 {
			v.Shape[axis] = 1
		}
	}
	return v
}

// add emits an unfolded instruction, in as many chunks as the limits ask for.
func (s *splitter) add(in *Instr) {
	if in.Op == ggml.OpCopy {
		s.addCopy(in)
		return
	}
	for i, v := range in.Views() {
		if s.fits(*v) && in.validLayout(v) {
			continue
		}
		if !s.cheapToCopy(*v) && s.cutToShrink(in, i) {
			return
		}
		if v.Buffer.Weight != nil && v.dense() { // larger than an allocation, and indivisible
			s.intact[v.Buffer] = true
			continue
		}
		// The instruction works on a dense copy of the view, which is filled before it or emptied after it.
		gathered := newView(v.Type, v.distinct().Shape)
		s.intact[gathered.Buffer] = true
		if slices.Contains(in.results(), v) {
			defer s.copy(in, *v, gathered)
		} else {
			s.copy(in, gathered, v.distinct())
		}
		*v = gathered.broadcastLike(*v)
	}
	s.emitWithinWork(in)
}

func (s *splitter) cheapToCopy(v View) bool {
	return !v.Type.Quantized() && v.distinct().Len() <= min(s.capacity(v), gatherBytes/v.Type.Bytes(1))
}

// cutToShrink adds the instruction as parts that each use less of its view number i. It reports false, and adds
// nothing, if there are no such parts.
func (s *splitter) cutToShrink(in *Instr, i int) bool {
	v := in.Views()[i]
	values := v.distinct().Len()
	halved := s.halve(in, func(half *Instr) bool { return half.Views()[i].distinct().Len() < values })
	isTable := in.Op == ggml.OpRows && len(in.In) == 2 && v == &in.In[0]
	switch {
	case halved:
	case isTable && v.Shape[0] > 1:
		s.lookUpInParts(in)
	case in.Op == ggml.OpReduce:
		s.reduceInParts(in)
	default:
		return false
	}
	return true
}

// emitWithinWork emits an instruction whose views fit, in halves if it has too much work and can be cut.
func (s *splitter) emitWithinWork(in *Instr) {
	halved := in.Work() > s.maxWork && s.halve(in, func(*Instr) bool { return true })
	if !halved {
		s.emit(in)
	}
}

// broadcastLike gives a copy of other.distinct() the shape of other.
func (v View) broadcastLike(other View) View {
	v.Strides = slices.Clone(v.Strides)
	for axis, size := range other.Shape {
		if size > v.Shape[axis] {
			v.Strides[axis] = 0
		}
	}
	v.Shape = other.Shape
	return v
}

// halve adds the two halves of the outermost axis whose cutting helps, if there is one.
func (s *splitter) halve(in *Instr, helps func(half *Instr) bool) bool {
	for axis, size := range in.Out.Shape {
		middle := in.middle(axis)
		if middle == 0 {
			continue
		}
		first, second := in.chunk(axis, 0, middle), in.chunk(axis, middle, size)
		if helps(first) || helps(second) {
			s.add(first)
			s.add(second)
			return true
		}
	}
	return false
}

func (s *splitter) emit(in *Instr) {
	in = in.clone()
	for _, v := range in.Views() {
		*v = s.onPage(*v)
	}
	s.instrs = append(s.instrs, in.folded())
}

func (s *splitter) copy(within *Instr, dst, src View) {
	s.addCopy((&Instr{Op: ggml.OpCopy, Name: within.Name, In: []View{src}, Out: dst}).unfolded())
}

// addCopy cuts the axis with the longest stride, where it leaves a page.
func (s *splitter) addCopy(in *Instr) {
	for _, v := range []View{in.Out, in.In[0]} {
		if s.fits(v) {
			continue
		}
		axis, longest := 0, 0
		for a, stride := range v.Strides {
			stride = max(stride, -stride)
			if v.Shape[a] > 1 && stride > longest {
				axis, longest = a, stride
			}
		}
		at := v.Shape[axis] / 2
		if v.Strides[axis] > 0 {
			_, end := v.between(axis, 0, 1).extent()
			at = max(1, (s.room(v)-end+longest)/longest)
		}
		s.addCopy(in.chunk(axis, 0, at))
		s.addCopy(in.chunk(axis, at, v.Shape[axis]))
		return
	}
	s.emitWithinWork(in)
}

// lookUpInParts adds up a lookup in each part of the table, which gives zeros for the rows of the other parts.
func (s *splitter) lookUpInParts(in *Instr) {
	table, sum := in.In[0], View{}
	rows, cols := table.Shape[0], table.Shape[1]
	for start, end := 0, 0; start < rows; start = end {
		rest := table.between(0, start, rows)
		end = min(rows, start+max(1, (s.room(rest)-rest.Offset)/cols))
		part := &Instr{
			Op: ggml.OpRows, Name: in.Name, Attr: ggml.Attr{Start: start}, TableRows: rows,
			In: []View{table.between(0, start, end), in.In[1]}, Out: newView(ggml.F32, in.Out.Shape),
		}
		if start > 0 {
			part.Epilogue = []EpilogueOp{{Func: ggml.FuncAdd, Operand: sum}}
		}
		sum = part.Out
		s.add(part)
	}
	s.add(&Instr{Op: ggml.OpMap, Name: in.Name, In: []View{sum}, Out: in.Out, Epilogue: in.Epilogue})
}

// reduceInParts sums the two halves of one long row.
func (s *splitter) reduceInParts(in *Instr) {
	row, sums := in.In[0], newView(ggml.F32, []int{1, 2})
	ends := []int{0, row.Shape[1] / 8 * 4, row.Shape[1]}
	for i := range 2 {
		half := row.between(1, ends[i], ends[i+1])
		s.add(&Instr{Op: ggml.OpReduce, Name: in.Name, Attr: ggml.Attr{Value: 1}, In: []View{half}, Out: sums.between(1, i, i+1)})
	}
	in.In[0] = sums
	s.add(in)
}
