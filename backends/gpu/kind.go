package gpu

import (
	"cmp"
	"fmt"
	"runtime"
)

// Kind is a class of device. The fastest comes first.
type Kind int

// The kinds. Software is a driver that runs on the processor, more slowly than the CPU back end does.
const (
	Discrete Kind = iota
	Integrated
	Software
)

func (k Kind) String() string { return [...]string{"discrete", "integrated", "software"}[k] }

// Info is what Vulkan and OpenCL both tell of a device.
type Info struct {
	Name      string
	Kind      Kind
	Memory    int // bytes
	MaxBuffer int // bytes
}

// Compare puts the faster kind first, and then the larger memory.
func (i Info) Compare(other Info) int {
	return cmp.Or(cmp.Compare(i.Kind, other.Kind), cmp.Compare(other.Memory, i.Memory))
}

// Traits are cautious guesses for a device of the kind, since no API tells its speed.
func (k Kind) Traits(processors int) Traits {
	traits := Traits{Processors: processors, Transfers: Transfers()}
	switch k {
	case Discrete: // the driver's own memory grows with the threads that the card can hold
		traits.BatchWork, traits.Overhead = 2e10*float64(processors), 256<<20+processors*4<<20
	case Integrated:
		traits.BatchWork, traits.Overhead = 4e10, 256<<20
	case Software:
		traits.BatchWork = 5e9
	}
	return traits
}

// Transfers is the number of staging buffers. It takes about that many threads to fill the bus from mapped files.
func Transfers() int { return min(runtime.GOMAXPROCS(0), 12) }

// What the portable kernels need in a group.
const (
	LeastThreads     = 256
	LeastSharedBytes = 25 << 10
)

// ErrSmallGroups says that a device lacks that.
var ErrSmallGroups = fmt.Errorf("reel needs groups of %d threads with %d KiB of shared memory; use the CPU", LeastThreads, LeastSharedBytes>>10)
