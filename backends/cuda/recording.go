package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

// recording launches kernel by kernel. The host stays ahead of the device, so a CUDA graph would save nothing.
type recording struct {
	driver  *driver
	batches [][]launch
	events  []uintptr
}

type launch struct {
	*gpu.Launch
	stream          uintptr
	awaits, signals uintptr // events, or 0
	early           bool    // see startEarly
	params          struct {
		args *shaders.Args
		maps *tensorMaps // for the kernels that take them
	}
}

type tensorMaps [3][128]byte

func (d *driver) Record(batches [][]gpu.Launch) (gpu.Recording, error) {
	r := &recording{driver: d, batches: make([][]launch, len(batches))}
	err := d.current(func() (err error) {
		for i := 0; i < len(batches) && err == nil; i++ {
			r.batches[i], err = r.prepare(batches[i])
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *recording) prepare(batch []gpu.Launch) (launches []launch, err error) {
	d, launches := r.driver, make([]launch, len(batch))
	for i := range batch {
		l := &launches[i]
		l.Launch = &batch[i]
		l.params.args = &batch[i].Args
		d.lock.Lock()
		l.early = d.startsEarly[l.Handle]
		d.lock.Unlock()
		l.stream = d.streams[0]
		if l.Side {
			l.stream = d.streams[1]
		}
		if l.After != nil {
			if err := d.call(d.EventCreate, uintptr(unsafe.Pointer(&l.awaits)), eventDisableTiming); err != nil {
				return nil, err
			}
			launches[*l.After].signals = l.awaits
			r.events = append(r.events, l.awaits)
		}
		if l.Kernel.Maps != nil {
			l.params.maps, err = d.encode(l.Kernel.Maps(&l.Args))
			if err != nil {
				return nil, fmt.Errorf("describing the operands of the kernel %s: %w", l.Kernel.Name, err)
			}
		}
	}
	return launches, nil
}

// encode makes the CUtensorMap of each operand, aligned as CUDA asks.
func (d *driver) encode(maps []shaders.TensorMap) (*tensorMaps, error) {
	space := new([unsafe.Sizeof(tensorMaps{}) + mapAlignment]byte)
	encoded := (*tensorMaps)(unsafe.Pointer(&space[-uintptr(unsafe.Pointer(space))%mapAlignment]))
	for i, m := range maps {
		var sizes, strides [5]uint64
		var box [5]uint32
		steps := [5]uint32{1, 1, 1, 1, 1}
		for axis, size := range m.Sizes {
			sizes[axis] = uint64(size)
			box[axis] = uint32(m.Box[axis])
			if axis > 0 {
				strides[axis-1] = uint64(m.Type.Bytes(m.Strides[axis-1]))
			}
		}
		dataType := uintptr(m.Type.Bytes(1) - 1) // CU_TENSOR_MAP_DATA_TYPE_UINT8 is 0, and UINT16 is 1
		err := d.call(d.TensorMapEncodeTiled, uintptr(unsafe.Pointer(&encoded[i])), dataType, uintptr(len(m.Sizes)), uintptr(m.Data),
			uintptr(unsafe.Pointer(&sizes)), uintptr(unsafe.Pointer(&strides)), uintptr(unsafe.Pointer(&box)), uintptr(unsafe.Pointer(&steps)),
			0, mapSwizzle128, mapPromoteTo256, 0)
		if err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

func (r *recording) Run(batch int) error {
	d := r.driver
	return d.current(func() error {
		var err error
		for i := 0; i < len(r.batches[batch]) && err == nil; i++ {
			l := &r.batches[batch][i]
			if l.awaits != 0 {
				err = d.call(d.StreamWaitEvent, l.stream, l.awaits, 0)
			}
			if err == nil {
				err = d.launch(l)
			}
			if err == nil && l.signals != 0 {
				err = d.call(d.EventRecord, l.signals, l.stream)
			}
			if err != nil {
				err = fmt.Errorf("launching the kernel %s: %w", l.Kernel.Name, err)
			}
		}
		return cmp.Or(err, d.call(d.StreamSynchronize, d.streams[0]), d.call(d.StreamSynchronize, d.streams[1]))
	})
}

// launchConfig is CUlaunchConfig.
type launchConfig struct {
	grid, block    [3]uint32
	sharedBytes    uint32
	stream         uintptr
	attributes     *[9]uint64
	attributeCount uint32
}

// startEarly is a CUlaunchAttribute that allows programmatic stream serialization; see shaders/cuda/prelude.cuh.
var startEarly = [9]uint64{launchEarly, 1}

func (d *driver) launch(l *launch) error {
	groups, threads, shared := uint32(l.Args.Groups), uint32(l.Kernel.Threads), uint32(l.Kernel.SharedBytes)
	if !l.early {
		return d.call(d.LaunchKernel, l.Handle, uintptr(groups), 1, 1, uintptr(threads), 1, 1, uintptr(shared), l.stream,
			uintptr(unsafe.Pointer(&l.params)), 0)
	}
	config := &launchConfig{[3]uint32{groups, 1, 1}, [3]uint32{threads, 1, 1}, shared, l.stream, &startEarly, 1}
	return d.call(d.LaunchKernelEx, uintptr(unsafe.Pointer(config)), l.Handle, uintptr(unsafe.Pointer(&l.params)), 0)
}

func (r *recording) Close() error {
	return r.driver.current(func() (err error) {
		for _, event := range r.events {
			err = cmp.Or(r.driver.call(r.driver.EventDestroy, event), err)
		}
		return err
	})
}
