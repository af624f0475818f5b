package gpu

import (
	"bytes"
	"errors"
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
