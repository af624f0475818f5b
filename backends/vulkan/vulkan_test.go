package vulkan

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

var complaints struct {
	sync.Mutex
	texts []string
}

// validated is an instance with the validation layer, whose warnings and errors go to complaints.
var validated = sync.OnceValues(func() (*api, error) {
	vk, err := openAPI([]string{"VK_LAYER_KHRONOS_validation"}, []string{"VK_EXT_debug_utils"})
	if err != nil {
		return nil, fmt.Errorf("no validation layer: %w", err)
	}
	type message struct {
		_    header
		_    [3]uintptr
		text *byte
	}
	const warningsAndErrors, validation = 0x1100, 2
	info := &struct {
		header
		_, severities, kinds uint32
		callback, _          uintptr
	}{header: header{kind: 1000128004}, severities: warningsAndErrors, kinds: validation}
	info.callback = purego.NewCallback(func(_, _ uintptr, m *message, _ uintptr) uintptr {
		complaints.Lock()
		defer complaints.Unlock()
		complaints.texts = append(complaints.texts, dynlib.TextAt(m.text))
		return 0
	})
	create := dynlib.Func{Address: vk.lookup("vkCreateDebugUtilsMessengerEXT")}
	return vk, call(create, vk.instance, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(new(uintptr))))
})

func takeComplaints() (texts []string) {
	complaints.Lock()
	defer complaints.Unlock()
	texts, complaints.texts = complaints.texts, nil
	return texts
}

// devices are validated where the layer is installed, which it must be in CI.
func devices(t *testing.T) []*Device {
	vk, err := validated()
	if err != nil && os.Getenv("REEL_TEST_ALL") == "" {
		vk, err = sharedAPI()
	}
	if err != nil || len(vk.devices()) == 0 {
		testenv.Missing(t, fmt.Sprint("no Vulkan device: ", err))
	}
	t.Cleanup(func() {
		for _, text := range takeComplaints() {
			t.Error(text)
		}
	})
	return vk.devices()
}

func open(t *testing.T, device Device, limits gpu.Limits) *gpu.Backend {
	backend := gpu.New(testenv.Must(device.Open())(t), limits)
	t.Cleanup(func() { _ = backend.Close() })
	return backend
}

// Each kernel set is some other device's best. A software driver is too slow for all: CI has two, whose best differ.
func TestConformance(t *testing.T) {
	for _, device := range devices(t) {
		if os.Getenv("REEL_TEST_MATRICES") != "" && !device.hasMatrices() {
			t.Errorf("REEL_TEST_MATRICES is set, but %s has no cooperative matrices", device.Name)
		}
		sets := device.KernelSets()
		if device.Kind == gpu.Software && !testenv.Slow() {
			sets = sets[:1]
		}
		for i, set := range sets {
			t.Run(set.Name, func(t *testing.T) {
				testenv.LongOnSoftware(t, device.Description())
				conformance.Test(t, open(t, *device.Using(i), gpu.Limits{}))
			})
		}
	}
}

func TestConformanceWithinTightLimits(t *testing.T) {
	device := *devices(t)[0]
	testenv.LongOnSoftware(t, device.Description())
	device.properties.groupCount[0] = 7
	conformance.Test(t, open(t, device, gpu.Limits{MaxBuffer: 1 << 20}))
}

func TestValidationCanComplain(t *testing.T) {
	if _, err := validated(); err != nil {
		testenv.Missing(t, err)
	}
	d := testenv.Must(devices(t)[0].Open())(t).(*driver)
	defer func() { _ = d.Close() }()
	buffer, _ := d.create(d.CreateBuffer, &(&bufferCreateInfo{header: header{kind: kindBuffer}, size: 4}).header) // with no usage
	d.destroy(d.DestroyBuffer, buffer)
	if len(takeComplaints()) == 0 {
		t.Error("the layer let an invalid call pass")
	}
}

func TestFaultsAreErrors(t *testing.T) {
	for result, want := range map[int32]error{resultLost: errLost, resultNoDeviceMemory: compiler.ErrOutOfMemory, resultTimeout: errTimeout} {
		vk, err := sharedAPI()
		if err != nil || len(vk.devices()) == 0 {
			testenv.Missing(t, fmt.Sprint("no Vulkan device: ", err))
		}
		device, faulty := vk.devices()[0], *vk
		device.vk = &faulty
		backend := open(t, *device, gpu.Limits{})
		faulty.QueueSubmit.Address = purego.NewCallback(func() uintptr { return uintptr(result) })
		plan := compiler.Compile(backend.Target(compiler.Exact), ggml.Const([]float32{1}, 1).Exp())
		if _, err := compiler.Load(t.Context(), backend, plan); !errors.Is(err, want) {
			t.Errorf("result %d gave %v", result, err)
		}
	}
}

func TestPipelinesAreCachedOnDisk(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("REEL_CACHE_DIR", folder)
	compile := func() string {
		d := testenv.Must(devices(t)[0].Open())(t)
		defer func() { _ = d.Close() }()
		testenv.Must(d.Compile(shaders.Copy))(t)
		files, _ := filepath.Glob(filepath.Join(folder, "*", "*"))
		if len(files) != 1 {
			t.Fatalf("the cache holds %q", files)
		}
		return files[0]
	}
	path, damage := compile(), strings.Repeat("damaged", 20)
	if err := os.WriteFile(path, []byte(damage), 0o644); err != nil {
		t.Fatal(err)
	}
	if string(testenv.Must(os.ReadFile(compile()))(t)) == damage {
		t.Error("the damaged entry was kept")
	}
}
