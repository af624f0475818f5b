package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// Probe is a case that is small enough to run before a user's job.
type Probe struct {
	Name string
	// Optional marks a probe that is worth its time only for a kernel that no earlier one has launched.
	Optional bool
	graph    graph
}

// Probes lists the fewest and smallest cases that reach every kernel. The simplest come first, so that a kernel has run
// alone before it runs beside others.
func Probes() (probes []Probe) {
	required := slices.Concat(simpleProbes(), matrixProbes(), int8AttentionProbes())
	for i, c := range slices.Concat(required, runProbes()) {
		g, err := c.graph()
		if err != nil {
			panic(err) // the cases are fixed
		}
		probes = append(probes, Probe{c.name, i >= len(required), g})
	}
	return probes
}

// Plan compiles the probe, with no instruction split.
func (p Probe) Plan(target compiler.Target) *compiler.Plan {
	target.Guard = guardBytes
	target.MaxWork = 1e12
	if p.graph.int8Scores {
		target.Int8Tokens = 1
	}
	return compiler.Compile(target, p.graph.outputs...)
}

// Prepare computes the oracle's results ahead of Run, which it may overlap.
func (p Probe) Prepare() { p.graph.expected() }

// Run compares a plan's results with the oracle's.
func (p Probe) Run(ctx context.Context, backend compiler.Backend, plan *compiler.Plan) error {
	err := p.graph.run(ctx, backend, plan)
	if errors.Is(err, errTooLarge) {
		return compiler.ErrOutOfMemory
	}
	return err
}

func simpleProbes() (c cases) {
	c.add("copy", func(r *random) tensor { return r.bits(ggml.F32, 5, 7, 48).Permute(1, 0, 2) })
	c.add("transpose", func(r *random) tensor { return r.bits(ggml.BF16, 67, 45).Permute(1, 0) })
	c.add("element-wise ops", func(r *random) tensor {
		return r.f32(19, 131).GELU().Add(r.f32(131).Sin()).SiLU().Mul(r.f32(19, 1).Exp())
	})
	c.add("round to BF16", func(r *random) tensor { return r.huge(2001).Cast(ggml.BF16) })
	for _, t := range weightTypes() {
		c.add(fmt.Sprint("dequantize ", t), func(r *random) tensor { return r.weight(t, 3, 512).Cast(ggml.F32) })
	}
	c.add("rows", func(r *random) tensor { return r.weight(ggml.Q8_0, 11, 64).Rows(r.index(7, 11)) })
	c.add("mean", func(r *random) tensor { return r.between(ggml.F32, 0, 1, 37, 131).Mean() })
	c.add("sum of a long row", func(r *random) tensor { return r.between(ggml.F32, 0, 1, 1, 16400).SumRows() })
	c.add("condense", func(r *random) tensor { return r.f32(5, 16, 33).Condense() })
	c.add("rope", func(r *random) tensor { return r.f32(23, 3, 64).RoPE(r.f32(23, 1, 32), r.f32(23, 1, 32)) })
	c.add("filter", func(r *random) tensor {
		return r.f32(101, 24).Filter(r.weight(ggml.BF16, 12), ggml.Rate{Up: 2, Down: 1, Before: 6})
	})
	c.add("layer norm", func(r *random) tensor { return r.between(ggml.F32, 0, 2e5, 13, 131).LayerNorm(1e-6) })
	c.add("modulated norm", func(r *random) tensor {
		return r.huge(5, 4096).RMSNorm(1e-6).Mul(r.f32(4096)).Add(r.f32(4096)).Autocast().Copy()
	})
	c.add("wide norm with RoPE", func(r *random) tensor { return normWithRoPE(r, tensor.InterleavedRoPE, [3]int{3, 40, 128}, 40, 1) })
	c.add("norm with RoPE", func(r *random) tensor { return normWithRoPE(r, tensor.RoPE, [3]int{35, 2, 128}, 1, 1) })
	return c
}

// matrixProbes have ragged edges, more than one of the largest tiles, and sums that go round every kernel's stages.
func matrixProbes() (c cases) {
	c.add("matmul", func(r *random) tensor {
		return r.huge(267, 1024).MatMul(r.stored(ggml.Q8_0, planted(1024, 1), 264)).Add(r.huge(264))
	})
	c.add("matmul with a gated residual", func(r *random) tensor {
		const rows, cols = 139, 264
		y := r.f32(rows, 256).MatMul(r.stored(ggml.Q8_0, planted(256, 1), cols)).Add(r.weight(ggml.BF16, cols)).GELU()
		return y.Mul(r.f32(3, cols).Rows(r.index(rows, 3))).Add(r.between(ggml.BF16, -1, 1, rows, cols)).Autocast().Copy()
	})
	c.add("residuals are rounded to nearest", residualStream)
	c.add("matmul of a norm", func(r *random) tensor {
		x := r.f32(131, 512).RMSNorm(1e-6).Mul(r.f32(512)).Autocast()
		return x.MatMul(r.weight(ggml.Q4_K, 128, 512))
	})
	c.add("matmul of a wide norm", func(r *random) tensor { return matMulOfWideNorm(r, 5376) })
	c.add("thin matmul", func(r *random) tensor { return r.f32(3, 520).MatMul(r.weight(ggml.BF16, 75, 520)) })
	c.add("conv", func(r *random) tensor {
		window := ggml.Window{Before: [3]int{1, 1, 1}, After: [3]int{0, 0, 1}, RepeatFrames: true}
		return r.huge(2, 17, 5, 64).Conv(r.weight(ggml.BF16, 136, 2, 2, 3, 64), window).Add(r.huge(136)).Autocast().Copy()
	})
	c.add("neighborhood attention", func(r *random) tensor { // with two blocks of keys in a frame
		return r.attendNearby([3]int{5, 5, 9}, [3]int{5, 8, 13}, 1, 64, ggml.Neighborhood{Window: [3]int{3, 5, 5}, Origin: [3]int{0, 1, 2}})
	})
	c.add("attention 512", func(r *random) tensor { return r.attend(67, 41, 1, 1, 512, ggml.AttentionOptions{}) })
	for _, size := range []int{64, 128, 256} {
		c.add(fmt.Sprint("attention ", size), func(r *random) tensor { return r.attend(197, 300, 2, 1, size, ggml.AttentionOptions{}) })
		c.add(fmt.Sprint("causal attention ", size), func(r *random) tensor {
			return r.attend(135, 135, 1, 1, size, ggml.AttentionOptions{Causal: true})
		})
		c.add(fmt.Sprint("attention with a bias ", size), func(r *random) tensor {
			return r.attend(67, 131, 1, 1, size, ggml.AttentionOptions{Bias: r.f32(67, 131), KeyMask: r.keyMask(131, 5, 120)})
		})
	}
	return c
}
