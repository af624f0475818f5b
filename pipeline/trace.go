package pipeline

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/denoise"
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

// addSampling keeps a result's latents, and the video's sigmas before any hires stage.
func (t *Trace) addSampling(recipe models.Recipe, result *Latents) {
	for s, stream := range result.layout {
		t.add("latent."+stream.Name, result.streams[s], stream.Grid, stream.Order)
	}
	var sigmas []float32
	for _, phase := range recipe.Phases {
		if !phase.Hires {
			for _, sigma := range phase.Sigmas[models.VideoStream][:phase.Steps()] {
				sigmas = append(sigmas, float32(sigma))
			}
		}
	}
	t.add("sigmas", append(sigmas, 0), []int{len(sigmas) + 1}, nil)
	t.protect(result.inputs)
}

// add keeps a copy of the values, with their axes in another order unless that is nil.
func (t *Trace) add(name string, values []float32, shape, order []int) {
	if t == nil {
		return
	}
	if order == nil {
		values = slices.Clone(values)
	} else {
		values, shape = denoise.Permute(values, shape, order)
	}
	t.put(ggml.Weight(name, ggml.F32, ggml.Reinterpret[byte](values), shape...))
}
