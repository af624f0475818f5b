package cpu

import (
	"fmt"
	"os"
	"strings"
)

// availableMemory is what the kernel can give without killing a process: available memory and free swap space.
func availableMemory() (int, error) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, err
	}
	free := 0
	for line := range strings.Lines(string(text)) {
		var key string
		var kib int
		if _, err := fmt.Sscan(line, &key, &kib); err == nil && (key == "MemAvailable:" || key == "SwapFree:") {
			free += kib << 10
		}
	}
	return free, nil
}
