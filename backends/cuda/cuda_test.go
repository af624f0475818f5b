package cuda

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sync/errgroup"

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

// A card also runs the PTX that older and newer cards get.
func TestConformanceOnCards(t *testing.T) {
	devices, err := Devices()
	if err != nil {
		t.Skip(err)
	}
	for _, device := range devices {
		t.Run(device.Name, func(t *testing.T) { conformance.Test(t, open(t, *device)) })
		few := *device // makes the small cases take the largest kernels, and several tiles in each group
		few.sms = 2
		t.Run(device.Name+" with few SMs", func(t *testing.T) { conformance.Test(t, open(t, few)) })
		for _, major := range []int{7, 12} {
			if device.TensorCores() && device.driverVersion >= oldestForPTX {
				posing := *device
				posing.Major = major
				t.Run(fmt.Sprint(device.Name, " as ", major), func(t *testing.T) { conformance.Test(t, open(t, posing)) })
			}
		}
	}
}

// buildEmulator compiles the kernels' sources for the CPU, into a mock for the driver.
func buildEmulator(t *testing.T) string {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("the emulator runs on linux/amd64")
	}
	compiler, dir := testenv.Program(t, "g++"), t.TempDir()
	sources, _ := filepath.Glob("testdata/emulator/*.cpp")
	for _, kernel := range shaders.CUDA80.Kernels {
		path := filepath.Join(dir, kernel.Name+".cpp")
		// On a card each kernel is a module. The namespace keeps the linker from merging their inline functions here.
		source := fmt.Sprintf("#include \"emulator.h\"\nnamespace module_%s {\n%s\n}\n", kernel.Name, shaders.CUDA80.Source(kernel))
		if err := os.WriteFile(path, []byte(source), 0o644); err != nil {
			t.Fatal(err)
		}
		sources = append(sources, path)
	}
	compile := func(args ...string) error {
		flags := strings.Fields(fmt.Sprintf(
			"-std=c++17 -O1 -fPIC -fno-strict-aliasing -Itestdata/emulator -DARGS_BYTES=%d", unsafe.Sizeof(shaders.Args{})))
		if output, err := exec.Command(compiler, append(flags, args...)...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	}
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	library := filepath.Join(dir, "libcuda.so.1")
	link := []string{"-shared", "-Wl,-Bsymbolic", "-o", library}
	for _, source := range sources {
		object := filepath.Join(dir, filepath.Base(source)+".o")
		link = append(link, object)
		group.Go(func() error { return compile("-c", source, "-o", object) })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	if err := compile(link...); err != nil {
		t.Fatal(err)
	}
	return library
}

func TestOnEmulator(t *testing.T) {
	testenv.Long(t)
	devices, err := devicesOf(buildEmulator(t))
	if err != nil {
		t.Fatal(err)
	}
	backend := open(t, *devices[0])
	before, _ := backend.FreeMemory()
	conformance.Test(t, backend)
	t.Run("quantize", func(t *testing.T) { testQuantize(t, *devices[0]) })

	tooLarge := compiler.Compile(backend.Target(compiler.Fast), ggml.Input("x", ggml.F32, (before+1<<30)/4).Exp())
	if _, err := compiler.Load(t.Context(), backend, tooLarge); !errors.Is(err, compiler.ErrOutOfMemory) {
		t.Errorf("a plan larger than the card gave %v", err)
	}
	if after, _ := backend.FreeMemory(); after != before {
		t.Errorf("%d bytes were not freed", before-after)
	}
}

func TestImageFollowsCardAndDriver(t *testing.T) {
	for _, c := range []struct {
		major, minor, driver int
		want                 string
	}{
		{3, 7, 11040, "use Vulkan"}, {6, 1, 12090, "cuda-compute_52"}, {7, 5, 12040, "update the NVIDIA driver"},
		{8, 0, 12000, "cuda-sm_80"}, {8, 6, 12020, "cuda-sm_80"}, {8, 6, 11080, "update the NVIDIA driver"},
		{8, 9, 13000, "cuda-sm_89"}, {9, 0, 12040, "cuda-sm_90a"}, {12, 0, 13000, "cuda-compute_80"},
	} {
		image, err := (&Device{Major: c.major, Minor: c.minor, driverVersion: c.driver}).image()
		got := fmt.Sprint(err)
		if err == nil {
			got = image.Name
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestMissingDriverIsAnError(t *testing.T) {
	if _, err := devicesOf(filepath.Join(t.TempDir(), "absent")); err == nil || !strings.Contains(err.Error(), "no NVIDIA driver") {
		t.Errorf("got %v", err)
	}
}
