// Package cuda is the back end for NVIDIA cards. It needs the driver and nothing else.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package cuda

import (
	"errors"
	"fmt"
	"regexp"
	"unsafe"

	"github.com/reel/reel/backends/internal/dynlib"
)

// Device is a card.
type Device struct {
	Name         string
	Memory       int // bytes
	Major, Minor int // the compute capability

	cu            *api
	handle        int32
	sms           int
	sharedBytes   int  // on an SM
	integrated    bool // its memory is the host's
	driverVersion int
	set           int // which of KernelSets to open it with
}

// Devices lists the cards, or says why there are none.
func Devices() ([]*Device, error) { return devicesOf(libraryName()) }

func devicesOf(library string) ([]*Device, error) {
	cu, err := openAPI(library)
	if err != nil {
		return nil, err
	}
	var count, version int32
	err = errors.Join(
		cu.call(cu.DeviceGetCount, uintptr(unsafe.Pointer(&count))),
		cu.call(cu.DriverGetVersion, uintptr(unsafe.Pointer(&version))))
	devices := make([]*Device, count)
	for i := range devices {
		devices[i] = &Device{cu: cu, driverVersion: int(version)}
		err = errors.Join(err, devices[i].describe(i))
	}
	if err != nil {
		return nil, err
	}
	return devices, nil
}

func (d *Device) describe(ordinal int) error {
	cu, name := d.cu, make([]byte, 256)
	err := errors.Join(
		cu.call(cu.DeviceGet, uintptr(unsafe.Pointer(&d.handle)), uintptr(ordinal)),
		cu.call(cu.DeviceGetName, uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)), uintptr(d.handle)),
		cu.call(cu.DeviceTotalMem, uintptr(unsafe.Pointer(&d.Memory)), uintptr(d.handle)))
	attribute := func(which uintptr) int {
		var value int32
		err = errors.Join(err, cu.call(cu.DeviceGetAttribute, uintptr(unsafe.Pointer(&value)), which, uintptr(d.handle)))
		return int(value)
	}
	d.Name = dynlib.Text(name)
	d.sms = attribute(attributeMultiprocessorCount)
	d.sharedBytes = attribute(attributeSharedBytesPerSM)
	d.integrated = attribute(attributeIntegrated) != 0
	d.Major, d.Minor = attribute(attributeComputeCapabilityMajor), attribute(attributeComputeCapabilityMinor)
	return err
}

// capability is the compute capability as one number, such as 86.
func (d *Device) capability() int { return d.Major*10 + d.Minor }

// These cards have compute capability 7.5 but no tensor cores, which no attribute tells. They run mma.sync slowly.
var withoutTensorCores = regexp.MustCompile(`GTX 16|MX[45]50|\bT(400|500|550|600|1000|1200|2000)\b`)

// hasTensorCores leaves out those of compute capability 7.0, whose instructions are others.
func (d *Device) hasTensorCores() bool {
	return d.capability() > 75 || (d.capability() == 75 && !withoutTensorCores.MatchString(d.Name))
}

// Description names the card and its fast paths.
func (d *Device) Description() string {
	arithmetic := "F32 only"
	switch {
	case d.capability() >= 80:
		arithmetic = "BF16 and int8 tensor cores"
	case d.hasTensorCores():
		arithmetic = "F16 and int8 tensor cores"
	}
	return fmt.Sprintf("%s, compute capability %d.%d, %s", d.Name, d.Major, d.Minor, arithmetic)
}
