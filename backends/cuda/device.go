// Package cuda is the back end for NVIDIA cards. It needs the driver and nothing else.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/shaders"
)

// Driver versions, as the newest CUDA that they support. Machine code from any CUDA 12 loads on the first;
// PTX needs a driver as new as its compiler.
const (
	oldestForMachineCode = 12000
	oldestForPTX         = 12090
)

// Device is a card.
type Device struct {
	Name         string
	Memory       int // bytes
	Major, Minor int // the compute capability

	cu            *api
	handle        int32
	sms           int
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
	d.Major, d.Minor = attribute(attributeComputeCapabilityMajor), attribute(attributeComputeCapabilityMinor)
	return err
}

// TensorCores reports whether the card multiplies BF16 matrices. Older ones compute in F32.
func (d *Device) TensorCores() bool { return d.Major >= 8 }

// KernelSets lists the sets that the card can run, best first.
func (d *Device) KernelSets() (sets []gpu.KernelSet) {
	if d.Major == 9 && d.Minor == 0 {
		sets = append(sets, gpu.KernelSet{Name: "sm90", Matrix: shaders.Hopper})
	}
	if d.TensorCores() {
		sets = append(sets, gpu.KernelSet{Name: "sm80", Matrix: shaders.TensorCores})
	}
	return append(sets, gpu.PortableSet)
}

// Using is the card with one of its KernelSets in place of the first.
func (d Device) Using(set int) *Device {
	d.set = set
	return &d
}

// image picks the kernels for the card. Machine code runs on later cards of the same major version.
func (d *Device) image() (*shaders.Image, error) {
	image, oldest := shaders.CUDANewer, oldestForPTX
	switch capability := d.Major*10 + d.Minor; {
	case capability < 52:
		return nil, fmt.Errorf("%s has compute capability %d.%d and reel's CUDA kernels need 5.2; use Vulkan or the CPU",
			d.Name, d.Major, d.Minor)
	case capability < 80:
		image = shaders.CUDAOlder
	case capability < 89:
		image, oldest = shaders.CUDA80, oldestForMachineCode
	case capability == 89:
		image, oldest = shaders.CUDA89, oldestForMachineCode
	case capability == 90:
		image, oldest = shaders.CUDA90, oldestForMachineCode
	}
	if d.driverVersion < oldest {
		return nil, fmt.Errorf("the driver supports CUDA %d.%d and %s needs %d.%d; update the NVIDIA driver",
			d.driverVersion/1000, d.driverVersion%1000/10, d.Name, oldest/1000, oldest%1000/10)
	}
	return image, nil
}

// Usable says why Open would refuse the card, if it would.
func (d *Device) Usable() error {
	_, err := d.image()
	return err
}

// Description names the card and its fast paths.
func (d *Device) Description() string {
	arithmetic := "F32 only"
	if d.TensorCores() {
		arithmetic = "BF16 tensor cores"
	}
	return fmt.Sprintf("%s, compute capability %d.%d, %s", d.Name, d.Major, d.Minor, arithmetic)
}
