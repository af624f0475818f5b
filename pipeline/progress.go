package pipeline

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/denoise"
	"github.com/reel/reel/pipeline/internal/output"
)

// Stage is a part of the work. Later releases may add stages.
type Stage string

// The stages, in the order in which Generate runs them.
const (
	StageEncode  Stage = "encode" // the input images, and then the input audio
	StageText    Stage = "text"
	StageDenoise Stage = "denoise"
	StageUpscale Stage = "upscale" // with Hires, as is the next
	StageRefine  Stage = "refine"
	StageAudio   Stage = "decode audio"
	StageVideo   Stage = "decode video"
)

// Progress says how far a stage has come. Each stage starts with a report that has Loading set, and ends with one
// whose Fraction is 1.
type Progress struct {
	Stage       Stage
	Loading     bool    // the stage's weights are on their way to the device
	Fraction    float64 // of the stage's computation
	Step, Steps int     // in StageDenoise and StageRefine: finished, and in all
}

func (j *job) report(progress Progress) {
	if j.Progress != nil {
		j.Progress(progress)
	}
}

// Profile collects the time that the device spends on each kind of op. Ops then run one at a time and are waited
// for, which adds some microseconds to each. The zero value is ready; a Profile serves one call at a time.
type Profile struct{ ops []OpTime }

// OpTime is the total for ops of one kind and size in one stage.
type OpTime struct {
	Stage Stage
	Op    string // such as "matmul"; these names follow the engine and may change
	Size  string // rows x columns of the result, then the length of each sum if it has one
	Calls int
	Time  time.Duration
	FLOPs float64 // of matmuls, attention and convolutions; 0 for the other ops
}

// Ops lists the totals, longest first.
func (p *Profile) Ops() []OpTime {
	if p == nil {
		return nil
	}
	return slices.SortedStableFunc(slices.Values(p.ops), func(a, b OpTime) int { return cmp.Compare(b.Time, a.Time) })
}

// add takes a nil instruction for a wait for weights.
func (p *Profile) add(stage string, in *compiler.Instr, took time.Duration) {
	op := OpTime{Stage: Stage(stage), Op: "upload", Size: "waiting for weights"}
	if in != nil {
		op.Op, op.Size = in.Op.String(), sizeOf(in)
	}
	at := slices.IndexFunc(p.ops, func(o OpTime) bool { return o.Stage == op.Stage && o.Size == op.Size && o.Op == op.Op })
	if at < 0 {
		at = len(p.ops)
		p.ops = append(p.ops, op)
	}
	p.ops[at].Calls++
	p.ops[at].Time += took
	if in != nil {
		p.ops[at].FLOPs += in.FLOPs()
	}
}

func sizeOf(in *compiler.Instr) string {
	size := fmt.Sprint(in.Out.Len())
	if in.Op != ggml.OpCopy {
		size = fmt.Sprintf("%dx%d", in.Out.Shape[0], in.Out.Shape[1])
	}
	if depth := in.Depth(); depth > 0 {
		size += fmt.Sprint("x", depth)
	}
	return size
}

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
