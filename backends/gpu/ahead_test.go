package gpu

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

// lateReader is a Concurrent digester, whose downloads wait until all else has come to rest.
type lateReader struct{ *digester }

func (d lateReader) Traits() Traits {
	traits := d.digester.Traits()
	traits.Concurrent = true
	return traits
}

func (d lateReader) Download(from shaders.Address, size int, drain func([]byte)) error {
	synctest.Wait()
	return d.digester.Download(from, size, drain)
}

// chain has no input. Each output is the last use of its memory, but for the next link.
func chain() (outputs []*ggml.Tensor) {
	x := ggml.Const(make([]float32, 64*64), 64, 64)
	for i := range 12 {
		x = x.RMSNorm(0)
		if i%4 == 3 {
			outputs = append(outputs, x)
		}
	}
	return outputs
}

func TestRunningAheadChangesNoResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := func(d Driver) *compiler.Program {
			backend := New(d, Limits{})
			program := testenv.Must(compiler.Load(t.Context(), backend, compiler.Compile(backend.Target(compiler.Exact), chain()...)))(t)
			t.Cleanup(func() { _ = program.Close() })
			return program
		}
		scan := func(program *compiler.Program, receive func(int, []byte) error) (digests []byte, err error) {
			program.Scan = func(_, _ int, part []byte) { digests = append(digests, part[:4]...) }
			err = program.Run(t.Context(), receive, nil)
			return digests, err
		}
		accept := func(int, []byte) error { return nil }
		want := testenv.Must(scan(load(&digester{}), accept))(t)

		d := lateReader{&digester{}}
		program := load(d)
		program.Start(t.Context())
		synctest.Wait()
		if _, launched := d.counts(); launched != 4 {
			t.Errorf("%d kernels ran before the run, not the 4 of the first output", launched)
		}
		broken := errors.New("broken off")
		if _, err := scan(program, func(int, []byte) error { return broken }); !errors.Is(err, broken) {
			t.Fatal(err)
		}
		if _, launched := d.counts(); launched != 4 {
			t.Errorf("%d kernels ran while the first output was read, not the 4 of the second", launched)
		}
		if got := testenv.Must(scan(program, accept))(t); len(got) != 12 || !bytes.Equal(got, want) {
			t.Errorf("the outputs are %x, not %x", got, want)
		}
	})
}

// inMemory stands for a model file.
type inMemory struct{}

func (inMemory) Read(to, part []byte) error { copy(to, part); return nil }
func (inMemory) Forget([]byte)              {}

func TestAnotherPlanOfTheSlotTakesOverTheWeightsOfFiles(t *testing.T) {
	const weightBytes, model = 4 * 256 * 256, 4 * 4 * 256 * 256
	newModel := func(first byte) (weights []*ggml.Tensor) {
		for i := range byte(4) {
			weights = append(weights, ggml.Weight("w", ggml.F32, bytes.Repeat([]byte{first + i}, weightBytes), 256, 256))
			weights[i].Files = inMemory{}
		}
		return weights
	}
	one, other := newModel(1), newModel(9)
	load := func(b *Backend, slot string, weights []*ggml.Tensor, tokens int) loadedLayers {
		x := ggml.Const(slices.Repeat([]float32{float32(tokens)}, tokens*256), tokens, 256)
		for _, w := range weights {
			x = x.MatMul(w)
		}
		plan := compiler.Compile(b.Target(compiler.Exact), x)
		plan.Slot = slot
		return loadedLayers{b.driver.(*digester), testenv.Must(compiler.Load(t.Context(), b, plan))(t), plan}
	}
	run := func(l loadedLayers) (digests []byte, uploaded int) {
		digests = testenv.Must(l.results(t.Context()))(t)
		uploaded, _ = l.counts()
		if err := l.Close(); err != nil {
			t.Fatal(err)
		}
		return digests, uploaded
	}
	for _, maxBuffer := range []int{0, 3 * weightBytes} {
		d := &digester{}
		b := New(d, Limits{MaxBuffer: maxBuffer, MaxMemory: ownBytes + model*5/2})
		empty := testenv.Must(b.FreeMemory())(t)
		if err := load(b, "text", one, 1).Close(); err != nil || len(d.sizes) > 0 {
			t.Errorf("a plan that never ran left %d allocations, %v", len(d.sizes), err)
		}
		for i, c := range []struct {
			slot    string
			weights []*ggml.Tensor
			kept    bool
		}{
			{"text", one, false}, {"text", one, true}, {"step", other, false}, {"text", one, true}, {"text", other, false},
			{"", one, false}, // which has room only without the oldest
			{"text", other, true}, {"step", other, false},
		} {
			want, _ := run(load(New(&digester{}, Limits{}), "", c.weights, i+1))
			l := load(b, c.slot, c.weights, i+1)
			if b.allocated > b.maxMemory {
				t.Errorf("plan %d: %d bytes are allocated, of %d", i, b.allocated, b.maxMemory)
			}
			if got, uploaded := run(l); !bytes.Equal(got, want) || (uploaded < weightBytes) != c.kept {
				t.Errorf("plan %d gave %x for %x, and uploaded %d bytes", i, got, want, uploaded)
			}
			if free := testenv.Must(b.FreeMemory())(t); free != empty {
				t.Errorf("after plan %d, %d bytes are free, not %d", i, free, empty)
			}
		}
		if err := b.ForgetKept(); err != nil || len(d.sizes) > 0 {
			t.Errorf("%d allocations are left, %v", len(d.sizes), err)
		}
	}
}

func TestOnePassOverLargeWeightsStreamsThem(t *testing.T) {
	const side = 4096
	b, data := New(&digester{}, Limits{}), make([]byte, 4*side*side) // 64 MiB
	for layers, streams := range map[int]bool{8: false, 100: true} {
		x := ggml.Const(make([]float32, side), 1, side)
		for range layers {
			x = x.MatMul(ggml.Weight("w", ggml.F32, data, side, side))
		}
		plan := testenv.Must(compiler.FitOnce(b, b.Target(compiler.Exact), 80<<30, x))(t)
		if (plan.Ring > 0) != streams || b.Memory(plan) > 2<<30 {
			t.Errorf("%d layers take %d MiB, with a ring of %d", layers, b.Memory(plan)>>20, plan.Ring>>20)
		}
	}
}
