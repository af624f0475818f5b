package cpu

import "github.com/shirou/gopsutil/v4/mem"

// availableMemory is what can still be committed, in memory or in the page file. A GPU's buffers are charged to that
// too, while the page file can grow, so free physical memory counts in any case.
func availableMemory() (int, error) {
	memory, err := mem.NewExWindows().VirtualMemory()
	if err != nil {
		return 0, err
	}
	return int(max(memory.PageFileAvail, memory.PhysAvail)), nil
}
