package vulkan

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

const (
	mib, gib = 1 << 20, 1 << 30

	allQueues, computeQueue = queueGraphics | queueCompute | queueTransfer, queueCompute | queueTransfer
	local, visible, cached  = memoryDeviceLocal, memoryHostCoherent, memoryHostCoherent | memoryHostCached
	protected               = 0x20 // VK_MEMORY_PROPERTY_PROTECTED_BIT
	driverRADV              = 3    // VK_DRIVER_ID_MESA_RADV
)

type mockHeap struct {
	size  int
	types []uint32 // flags; the first says whether the heap is local
}

// profile is a mock of a driver that has queues and memory, but runs nothing.
type profile struct {
	vendor, driver uint32
	kind           gpu.Kind
	heaps          []mockHeap
	families       []queueFamilyProperties
	cores          [3]uint32 // of VK_AMD_shader_core_properties

	memory  memoryProperties2
	used    [16]int
	objects []struct{ size, heap int } // buffers and allocations, whose handles count from 1
	queues  []string                   // as asked for when the device was made
	mayFree chan struct{}              // unless nil, freeing waits for it
}

func windowsAPU() *profile {
	return &profile{
		vendor: vendorAMD, driver: driverAMD, kind: gpu.Integrated,
		heaps:    []mockHeap{{1792 * mib, []uint32{local}}, {6860 * mib, []uint32{visible, cached}}, {256 * mib, []uint32{local | visible}}},
		families: []queueFamilyProperties{{flags: allQueues, count: 1}, {flags: computeQueue, count: 2}, {flags: queueTransfer, count: 1}},
	}
}

// strixHalo has a pool of 96 GiB on RADV, of which the firmware has set 64 aside.
func strixHalo() *profile {
	p := radeon()
	p.kind, p.heaps = gpu.Integrated, []mockHeap{{32 * gib, []uint32{visible, cached}}, {64 * gib, []uint32{local, local | visible}}}
	return p
}

func radeon() *profile {
	return &profile{
		vendor: vendorAMD, driver: driverRADV, cores: [3]uint32{6, 2, 8},
		heaps:    []mockHeap{{8 * gib, []uint32{local}}, {16 * gib, []uint32{visible, cached}}, {256 * mib, []uint32{local | visible}}},
		families: []queueFamilyProperties{{flags: allQueues, count: 1}, {flags: computeQueue, count: 4}},
	}
}

func geForce() *profile {
	return &profile{
		vendor: vendorNVIDIA, heaps: radeon().heaps,
		families: []queueFamilyProperties{{flags: allQueues, count: 16}, {flags: queueTransfer, count: 2}, {flags: computeQueue, count: 8}},
	}
}

func adreno() *profile {
	return &profile{
		vendor: 0x5143, kind: gpu.Integrated,
		heaps:    []mockHeap{{11 * gib, []uint32{local, local | cached}}, {4 * gib, []uint32{local | protected}}},
		families: []queueFamilyProperties{{flags: allQueues, count: 3}},
	}
}

// mocked is the profile that mockedAPI answers for. A process can make only so many callbacks.
var mocked *profile

var mockedAPI = sync.OnceValue(func() (f functions) {
	callback := func(function any) dynlib.Func { return dynlib.Func{Address: purego.NewCallback(function)} }
	succeed := callback(func() uintptr { return 0 })
	_ = dynlib.Bind(&f, "vk", func(string) uintptr { return succeed.Address })
	f.GetPhysicalDeviceProperties2 = callback(func(_ uintptr, p *physicalDeviceProperties2) uintptr {
		mocked.describe(p)
		return 0
	})
	f.GetPhysicalDeviceFeatures2 = callback(func(_ uintptr, all *header) uintptr {
		(*words)(unsafe.Pointer(all.next)).at[0] = 1
		return 0
	})
	f.GetPhysicalDeviceMemoryProperties2 = callback(func(_ uintptr, p *memoryProperties2) uintptr {
		p.typeCount, p.types, p.heapCount, p.heaps = mocked.memory.typeCount, mocked.memory.types, mocked.memory.heapCount, mocked.memory.heaps
		for i := 0; p.next != nil && i < len(mocked.heaps); i++ {
			budget := (*memoryBudgetProperties)(unsafe.Pointer(p.next))
			budget.budget[i], budget.usage[i] = uint64(mocked.heaps[i].size), uint64(mocked.used[i])
		}
		return 0
	})
	f.GetPhysicalDeviceQueueFamilyProperties = callback(func(_ uintptr, count *uint32, to *queueFamilyProperties) uintptr {
		*count = uint32(len(mocked.families))
		if to != nil {
			copy(unsafe.Slice(to, *count), mocked.families)
		}
		return 0
	})
	f.CreateDevice = callback(func(_ uintptr, info *deviceCreateInfo) uintptr {
		for _, q := range unsafe.Slice(info.queues, info.queueCount) {
			mocked.queues = append(mocked.queues, fmt.Sprintf("%d of family %d", q.count, q.family))
		}
		return 0
	})
	f.CreateBuffer = callback(func(_ uintptr, info *bufferCreateInfo, _ uintptr, handle *uintptr) uintptr {
		*handle = mocked.add(int(info.size), 0)
		return 0
	})
	f.GetBufferMemoryRequirements = callback(func(_, handle uintptr, needs *memoryRequirements) uintptr {
		needs.size, needs.types = uint64(mocked.objects[handle-1].size), 1<<mocked.memory.typeCount-1
		return 0
	})
	f.GetBufferDeviceAddress = callback(func(_ uintptr, info *bufferDeviceAddressInfo) uintptr { return info.buffer << 32 })
	f.AllocateMemory = callback(func(_ uintptr, info *memoryAllocateInfo, _ uintptr, handle *uintptr) uintptr {
		size, heap := int(info.size), int(mocked.memory.types[info.memoryType].heap)
		if mocked.used[heap]+size > mocked.heaps[heap].size {
			return resultNoDeviceMemory & math.MaxUint32
		}
		mocked.used[heap] += size
		*handle = mocked.add(size, heap)
		return 0
	})
	f.FreeMemory = callback(func(_, handle uintptr) uintptr {
		if mocked.mayFree != nil {
			<-mocked.mayFree
		}
		mocked.used[mocked.objects[handle-1].heap] -= mocked.objects[handle-1].size
		return 0
	})
	return f
})

func (p *profile) add(size, heap int) uintptr {
	p.objects = append(p.objects, struct{ size, heap int }{size, heap})
	return uintptr(len(p.objects))
}

func (p *profile) describe(to *physicalDeviceProperties2) {
	to.apiVersion, to.vendor, to.device = version12, p.vendor, 0x1586
	to.allocations, to.sharedMemory, to.groupInvocations, to.groupSize[0] = 4096, 32<<10, 1024, 1024
	if p.kind == gpu.Discrete {
		to.deviceType = deviceDiscrete
	}
	if to.next == nil {
		return
	}
	switch extension := unsafe.Pointer(to.next); to.next.kind {
	case propertiesMaintenance3:
		(*maintenance3Properties)(extension).maxAllocation = 2 * gib
	case propertiesDriver:
		(*words)(extension).at[0] = p.driver
	case propertiesAMDCores:
		copy((*words)(extension).at[:], p.cores[:])
	}
}

// open gives the host that many bytes of available memory.
func (p *profile) open(t *testing.T, available int, extensions ...string) *driver {
	for i, heap := range p.heaps {
		p.memory.heaps[i].size, p.memory.heaps[i].flags = uint64(heap.size), heap.types[0]&local
		p.memory.heapCount++
		for _, flags := range heap.types {
			p.memory.types[p.memory.typeCount] = struct{ flags, heap uint32 }{flags, uint32(i)}
			p.memory.typeCount++
		}
	}
	mocked = p
	host, root := gpu.AvailableHostMemory, systemRoot
	t.Cleanup(func() { gpu.AvailableHostMemory, systemRoot = host, root })
	gpu.AvailableHostMemory = func() (int, error) { return available, nil }
	systemRoot = fstest.MapFS{
		"sys/class/drm/renderD128/device/device":              {Data: []byte("0x744c\n")}, // a card beside it
		"sys/class/drm/renderD128/device/mem_info_vram_total": {Data: fmt.Appendln(nil, 24*gib)},
		"sys/class/drm/renderD128/device/mem_info_vram_used":  {Data: fmt.Appendln(nil, 0)},
		"sys/class/drm/renderD129/device/device":              {Data: []byte("0x1586\n")},
		"sys/class/drm/renderD129/device/mem_info_vram_total": {Data: fmt.Appendln(nil, 64*gib)},
		"sys/class/drm/renderD129/device/mem_info_vram_used":  {Data: fmt.Appendln(nil, gib)},
	}
	device := &Device{vk: &api{functions: mockedAPI()}, extensions: extensions}
	if err := device.describe(); err != nil {
		t.Fatal(err)
	}
	return testenv.Must(device.open(kernelSet{}))(t).(*driver)
}

// All that FreeMemory promises can then be allocated, in the largest buffers, which fit worst.
func TestFreeMemoryOfEachProfile(t *testing.T) {
	for _, c := range []struct {
		name            string
		profile         func() *profile
		available, want int
	}{
		{"a card has only its VRAM", radeon, gib, 8 * gib},
		{"an APU on Windows has the host's heap too", windowsAPU, 12 * gib, (6860+1792)*mib - 8908*mib/16},
		{"and its local heaps on a busy host", windowsAPU, 2 * gib, 2*gib + 1536*mib},
		{"RADV's heaps add up", strixHalo, 60 * gib, 96*gib - gpu.Largest32BitBuffer},
		{"its carve-out is beside the host's memory", strixHalo, 10 * gib, (63 + 8) * gib},
		{"a phone follows the host", adreno, 4 * gib, 3 * gib},
		{"protected memory is of no use", adreno, 20 * gib, 11 * gib},
	} {
		for _, extensions := range [][]string{nil, {budgetExtension}} {
			d := c.profile().open(t, c.available, extensions...)
			free := testenv.Must(d.FreeMemory())(t)
			if free != c.want {
				t.Errorf("%s: %d MiB, not %d", c.name, free/mib, c.want/mib)
			}
			var addresses []shaders.Address
			for left, most := free, d.Traits().MaxBuffer; left > 0; left -= most {
				addresses = append(addresses, testenv.Must(d.Alloc(min(left, most)))(t))
			}
			if best := d.device.heaps[0]; !d.device.isLocal(best) || mocked.used[best] < min(free, d.device.heapSize(best))/2 {
				t.Errorf("%s: the heaps hold %v", c.name, mocked.used)
			}
			for _, address := range addresses {
				_ = d.Free(address)
			}
			if again := testenv.Must(d.FreeMemory())(t); again != free {
				t.Errorf("%s: %d MiB after freeing", c.name, again/mib)
			}
		}
	}
}

func TestAHeapThatRefusesGivesWayToTheNext(t *testing.T) {
	d := windowsAPU().open(t, 12*gib)
	mocked.used[0] = 1700 * mib // by other programs, which a driver without budgets does not tell
	testenv.Must(d.Alloc(500 * mib))(t)
	if mocked.used[1] != 500*mib {
		t.Errorf("the heaps hold %v", mocked.used)
	}
}

func TestOnlyAnAllocationWaitsForTheDriverToFree(t *testing.T) {
	d := radeon().open(t, gib)
	var last shaders.Address
	for range 8 {
		last = testenv.Must(d.Alloc(gib))(t)
	}
	mayFree := make(chan struct{})
	mocked.mayFree = mayFree
	_ = d.Free(last)
	time.AfterFunc(10*time.Millisecond, func() { close(mayFree) })
	testenv.Must(d.Alloc(gib))(t)
}

func TestAllocationsStayWithinTheirNumber(t *testing.T) {
	d := radeon().open(t, gib)
	var last shaders.Address
	for range 4096 {
		last = testenv.Must(d.Alloc(mib))(t)
	}
	if _, err := d.Alloc(mib); !errors.Is(err, compiler.ErrOutOfMemory) || !strings.Contains(err.Error(), "4096 allocations") {
		t.Errorf("got %v", err)
	}
	_ = d.Free(last)
	testenv.Must(d.Alloc(mib))(t)
}

func TestOnlyRadeonsLeaveTheGraphicsQueue(t *testing.T) {
	for name, c := range map[string]struct {
		*profile
		want []string
	}{
		"RADV":         {radeon(), []string{"2 of family 1"}},
		"AMD's driver": {windowsAPU(), []string{"1 of family 1", "1 of family 2"}},
		"GeForce":      {geForce(), []string{"1 of family 0", "1 of family 1"}},
		"Adreno":       {adreno(), []string{"1 of family 0"}},
	} {
		c.open(t, gib)
		if !slices.Equal(c.queues, c.want) {
			t.Errorf("%s has %q", name, c.queues)
		}
	}
}

func TestARadeonCountsItsComputeUnits(t *testing.T) {
	if sms := radeon().open(t, gib, "VK_AMD_shader_core_properties").Traits().SMs; sms != 96 {
		t.Errorf("a 7900 XTX has %d", sms)
	}
}

// countedFiles counts the bytes that are read past the mapping.
type countedFiles struct {
	ggml.MappedFiles
	read atomic.Int64
}

func (f *countedFiles) Read(to, part []byte) error {
	f.read.Add(int64(copy(to, part)))
	return nil
}

func TestUnifiedMemoryHoldsAWeightOnce(t *testing.T) {
	device := *devices(t)[0]
	device.Kind = gpu.Integrated
	backend := open(t, device, gpu.Limits{})
	files := &countedFiles{}
	weight := ggml.Weight("", ggml.F32, make([]byte, 4096), 32, 32)
	weight.Files = files
	program := testenv.Must(compiler.Load(t.Context(), backend, compiler.Compile(backend.Target(compiler.Exact), weight.Permute(1, 0))))(t)
	err := errors.Join(program.Run(t.Context(), func(int, []byte) error { return nil }, nil), program.Close())
	if err != nil || files.read.Load() != 4096 {
		t.Errorf("%d bytes were read without being mapped, error %v", files.read.Load(), err)
	}
}
