package gpu

import (
	"os"
	"runtime"
)

// Pages says that the system has Windows's driver model, as WSL2 does through /dev/dxg. Allocations then succeed past a
// card's memory, and whatever no longer fits is paged over the bus, with no error. Tests replace it.
var Pages = runtime.GOOS == "windows" || exists("/dev/dxg")

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// margin is what to leave of the memory that the driver reports as free: room for kernels and their arguments. Where a
// full card pages, it also has room for the desktop and other programs to grow during a job, unless the card is small.
func (b *Backend) margin(free int) int {
	margin := b.traits.Overhead / 2
	if Pages && margin > 0 && !b.traits.Unified {
		return max(margin, min(1<<30, (free+b.allocated)/6))
	}
	return margin
}
