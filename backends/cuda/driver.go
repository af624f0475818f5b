package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/shaders"
)

// driver is a gpu.Driver on a card's primary context.
type driver struct {
	*api
	device    *Device
	image     *shaders.Image
	context   uintptr
	stream    uintptr
	modules   []uintptr
	functions map[*shaders.Kernel]uintptr
	lanes     chan *lane
}

// lane is pinned memory with a stream of its own, both made on first use.
type lane struct {
	stream uintptr
	pinned *byte
}

// Open makes the card a back end.
func (d *Device) Open() (ggml.Backend, error) {
	image, err := d.image()
	if err != nil {
		return nil, err
	}
	dr := &driver{
		api: d.cu, device: d, image: image, functions: map[*shaders.Kernel]uintptr{},
		lanes: make(chan *lane, min(runtime.GOMAXPROCS(0), 12)),
	}
	for range cap(dr.lanes) {
		dr.lanes <- &lane{}
	}
	if err := dr.call(dr.DevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&dr.context)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	if err := dr.current(func() error { return dr.newStream(&dr.stream) }); err != nil {
		return nil, errors.Join(err, dr.Close())
	}
	return gpu.Backend{Driver: dr}, nil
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

func (d *driver) newStream(stream *uintptr) error {
	return d.call(d.StreamCreate, uintptr(unsafe.Pointer(stream)), streamNonBlocking)
}

func (d *driver) Traits() gpu.Traits {
	traits := gpu.Traits{Processors: d.device.processors, Transfers: cap(d.lanes), BatchWork: 2e10 * float64(d.device.processors)}
	if d.device.TensorCores() {
		traits.BatchWork *= 8
		traits.Matrix = &gpu.MatrixKernels{
			Type: ggml.BF16, MatMul: shaders.TensorMatMul, Conv: shaders.TensorConv, Attention: shaders.TensorAttention,
		}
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
	l := <-d.lanes
	defer func() { d.lanes <- l }()
	return d.current(func() (err error) {
		if l.stream == 0 {
			err = d.newStream(&l.stream)
		}
		if err == nil && l.pinned == nil {
			err = d.call(d.MemHostAlloc, uintptr(unsafe.Pointer(&l.pinned)), gpu.StagingBytes, 0)
		}
		if err != nil {
			return err
		}
		return transfer(l)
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

// load makes a kernel a module of its own, so that a job pays only for those it uses.
func (d *driver) load(kernel *shaders.Kernel) error {
	code, err := d.image.Code(kernel)
	if err != nil {
		return err
	}
	var module, function uintptr
	if err := d.call(d.ModuleLoadData, uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&code[0]))); err != nil {
		return err
	}
	d.modules = append(d.modules, module)
	err = d.call(d.ModuleGetFunction, uintptr(unsafe.Pointer(&function)), module, uintptr(unsafe.Pointer(dynlib.CString(kernel.Name))))
	if err == nil && kernel.SharedBytes > 0 {
		err = d.call(d.FuncSetAttribute, function, funcMaxDynamicSharedSizeBytes, uintptr(kernel.SharedBytes))
	}
	if err == nil {
		d.functions[kernel] = function
	}
	return err
}

func (d *driver) Record(launches []gpu.Launch) (gpu.Recording, error) {
	r := &recording{driver: d, launches: launches, params: make([]*shaders.Args, len(launches))}
	return r, d.current(func() error {
		for i := range launches {
			r.params[i] = &launches[i].Args
			if kernel := launches[i].Kernel; d.functions[kernel] == 0 {
				if err := d.load(kernel); err != nil {
					return fmt.Errorf("loading the kernel %s: %w", kernel.Name, err)
				}
			}
		}
		return nil
	})
}

type recording struct {
	driver   *driver
	launches []gpu.Launch
	params   []*shaders.Args // each is a launch's list of one parameter
}

func (r *recording) Run() error {
	d := r.driver
	return d.current(func() error {
		for i, args := range r.params {
			kernel := r.launches[i].Kernel
			err := d.call(d.LaunchKernel, d.functions[kernel], uintptr(args.Groups), 1, 1, uintptr(kernel.Threads), 1, 1,
				uintptr(kernel.SharedBytes), d.stream, uintptr(unsafe.Pointer(&r.params[i])), 0)
			if err != nil {
				return fmt.Errorf("launching the kernel %s: %w", kernel.Name, err)
			}
		}
		return d.call(d.StreamSynchronize, d.stream)
	})
}

func (*recording) Close() error { return nil }

func (d *driver) Close() error {
	err := d.current(func() (err error) {
		release := func(f dynlib.Func, handle uintptr) {
			if handle != 0 {
				err = errors.Join(err, d.call(f, handle))
			}
		}
		for range cap(d.lanes) {
			l := <-d.lanes
			release(d.StreamDestroy, l.stream)
			release(d.MemFreeHost, uintptr(unsafe.Pointer(l.pinned)))
		}
		for _, module := range d.modules {
			release(d.ModuleUnload, module)
		}
		release(d.StreamDestroy, d.stream)
		return err
	})
	return errors.Join(err, d.call(d.DevicePrimaryCtxRelease, uintptr(d.device.handle)))
}
