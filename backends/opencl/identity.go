package opencl

import (
	"fmt"

	"github.com/reel/reel/backends/gpu"
)

// Identity counts the compute units, because AMD names all cards of one chip alike.
func (d *Device) Identity() gpu.Identity {
	return gpu.Identity{
		Vendor: d.number(deviceVendor),
		Model:  fmt.Sprintf("%s, %d units", d.Name, d.number(deviceComputeUnits)),
		Driver: d.text(deviceVersion) + ", " + d.text(driverVersion),
	}
}
