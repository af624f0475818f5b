package cuda

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/ggml/compiler"
)

// api is the part of the CUDA driver API that reel calls.
type api struct {
	Init, DriverGetVersion, GetErrorString                       dynlib.Func
	DeviceGetCount, DeviceGet, DeviceGetName, DeviceGetAttribute dynlib.Func
	DevicePrimaryCtxRetain, CtxSetCurrent                        dynlib.Func
	ModuleLoadData, ModuleGetFunction, ModuleUnload              dynlib.Func
	FuncSetAttribute, LaunchKernel                               dynlib.Func
	StreamCreate, StreamSynchronize, StreamWaitEvent             dynlib.Func
	EventCreate, EventRecord, MemHostAlloc, MemFreeHost          dynlib.Func

	DeviceTotalMem          dynlib.Func `c:"cuDeviceTotalMem_v2"`
	DevicePrimaryCtxRelease dynlib.Func `c:"cuDevicePrimaryCtxRelease_v2"`
	StreamDestroy           dynlib.Func `c:"cuStreamDestroy_v2"`
	EventDestroy            dynlib.Func `c:"cuEventDestroy_v2"`
	MemGetInfo              dynlib.Func `c:"cuMemGetInfo_v2"`
	MemAlloc                dynlib.Func `c:"cuMemAlloc_v2"`
	MemFree                 dynlib.Func `c:"cuMemFree_v2"`
	MemcpyHtoDAsync         dynlib.Func `c:"cuMemcpyHtoDAsync_v2"`
	MemcpyDtoHAsync         dynlib.Func `c:"cuMemcpyDtoHAsync_v2"`

	LaunchKernelEx, TensorMapEncodeTiled dynlib.Func `optional:"true"` // every driver that Hopper accepts has them
}

func libraryName() string {
	if runtime.GOOS == "windows" {
		return "nvcuda.dll"
	}
	return "libcuda.so.1"
}

func openAPI(name string) (*api, error) {
	library, err := dynlib.Open(name)
	if err != nil {
		return nil, fmt.Errorf("no NVIDIA driver: %w", err)
	}
	cu := &api{}
	if err := dynlib.Bind(cu, "cu", library.Lookup); err != nil {
		return nil, err
	}
	return cu, cu.call(cu.Init, 0)
}

//go:uintptrescapes
func (cu *api) call(f dynlib.Func, args ...uintptr) error {
	status := int32(f.Call(args...))
	switch status {
	case 0:
		return nil
	case errorOutOfMemory:
		return compiler.ErrOutOfMemory
	}
	var text *byte
	cu.GetErrorString.Call(uintptr(status), uintptr(unsafe.Pointer(&text)))
	return fmt.Errorf("%s: %s (CUDA error %d)", f.Name, dynlib.TextAt(text), status)
}
