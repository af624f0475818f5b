package opencl

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/backends/internal/kernelcache"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/shaders"
)

func (d *driver) Compile(kernel *shaders.Kernel) (uintptr, error) {
	handle, err := d.compile(kernel.Name, shaders.OpenCLSource(kernel))
	if err != nil {
		return 0, err
	}
	// A kernel with many registers builds, and may yet get fewer threads than the device allows others.
	most := ggml.Reinterpret[int](info(d.GetKernelWorkGroupInfo, handle, d.device.handle, kernelGroupSize))
	if len(most) == 1 && most[0] < kernel.Threads {
		return 0, fmt.Errorf("the driver allows it %d threads in a group, and it needs %d; use Vulkan or the CPU", most[0], kernel.Threads)
	}
	return handle, nil
}

func (d *driver) compile(name, source string) (uintptr, error) {
	options := "-cl-std=CL1.2 -w"
	if d.largeBuffers {
		options += " " + largeBufferOption
	}
	entry := kernelcache.For("opencl", d.device.Name, d.device.text(deviceVersion), d.device.text(driverVersion), options, source)
	program, err := d.fromBinary(entry.Load(), options)
	if err != nil {
		program, err = d.fromSource(source, options)
		if err != nil {
			return 0, err
		}
		d.store(program, entry)
	}
	kernel, err := create(d.CreateKernel, program, uintptr(unsafe.Pointer(dynlib.CString(name))))
	if err == nil {
		d.lock.Lock()
		d.kernels = append(d.kernels, kernel)
		d.lock.Unlock()
	}
	return kernel, errors.Join(err, call(d.ReleaseProgram, program)) // the kernel keeps it alive
}

func (d *driver) fromSource(source, options string) (uintptr, error) {
	text := dynlib.CString(source)
	program, err := create(d.CreateProgramWithSource, d.context, 1, uintptr(unsafe.Pointer(&text)), 0)
	if err != nil {
		return 0, err
	}
	return program, d.build(program, options)
}

func (d *driver) fromBinary(binary []byte, options string) (uintptr, error) {
	if binary == nil {
		return 0, errors.New("not cached")
	}
	size, data := len(binary), &binary[0]
	program, err := create(d.CreateProgramWithBinary, d.context, 1, uintptr(unsafe.Pointer(&d.device.handle)),
		uintptr(unsafe.Pointer(&size)), uintptr(unsafe.Pointer(&data)), 0)
	if err != nil {
		return 0, err
	}
	return program, d.build(program, options)
}

// build releases the program if it fails.
func (d *driver) build(program uintptr, options string) error {
	err := call(d.BuildProgram, program, 1, uintptr(unsafe.Pointer(&d.device.handle)), uintptr(unsafe.Pointer(dynlib.CString(options))), 0, 0)
	if err == nil {
		return nil
	}
	log := strings.TrimSpace(dynlib.Text(info(d.GetProgramBuildInfo, program, d.device.handle, programBuildLog)))
	return errors.Join(fmt.Errorf("%w; the driver's log:\n%s", err, log), call(d.ReleaseProgram, program))
}

func (d *driver) store(program uintptr, entry kernelcache.Entry) {
	sizes := ggml.Reinterpret[int](info(d.GetProgramInfo, program, programBinarySizes))
	if len(sizes) != 1 || sizes[0] == 0 {
		return
	}
	binary := make([]byte, sizes[0])
	data := &binary[0]
	if call(d.GetProgramInfo, program, programBinaries, unsafe.Sizeof(data), uintptr(unsafe.Pointer(&data)), 0) == nil {
		entry.Store(binary)
	}
}
