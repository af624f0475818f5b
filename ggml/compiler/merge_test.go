package compiler_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

func TestSmallProjectionsOfOneInputAreOneMatMul(t *testing.T) {
	const tokens, width = 10, 32
	constant := func(seed float64, shape ...int) tensor {
		values := make([]float32, shape[0]*shape[1])
		for i := range values {
			values[i] = float32(math.Sin(seed * float64(i*i+1)))
		}
		return ggml.Const(values, shape...)
	}
	values := constant(1, tokens, width)
	for _, c := range []struct {
		name     string
		tokens   int // of the attention
		addsKeys bool
		matMuls  int
	}{
		{"self-attention", tokens, false, 1},
		{"guidance passes as heads", tokens / 2, false, 3},
		{"keys that are read again", tokens, true, 3},
	} {
		attend := func(x tensor) tensor {
			project := func(seed float64) tensor {
				return x.MatMul(constant(seed, width, width).Scale(0.2)).Reshape(c.tokens, -1, 8)
			}
			q, k, v := project(2), project(3), project(4)
			y := ggml.Attention(q, k, v, ggml.AttentionOptions{})
			if c.addsKeys {
				y = y.Add(k)
			}
			return y
		}
		backend, x := cpu.New(), ggml.Input("", ggml.F32, tokens, width)
		target := backend.Target(compiler.Exact)
		target.HoistBytes = 1 << 20
		plan := compiler.Compile(target, attend(x))
		matMuls := slices.DeleteFunc(slices.Clone(plan.Instrs), func(in *compiler.Instr) bool { return in.Op != ggml.OpMatMul })
		if len(matMuls) != c.matMuls {
			t.Errorf("%s has %d matmuls", c.name, len(matMuls))
		}

		program := testenv.Must(compiler.Load(t.Context(), backend, plan))(t)
		if err := program.Set(x, values.Data); err != nil {
			t.Fatal(err)
		}
		err := program.Run(t.Context(), func(_ int, data []byte) error {
			testgraph.Near(t, c.name, ggml.Reinterpret[float32](data), testgraph.Oracle(attend(values)), 1e-5)
			return nil
		}, nil)
		if err := errors.Join(err, program.Close()); err != nil {
			t.Fatal(err)
		}
	}
}
