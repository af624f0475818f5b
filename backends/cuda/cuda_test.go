package cuda

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

func open(t *testing.T, device Device) compiler.Backend {
	t.Helper()
	backend := gpu.New(testenv.Must(device.Open())(t), gpu.Limits{})
	t.Cleanup(func() {
		if err := backend.Close(); err != nil {
			t.Error(err)
		}
	})
	return backend
}

// A card runs each of its sets, and the PTX that older and newer cards get.
func TestConformanceOnCards(t *testing.T) {
	devices, err := Devices()
	if err != nil {
		t.Skip(err)
	}
	for _, device := range devices {
		for i, set := range device.KernelSets() {
			card, name := *device.Using(i), device.Name+" "+set.Name
			t.Run(name, func(t *testing.T) { conformance.Test(t, open(t, card)) })
			t.Run(name+" int8 sums", func(t *testing.T) { testInt8Sums(t, card) })
			if set.Matrix != nil {
				t.Run(name+" run scales", func(t *testing.T) { testRunScales(t, card) })
			}
			card.sms = 2 // makes the small cases take the largest kernels, and several tiles in each group
			t.Run(name+" with few SMs", func(t *testing.T) { conformance.Test(t, open(t, card)) })
		}
		for _, major := range []int{7, 99} {
			if device.Major >= 8 {
				posing := *device
				posing.Major, posing.Minor = major, 0
				t.Run(fmt.Sprint(device.Name, " as ", major), func(t *testing.T) { conformance.Test(t, open(t, posing)) })
			}
		}
	}
}

func TestOnEmulator(t *testing.T) {
	narrowed := os.Getenv("REEL_TEST_CASES") != ""
	t.Run("sm80", func(t *testing.T) { testSet(t, emulate(t, rtx3090), compiler.Exact, narrowed) })
	t.Run("quantize", func(t *testing.T) { testQuantize(t, emulate(t, rtx3090)) })
	t.Run("sm75", func(t *testing.T) {
		if !narrowed { // the other cases, and F32, add only kernels that sm80 has run
			t.Setenv("REEL_TEST_CASES", `^(matmul (\[|with|gated|as|over|of several)|8-bit matmul (of several|keeps|Q8_0)|conv|.*attention)`)
		}
		testSet(t, emulate(t, rtx2080Ti), compiler.Fast, narrowed)
		testScaledOperands(t, emulate(t, rtx2080Ti))
	})
}

// watched records the kernels that are built.
type watched struct {
	gpu.Driver
	built sync.Map
}

func (w *watched) Compile(kernel *shaders.Kernel) (uintptr, error) {
	w.built.Store(kernel, true)
	return w.Driver.Compile(kernel)
}

// inexact is a back end that takes another precision for compiler.Exact.
type inexact struct {
	compiler.Backend
	precision compiler.Precision
}

func (b inexact) Target(precision compiler.Precision) compiler.Target {
	if precision == compiler.Exact {
		precision = b.precision
	}
	return b.Backend.Target(precision)
}

// testSet runs the conformance cases from the finest precision down. Unless narrowed, they must reach every matmul.
func testSet(t *testing.T, device Device, finest compiler.Precision, narrowed bool) {
	driver := &watched{Driver: testenv.Must(device.Open())(t)}
	backend := gpu.New(driver, gpu.Limits{})
	defer func() { _ = backend.Close() }()
	before, _ := backend.FreeMemory()
	conformance.Test(t, inexact{backend, finest})
	set := driver.Traits().KernelSet
	for _, kernel := range slices.Concat(set.Matrix.MatMul, set.Matrix.Conv, []*shaders.Kernel{set.Matrix.Thin}) {
		if _, built := driver.built.Load(kernel); !built && !narrowed {
			t.Errorf("no case ran %s", kernel.Name)
		}
	}
	testInt8Sums(t, device)

	tooLarge := compiler.Compile(backend.Target(compiler.Fast), ggml.Input("x", ggml.F32, device.Memory/4+1).Exp())
	if _, err := compiler.Load(t.Context(), backend, tooLarge); !errors.Is(err, compiler.ErrOutOfMemory) {
		t.Errorf("a plan larger than the card gave %v", err)
	}
	if after, _ := backend.FreeMemory(); after != before {
		t.Errorf("%d bytes were not freed", before-after)
	}
}

// testScaledOperands multiplies values far outside F16's range, beside a row that is not finite.
func testScaledOperands(t *testing.T, device Device) {
	const size = 40
	backend := open(t, device)
	for _, value := range []float32{0x1p100, 0x1p-60} {
		inputs := slices.Repeat([]float32{value}, size*size)
		inputs[0], inputs[1] = float32(math.Inf(1)), float32(math.NaN())
		weights := slices.Repeat([]float32{0x1p-30}, size*size)
		sums := ggml.Const(inputs, size, size).MatMul(ggml.Const(weights, size, size))
		program := testenv.Must(compiler.Load(t.Context(), backend, compiler.Compile(backend.Target(compiler.Fast), sums)))(t)
		err := program.Run(t.Context(), func(_ int, data []byte) error {
			got := ggml.Reinterpret[float32](data)
			if want := size * value * 0x1p-30; !math.IsNaN(float64(got[0])) || slices.Min(got[size:]) != want || slices.Max(got[size:]) != want {
				t.Errorf("rows of %g give %g and %g", value, got[0], got[size])
			}
			return nil
		}, nil)
		if err := errors.Join(err, program.Close()); err != nil {
			t.Error(err)
		}
	}
}

func TestMissingDriverIsAnError(t *testing.T) {
	if _, err := devicesOf(filepath.Join(t.TempDir(), "absent")); err == nil || !strings.Contains(err.Error(), "no NVIDIA driver") {
		t.Errorf("got %v", err)
	}
}
