//go:build !linux && !windows

package cpu

import "github.com/shirou/gopsutil/v4/mem"

// availableMemory is available memory and free swap space.
func availableMemory() (int, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return 0, err
	}
	swap, err := mem.SwapMemory()
	if err != nil {
		return 0, err
	}
	return int(memory.Available + swap.Free), nil
}
