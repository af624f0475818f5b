// Package opencl is the back end for any device with OpenCL 1.2. It uses no extension but Adreno's large buffers.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package opencl

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
)

// Device is a device of any platform.
type Device struct {
	gpu.Info

	cl               *api
	platform, handle uintptr
}

func devicesOf(libraries ...string) (devices []*Device, err error) {
	cl, err := openAPI(libraries...)
	if err != nil {
		return nil, err
	}
	for _, platform := range handles(cl.GetPlatformIDs) {
		for _, handle := range handles(cl.GetDeviceIDs, platform, deviceTypeAll) {
			d := &Device{cl: cl, platform: platform, handle: handle}
			d.Name, d.Memory = d.text(deviceName), d.number(deviceMemory)
			d.MaxBuffer = min(d.number(deviceMaxAllocation), gpu.Largest32BitBuffer)
			switch {
			case d.number(deviceType)&deviceTypeGPU == 0:
				d.Kind = gpu.Software
			case d.number(deviceUnifiedMemory) != 0:
				d.Kind = gpu.Integrated
			}
			devices = append(devices, d)
		}
	}
	slices.SortStableFunc(devices, func(a, b *Device) int { return a.Compare(b.Info) })
	return devices, nil
}

func (d *Device) text(which uintptr) string {
	return strings.TrimSpace(dynlib.Text(info(d.cl.GetDeviceInfo, d.handle, which)))
}

func (d *Device) number(which uintptr) int {
	var value [8]byte
	copy(value[:], info(d.cl.GetDeviceInfo, d.handle, which))
	return int(binary.LittleEndian.Uint64(value[:]))
}

// PCI vendor IDs.
const (
	vendorAMD   = 0x1002
	vendorIntel = 0x8086
)

// sms counts what runs a whole group. Intel's compute units are vector engines, of which a core has up to 16.
func (d *Device) sms() int {
	units := d.number(deviceComputeUnits)
	if d.Kind != gpu.Software && d.number(deviceVendor) == vendorIntel {
		return max(1, units/16)
	}
	return units
}

// versionOf reads "OpenCL 1.2 and anything else" as 12.
func versionOf(text string) int {
	var major, minor int
	_, _ = fmt.Sscanf(text, "OpenCL %d.%d", &major, &minor) // any other text counts as too old
	return 10*major + minor
}

// Usable says why Open would refuse the device, if it would.
func (d *Device) Usable() error {
	switch version := d.text(deviceVersion); {
	case versionOf(version) < 12:
		return fmt.Errorf("%s has %s and reel needs OpenCL 1.2; update its driver", d.Name, version)
	case d.number(deviceMaxGroupSize) < gpu.MinThreads || d.number(deviceLocalMemory) < gpu.MinSharedBytes:
		return fmt.Errorf("%s: %w", d.Name, gpu.ErrSmallGroups)
	}
	return nil
}

// Description names the device's version, limits and fast paths.
func (d *Device) Description() string {
	version := versionOf(d.text(deviceVersion))
	text := fmt.Sprintf("%s, %s, OpenCL %d.%d, F32 only, %d KiB shared", d.Name, d.Kind, version/10, version%10, d.number(deviceLocalMemory)>>10)
	if d.noLargeBuffers() == "" {
		text += ", large buffers on request"
	}
	return text
}
