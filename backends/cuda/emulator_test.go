package cuda

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/cpu"

	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

// emulatorFolder has the emulator's builds. If REEL_TEST_EMULATOR_CACHE names it, they last for later runs.
var emulatorFolder = os.Getenv("REEL_TEST_EMULATOR_CACHE")

func TestMain(m *testing.M) {
	if emulatorFolder == "" {
		var err error
		emulatorFolder, err = os.MkdirTemp("", "emulator")
		if err != nil {
			panic(err)
		}
		defer func() { _ = os.RemoveAll(emulatorFolder) }()
	}
	m.Run()
}

// emulate gives a card that runs the kernels on the CPU. It replaces the card that was given before.
func emulate(t *testing.T, card profile) Device { return deviceOf(t, buildEmulator(t), card) }

// mock gives a card that loads kernels as its driver would, but does not run them.
func mock(t *testing.T, card profile) Device { return deviceOf(t, buildDriver(t, nil), card) }

func deviceOf(t *testing.T, library string, card profile) Device {
	become := dynlib.Func{Address: testenv.Must(dynlib.Open(library))(t).Lookup("become")}
	become.Call(uintptr(unsafe.Pointer(&card)))
	return *testenv.Must(devicesOf(library))(t)[0]
}

// buildEmulator compiles the sources of all kernels but Hopper's for the CPU, into a mock for the driver.
func buildEmulator(t *testing.T) string {
	testenv.Long(t)
	var sources []string
	for _, kernel := range slices.Concat(shaders.CUDA80.Kernels, shaders.CUDA75.Kernels) {
		// On a card each kernel is a module. The namespace keeps the linker from merging their inline functions here.
		sources = append(sources, fmt.Sprintf("#include \"emulator.h\"\nnamespace module_%s {\n%s\n}\n", kernel.Name, shaders.CUDA80.Source(kernel)))
	}
	slices.Sort(sources)
	return buildDriver(t, slices.Compact(sources))
}

// buildDriver links the mock with the kernels that have these sources, and gives the library's path.
func buildDriver(t *testing.T, kernels []string) string {
	if runtime.GOOS != "linux" || !cpu.X86.HasAVX2 {
		t.Skip("the emulator runs on linux/amd64 with AVX2")
	}
	const folder = "testdata/emulator/"
	read := func(name string) string { return string(testenv.Must(os.ReadFile(folder + name))(t)) }
	sources := append(kernels, read("driver.cpp"), read("groups.cpp"), read("mma.cpp"))
	compiler, header := testenv.Program(t, "g++"), read("emulator.h")
	flags := fmt.Sprintf("-std=c++17 -O1 -fPIC -fno-strict-aliasing -mavx2 -mf16c -I%s -DARGS_BYTES=%d", folder, unsafe.Sizeof(shaders.Args{}))

	// build runs the compiler, unless it has made a file from the same arguments and input before.
	build := func(input string, args ...string) (string, error) {
		output := filepath.Join(emulatorFolder, fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, header, input, args))))
		if _, err := os.Stat(output); err == nil {
			return output, nil
		}
		partial := fmt.Sprint(output, ".", os.Getpid())
		command := exec.Command(compiler, append(args, "-o", partial)...)
		command.Stdin = strings.NewReader(input)
		if complaints, err := command.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, complaints)
		}
		return output, os.Rename(partial, output)
	}
	objects := make([]string, len(sources))
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for i, source := range sources {
		group.Go(func() (err error) {
			objects[i], err = build(source, strings.Fields(flags+" -xc++ -c -")...)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	return testenv.Must(build("", append(objects, "-shared", "-Wl,-Bsymbolic")...))(t)
}
