package opencl

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/ggml/compiler"
)

// api is the part of OpenCL that reel calls. All of it but the last function is in version 1.2.
type api struct {
	GetPlatformIDs, GetPlatformInfo, GetDeviceIDs, GetDeviceInfo                   dynlib.Func
	CreateContext, ReleaseContext, CreateCommandQueue, ReleaseCommandQueue         dynlib.Func
	CreateBuffer, ReleaseMemObject, EnqueueMigrateMemObjects                       dynlib.Func
	EnqueueMapBuffer, EnqueueUnmapMemObject, EnqueueWriteBuffer, EnqueueReadBuffer dynlib.Func
	CreateProgramWithSource, CreateProgramWithBinary, BuildProgram, ReleaseProgram dynlib.Func
	GetProgramInfo, GetProgramBuildInfo, GetKernelWorkGroupInfo                    dynlib.Func
	CreateKernel, ReleaseKernel, SetKernelArg, EnqueueNDRangeKernel, Finish        dynlib.Func

	CreateBufferWithProperties dynlib.Func `optional:"true"`
}

func libraryNames(system string) []string {
	switch system {
	case "windows":
		return []string{"OpenCL.dll"}
	case "darwin":
		return []string{"/System/Library/Frameworks/OpenCL.framework/OpenCL"}
	case "android": // which has no loader: the vendor's library is the driver
		return []string{
			"libOpenCL.so", "/vendor/lib64/libOpenCL.so", "/system/vendor/lib64/libOpenCL.so", "/system/lib64/libOpenCL.so",
			"/vendor/lib64/egl/libGLES_mali.so", "/system/vendor/lib64/egl/libGLES_mali.so",
		}
	}
	return []string{"libOpenCL.so.1", "libOpenCL.so"}
}

// Devices lists the devices of all platforms, discrete ones first, or says why there are none.
func Devices() ([]*Device, error) { return devicesOf(libraryNames(runtime.GOOS)...) }

func openAPI(names ...string) (*api, error) {
	library, err := dynlib.Open(names...)
	if err != nil {
		return nil, fmt.Errorf("no OpenCL library: %w", err)
	}
	cl := &api{}
	return cl, dynlib.Bind(cl, "cl", library.Lookup)
}

func statusError(f dynlib.Func, status int32) error {
	switch status {
	case 0:
		return nil
	case errorNoDeviceMemory, errorNoHostMemory, errorBufferSize:
		return fmt.Errorf("%s: %w (OpenCL error %d)", f.Name, compiler.ErrOutOfMemory, status)
	case errorNoResources:
		return fmt.Errorf("%s: the device ran out of resources, or its driver reset it (OpenCL error %d)", f.Name, status)
	}
	return fmt.Errorf("%s: OpenCL error %d", f.Name, status)
}

//go:uintptrescapes
func call(f dynlib.Func, args ...uintptr) error { return statusError(f, int32(f.Call(args...))) }

// create calls a function that returns an object, and its status through a last argument.
//
//go:uintptrescapes
func create(f dynlib.Func, args ...uintptr) (uintptr, error) {
	status := new(int32)
	var pinned runtime.Pinner
	pinned.Pin(status)
	defer pinned.Unpin()
	object := f.Call(append(args, uintptr(unsafe.Pointer(status)))...)
	return object, statusError(f, *status)
}

// info calls one of the functions that end with a size, a buffer and the size needed. A failure gives nothing.
func info(f dynlib.Func, args ...uintptr) []byte {
	size := new(uintptr)
	var pinned runtime.Pinner
	defer pinned.Unpin()
	pinned.Pin(size)
	if call(f, append(args, 0, 0, uintptr(unsafe.Pointer(size)))...) != nil || *size == 0 {
		return nil
	}
	data := make([]byte, *size)
	pinned.Pin(&data[0])
	if call(f, append(args, *size, uintptr(unsafe.Pointer(&data[0])), 0)...) != nil {
		return nil
	}
	return data
}

// handles calls one of the functions that end with a capacity, an array and a count.
func handles(f dynlib.Func, args ...uintptr) []uintptr {
	found := new(struct {
		handles [64]uintptr
		count   uint32
	})
	var pinned runtime.Pinner
	pinned.Pin(found)
	defer pinned.Unpin()
	args = append(args, uintptr(len(found.handles)), uintptr(unsafe.Pointer(&found.handles)), uintptr(unsafe.Pointer(&found.count)))
	if call(f, args...) != nil {
		return nil // which is how OpenCL says that there are none
	}
	return found.handles[:min(int(found.count), len(found.handles))]
}
