package vulkan

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
)

const budgetExtension = "VK_EXT_memory_budget"

// ordinary reports whether a type of memory is fit for any buffer: it is not protected, lazily allocated or for debugging.
func ordinary(flags uint32) bool {
	return flags&^(memoryDeviceLocal|memoryHostCoherent|memoryHostCached) == 0
}

func (d *Device) isLocal(heap int) bool { return d.memory.heaps[heap].flags&heapDeviceLocal != 0 }

func (d *Device) heapSize(heap int) int { return int(d.memory.heaps[heap].size) }

// findHeaps lists the heaps for kernels' buffers, best first. A card has one, as the others lie across the bus or are a
// window into that one. An integrated GPU has all: its local heap may be a small part of the same RAM.
func (d *Device) findHeaps() (heaps []int) {
	for _, t := range d.memory.types[:d.memory.typeCount] {
		if ordinary(t.flags) && !slices.Contains(heaps, int(t.heap)) {
			heaps = append(heaps, int(t.heap))
		}
	}
	slices.SortStableFunc(heaps, func(a, b int) int {
		localFirst := cmp.Compare(d.memory.heaps[b].flags&heapDeviceLocal, d.memory.heaps[a].flags&heapDeviceLocal)
		return cmp.Or(localFirst, cmp.Compare(d.heapSize(b), d.heapSize(a)))
	})
	if d.Kind != gpu.Integrated {
		return heaps[:min(len(heaps), 1)]
	}
	return heaps
}

// describeMemory follows MaxBuffer. That is lowered where there are several heaps, since up to a buffer's size stays
// unused at the end of each.
func (d *Device) describeMemory() {
	d.memory.kind = propertiesMemory
	d.vk.GetPhysicalDeviceMemoryProperties2.Call(d.handle, uintptr(unsafe.Pointer(&d.memory)))
	d.heaps, d.Memory = d.findHeaps(), 0
	for _, heap := range d.heaps {
		d.Memory += d.heapSize(heap)
	}
	if len(d.heaps) > 1 {
		d.MaxBuffer = min(d.MaxBuffer, max(d.Memory/16, 256<<20))
	}
}

// rooms gives the bytes that are left in each of the device's heaps.
func (d *driver) rooms() (rooms []int) {
	d.awaitFreeing()
	budget := &memoryBudgetProperties{header: header{kind: propertiesBudget}}
	if d.device.has(budgetExtension) {
		properties := &memoryProperties2{header: header{kind: propertiesMemory, next: &budget.header}}
		d.GetPhysicalDeviceMemoryProperties2.Call(d.device.handle, uintptr(unsafe.Pointer(properties)))
	} else {
		d.lock.Lock()
		defer d.lock.Unlock()
		for _, heap := range d.device.heaps {
			budget.budget[heap], budget.usage[heap] = uint64(d.device.heapSize(heap)), uint64(d.allocated[heap])
		}
	}
	for _, heap := range d.device.heaps {
		rooms = append(rooms, max(0, int(budget.budget[heap])-int(budget.usage[heap])))
	}
	return rooms
}

// heapsFor lists the heaps to try for an allocation: those with room for it, or else the emptiest.
func (d *driver) heapsFor(size int) (heaps []int) {
	if len(d.device.heaps) == 1 {
		return d.device.heaps
	}
	rooms := d.rooms()
	for i, room := range rooms {
		if room >= min(size, slices.Max(rooms)) {
			heaps = append(heaps, d.device.heaps[i])
		}
	}
	return heaps
}

// FreeMemory is what buffers of any sizes up to MaxBuffer are sure to get. An integrated GPU's budgets ignore what other
// programs take of the same RAM.
func (d *driver) FreeMemory() (int, error) {
	rooms := d.rooms()
	descending := slices.Sorted(slices.Values(rooms))
	slices.Reverse(descending)
	free := descending[0]
	for _, room := range descending[1:] {
		free += max(0, room-d.device.MaxBuffer)
	}
	if d.device.Kind != gpu.Integrated {
		return free, nil
	}
	share, err := gpu.HostShare()
	return min(free, share+d.device.carveOutRoom(rooms)), err
}

// carveOutRoom is what is left of the RAM that an APU's firmware hides from the host, which may be most of it. AMD's own
// driver has that as its local heaps. RADV's heaps do not show it.
func (d *Device) carveOutRoom(rooms []int) (room int) {
	if d.properties.vendor != vendorAMD {
		return 0
	}
	if !d.onAMDsDriver() {
		return freeVRAMUnder(systemRoot, d.properties.device)
	}
	for i, heap := range d.heaps {
		if d.isLocal(heap) {
			room += rooms[i]
		}
	}
	return room
}

// systemRoot is replaced by tests.
var systemRoot = os.DirFS("/")

// freeVRAMUnder asks Linux's amdgpu driver about a PCI device. It gives 0 if that does not answer.
func freeVRAMUnder(root fs.FS, device uint32) int {
	read := func(dir, name string) string {
		text, _ := fs.ReadFile(root, path.Join(dir, name))
		return strings.TrimSpace(string(text))
	}
	dirs, _ := fs.Glob(root, "sys/class/drm/renderD*/device")
	for _, dir := range dirs {
		total, totalErr := strconv.Atoi(read(dir, "mem_info_vram_total"))
		used, usedErr := strconv.Atoi(read(dir, "mem_info_vram_used"))
		if read(dir, "device") == fmt.Sprintf("0x%04x", device) && totalErr == nil && usedErr == nil {
			return max(0, total-used)
		}
	}
	return 0
}
