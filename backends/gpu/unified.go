package gpu

import "github.com/reel/reel/backends/cpu"

// AvailableHostMemory is the RAM that the system, or the container, can still give. Tests replace it.
var AvailableHostMemory = func() (int, error) { return cpu.New().FreeMemory() }

// HostShare is the bytes that a GPU without memory of its own may still take of the host's. What its driver reports
// ignores other programs. The rest is for them, for the job's frames, and for the pages of weights on their way.
func HostShare() (int, error) {
	available, err := AvailableHostMemory()
	return available - min(available/4, 2<<30), err
}
