package pipeline

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/pipeline/internal/output"
)

// Trace collects the tensors between the stages, to compare them with another implementation's. The page
// docs/command-line.md lists them. A Trace serves one call at a time.
type Trace struct {
	path    string
	tensors []*ggml.Tensor
	inputs  output.Protected // of the last call
}

// NewTrace checks that a trace can be saved at the path.
func NewTrace(path string) (*Trace, error) {
	if err := atomicfile.Check(path); err != nil {
		return nil, fault.Errorf(ErrOutput, "cannot write %s: %w; choose another name or folder", path, err)
	}
	return &Trace{path: path}, nil
}

// Save writes what has been collected as a safetensors file.
func (t *Trace) Save() error {
	if t == nil {
		return fault.Errorf(ErrRequest, "the trace is nil")
	}
	return output.SaveTensors(t.path, t.tensors, nil, t.inputs)
}

// file is the path that Save writes, or "". A job without a trace calls this and the add methods on nil.
func (t *Trace) file() string {
	if t == nil {
		return ""
	}
	return t.path
}

func (t *Trace) protect(inputs output.Protected) {
	if t != nil {
		t.inputs = inputs
	}
}

// put replaces any earlier tensor of the same name. t must not be nil.
func (t *Trace) put(tensor *ggml.Tensor) {
	t.tensors = slices.DeleteFunc(t.tensors, func(old *ggml.Tensor) bool { return old.Name == tensor.Name })
	t.tensors = append(t.tensors, tensor)
}

func (t *Trace) addTokens(ids []int32) {
	if t != nil {
		t.put(ggml.Weight("tokens", ggml.I32, ggml.Reinterpret[byte](ids), len(ids)))
	}
}

func (t *Trace) addSigmas(sigmas []float64) {
	values := make([]float32, len(sigmas))
	for i, sigma := range sigmas {
		values[i] = float32(sigma)
	}
	t.add("sigmas", values, []int{len(values)}, nil)
}

// add keeps a copy of the values, with their axes in another order unless that is nil.
func (t *Trace) add(name string, values []float32, shape, order []int) {
	if t == nil {
		return
	}
	if order == nil {
		values = slices.Clone(values)
	} else {
		values, shape = permuted(values, shape, order)
	}
	t.put(ggml.Weight(name, ggml.F32, ggml.Reinterpret[byte](values), shape...))
}

// permuted makes axis order[i] the new axis i.
func permuted(values []float32, shape, order []int) (moved []float32, sizes []int) {
	sizes = make([]int, len(order))
	strides := make([]int, len(order))
	for i, axis := range order {
		sizes[i] = shape[axis]
		strides[i] = 1
		for _, inner := range shape[axis+1:] {
			strides[i] *= inner
		}
	}
	moved = make([]float32, 0, len(values))
	var visit func(axis, at int)
	visit = func(axis, at int) {
		for i := range sizes[axis] {
			if axis == len(sizes)-1 {
				moved = append(moved, values[at+i*strides[axis]])
			} else {
				visit(axis+1, at+i*strides[axis])
			}
		}
	}
	visit(0, 0)
	return moved, sizes
}
