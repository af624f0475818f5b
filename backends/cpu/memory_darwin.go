package cpu

import (
	"github.com/shirou/gopsutil/v4/mem"
	"golang.org/x/sys/unix"
)

func availableMemory() (int, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return 0, err
	}
	return availableOnMac(int(memory.Available), unix.SysctlUint32), nil
}
