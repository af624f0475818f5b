package vulkan

import (
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

// PCI vendor IDs.
const (
	vendorAMD    = 0x1002
	vendorIntel  = 0x8086
	vendorNVIDIA = 0x10de
)

// subgroupSizes is the range of sizes that a kernel can ask for. Both are 0 before Vulkan 1.3.
func (d *Device) subgroupSizes() (least, most int) {
	if d.properties.apiVersion < version13 {
		return 0, 0
	}
	control := d.queryWords(propertiesSubgroupSizes)
	return int(control[0]), int(control[1])
}

// hasNarrowRegisters reports an Intel GPU before Xe2: an Arc A or an Iris Xe. A subgroup has 4 KiB of registers there,
// 8 KiB on Xe2, and up to 32 KiB on AMD's and NVIDIA's.
func (d *Device) hasNarrowRegisters() bool {
	least, _ := d.subgroupSizes()
	return d.properties.vendor == vendorIntel && least < 16
}

// tiling fits the kernels to the registers and the shared memory of the device. `make spills` shows the effect.
func (d *Device) tiling() shaders.VulkanTiling {
	p := &d.properties
	t := shaders.VulkanTiling{
		Software: d.Kind == gpu.Software, ThreadRows: 8, Subgroup: 32, BlockRows: 64, BlockCols: 64, Stages: 1, Keys: 32, Split: 1,
	}
	switch p.vendor {
	case vendorNVIDIA:
		if p.sharedMemory >= 48<<10 {
			t.Stages, t.Keys = 2, 64
		}
	case vendorAMD: // hides latency with many waves, which little shared memory and few registers make room for
		t.BlockCols = 32
	case vendorIntel:
		t.ThreadRows, t.Subgroup, t.BlockRows, t.BlockCols, t.Split = 4, 16, 32, 32, 2
		if d.hasNarrowRegisters() {
			t.BlockCols, t.Split = 16, 4
		}
	default:
		if min(p.groupInvocations, p.groupSize[0]) >= 512 {
			t.ThreadRows = 4
		}
	}
	least, most := d.subgroupSizes()
	t.Subgroup = min(max(t.Subgroup, least), most)
	return t
}
