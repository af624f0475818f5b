package opencl

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// driver is a gpu.Driver. It has one queue, because OpenCL leaves it undefined what happens when two change one
// buffer. An Address is a buffer's number above 32 bits of offset.
type driver struct {
	*api
	device         *Device
	context, queue uintptr
	largeBuffers   bool
	stagers        gpu.Pool[stager]

	lock      sync.Mutex
	buffers   map[shaders.Address]buffer // by number
	last      shaders.Address
	allocated int
	kernels   []uintptr
}

type buffer struct {
	handle uintptr
	size   int
}

// Open opens the device. If largeBuffers asks for Adreno's, notice is told whether they are on.
func (d *Device) Open(largeBuffers bool, notice func(string)) (gpu.Driver, error) {
	if err := d.Usable(); err != nil {
		return nil, err
	}
	dr := &driver{api: d.cl, device: d, stagers: gpu.NewPool[stager](gpu.Transfers()), buffers: map[shaders.Address]buffer{}}
	switch reason := d.noLargeBuffers(); {
	case largeBuffers && reason == "":
		dr.largeBuffers = true
		notice("large buffers are on for " + d.Name)
	case largeBuffers:
		notice(fmt.Sprintf("large buffers stay off for %s: %s", d.Name, reason))
	}
	properties := &[3]uintptr{contextPlatform, d.platform, 0}
	var err error
	dr.context, err = create(dr.CreateContext, uintptr(unsafe.Pointer(properties)), 1, uintptr(unsafe.Pointer(&d.handle)), 0, 0)
	if err != nil {
		return nil, err
	}
	dr.queue, err = create(dr.CreateCommandQueue, dr.context, d.handle, 0)
	if err != nil {
		return nil, errors.Join(err, call(dr.ReleaseContext, dr.context))
	}
	return dr, nil
}

func (d *driver) Traits() gpu.Traits {
	traits := d.device.Kind.Traits(d.device.sms())
	traits.MaxBuffer = d.device.MaxBuffer
	traits.Unified = d.device.Kind == gpu.Integrated
	if d.largeBuffers {
		traits.MaxBuffer = gpu.Largest32BitBuffer
	}
	return traits
}

// FreeMemory cannot know what other programs take, since OpenCL does not say, and leaves them a sixteenth. For an
// integrated GPU the host can tell, unless it is AMD's, whose memory may be hidden from the host.
func (d *driver) FreeMemory() (int, error) {
	free := d.device.Memory/16*15 - d.allocated
	if d.device.Kind != gpu.Integrated || d.device.number(deviceVendor) == vendorAMD {
		return free, nil
	}
	share, err := gpu.HostShare()
	return min(free, share), err
}

// Alloc moves the buffer to the device at once. Drivers otherwise find that it does not fit in the middle of a run.
func (d *driver) Alloc(size int) (shaders.Address, error) {
	handle, err := d.newBuffer(size)
	if err != nil {
		return 0, err
	}
	err = call(d.EnqueueMigrateMemObjects, d.queue, 1, uintptr(unsafe.Pointer(&handle)), migrateContentUndefined, 0, 0, 0)
	if err == nil {
		err = call(d.Finish, d.queue)
	}
	if err != nil {
		return 0, errors.Join(fmt.Errorf("%w: %w", compiler.ErrOutOfMemory, err), call(d.ReleaseMemObject, handle))
	}
	d.lock.Lock()
	defer d.lock.Unlock()
	d.last++
	d.buffers[d.last] = buffer{handle, size}
	d.allocated += size
	return d.last << 32, nil
}

func (d *driver) locate(address shaders.Address) (handle, offset uintptr) {
	d.lock.Lock()
	defer d.lock.Unlock()
	return d.buffers[address>>32].handle, uintptr(uint32(address))
}

func (d *driver) Free(address shaders.Address) error {
	d.lock.Lock()
	defer d.lock.Unlock()
	b := d.buffers[address>>32]
	d.allocated -= b.size
	delete(d.buffers, address>>32)
	return call(d.ReleaseMemObject, b.handle)
}

// stager is a mapped buffer on the host, made on first use. Drivers pin such memory, and copy from it fastest.
type stager struct {
	buffer uintptr
	mapped unsafe.Pointer
}

func (d *driver) withStager(transfer func(staging unsafe.Pointer) error) error {
	return d.stagers.With(func(s *stager) (err error) {
		if s.buffer == 0 {
			s.buffer, err = create(d.CreateBuffer, d.context, memReadWrite|memOnHost, gpu.StagingBytes, 0)
		}
		if err == nil && s.mapped == nil {
			var address uintptr
			address, err = create(d.EnqueueMapBuffer, d.queue, s.buffer, 1, mapReadWrite, 0, gpu.StagingBytes, 0, 0, 0)
			s.mapped = dynlib.Pointer(address)
		}
		if err != nil {
			return err
		}
		return transfer(s.mapped)
	})
}

func (d *driver) Upload(to shaders.Address, size int, fill func([]byte)) error {
	return d.withStager(func(staging unsafe.Pointer) error {
		fill(unsafe.Slice((*byte)(staging), size))
		target, offset := d.locate(to)
		// A blocking write may return before it has run, but whatever reads the buffer is queued after it.
		return call(d.EnqueueWriteBuffer, d.queue, target, 1, offset, uintptr(size), uintptr(staging), 0, 0, 0)
	})
}

func (d *driver) Download(from shaders.Address, size int, drain func([]byte)) error {
	return d.withStager(func(staging unsafe.Pointer) error {
		source, offset := d.locate(from)
		err := call(d.EnqueueReadBuffer, d.queue, source, 1, offset, uintptr(size), uintptr(staging), 0, 0, 0)
		if err == nil {
			drain(unsafe.Slice((*byte)(staging), size))
		}
		return err
	})
}

func (d *driver) Close() (err error) {
	d.stagers.Drain(func(s *stager) {
		if s.mapped != nil {
			err = errors.Join(err, call(d.EnqueueUnmapMemObject, d.queue, s.buffer, uintptr(s.mapped), 0, 0, 0))
		}
		if s.buffer != 0 {
			err = errors.Join(err, call(d.ReleaseMemObject, s.buffer))
		}
	})
	for _, kernel := range d.kernels {
		err = errors.Join(err, call(d.ReleaseKernel, kernel))
	}
	return errors.Join(err, call(d.Finish, d.queue), call(d.ReleaseCommandQueue, d.queue), call(d.ReleaseContext, d.context))
}
