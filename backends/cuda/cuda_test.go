package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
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
	t.Run("sm80", func(t *testing.T) {
		testSet(t, emulate(t, rtx3090))
	})
	t.Run("quantize", func(t *testing.T) { testQuantize(t, emulate(t, rtx3090)) })
	t.Run("sm75", func(t *testing.T) {
		// All other cases run the same kernels as on sm80.
		t.Setenv("REEL_TEST_CASES", cmp.Or(os.Getenv("REEL_TEST_CASES"), "matmul|feed-forward|8-bit|conv|attention"))
		testSet(t, emulate(t, rtx2080Ti))
	})
}

func testSet(t *testing.T, device Device) {
	backend := open(t, device)
	before, _ := backend.FreeMemory()
	conformance.Test(t, backend)
	testInt8Sums(t, device)

	tooLarge := compiler.Compile(backend.Target(compiler.Fast), ggml.Input("x", ggml.F32, device.Memory/4+1).Exp())
	if _, err := compiler.Load(t.Context(), backend, tooLarge); !errors.Is(err, compiler.ErrOutOfMemory) {
		t.Errorf("a plan larger than the card gave %v", err)
	}
	if after, _ := backend.FreeMemory(); after != before {
		t.Errorf("%d bytes were not freed", before-after)
	}
}

func TestMissingDriverIsAnError(t *testing.T) {
	if _, err := devicesOf(filepath.Join(t.TempDir(), "absent")); err == nil || !strings.Contains(err.Error(), "no NVIDIA driver") {
		t.Errorf("got %v", err)
	}
}
