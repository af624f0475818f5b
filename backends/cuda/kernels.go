package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/shaders"
)

// oldestDriver supports CUDA 12.0. It loads machine code from any CUDA 12, and PTX up to version 8.0.
const oldestDriver = 12000

// Usable says why Open would refuse the card, if it would.
func (d *Device) Usable() error {
	if d.capability() < 52 {
		return fmt.Errorf("%s has compute capability %d.%d and reel's CUDA kernels need 5.2; use Vulkan or the CPU",
			d.Name, d.Major, d.Minor)
	}
	if d.driverVersion < oldestDriver {
		return fmt.Errorf("the driver supports CUDA %d.%d and reel needs 12.0; update the NVIDIA driver",
			d.driverVersion/1000, d.driverVersion%1000/10)
	}
	return nil
}

// KernelSets lists the sets that the card can run, best first.
func (d *Device) KernelSets() (sets []gpu.KernelSet) {
	if d.capability() == 90 {
		sets = append(sets, gpu.KernelSet{Name: "sm90", Matrix: shaders.Hopper, Int8: shaders.HopperInt8, PrefersInt8: true})
	}
	if d.capability() >= 80 {
		sets = append(sets, gpu.KernelSet{Name: "sm80", Matrix: shaders.TensorCores, Int8: shaders.TensorCoresInt8, PrefersInt8: true})
	}
	if d.hasTensorCores() {
		sets = append(sets, gpu.KernelSet{Name: "sm75", Matrix: shaders.Turing, Int8: shaders.TuringInt8, PrefersInt8: true})
	}
	return append(sets, gpu.PortableSet)
}

// Using is the card with one of its KernelSets in place of the first.
func (d Device) Using(set int) *Device {
	d.set = set
	return &d
}

// images lists where to look for a kernel, best first: the card's machine code, and then PTX.
func (d *Device) images() (images []*shaders.Image) {
	if image := d.machineCode(); image != nil {
		images = append(images, image)
	}
	if d.capability() >= 80 {
		images = append(images, shaders.PTX80)
	}
	if d.capability() >= 75 {
		images = append(images, shaders.PTX75)
	}
	return append(images, shaders.PTX52)
}

// machineCode is the image that the card runs as it is, or nil. Such code also runs on the later cards of its major
// version, except that Tegra's are a line of their own.
func (d *Device) machineCode() *shaders.Image {
	switch d.capability() {
	case 75:
		return shaders.CUDA75
	case 80, 86:
		return shaders.CUDA80
	case 87:
		return shaders.CUDA87
	case 89:
		return shaders.CUDA89
	case 90:
		return shaders.CUDA90
	case 100, 103:
		return shaders.CUDA100
	case 120, 121:
		return shaders.CUDA120
	}
	return nil
}

// Compile loads a kernel from the first image that has it and that the driver accepts.
func (d *driver) Compile(kernel *shaders.Kernel) (function uintptr, err error) {
	var refusals []error
	for _, image := range d.images {
		if !image.Has(kernel) {
			continue
		}
		function, err = d.load(image, kernel)
		if err == nil {
			return function, nil
		}
		refusals = append(refusals, fmt.Errorf("%s: %w", image.Name, err))
	}
	if len(refusals) == 0 {
		return 0, fmt.Errorf("it is not built for compute capability %d.%d", d.device.Major, d.device.Minor)
	}
	return 0, errors.Join(refusals...)
}

// load makes a kernel a module of its own, so that a job pays only for those it uses.
func (d *driver) load(image *shaders.Image, kernel *shaders.Kernel) (function uintptr, err error) {
	code, err := image.Code(kernel)
	if err != nil {
		return 0, err
	}
	err = d.current(func() error {
		var module uintptr
		if err := d.call(d.ModuleLoadData, uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&code[0]))); err != nil {
			return err
		}
		d.lock.Lock()
		defer d.lock.Unlock()
		d.modules = append(d.modules, module)
		err := d.call(d.ModuleGetFunction, uintptr(unsafe.Pointer(&function)), module, uintptr(unsafe.Pointer(dynlib.CString(kernel.Name))))
		if err != nil {
			return err
		}
		// No other code waits for the kernel before it.
		d.startsEarly[function] = image == shaders.CUDA90 && d.onHopperKernels()
		return d.setSharedMemory(function, kernel.SharedBytes)
	})
	return function, err
}

// geForceSharedBytes is the shared memory on an SM of RTX 30, 40 and 50.
const geForceSharedBytes = 100 << 10

// setSharedMemory allows a kernel its bytes. A card with larger SMs that runs an older set is asked for no more than a
// GeForce has, so that as few groups are resident and its timings say something of those cards.
func (d *driver) setSharedMemory(function uintptr, bytes int) error {
	err := d.call(d.FuncSetAttribute, function, funcMaxDynamicSharedSizeBytes, uintptr(bytes))
	if err != nil || d.device.set == 0 || d.device.sharedBytes <= geForceSharedBytes {
		return err
	}
	percent := 100 * geForceSharedBytes / d.device.sharedBytes // the driver rounds it up to a size that the SM has
	return d.call(d.FuncSetAttribute, function, funcSharedMemoryCarveout, uintptr(percent))
}

// onHopperKernels reports whether the card was opened with the set that only Hopper has.
func (d *driver) onHopperKernels() bool { return d.device.capability() == 90 && d.device.set == 0 }
