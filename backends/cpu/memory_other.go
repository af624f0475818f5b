//go:build !linux && !darwin

package cpu

import "github.com/shirou/gopsutil/v4/mem"

// availableMemory is physical memory. On Windows that includes the standby list, which holds the mapped weights.
func availableMemory() (int, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return 0, err
	}
	return int(memory.Available), nil
}
