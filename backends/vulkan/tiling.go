package vulkan

import (
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

// PCI vendor IDs.
const (
	vendorAMD      = 0x1002
	vendorIntel    = 0x8086
	vendorNVIDIA   = 0x10de
	vendorQualcomm = 0x5143
)

// subgroupSizes is the range of sizes that a kernel can ask for. Both are 0 before Vulkan 1.3.
func (d *Device) subgroupSizes() (least, most int) {
	if d.properties.apiVersion < version13 {
		return 0, 0
	}
	control := d.queryWords(propertiesSubgroupSizes)
	return int(control[0]), int(control[1])
}

// tiling fits the kernels to the registers and the shared memory of the device. `make spills` shows the effect.
func (d *Device) tiling() shaders.VulkanTiling {
	p := &d.properties
	t := shaders.VulkanTiling{
		Software: d.Kind == gpu.Software, ThreadRows: 8,
		Subgroup: 32, SmallTile: [2]int{2, 2}, LargeTile: [2]int{2, 2}, Stages: 1, Keys: 32, Split: 1,
	}
	switch p.vendor {
	case vendorNVIDIA:
		t.Transposes = true
		if p.sharedMemory >= 48<<10 {
			t.Stages, t.Keys = 2, 64
		}
	case vendorAMD: // hides latency with many waves, which little shared memory and few registers make room for
		t.LargeTile = [2]int{2, 4}
	case vendorIntel: // has 128 registers for each lane, of which sums can take 32
		t.ThreadRows, t.Subgroup, t.Split = 4, 16, 2
		t.SmallTile, t.LargeTile = [2]int{4, 4}, [2]int{4, 8}
	default:
		if min(p.groupInvocations, p.groupSize[0]) >= 512 {
			t.ThreadRows = 4
		}
	}
	least, most := d.subgroupSizes()
	t.Subgroup = min(max(t.Subgroup, least), most)
	return t
}

// tooLarge names the kernels that would spill on the device. Each has a smaller tile, or a pass, to take its place.
func (d *Device) tooLarge() []string {
	if d.properties.vendor != vendorIntel && d.properties.vendor != vendorQualcomm {
		return nil
	}
	return []string{
		shaders.MatMul[1].Name, shaders.Conv[1].Name, shaders.PackedF16.Conv[1].Name,
		shaders.CooperativeBF16.Attention[1].RunScaled()[0].Name, shaders.CooperativeF16.Attention[1].RunScaled()[0].Name,
	}
}
