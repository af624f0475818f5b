package vulkan

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

// The structures of VK_KHR_pipeline_executable_properties.
type (
	executableInfo struct {
		header
		pipeline uintptr
		_        uint32
	}
	executableStatistic struct {
		header
		name, _ [256]byte
		_       uint32
		value   uint64
	}
	executableText struct {
		header
		name, _ [256]byte
		_       uint32
		size    uintptr
		data    *byte
	}
)

// inspector is a driver that tells what its compiler made of a kernel.
type inspector struct {
	*driver
	statistics, texts dynlib.Func
}

func inspect(t *testing.T, device Device, set kernelSet) inspector {
	const featuresExecutables, captureStatisticsAndTexts = 1000269000, 0x40 | 0x80
	set, ok := device.requiring(set, "VK_KHR_pipeline_executable_properties", newWords(featuresExecutables, 1))
	if !ok {
		t.Fatal("the driver does not describe its pipelines")
	}
	plain, capturing := device.vk, *device.vk
	capturing.CreateComputePipelines.Address = purego.NewCallback(func(d, _, count uintptr, info *words, allocator, pipeline uintptr) uintptr {
		info.at[0] |= captureStatisticsAndTexts // the flags
		return plain.CreateComputePipelines.Call(d, 0, count, uintptr(unsafe.Pointer(info)), allocator, pipeline)
	})
	device.vk = &capturing
	return inspector{
		driver:     openSet(t, &device, set),
		statistics: dynlib.Func{Address: plain.lookup("vkGetPipelineExecutableStatisticsKHR")},
		texts:      dynlib.Func{Address: plain.lookup("vkGetPipelineExecutableInternalRepresentationsKHR")},
	}
}

func (d inspector) compile(t *testing.T, kernel *shaders.Kernel) (statistics map[string]uint64, assembly string) {
	const kindInfo, kindStatistic, kindText = 1000269003, 1000269004, 1000269005
	info := &executableInfo{header: header{kind: kindInfo}, pipeline: testenv.Must(d.Compile(kernel))(t)}
	statistics = map[string]uint64{}
	for _, s := range list(d.statistics, executableStatistic{header: header{kind: kindStatistic}}, d.handle, uintptr(unsafe.Pointer(info))) {
		statistics[dynlib.Text(s.name[:])] = s.value
	}
	texts := list(d.texts, executableText{header: header{kind: kindText}}, d.handle, uintptr(unsafe.Pointer(info)))
	for i := range texts {
		texts[i].data = &make([]byte, texts[i].size+1)[0]
	}
	count := uint32(len(texts))
	d.texts.Call(d.handle, uintptr(unsafe.Pointer(info)), uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(unsafe.SliceData(texts))))
	for _, text := range texts {
		assembly += "== " + dynlib.Text(text.name[:]) + "\n" + dynlib.TextAt(text.data)
	}
	return statistics, assembly
}

// Statistics, in the words of Intel's compiler and then of AMD's.
var (
	spills   = []string{"Spills", "Fills", "Spilled VGPRs", "Scratch size"}
	reported = append(slices.Clone(spills),
		"Max live registers", "Max dispatch width", "Workgroup Memory Size", "VGPRs", "Subgroups per SIMD", "LDS size")
)

// tools/spills.sh runs this on Mesa's compilers.
func TestNoKernelSpills(t *testing.T) {
	chip := os.Getenv("REEL_TEST_SPILLS")
	if chip == "" {
		t.Skip("make spills runs it")
	}
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	wanted := regexp.MustCompile(os.Getenv("REEL_TEST_KERNELS"))
	found := testenv.Must(Devices())(t)
	if len(found) != 1 {
		t.Fatalf("the driver has %d devices", len(found))
	}
	fmt.Printf("%s: %s\n", chip, found[0].Description())
	seen := map[*shaders.Kernel]bool{}
	for _, set := range found[0].kernelSets() {
		d := inspect(t, *found[0], set)
		for _, kernel := range set.Kernels() {
			if seen[kernel] || !wanted.MatchString(kernel.Name) {
				continue
			}
			seen[kernel] = true
			statistics, assembly := d.compile(t, kernel)
			var line strings.Builder
			for _, name := range reported {
				if value, ok := statistics[name]; ok {
					fmt.Fprintf(&line, "  %s %3d", name, value)
				}
			}
			fmt.Printf("  %-12s %-26s%s\n", set.Name, kernel.Name, &line)
			if assembly == "" || !slices.ContainsFunc(spills, func(name string) bool { _, ok := statistics[name]; return ok }) {
				t.Fatalf("the driver tells nothing of spills: %v", statistics)
			}
			if slices.ContainsFunc(spills, func(name string) bool { return statistics[name] > 0 }) {
				t.Errorf("%s spills on %s", kernel.Name, chip)
			}
			if folder := os.Getenv("REEL_TEST_ASSEMBLY"); folder != "" {
				_ = os.WriteFile(filepath.Join(folder, chip+"-"+kernel.Name+".s"), []byte(assembly), 0o644)
			}
		}
	}
}
