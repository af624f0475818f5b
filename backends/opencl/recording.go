package opencl

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

const (
	bufferParameters = shaders.MaxAddresses // of every kernel; see shaders/opencl/prelude.h
	// argsInList fit the 64 KiB of constant memory that every device has, with room for the compiler's own.
	argsInList = 48 << 10 / int(unsafe.Sizeof(shaders.Args{}))
)

// recording keeps each launch's Args in a constant buffer, so that a launch only sets handles.
type recording struct {
	driver  *driver
	lists   []uintptr
	batches [][]launch
}

type launch struct {
	kernel       *shaders.Kernel
	handle       uintptr
	list         int
	position     int32
	buffers      [bufferParameters]uintptr
	total, group int // threads
}

func (d *driver) Record(batches [][]gpu.Launch) (gpu.Recording, error) {
	r := &recording{driver: d, batches: make([][]launch, len(batches))}
	var all []shaders.Args
	for i, batch := range batches {
		for _, l := range batch {
			r.batches[i] = append(r.batches[i], launch{
				kernel: l.Kernel, handle: l.Handle, list: len(all) / argsInList, position: int32(len(all) % argsInList),
				buffers: d.renumber(&l.Args), total: int(l.Args.Groups) * l.Kernel.Threads, group: l.Kernel.Threads,
			})
			all = append(all, l.Args)
		}
	}
	for part := range slices.Chunk(all, argsInList) {
		size := uintptr(len(part)) * unsafe.Sizeof(part[0])
		list, err := create(d.CreateBuffer, d.context, memReadOnly|memCopyFromHost, size, uintptr(unsafe.Pointer(&part[0])))
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
		r.lists = append(r.lists, list)
	}
	return r, nil
}

// renumber makes the addresses count the kernel's own buffer parameters, which it returns. Unused ones are null.
func (d *driver) renumber(args *shaders.Args) (buffers [bufferParameters]uintptr) {
	used := buffers[:0]
	for _, address := range args.Addresses() {
		if *address == 0 {
			continue
		}
		handle, offset := d.locate(*address)
		if !slices.Contains(used, handle) {
			used = append(used, handle)
		}
		*address = shaders.Address(slices.Index(used, handle))<<32 | shaders.Address(offset)
	}
	return buffers
}

func (r *recording) Run(batch int) (err error) {
	for i := 0; i < len(r.batches[batch]) && err == nil; i++ {
		l := &r.batches[batch][i]
		err = r.enqueue(l)
		if err != nil {
			err = fmt.Errorf("launching the kernel %s: %w", l.kernel.Name, err)
		}
	}
	return errors.Join(err, call(r.driver.Finish, r.driver.queue))
}

func (r *recording) enqueue(l *launch) error {
	d := r.driver
	err := errors.Join(
		call(d.SetKernelArg, l.handle, 0, unsafe.Sizeof(r.lists[0]), uintptr(unsafe.Pointer(&r.lists[l.list]))),
		call(d.SetKernelArg, l.handle, 1, unsafe.Sizeof(l.position), uintptr(unsafe.Pointer(&l.position))))
	for i := 0; i < len(l.buffers) && err == nil; i++ {
		err = call(d.SetKernelArg, l.handle, uintptr(2+i), unsafe.Sizeof(l.buffers[i]), uintptr(unsafe.Pointer(&l.buffers[i])))
	}
	if err != nil {
		return err
	}
	return call(d.EnqueueNDRangeKernel, d.queue, l.handle, 1, 0, uintptr(unsafe.Pointer(&l.total)), uintptr(unsafe.Pointer(&l.group)), 0, 0, 0)
}

func (r *recording) Close() (err error) {
	for _, list := range r.lists {
		err = errors.Join(err, call(r.driver.ReleaseMemObject, list))
	}
	return err
}
