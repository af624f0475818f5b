package backends

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/backends/benchmark"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/oracle"
	"github.com/reel/reel/backends/selfcheck"
	"github.com/reel/reel/backends/vulkan"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

// planted is a real driver with faults in some kernels.
type planted struct {
	gpu.Driver
	wrong, unbuildable []*shaders.Kernel
}

// Traits has few SMs, so that a small job takes the largest tiles.
func (p planted) Traits() gpu.Traits {
	traits := p.Driver.Traits()
	traits.SMs = 2
	return traits
}

func (p planted) Compile(kernel *shaders.Kernel) (uintptr, error) {
	if slices.Contains(p.unbuildable, kernel) {
		return 0, errors.New("the compiler gave up")
	}
	return p.Driver.Compile(kernel)
}

// Record makes each wrong kernel leave out the last terms of its sums.
func (p planted) Record(batches [][]gpu.Launch) (gpu.Recording, error) {
	for _, batch := range batches {
		for i, launch := range batch {
			if slices.Contains(p.wrong, launch.Kernel) {
				batch[i].Args.Depth -= 8
			}
		}
	}
	return p.Driver.Record(batches)
}

// in makes a back end of some sets of a real device, which poses as a card, and has the faults.
func (p planted) in(d *vulkan.Device, sets ...int) api {
	offered := func() (offered []gpu.KernelSet) {
		for _, set := range sets {
			offered = append(offered, d.KernelSets()[set])
		}
		return offered
	}
	device := Device{Name: "vulkan0", Sets: offered}.onDriver("vulkan", func(set int, _ Options) (driver gpu.Driver, err error) {
		p.Driver, err = d.Using(sets[set]).Open()
		return p, err
	})
	return api{"vulkan", func() ([]Device, error) { return []Device{device}, nil }}
}

// jobError is the relative error of a feed-forward layer.
func jobError(t *testing.T, backend compiler.Backend) float64 {
	defer func() { _ = backend.Close() }() // the results have been read
	weight := func(rows, cols int) *ggml.Tensor {
		return ggml.Weight("", ggml.BF16, benchmark.Random(ggml.BF16, rows*cols, 0.1), rows, cols)
	}
	y := weight(200, 64).RMSNorm(1e-6).MatMul(weight(256, 64)).GELU().MatMul(weight(136, 256))
	program := testenv.Must(compiler.Load(t.Context(), backend, compiler.Compile(backend.Target(compiler.Fast), y)))(t)
	want := oracle.New(nil)
	var signal, noise float64
	err := program.Run(t.Context(), func(_ int, data []byte) error {
		for i, got := range ggml.Reinterpret[float32](data) {
			w := want.At(y, i)
			signal += w * w
			noise += (float64(got) - w) * (float64(got) - w)
		}
		return nil
	}, nil)
	if err := errors.Join(err, program.Close()); err != nil {
		t.Fatal(err)
	}
	return math.Sqrt(noise / signal)
}

// wantRightJob checks that the job is wrong on the device as it is, and right on what the self-check leaves.
func wantRightJob(t *testing.T, first api, name, set, notice string) {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	unchecked := testenv.Must(first.list()[0].open(selfcheck.Unchecked(0), Options{}))(t)
	if e := jobError(t, unchecked); e < 0.05 {
		t.Fatalf("the planted fault gives an error of only %g", e)
	}
	var notices string
	options := Options{Notice: func(text string) { notices += text + "\n" }}
	options.MaxMemory = 256 << 20 // too little for a timing, in which the CPU would beat a software driver
	backend, device, err := open(t.Context(), []api{first, {"cpu", cpuDevices}}, "auto", options)
	if err != nil {
		t.Fatal(err)
	}
	if e := jobError(t, backend); !(e < 8e-3) || device.Name != name || device.SetName() != set || !strings.Contains(notices, notice) {
		t.Errorf("the error is %g on %s with %q, after %s", e, device.Name, device.SetName(), notices)
	}
}

func TestAJobEndsRightWithFaultsPlanted(t *testing.T) {
	testenv.Long(t)
	devices, err := vulkan.Devices()
	if len(devices) == 0 {
		testenv.Missing(t, err)
	}
	device, sets := devices[0], devices[0].KernelSets()
	last := len(sets) - 1
	t.Run("the next tile", func(t *testing.T) {
		faults := planted{wrong: shaders.MatMul[1:], unbuildable: shaders.Conv[1:]}
		wantRightJob(t, faults.in(device, last), "vulkan0", "f32", "the kernel conv_128 does not build: the compiler gave up, and 1 more")
	})
	t.Run("the next set", func(t *testing.T) {
		if sets[0].Matrix == nil {
			t.Skip("the device has no other matmul")
		}
		wantRightJob(t, planted{wrong: sets[0].Matrix.MatMul}.in(device, 0, last), "vulkan0", "f32", "using the f32 kernels")
	})
	t.Run("the next device", func(t *testing.T) {
		wantRightJob(t, planted{wrong: shaders.MatMul}.in(device, last), "cpu", "", `vulkan0 cannot be used: the kernel matmul_64 fails`)
	})
}
