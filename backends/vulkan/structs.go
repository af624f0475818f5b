package vulkan

import (
	"structs"
	"unsafe"
)

// The structures of the Vulkan specification, under their names there. Blank fields are left at zero or unread.

type header struct {
	_    structs.HostLayout
	kind uint32
	next *header
}

// chain puts structures behind h.
func (h *header) chain(others ...*header) {
	for _, other := range others {
		other.next, h.next = h.next, other
	}
}

type applicationInfo struct {
	_          header // of kind 0
	name       *byte
	_          uint32
	_          *byte
	_          uint32
	apiVersion uint32
}

type stringList struct {
	count uint32
	items **byte
}

type instanceCreateInfo struct {
	header
	flags              uint32
	application        *applicationInfo
	layers, extensions stringList
}

type extensionProperties struct {
	name [256]byte
	_    uint32
}

type physicalDeviceProperties2 struct {
	header
	apiVersion, driverVersion, vendor, device, deviceType uint32
	name                                                  [256]byte
	pipelineCacheUUID                                     [16]byte

	_                [4]uint64 // the limits start here
	_, allocations   uint32
	_                [22]uint64
	sharedMemory     uint32
	groupCount       [3]uint32
	groupInvocations uint32
	groupSize        [3]uint32
	_                [35]uint64
}

type maintenance3Properties struct {
	header
	_             uint32
	maxAllocation uint64
}

type maintenance4Properties struct {
	header
	maxBuffer uint64
}

// words stands for a structure of up to 130 VkBool32 or uint32_t, as those of features are.
type words struct {
	header
	at [130]uint32
}

func newWords(kind uint32, values ...uint32) *words {
	w := &words{header: header{kind: kind}}
	copy(w.at[:], values)
	return w
}

type memoryProperties2 struct {
	header
	typeCount uint32
	types     [32]struct{ flags, heap uint32 }
	heapCount uint32
	heaps     [16]struct {
		size  uint64
		flags uint32
	}
}

type memoryBudgetProperties struct {
	header
	budget, usage [16]uint64
}

type queueFamilyProperties struct {
	flags, count uint32
	_            [4]uint32
}

type cooperativeMatrixProperties struct {
	header
	m, n, k         uint32
	a, b, c, result uint32
	saturating      uint32
	scope           uint32
}

type flexibleDimensionsProperties struct {
	header
	m, n, k         uint32 // granularities
	a, b, c, result uint32
	saturating      uint32
	scope           uint32
	invocations     uint32
}

type deviceQueueCreateInfo struct {
	header
	_, family, count uint32
	priorities       *float32
}

type deviceCreateInfo struct {
	header
	_, queueCount uint32
	queues        *deviceQueueCreateInfo
	_, extensions stringList
	_             uintptr
}

type bufferCreateInfo struct {
	header
	_                              uint32
	size                           uint64
	usage, concurrent, familyCount uint32
	families                       *uint32
}

type memoryRequirements struct {
	size, _ uint64
	types   uint32
}

type memoryAllocateInfo struct {
	header
	size       uint64
	memoryType uint32
}

type bufferDeviceAddressInfo struct {
	header
	buffer uintptr
}

// dataCreateInfo is VkShaderModuleCreateInfo and VkPipelineCacheCreateInfo.
type dataCreateInfo struct {
	header
	_    uint32
	size uintptr
	data unsafe.Pointer
}

type specializationMapEntry struct {
	id, offset uint32
	size       uintptr
}

type specializationInfo struct {
	count   uint32
	entries *specializationMapEntry
	size    uintptr
	data    *uint32
}

type pipelineShaderStageCreateInfo struct {
	header
	flags, stage   uint32
	module         uintptr
	name           *byte
	specialization *specializationInfo
}

type computePipelineCreateInfo struct {
	header
	_      uint32
	stage  pipelineShaderStageCreateInfo
	layout uintptr
	_      uintptr
	_      int32
}

type descriptorSetLayoutBinding struct {
	_, kind, count, stages uint32
	_                      uintptr
}

type descriptorSetLayoutCreateInfo struct {
	header
	_, count uint32
	bindings *descriptorSetLayoutBinding
}

type pipelineLayoutCreateInfo struct {
	header
	_, setCount uint32
	setLayouts  *uintptr
	_           uint32
	_           uintptr
}

type descriptorPoolCreateInfo struct {
	header
	_, maxSets, sizeCount uint32
	sizes                 *[2]uint32 // a kind and a count
}

type descriptorSetAllocateInfo struct {
	header
	pool    uintptr
	count   uint32
	layouts *uintptr
}

type descriptorBufferInfo struct {
	buffer    uintptr
	_, length uint64
}

type writeDescriptorSet struct {
	header
	set               uintptr
	_, _, count, kind uint32
	_                 uintptr
	buffer            *descriptorBufferInfo
	_                 uintptr
}

type commandBufferAllocateInfo struct {
	header
	pool     uintptr
	_, count uint32
}

type submitInfo struct {
	header
	_        uint32
	_, _     uintptr
	count    uint32
	commands *uintptr
	_        uint32
	_        uintptr
}

type bufferCopy struct{ from, to, size uint64 }
