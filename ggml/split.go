package ggml

import (
	"cmp"
	"math"
	"slices"
)

// splitter rewrites instructions so that none passes a device's limits on the size of a buffer or on the work of
// one kernel. It halves an instruction until each operand lies in one buffer, or is small enough to be copied
// into one. What cannot be halved, such as one row of a norm, stays too large, which shows in Plan.LargestBuffer.
type splitter struct {
	pager
	maxWork float64
	instrs  []*Instr
}

// gatherBytes is the size up to which copying an operand costs less than cutting its instruction further.
const gatherBytes = 16 << 20

func (p *Plan) split() {
	s := &splitter{
		pager:   pager{limit: p.blockLimit(), weightLimit: cmp.Or(p.MaxWeight, math.MaxInt), pages: map[page]*Block{}, intact: map[*Block]bool{}},
		maxWork: cmp.Or(p.MaxWork, math.Inf(1)),
	}
	for _, in := range p.Instrs {
		switch {
		case in.Op == OpOutput:
			in.In = s.runs(in.In[0])
			s.instrs = append(s.instrs, in)
		case in.Work() <= s.maxWork && !slices.ContainsFunc(in.views(), func(v *View) bool { return s.oversize(*v) }):
			s.instrs = append(s.instrs, in)
		default:
			s.add(in.unfolded())
		}
		if in.once {
			p.Setup = len(s.instrs)
		}
	}
	for input, parts := range p.inputs {
		p.inputs[input] = s.runs(parts[0])
	}
	p.Instrs = s.instrs
}

// views lists the operands, those that rows of the result share first, and the output last.
func (in *Instr) views() (views []*View) {
	for i := range slices.Backward(in.In) {
		views = append(views, &in.In[i])
	}
	for i := range in.Steps {
		for _, v := range []*View{&in.Steps[i].With, &in.Steps[i].Index} {
			if v.Block != nil {
				views = append(views, v)
			}
		}
	}
	return append(views, &in.Out)
}

// inForm reports whether cutting has left an operand in the layout that Instr promises.
func (in *Instr) inForm(v *View) bool {
	for i := range in.Steps {
		if v == &in.Steps[i].With {
			_, ok := v.asOperand(matrixShape(v.Shape))
			return ok
		}
	}
	strided := in.Op == OpAttention && (v == &in.In[1] || v == &in.In[2])
	if v == &in.In[0] {
		strided = slices.Contains([]Op{OpMap, OpReduce, OpNorm, OpMatMul, OpAttention}, in.Op)
	}
	return strided || v.dense()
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

func (s *splitter) add(in *Instr) {
	if in.Op == OpCopy {
		s.addCopy(in)
		return
	}
	for i, v := range in.views() {
		if s.fits(*v) && in.inForm(v) {
			continue
		}
		values := v.distinct().Len()
		shrinks := func(half *Instr) bool { return half.views()[i].distinct().Len() < values }
		switch table := v == &in.In[0] && in.Op == OpRows && len(in.In) == 2; {
		case values <= min(s.capacity(*v), gatherBytes/v.Type.Bytes(v.Type.BlockValues())) && !v.Type.Quantised():
		case s.halve(in, shrinks):
			return
		case table && v.Shape[0] > 1:
			s.lookUpInParts(in)
			return
		case in.Op == OpReduce:
			s.reduceInParts(in)
			return
		}
		if v.Block.Weight != nil && v.dense() { // larger than a buffer, and indivisible
			s.intact[v.Block] = true
			continue
		}
		whole := newView(v.Type, v.distinct().Shape)
		s.intact[whole.Block] = true
		if v == &in.Out {
			defer s.copy(in, *v, whole)
		} else {
			s.copy(in, whole, v.distinct())
		}
		*v = whole.stretchedLike(*v)
	}
	if in.Work() <= s.maxWork || !s.halve(in, func(*Instr) bool { return true }) {
		s.emit(in)
	}
}

// stretchedLike gives a copy of other.distinct() the shape of other.
func (v View) stretchedLike(other View) View {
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
		if first, second := in.piece(axis, 0, middle), in.piece(axis, middle, size); helps(first) || helps(second) {
			s.add(first)
			s.add(second)
			return true
		}
	}
	return false
}

func (s *splitter) emit(in *Instr) {
	in = in.clone()
	for _, v := range in.views() {
		*v = s.located(*v)
	}
	s.instrs = append(s.instrs, in.folded())
}

func (s *splitter) copy(within *Instr, dst, src View) {
	s.addCopy((&Instr{Op: OpCopy, Name: within.Name, In: []View{src}, Out: dst}).unfolded())
}

// addCopy cuts the axis with the longest stride, where it leaves a page.
func (s *splitter) addCopy(in *Instr) {
	for _, v := range []View{in.Out, in.In[0]} {
		if s.fits(v) {
			continue
		}
		axis, longest := 0, 0
		for a, stride := range v.Strides {
			if stride = max(stride, -stride); v.Shape[a] > 1 && stride > longest {
				axis, longest = a, stride
			}
		}
		at := v.Shape[axis] / 2
		if _, end := v.between(axis, 0, 1).extent(); v.Strides[axis] > 0 {
			at = max(1, (s.room(v)-end+longest)/longest)
		}
		s.addCopy(in.piece(axis, 0, at))
		s.addCopy(in.piece(axis, at, v.Shape[axis]))
		return
	}
	if in.Work() <= s.maxWork || !s.halve(in, func(*Instr) bool { return true }) {
		s.emit(in)
	}
}

// lookUpInParts adds up a lookup in each part of the table, which gives zeros for the rows of the other parts.
func (s *splitter) lookUpInParts(in *Instr) {
	table, sum := in.In[0], View{}
	rows, cols := table.Shape[0], table.Shape[1]
	for start, end := 0, 0; start < rows; start = end {
		rest := table.between(0, start, rows)
		end = min(rows, start+max(1, (s.room(rest)-rest.Offset)/cols))
		part := &Instr{
			Op: OpRows, Name: in.Name, Attr: Attr{Start: start, Total: rows},
			In: []View{table.between(0, start, end), in.In[1]}, Out: newView(F32, in.Out.Shape),
		}
		if start > 0 {
			part.Steps = []Step{{Func: FuncAdd, With: sum}}
		}
		sum = part.Out
		s.add(part)
	}
	s.add(&Instr{Op: OpMap, Name: in.Name, In: []View{sum}, Out: in.Out, Steps: in.Steps})
}

// reduceInParts sums the two halves of one long row.
func (s *splitter) reduceInParts(in *Instr) {
	row, sums := in.In[0], newView(F32, []int{1, 2})
	ends := []int{0, row.Shape[1] / 8 * 4, row.Shape[1]}
	for i := range 2 {
		half := row.between(1, ends[i], ends[i+1])
		s.add(&Instr{Op: OpReduce, Name: in.Name, Attr: Attr{Value: 1, Peak: in.Attr.Peak}, In: []View{half}, Out: sums.between(1, i, i+1)})
	}
	in.In[0] = sums
	s.add(in)
}
