package gpu

import (
	"cmp"
	"fmt"
	"runtime"
)

// Kind is a class of device. The fastest comes first.
type Kind int

// The kinds. Software is a driver that runs on the CPU, more slowly than the CPU back end does.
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
func (k Kind) Traits(sms int) Traits {
	traits := Traits{SMs: sms, Transfers: Transfers(), MatrixFactor: 4, KernelSet: PortableSet}
	switch k {
	case Discrete: // the driver's own memory grows with the threads that the card can hold
		traits.BatchWork = 2e10 * float64(sms)
		traits.Overhead = 256<<20 + sms*4<<20
	case Integrated:
		traits.BatchWork = 4e10
		traits.Overhead = 256 << 20
	case Software:
		traits.BatchWork = 5e9
	}
	return traits
}

// Identity tells one model of device under one driver from all others. It has nothing of a single card or its owner.
type Identity struct {
	Vendor int    // the PCI vendor id
	Model  string // the name, and what else tells models of that name apart
	Driver string // its name and version
}

// Transfers is the number of staging buffers. It takes about that many threads to fill the bus from mapped files.
func Transfers() int { return min(runtime.GOMAXPROCS(0), 12) }

// What the portable kernels need in a group.
const (
	MinThreads     = 256
	MinSharedBytes = 25 << 10
)

// ErrSmallGroups says that a device lacks that.
var ErrSmallGroups = fmt.Errorf("reel needs groups of %d threads with %d KiB of shared memory; use the CPU", MinThreads, MinSharedBytes>>10)
