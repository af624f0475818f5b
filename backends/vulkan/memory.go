package vulkan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// buffer has a memory allocation of its own.
type buffer struct {
	handle, memory uintptr
	address        shaders.Address
	size, heap     int
}

// onHost stands for a heap: whichever the host can map best.
const onHost = -1

var errNoMemoryType = errors.New("the driver offers no suitable type of memory")

// memoryType picks a type of a heap among those allowed. Of equal types the specification lists the faster first.
func (d *driver) memoryType(allowed uint32, heap int) (uint32, error) {
	best, bestScore := 0, 0
	for i, t := range d.device.memory.types[:d.device.memory.typeCount] {
		score := 0
		switch {
		case allowed>>i&1 == 0 || !ordinary(t.flags):
		case heap == onHost && t.flags&memoryHostCoherent == memoryHostCoherent:
			score = 2 + int(t.flags&memoryHostCached) - int(t.flags&memoryDeviceLocal)
		case heap == int(t.heap):
			score = 1 + int(t.flags&memoryDeviceLocal)
		}
		if score > bestScore {
			best, bestScore = i, score
		}
	}
	if bestScore == 0 {
		return 0, errNoMemoryType
	}
	return uint32(best), nil
}

// allocate keeps to the driver's limit on their number, past which it need not fail cleanly.
func (d *driver) allocate(info *memoryAllocateInfo) (memory uintptr, err error) {
	limit := int64(d.device.properties.allocations)
	if d.allocations.Add(1) > limit {
		err = fmt.Errorf("%w: the driver allows only %d allocations, so do not limit their size as much", compiler.ErrOutOfMemory, limit)
	} else {
		memory, err = d.create(d.AllocateMemory, &info.header)
	}
	if err != nil {
		d.allocations.Add(-1)
	}
	return memory, err
}

func (d *driver) newBuffer(size, heap int) (b buffer, err error) {
	d.awaitFreeing()
	b.size, b.heap = size, heap
	info := &bufferCreateInfo{header: header{kind: kindBuffer}, size: uint64(size), usage: usageTransfer}
	allocation := &memoryAllocateInfo{header: header{kind: kindAllocation}}
	if heap != onHost {
		info.usage |= usageKernels | usageAddress
		allocation.chain(&newWords(kindAllocationFlags, allocateDeviceAddress).header)
	}
	if heap != onHost && d.transfer.family != d.compute.family {
		info.concurrent, info.familyCount, info.families = sharingConcurrent, 2, &[]uint32{d.compute.family, d.transfer.family}[0]
	}
	b.handle, err = d.create(d.CreateBuffer, &info.header)
	if err != nil {
		return buffer{}, err
	}
	var needs memoryRequirements
	d.GetBufferMemoryRequirements.Call(d.handle, b.handle, uintptr(unsafe.Pointer(&needs)))
	allocation.size = needs.size
	allocation.memoryType, err = d.memoryType(needs.types, heap)
	if err == nil {
		b.memory, err = d.allocate(allocation)
	}
	if err == nil {
		err = call(d.BindBufferMemory, d.handle, b.handle, b.memory, 0)
	}
	if err != nil {
		d.release(b)
		return buffer{}, err
	}
	return b, nil
}

// newKernelBuffer takes the first heap that gives one.
func (d *driver) newKernelBuffer(size int) (b buffer, err error) {
	for _, heap := range d.heapsFor(size) {
		b, err = d.newBuffer(size, heap)
		if !errors.Is(err, compiler.ErrOutOfMemory) && !errors.Is(err, errNoMemoryType) {
			break
		}
	}
	return b, err
}

func (d *driver) release(b buffer) {
	d.destroy(d.DestroyBuffer, b.handle)
	if b.memory != 0 {
		d.destroy(d.functions.FreeMemory, b.memory)
		d.allocations.Add(-1)
	}
}

func (d *driver) Alloc(size int) (shaders.Address, error) {
	b, err := d.newKernelBuffer(size)
	if err != nil {
		return 0, err
	}
	info := &bufferDeviceAddressInfo{header{kind: kindBufferAddress}, b.handle}
	b.address = shaders.Address(d.GetBufferDeviceAddress.Call(d.handle, uintptr(unsafe.Pointer(info))))
	d.lock.Lock()
	defer d.lock.Unlock()
	d.buffers = slices.Insert(d.buffers, d.position(b.address)+1, b)
	d.allocated[b.heap] += size
	return b.address, nil
}

// position is that of the last buffer that starts at or before the address.
func (d *driver) position(address shaders.Address) int {
	at, _ := slices.BinarySearchFunc(d.buffers, address+1, func(b buffer, a shaders.Address) int { return cmp.Compare(b.address, a) })
	return at - 1
}

func (d *driver) locate(address shaders.Address) (handle uintptr, offset uint64) {
	d.lock.Lock()
	defer d.lock.Unlock()
	b := d.buffers[d.position(address)]
	return b.handle, uint64(address - b.address)
}

const (
	slowToFree = 256 << 20              // bytes
	idleTime   = 250 * time.Millisecond // longer than a batch
)

// Free returns before the driver is done, which takes it about 20 ms a GiB. Submissions wait meanwhile, so a large buffer
// goes just after a batch has been submitted, unless the device is idle or the memory is needed.
func (d *driver) Free(address shaders.Address) error {
	d.lock.Lock()
	defer d.lock.Unlock()
	at := d.position(address)
	b := d.buffers[at]
	d.allocated[b.heap] -= b.size
	d.buffers = slices.Delete(d.buffers, at, at+1)

	earlier, done := d.freed, make(chan struct{})
	d.freed = done
	go func() {
		defer close(done)
		if earlier != nil {
			<-earlier
		}
		if b.size >= slowToFree {
			select {
			case <-d.mayFree:
			case <-time.After(idleTime):
			}
		}
		d.release(b)
	}()
	return nil
}

// awaitFreeing comes before whatever needs, or counts, the memory that has been freed.
func (d *driver) awaitFreeing() {
	d.lock.Lock()
	freed := d.freed
	d.lock.Unlock()
	for freed != nil {
		select {
		case <-freed:
			return
		case d.mayFree <- struct{}{}:
		}
	}
}

// stager is mapped staging memory with a command buffer of its own, both made on first use.
type stager struct {
	commands
	staging buffer
	mapped  *byte
}

func (s *stager) open(d *driver) (err error) {
	s.commands, err = d.newCommands(d.transfer, 1)
	if err == nil {
		s.staging, err = d.newBuffer(gpu.StagingBytes, onHost)
	}
	if err == nil {
		err = call(d.MapMemory, d.handle, s.staging.memory, 0, gpu.StagingBytes, 0, uintptr(unsafe.Pointer(&s.mapped)))
	}
	if err != nil {
		s.close(d)
	}
	return err
}

func (s *stager) close(d *driver) {
	s.commands.close(d)
	d.release(s.staging)
	*s = stager{}
}

func (d *driver) withStager(transfer func(*stager) error) error {
	return d.stagers.With(func(s *stager) error {
		if s.mapped == nil {
			if err := s.open(d); err != nil {
				return err
			}
		}
		return transfer(s)
	})
}

func (s *stager) copy(d *driver, from, to uintptr, region *bufferCopy) error {
	err := call(d.ResetCommandPool, d.handle, s.pool, 0)
	if err == nil {
		err = s.record(d, 0, func(commands uintptr) {
			d.CmdCopyBuffer.Call(commands, from, to, 1, uintptr(unsafe.Pointer(region)))
			d.barrier(commands, pipelineTransfer, pipelineHost, accessTransferWrite, accessHostRead)
		})
	}
	if err != nil {
		return err
	}
	return s.run(d, 0)
}

func (d *driver) Upload(to shaders.Address, size int, fill func([]byte)) error {
	return d.withStager(func(s *stager) error {
		fill(unsafe.Slice(s.mapped, size))
		target, offset := d.locate(to)
		return s.copy(d, s.staging.handle, target, &bufferCopy{to: offset, size: uint64(size)})
	})
}

func (d *driver) Download(from shaders.Address, size int, drain func([]byte)) error {
	return d.withStager(func(s *stager) error {
		source, offset := d.locate(from)
		err := s.copy(d, source, s.staging.handle, &bufferCopy{from: offset, size: uint64(size)})
		if err == nil {
			drain(unsafe.Slice(s.mapped, size))
		}
		return err
	})
}
