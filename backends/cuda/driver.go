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
	images  []*shaders.Image
	context uintptr
	streams [2]uintptr // the main stream and the side stream
	stagers gpu.Pool[stager]

	lock        sync.Mutex
	modules     []uintptr
	startsEarly map[uintptr]bool // by function; see startEarly
}

// stager is pinned memory with a stream of its own, both made on first use.
type stager struct {
	stream uintptr
	pinned *byte
}

// Open opens the card.
func (d *Device) Open() (gpu.Driver, error) {
	if err := d.Usable(); err != nil {
		return nil, err
	}
	dr := &driver{api: d.cu, device: d, images: d.images(), stagers: gpu.NewPool[stager](gpu.Transfers()), startsEarly: map[uintptr]bool{}}
	if err := dr.call(dr.DevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&dr.context)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	err := dr.current(func() error {
		return errors.Join(dr.newStream(&dr.streams[0]), dr.newStream(&dr.streams[1]))
	})
	if err != nil {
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

// newStream gives all the same priority. At a lower one, a side kernel would start only as a norm ends, and then hold up the
// persistent kernel after that.
func (d *driver) newStream(stream *uintptr) error {
	return d.call(d.StreamCreate, uintptr(unsafe.Pointer(stream)), streamNonBlocking)
}

func (d *driver) Traits() gpu.Traits {
	traits := gpu.Discrete.Traits(d.device.sms)
	traits.KernelSet = d.device.KernelSets()[d.device.set]
	traits.Concurrent = true
	traits.Unified = d.device.integrated
	if d.onHopperKernels() {
		traits.SideStream = true
		traits.MatrixFactor = 16
	}
	return traits
}

func (d *driver) FreeMemory() (free int, err error) {
	if d.device.integrated { // the driver would count the page cache, which holds the model files, as taken
		free, err = gpu.HostShare()
		return min(free, d.device.Memory), err
	}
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

func (d *driver) withStager(transfer func(*stager) error) error {
	return d.stagers.With(func(s *stager) error {
		return d.current(func() (err error) {
			if s.stream == 0 {
				err = d.newStream(&s.stream)
			}
			if err == nil && s.pinned == nil {
				err = d.call(d.MemHostAlloc, uintptr(unsafe.Pointer(&s.pinned)), gpu.StagingBytes, 0)
			}
			if err != nil {
				return err
			}
			return transfer(s)
		})
	})
}

func (d *driver) Upload(to shaders.Address, size int, fill func([]byte)) error {
	return d.withStager(func(s *stager) error {
		fill(unsafe.Slice(s.pinned, size))
		if err := d.call(d.MemcpyHtoDAsync, uintptr(to), uintptr(unsafe.Pointer(s.pinned)), uintptr(size), s.stream); err != nil {
			return err
		}
		return d.call(d.StreamSynchronize, s.stream)
	})
}

func (d *driver) Download(from shaders.Address, size int, drain func([]byte)) error {
	return d.withStager(func(s *stager) error {
		err := d.call(d.MemcpyDtoHAsync, uintptr(unsafe.Pointer(s.pinned)), uintptr(from), uintptr(size), s.stream)
		if err == nil {
			err = d.call(d.StreamSynchronize, s.stream)
		}
		if err == nil {
			drain(unsafe.Slice(s.pinned, size))
		}
		return err
	})
}

func (d *driver) Close() error {
	err := d.current(func() (err error) {
		release := func(f dynlib.Func, handle uintptr) {
			if handle != 0 {
				err = errors.Join(err, d.call(f, handle))
			}
		}
		d.stagers.Drain(func(s *stager) {
			release(d.StreamDestroy, s.stream)
			release(d.MemFreeHost, uintptr(unsafe.Pointer(s.pinned)))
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
