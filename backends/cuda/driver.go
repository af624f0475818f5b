package cuda

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/shaders"
)

// driver is a gpu.Driver on a card's primary context.
type driver struct {
	*api
	device  *Device
	image   *shaders.Image
	context uintptr
	streams [2]uintptr // the main lane and the side lane
	lanes   gpu.Pool[lane]

	lock    sync.Mutex
	modules []uintptr
}

// lane is pinned memory with a stream of its own, both made on first use.
type lane struct {
	stream uintptr
	pinned *byte
}

// Open takes the card into use.
func (d *Device) Open() (gpu.Driver, error) {
	image, err := d.image()
	if err != nil {
		return nil, err
	}
	dr := &driver{api: d.cu, device: d, image: image, lanes: gpu.NewPool[lane](gpu.Transfers())}
	if err := dr.call(dr.DevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&dr.context)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	if err := dr.current(func() error { return errors.Join(dr.newStream(&dr.streams[0], -1), dr.newStream(&dr.streams[1], 0)) }); err != nil {
		return nil, errors.Join(err, dr.Close())
	}
	return dr, nil
}

// current runs work with the card's context, which CUDA keeps for each thread.
func (d *driver) current(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.call(d.CtxSetCurrent, d.context); err != nil {
		return err
	}
	return work()
}

// newStream takes a priority, of which the lower number goes first.
func (d *driver) newStream(stream *uintptr, priority int32) error {
	return d.call(d.StreamCreateWithPriority, uintptr(unsafe.Pointer(stream)), streamNonBlocking, uintptr(priority))
}

func (d *driver) Traits() gpu.Traits {
	traits := gpu.Discrete.Traits(d.device.processors)
	switch {
	case d.image == shaders.CUDA90:
		traits.Matrix, traits.SideStream, traits.BatchWork = shaders.Hopper, true, 4*traits.BatchWork
	case d.device.TensorCores():
		traits.Matrix = shaders.TensorCores
	}
	return traits
}

func (d *driver) FreeMemory() (free int, err error) {
	var total int
	err = d.current(func() error {
		return d.call(d.MemGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	})
	return free, err
}

func (d *driver) Alloc(size int) (address shaders.Address, err error) {
	err = d.current(func() error { return d.call(d.MemAlloc, uintptr(unsafe.Pointer(&address)), uintptr(size)) })
	return address, err
}

func (d *driver) Free(address shaders.Address) error {
	return d.current(func() error { return d.call(d.MemFree, uintptr(address)) })
}

func (d *driver) onLane(transfer func(*lane) error) error {
	return d.lanes.With(func(l *lane) error {
		return d.current(func() (err error) {
			if l.stream == 0 {
				err = d.newStream(&l.stream, 0)
			}
			if err == nil && l.pinned == nil {
				err = d.call(d.MemHostAlloc, uintptr(unsafe.Pointer(&l.pinned)), gpu.StagingBytes, 0)
			}
			if err != nil {
				return err
			}
			return transfer(l)
		})
	})
}

func (d *driver) Upload(to shaders.Address, size int, fill func([]byte)) error {
	return d.onLane(func(l *lane) error {
		fill(unsafe.Slice(l.pinned, size))
		if err := d.call(d.MemcpyHtoDAsync, uintptr(to), uintptr(unsafe.Pointer(l.pinned)), uintptr(size), l.stream); err != nil {
			return err
		}
		return d.call(d.StreamSynchronize, l.stream)
	})
}

func (d *driver) Download(from shaders.Address, size int, drain func([]byte)) error {
	return d.onLane(func(l *lane) error {
		err := d.call(d.MemcpyDtoHAsync, uintptr(unsafe.Pointer(l.pinned)), uintptr(from), uintptr(size), l.stream)
		if err == nil {
			err = d.call(d.StreamSynchronize, l.stream)
		}
		if err == nil {
			drain(unsafe.Slice(l.pinned, size))
		}
		return err
	})
}

// Compile makes a kernel a module of its own, so that a job pays only for those it uses.
func (d *driver) Compile(kernel *shaders.Kernel) (function uintptr, err error) {
	code, err := d.image.Code(kernel)
	if err != nil {
		return 0, err
	}
	err = d.current(func() error {
		var module uintptr
		if err := d.call(d.ModuleLoadData, uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&code[0]))); err != nil {
			return err
		}
		d.lock.Lock()
		d.modules = append(d.modules, module)
		d.lock.Unlock()
		err := d.call(d.ModuleGetFunction, uintptr(unsafe.Pointer(&function)), module, uintptr(unsafe.Pointer(dynlib.CString(kernel.Name))))
		if err == nil && kernel.SharedBytes > 0 {
			err = d.call(d.FuncSetAttribute, function, funcMaxDynamicSharedSizeBytes, uintptr(kernel.SharedBytes))
		}
		return err
	})
	return function, err
}

func (d *driver) Close() error {
	err := d.current(func() (err error) {
		release := func(f dynlib.Func, handle uintptr) {
			if handle != 0 {
				err = errors.Join(err, d.call(f, handle))
			}
		}
		d.lanes.Drain(func(l *lane) {
			release(d.StreamDestroy, l.stream)
			release(d.MemFreeHost, uintptr(unsafe.Pointer(l.pinned)))
		})
		for _, module := range d.modules {
			release(d.ModuleUnload, module)
		}
		for _, stream := range d.streams {
			release(d.StreamDestroy, stream)
		}
		return err
	})
	return errors.Join(err, d.call(d.DevicePrimaryCtxRelease, uintptr(d.device.handle)))
}
