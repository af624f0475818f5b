package cuda

import (
	"fmt"
	"os"
	"strings"

	"github.com/reel/reel/backends/gpu"
)

// Identity has the driver's own version where Linux tells it. The API only tells which CUDA a driver supports.
func (d *Device) Identity() gpu.Identity {
	const nvidia = 0x10de
	release, _ := os.ReadFile("/sys/module/nvidia/version")
	return gpu.Identity{
		Vendor: nvidia,
		Model:  fmt.Sprintf("%s, %d.%d, %d SMs", d.Name, d.Major, d.Minor, d.sms),
		Driver: strings.TrimSpace(fmt.Sprintf("CUDA %d.%d %s", d.driverVersion/1000, d.driverVersion%1000/10, release)),
	}
}
