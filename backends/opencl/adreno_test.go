package opencl

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// mockAdreno builds testdata/adreno.c, and returns its device and the path of its log.
func mockAdreno(t *testing.T, name, extensions string, flags ...string) (*Device, string) {
	if runtime.GOOS != "linux" {
		t.Skip("the mock runs on Linux")
	}
	devices(t)
	var forwards strings.Builder
	for field := range reflect.TypeFor[api]().Fields() {
		if !slices.Contains([]string{"GetDeviceInfo", "CreateBuffer", "CreateBufferWithProperties", "BuildProgram"}, field.Name) {
			fmt.Fprintf(&forwards, "FORWARD(cl%s) ", field.Name)
		}
	}
	folder := t.TempDir()
	library, log := filepath.Join(folder, "libAdreno.so"), filepath.Join(folder, "log")
	output, err := exec.Command(testenv.Program(t, "cc"), append(flags, "-shared", "-fPIC", "-o", library, "testdata/adreno.c", "-ldl",
		fmt.Sprintf("-DNAME=%q", name), fmt.Sprintf("-DEXTENSIONS=%q", extensions), fmt.Sprintf("-DLOG=%q", log), "-DFORWARDS="+forwards.String(),
	)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return testenv.Must(devicesOf(library))(t)[0], log
}

// doubleManyValues computes with tensors over the mock's limit, and returns the notices and the distinct calls.
func doubleManyValues(t *testing.T, device *Device, log string, large bool) (notices, calls string, err error) {
	backend := gpu.New(testenv.Must(device.Open(large, func(text string) { notices += text + "\n" }))(t), gpu.Limits{})
	defer func() { _ = backend.Close() }()
	values, want := make([]float32, 400_000), make([]float32, 400_000)
	for i := range values {
		values[i], want[i] = float32(i), float32(2*i)
	}
	program, err := compiler.Load(t.Context(), backend, compiler.Compile(backend.Target(compiler.Exact), ggml.Const(values, 1000, 400).Scale(2)))
	if err == nil {
		err = errors.Join(program.Run(t.Context(), func(_ int, data []byte) error {
			if !slices.Equal(ggml.Reinterpret[float32](data), want) {
				t.Error("the result is wrong")
			}
			return nil
		}, nil), program.Close())
	}
	lines := slices.Sorted(strings.Lines(string(testenv.Must(os.ReadFile(log))(t))))
	return notices, strings.Join(slices.Compact(lines), ""), errors.Join(err, os.Remove(log))
}

const (
	adreno     = "QUALCOMM Adreno(TM) 830"
	largeCalls = "built large\nrefused\nretried 0x41a6 1 0\n"
)

func TestLargeBuffersNeedSettingVendorExtensionAndEntryPoint(t *testing.T) {
	for _, c := range []struct{ name, extensions, entryPoint, notice string }{
		{adreno, "cl_khr_fp16 " + largeBufferExtension, "-DHAS_3_0", "are on"},
		{adreno, largeBufferExtension + "_2", "-DHAS_3_0", "lacks cl_qcom_large_buffer"},
		{"Mali-G715", largeBufferExtension, "-DHAS_3_0", "not an Adreno"},
		{"Mali-G715", "cl_khr_fp16", "-DHAS_3_0", "not an Adreno"},
		{adreno, largeBufferExtension, "-UHAS_3_0", "lacks OpenCL 3.0's clCreateBufferWithProperties"},
	} {
		device, log := mockAdreno(t, c.name, c.extensions, c.entryPoint)
		for _, setting := range []bool{false, true} {
			want := "built\n" // the tensors span several buffers instead
			if setting && c.notice == "are on" {
				want = largeCalls
			}
			notices, calls, err := doubleManyValues(t, device, log, setting)
			noticed := strings.Contains(notices, c.notice) && strings.Count(notices, "\n") == 1
			if err != nil || calls != want || (setting && !noticed) || (!setting && notices != "") {
				t.Errorf("%+v, setting %v: calls %q, notices %q, error %v", c, setting, calls, notices, err)
			}
		}
	}
}

func TestFailedRetryIsOutOfMemory(t *testing.T) {
	device, log := mockAdreno(t, adreno, largeBufferExtension, "-DHAS_3_0", "-DRETRY_FAILS")
	_, calls, err := doubleManyValues(t, device, log, true)
	if calls != "refused\nretried 0x41a6 1 0\n" || !errors.Is(err, compiler.ErrOutOfMemory) || !strings.Contains(err.Error(), "allocating 1 MiB") {
		t.Errorf("calls %q, error %v", calls, err)
	}
}
