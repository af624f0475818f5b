package gpu

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

// digester is a mock driver whose kernels fill their results with a digest of their operands. An output therefore
// changes if any launch before it reads what is not there yet, or no longer.
type digester struct {
	Driver
	// gate, unless nil, is called before each upload.
	gate func(to shaders.Address)

	lock     sync.Mutex
	memory   []byte
	sizes    map[shaders.Address]int // of the allocations
	uploaded int                     // bytes
	launched int
}

func (*digester) Traits() Traits {
	int8MatMul := &shaders.Kernel{Name: "int8", Threads: 256, TileRows: 64, TileCols: 64}
	return Traits{SMs: 4, Transfers: 2, BatchWork: 1e8, KernelSet: KernelSet{Int8: []*shaders.Kernel{int8MatMul}}}
}

func (*digester) Compile(*shaders.Kernel) (uintptr, error) { return 1, nil }
func (*digester) FreeMemory() (int, error)                 { return 1 << 30, nil }

// Free wipes the memory, so that whatever still reads it gives another digest.
func (d *digester) Free(address shaders.Address) error {
	d.lock.Lock()
	defer d.lock.Unlock()
	clear(d.memory[address:][:d.sizes[address]])
	delete(d.sizes, address)
	return nil
}

func (d *digester) Alloc(size int) (shaders.Address, error) {
	d.lock.Lock()
	defer d.lock.Unlock()
	start := len(d.memory) + compiler.Alignment // so that no address is 0
	d.memory = append(d.memory, make([]byte, compiler.Alignment+compiler.Aligned(size))...)
	if d.sizes == nil {
		d.sizes = map[shaders.Address]int{}
	}
	d.sizes[shaders.Address(start)] = size
	return shaders.Address(start), nil
}

func (d *digester) Upload(to shaders.Address, size int, fill func([]byte)) error {
	if d.gate != nil {
		d.gate(to)
	}
	d.lock.Lock()
	defer d.lock.Unlock()
	fill(d.memory[to:][:size])
	d.uploaded += size
	return nil
}

func (d *digester) Download(from shaders.Address, size int, drain func([]byte)) error {
	d.lock.Lock()
	defer d.lock.Unlock()
	drain(d.memory[from:][:size])
	return nil
}

func (d *digester) Record(batches [][]Launch) (Recording, error) { return digests{d, batches}, nil }

// counts gives the bytes uploaded and the kernels launched since the last call.
func (d *digester) counts() (uploaded, launched int) {
	d.lock.Lock()
	defer d.lock.Unlock()
	uploaded, launched = d.uploaded, d.launched
	d.uploaded, d.launched = 0, 0
	return uploaded, launched
}

type digests struct {
	*digester
	batches [][]Launch
}

func (digests) Close() error { return nil }

func (d digests) Run(batch int) error {
	d.lock.Lock()
	defer d.lock.Unlock()
	for _, l := range d.batches[batch] {
		d.launched++
		operands := slices.Clone(l.Args.Src[:])
		for _, op := range l.Args.Epilogue[:l.Args.EpilogueOps] {
			operands = append(operands, op.Operand)
		}
		sum := crc32.ChecksumIEEE([]byte(l.Kernel.Name))
		for _, m := range operands {
			sum = crc32.Update(sum, crc32.IEEETable, d.memory[m.Data:][:4])
		}
		fill := func(m shaders.Matrix, size int) {
			copy(d.memory[m.Data:], bytes.Repeat(binary.LittleEndian.AppendUint32(nil, sum), size/4))
		}
		if l.Kernel == shaders.Copy {
			fill(l.Args.Dst, int(l.Args.Cols)*int(l.Args.Unit))
			continue
		}
		for _, m := range append(l.Args.Aux[:], l.Args.Dst) {
			if m.Data != 0 {
				fill(m, ggml.Type(m.Type).Bytes(int(l.Args.Rows*m.Stride)))
			}
		}
	}
	return nil
}

const testLayers, testWidth = 12, 256

// layers has weights that only the setup reads, those that only a run reads, and those that both do.
func layers() (x *ggml.Tensor, outputs []*ggml.Tensor) {
	number := byte(0)
	weight := func(t ggml.Type, shape ...int) *ggml.Tensor {
		number++
		w := ggml.Weight("", t, nil, shape...)
		w.Data = bytes.Repeat([]byte{number}, t.Bytes(w.Len()))
		return w
	}
	x = ggml.Input("", ggml.F32, 128, testWidth)
	outputs = []*ggml.Tensor{weight(ggml.F32, 64).Exp()}
	y := x
	for i := range testLayers {
		h := y.MatMul(weight(ggml.Q8_0, testWidth, testWidth)).Add(y.MatMul(weight(ggml.Q8_0, testWidth, testWidth)))
		y = h.Mul(weight(ggml.F32, testWidth).Exp()).Add(weight(ggml.F32, testWidth))
		if i%5 == 1 {
			outputs = append(outputs, y)
		}
	}
	return x, outputs
}

// loadedLayers is that graph on a digester.
type loadedLayers struct {
	*digester
	*compiler.Program
	plan *compiler.Plan
}

func loadLayers(t *testing.T, backend *Backend, hoistBytes, ring int, defers bool) loadedLayers {
	x, outputs := layers()
	target := backend.Target(compiler.Int8)
	target.HoistBytes, target.DefersSetup = hoistBytes, defers
	plan := compiler.Compile(target, outputs...)
	plan.Ring = ring
	for _, b := range plan.Weights {
		b.Streamed = ring > 0
	}
	program := testenv.Must(compiler.Load(t.Context(), backend, plan))(t)
	t.Cleanup(func() { _ = program.Close() })
	if err := program.Set(x, make([]byte, 4*x.Len())); err != nil {
		t.Fatal(err)
	}
	return loadedLayers{backend.driver.(*digester), program, plan}
}

// results gives the digest of each output.
func (l loadedLayers) results(ctx context.Context) (digests []byte, err error) {
	err = l.Run(ctx, func(_ int, data []byte) error {
		digests = append(digests, data[:4]...)
		return nil
	}, nil)
	return digests, err
}

func TestADeferredSetupChangesNoResult(t *testing.T) {
	const weightBytes = testWidth * testWidth * 34 / 32
	for _, hoistBytes := range []int{0, 6 * weightBytes, 1 << 30} {
		want := testenv.Must(loadLayers(t, New(&digester{}, Limits{}), hoistBytes, 0, false).results(t.Context()))(t)
		for _, ring := range []int{0, 5 * weightBytes, 20 * weightBytes} {
			for _, defers := range []bool{false, true} {
				l := loadLayers(t, New(&digester{}, Limits{}), hoistBytes, ring, defers)
				broken := errors.New("broken off")
				breakOff := func(output int, _ []byte) error { return []error{nil, broken}[output] }
				for run := range 3 {
					if err := l.Run(t.Context(), breakOff, nil); !errors.Is(err, broken) {
						t.Fatal(err)
					}
					if got := testenv.Must(l.results(t.Context()))(t); !bytes.Equal(got, want) {
						t.Errorf("run %d with %d bytes hoisted, a ring of %d, deferring %v: %x, not %x", run, hoistBytes, ring, defers, got, want)
					}
				}
			}
		}
	}
}

func TestAStreamedWeightServesTheSetupAndTheFirstRun(t *testing.T) {
	const ring = 2 << 20
	l := loadLayers(t, New(&digester{}, Limits{}), 0, ring, true)
	stored := 0
	for _, b := range l.plan.Weights {
		stored += b.Size
	}
	testenv.Must(l.results(t.Context()))(t)
	if uploaded, _ := l.counts(); uploaded > stored*5/4 {
		t.Errorf("the first run uploaded %d bytes for weights of %d", uploaded, stored)
	}

	l = loadLayers(t, New(&digester{}, Limits{}), 1<<30, ring/4, false)
	testenv.Must(l.results(t.Context()))(t)
	l.counts()
	testenv.Must(l.results(t.Context()))(t)
	uploaded, launched := l.counts()
	if want := len(l.plan.Instrs) - l.plan.Setup - 4; uploaded > stored/2 || launched != want {
		t.Errorf("the second run uploaded %d bytes of %d, and launched %d kernels, not %d", uploaded, stored, launched, want)
	}
}

func TestUploadsTakeTurnsAndARunStartsBeforeTheyEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lock sync.Mutex
		var addresses []shaders.Address
		more := make(chan struct{})
		d := &digester{gate: func(to shaders.Address) {
			lock.Lock()
			addresses = append(addresses, to)
			lock.Unlock()
			<-more
		}}
		backend := New(d, Limits{})
		_, outputs := layers()
		load := func() *compiler.Program {
			plan := testenv.Must(compiler.Fit(backend, backend.Target(compiler.Int8), 1<<30, true, outputs...))(t)
			return testenv.Must(compiler.Load(t.Context(), backend, plan))(t)
		}
		first := load()
		end := shaders.Address(len(d.memory))
		second := load()
		go func() { _ = first.Run(t.Context(), func(int, []byte) error { return nil }, nil) }()
		for range len(first.Executable.(*executable).uploader.chunks) / 2 {
			more <- struct{}{}
		}
		synctest.Wait()
		if _, launched := d.counts(); launched == 0 || slices.Max(addresses) >= end {
			t.Errorf("%d kernels ran on the first weights, and the last upload went to %d of %d", launched, slices.Max(addresses), end)
		}
		close(more)
		synctest.Wait()
		if slices.Max(addresses) < end {
			t.Error("the second program's weights never came")
		}
		if err := errors.Join(first.Close(), second.Close()); err != nil {
			t.Error(err)
		}
	})
}
