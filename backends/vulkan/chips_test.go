package vulkan

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/shaders"
)

// chip is a mock of what a driver says of a GPU's arithmetic.
type chip struct {
	vendor, driver   uint32
	integrated       bool
	version          uint32 // 1.3 if 0
	sharedKiB        uint32
	threads          uint32 // in a group; 1,024 if 0
	subgroups        [2]uint32
	dots             dotProducts
	lacks            []uint32 // kinds of features
	extensions       []string
	shapes           []cooperativeMatrixProperties
	askedForMatrices bool
}

func shape(m, n, k, element uint32) cooperativeMatrixProperties {
	s := cooperativeMatrixProperties{m: m, n: n, k: k, a: element, b: element, c: componentF32, result: componentF32, scope: scopeSubgroup}
	if element == componentI8 {
		s.c, s.result = componentI32, componentI32
	}
	return s
}

func chips() map[string]*chip {
	const radv, qualcomm = 3, 8 // drivers
	type shapes = []cooperativeMatrixProperties
	khr, withBF16 := []string{matricesExtension}, []string{matricesExtension, "VK_KHR_shader_bfloat16"}
	signed, mixed := dotProducts{signed: true}, dotProducts{signed: true, mixed: true}
	wmma := shapes{shape(16, 16, 16, componentF16), shape(16, 16, 16, componentI8)}
	saturating := shape(16, 16, 64, componentI8)
	saturating.saturating = 1
	amd := func(driver, sharedKiB uint32, dots dotProducts, extensions []string) *chip {
		return &chip{vendor: vendorAMD, driver: driver, sharedKiB: sharedKiB, subgroups: [2]uint32{32, 64}, dots: dots, extensions: extensions, shapes: wmma}
	}
	radeon860M := amd(driverAMD, 32, mixed, khr)
	radeon860M.integrated = true
	return map[string]*chip{
		"RDNA 1 on AMD's driver": amd(driverAMD, 32, dotProducts{}, khr),
		"RDNA 2 on AMD's driver": amd(driverAMD, 32, signed, khr),
		"RDNA 3 on AMD's driver": amd(driverAMD, 32, mixed, khr),
		"RDNA 2":                 amd(radv, 64, signed, nil),
		"RDNA 3":                 amd(radv, 64, mixed, khr),
		"Radeon 860M":            radeon860M,
		"GTX 1080":               {vendor: vendorNVIDIA, sharedKiB: 48, subgroups: [2]uint32{32, 32}, dots: signed, lacks: []uint32{featuresF16}},
		"RTX 3090": {
			vendor: vendorNVIDIA, sharedKiB: 48, subgroups: [2]uint32{32, 32}, dots: mixed, extensions: withBF16,
			shapes: shapes{
				shape(16, 8, 8, componentF16), shape(16, 16, 16, componentF16), shape(16, 16, 16, componentBF16),
				saturating, shape(16, 16, 32, componentI8), shape(16, 8, 32, componentI8),
			},
		},
		"Arc A770": {
			vendor: vendorIntel, sharedKiB: 48, subgroups: [2]uint32{8, 32}, dots: mixed, extensions: khr,
			shapes: shapes{shape(8, 8, 16, componentF16), shape(8, 8, 32, componentI8)},
		},
		"Arc B580": {
			vendor: vendorIntel, sharedKiB: 48, subgroups: [2]uint32{16, 32}, dots: mixed, extensions: withBF16,
			shapes: shapes{shape(8, 16, 16, componentF16), shape(8, 16, 16, componentBF16), shape(8, 16, 32, componentI8)},
		},
		"Adreno 660": {vendor: vendorQualcomm, driver: qualcomm, integrated: true, version: version12, sharedKiB: 32},
		"Mali-G52":   {vendor: 0x13b5, integrated: true, sharedKiB: 32, threads: 384, subgroups: [2]uint32{8, 8}},
	}
}

// mockedChip is the one that chipAPI answers for. A process can make only so many callbacks.
var mockedChip *chip

var chipAPI = sync.OnceValue(func() *api {
	callback := func(function any) dynlib.Func { return dynlib.Func{Address: purego.NewCallback(function)} }
	vk := &api{}
	vk.GetPhysicalDeviceMemoryProperties2 = callback(func() uintptr { return 0 })
	vk.GetPhysicalDeviceProperties2 = callback(func(_ uintptr, p *physicalDeviceProperties2) uintptr {
		mockedChip.describe(p)
		return 0
	})
	vk.GetPhysicalDeviceFeatures2 = callback(func(_ uintptr, all *header) uintptr {
		if !slices.Contains(mockedChip.lacks, all.next.kind) {
			copy((*words)(unsafe.Pointer(all.next)).at[:], []uint32{1, 1, 1})
		}
		return 0
	})
	vk.GetPhysicalDeviceQueueFamilyProperties = callback(func(_ uintptr, count *uint32, to *queueFamilyProperties) uintptr {
		*count = 1
		if to != nil {
			to.flags = queueCompute
		}
		return 0
	})
	vk.CooperativeShapes = callback(func(_ uintptr, count *uint32, to *cooperativeMatrixProperties) uintptr {
		mockedChip.askedForMatrices = true
		*count = uint32(len(mockedChip.shapes))
		if to != nil {
			copy(unsafe.Slice(to, *count), mockedChip.shapes)
		}
		return 0
	})
	return vk
})

func (c *chip) describe(p *physicalDeviceProperties2) {
	p.apiVersion, p.vendor, p.sharedMemory = cmp.Or(c.version, version13), c.vendor, c.sharedKiB<<10
	p.groupInvocations = cmp.Or(c.threads, 1024)
	p.groupSize[0] = p.groupInvocations
	if !c.integrated {
		p.deviceType = deviceDiscrete
	}
	if p.next == nil {
		return
	}
	bit := map[bool]uint32{true: 1}
	values := map[uint32][]uint32{
		propertiesDriver:        {c.driver},
		propertiesSubgroupSizes: {c.subgroups[0], c.subgroups[1], 64, stageCompute},
		propertiesSubgroups:     {c.subgroups[1], stageCompute, subgroupOperations},
		propertiesDotProduct:    {4: bit[c.dots.signed], 5: bit[c.dots.mixed]},
	}[p.next.kind]
	if values != nil {
		copy((*words)(unsafe.Pointer(p.next)).at[:], values)
	}
}

// listed is the chip as Devices would give it. It answers until the next one is listed.
func (c *chip) listed(t *testing.T) *Device {
	mockedChip = c
	device := &Device{vk: chipAPI(), extensions: c.extensions}
	if err := device.describe(); err != nil {
		t.Fatal(err)
	}
	return device
}

func TestKernelSetsOfEachChip(t *testing.T) {
	const plain = "f16 f32-dot f32"
	for name, want := range map[string]struct {
		sets        string
		int8        []*shaders.Kernel // of the best set
		prefersInt8 bool
	}{
		"RDNA 1 on AMD's driver": {plain, shaders.DotInt8, false},
		"RDNA 2 on AMD's driver": {plain, shaders.DotInt8, true},
		"RDNA 3 on AMD's driver": {"coopmat-f16 " + plain, shaders.CooperativeInt8, true},
		"RDNA 2":                 {plain, shaders.DotInt8, true},
		"RDNA 3":                 {"coopmat-f16 " + plain, shaders.CooperativeInt8, true},
		"Radeon 860M":            {"coopmat-f16 " + plain, shaders.CooperativeInt8, true},
		"GTX 1080":               {"f32-dot f32", shaders.DotInt8, true},
		"RTX 3090":               {"coopmat-bf16 coopmat-f16 " + plain, shaders.CooperativeInt8, true},
		"Arc A770":               {plain, shaders.DotInt8, true},
		"Arc B580":               {"coopmat-bf16 coopmat-f16 " + plain, shaders.CooperativeInt8, true},
		"Adreno 660":             {"f32", nil, false},
		"Mali-G52":               {plain, shaders.DotInt8, false},
	} {
		sets := chips()[name].listed(t).KernelSets()
		var names []string
		for _, set := range sets {
			names = append(names, set.Name)
		}
		if strings.Join(names, " ") != want.sets || !slices.Equal(sets[0].Int8, want.int8) || sets[0].PrefersInt8 != want.prefersInt8 {
			t.Errorf("%s has the sets %v, and the first is %+v", name, names, sets[0])
		}
	}
}

func TestMatrixShapesAreAskedForOnlyWhereNeededAndSafe(t *testing.T) {
	for name, c := range chips() {
		device := c.listed(t)
		device.Description()
		device.Identity()
		if c.askedForMatrices {
			t.Errorf("listing %s asks for its matrices", name)
		}
		hasMatrices := strings.HasPrefix(device.KernelSets()[0].Name, "coopmat")
		if c.askedForMatrices != (hasMatrices && name != "Radeon 860M") {
			t.Errorf("choosing the kernels of %s asks for its matrices: %v", name, c.askedForMatrices)
		}
	}
}

// `make spills` shows that these tiles fit.
func TestTilesOfEachChip(t *testing.T) {
	const threads, m, n, k, stagesOrKeys = 0, 4, 5, 6, 7 // ids of the constants
	for _, c := range []struct {
		chip   string
		kernel *shaders.Kernel
		want   map[int]uint32
	}{
		{"RTX 3090", shaders.CooperativeInt8[1], map[int]uint32{m: 16, n: 16, k: 32, stagesOrKeys: 2}},
		{"RDNA 3", shaders.CooperativeF16.MatMul[1], map[int]uint32{threads: 256, stagesOrKeys: 1}},
		{"RDNA 3", shaders.CooperativeF16.Attention[1], map[int]uint32{threads: 128, stagesOrKeys: 32}},
		{"Arc B580", shaders.CooperativeBF16.MatMul[1], map[int]uint32{threads: 512, m: 8, n: 16, k: 16}},
		{"Arc B580", shaders.CooperativeBF16.Attention[1], map[int]uint32{threads: 256, stagesOrKeys: 32}},
		{"Arc A770", shaders.DotInt8[1], map[int]uint32{threads: 512}},
		{"Mali-G52", shaders.PackedF16.MatMul[1], map[int]uint32{threads: 256}},
	} {
		got := chips()[c.chip].listed(t).kernelSets()[0].tiling.Constants(c.kernel)
		for id, want := range c.want {
			if got[id] != want {
				t.Errorf("%s on %s: constant %d is %d, not %d", c.kernel.Name, c.chip, id, got[id], want)
			}
		}
	}
}

func TestF32TilesThatSpillAreLeftOut(t *testing.T) {
	for name, want := range map[string]bool{"Arc A770": false, "Arc B580": false, "Adreno 660": false, "RDNA 2": true, "GTX 1080": true} {
		for _, set := range chips()[name].listed(t).KernelSets() {
			has := func(k *shaders.Kernel) bool { return slices.Contains(set.Kernels(), k) }
			if has(shaders.MatMul[1]) != want || has(shaders.Conv[1]) != want || !has(shaders.MatMul[0]) {
				t.Errorf("%s, in the set %s: the large tiles are not %v", name, set.Name, want)
			}
		}
	}
}
