package vulkan

import (
	"fmt"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
)

// driverProperties is VkPhysicalDeviceDriverProperties.
type driverProperties struct {
	header
	_          uint32
	name, info [256]byte
	_          uint32
}

// Identity names the driver if it has Vulkan 1.2. Each vendor packs its version number in its own way.
func (d *Device) Identity() gpu.Identity {
	driver := &driverProperties{header: header{kind: propertiesDriver}}
	if d.properties.apiVersion >= version12 {
		d.query(&driver.header)
	}
	p := &d.properties
	return gpu.Identity{
		Vendor: int(p.vendor),
		Model:  fmt.Sprintf("%s, %04x:%04x", d.Name, p.vendor, p.device),
		Driver: fmt.Sprintf("%s %s (%#x)", dynlib.Text(driver.name[:]), dynlib.Text(driver.info[:]), p.driverVersion),
	}
}
