package pipeline

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/fault"
)

// Trace collects the tensors between the stages, to compare them with another implementation's. The page
// docs/command-line.md lists them. A Trace serves one call at a time.
type Trace struct {
	path    string
	tensors []*ggml.Tensor
	inputs  inputFiles // of the last call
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
	if err := t.inputs.refuse(t.path); err != nil {
		return err
	}
	return saveTensors(t.path, t.tensors, nil)
}

func (t *Trace) protect(inputs inputFiles) {
	if t != nil {
		t.inputs = inputs
	}
}

func (t *Trace) put(tensor *ggml.Tensor) {
	t.tensors = append(slices.DeleteFunc(t.tensors, func(old *ggml.Tensor) bool { return old.Name == tensor.Name }), tensor)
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
	sizes, strides := make([]int, len(order)), make([]int, len(order))
	for i, axis := range order {
		sizes[i], strides[i] = shape[axis], 1
		for _, inner := range shape[axis+1:] {
			strides[i] *= inner
		}
	}
	moved = make([]float32, 0, len(values))
	var walk func(axis, at int)
	walk = func(axis, at int) {
		for i := range sizes[axis] {
			if axis == len(sizes)-1 {
				moved = append(moved, values[at+i*strides[axis]])
			} else {
				walk(axis+1, at+i*strides[axis])
			}
		}
	}
	walk(0, 0)
	return moved, sizes
}
