package vulkan

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
)

// driver is a gpu.Driver on a logical device.
type driver struct {
	*api
	device            *Device
	set               kernelSet
	handle            uintptr
	compute, transfer *queue // the same, unless copies can run beside the kernels
	setLayout, layout uintptr
	stagers           gpu.Pool[stager]
	// hung is set when the device did not answer. What it may still be using is then left alone.
	hung atomic.Bool

	lock        sync.Mutex
	buffers     []buffer     // from Alloc, by address
	allocated   [16]int      // bytes, by heap
	allocations atomic.Int64 // staging buffers included
	pipelines   []uintptr
	freed       chan struct{} // closed when the buffer of the last Free is gone, and with it all earlier ones
	mayFree     chan struct{} // lets one large buffer go
}

type queue struct {
	sync.Mutex
	handle        uintptr
	family, index uint32
}

// Open opens the device.
func (d *Device) Open() (gpu.Driver, error) {
	if d.problem != nil {
		return nil, d.problem
	}
	return d.open(d.kernelSets()[d.set])
}

func (d *Device) open(set kernelSet) (gpu.Driver, error) {
	dr := &driver{api: d.vk, device: d, set: set, stagers: gpu.NewPool[stager](gpu.Transfers()), mayFree: make(chan struct{})}
	dr.compute, dr.transfer = d.chooseQueues()
	if err := dr.createDevice(); err != nil {
		return nil, err
	}
	if err := dr.createLayouts(); err != nil {
		return nil, errors.Join(err, dr.Close())
	}
	return dr, nil
}

// chooseQueues keeps off a Radeon's graphics queue, where long batches would make the desktop stutter. Copies go to an
// engine of their own. RADV hides that, and they then take a second compute queue, so that weights stream meanwhile.
func (d *Device) chooseQueues() (compute, transfer *queue) {
	family, apart := d.family(queueCompute, 0), d.family(queueCompute, queueGraphics)
	avoidsGraphics := d.properties.vendor == vendorAMD && apart >= 0
	if avoidsGraphics {
		family = apart
	}
	compute = &queue{family: uint32(family)}
	copies := d.family(queueTransfer, queueGraphics|queueCompute)
	switch {
	case copies >= 0:
		return compute, &queue{family: uint32(copies)}
	case avoidsGraphics && d.families()[family].count > 1:
		return compute, &queue{family: uint32(family), index: 1}
	}
	return compute, compute
}

func (d *driver) queues() []*queue { return slices.Compact([]*queue{d.compute, d.transfer}) }

func (d *driver) createDevice() error {
	extensions := slices.Clone(d.set.extensions)
	for _, name := range []string{"VK_KHR_portability_subset", budgetExtension} {
		if d.device.has(name) {
			extensions = append(extensions, name)
		}
	}
	var queues []deviceQueueCreateInfo
	for _, q := range d.queues() {
		if q.index > 0 { // a family has one entry
			queues[0].count++
			continue
		}
		queues = append(queues, deviceQueueCreateInfo{header: header{kind: kindQueue}, family: q.family, count: 1, priorities: &[]float32{1, 1}[0]})
	}
	info := &deviceCreateInfo{header: header{kind: kindDevice}, queueCount: uint32(len(queues)), queues: &queues[0], extensions: cStrings(extensions)}
	info.chain(&newWords(featuresDeviceAddress, 1).header, &newWords(featuresStorage16, 1).header)
	for _, features := range d.set.features {
		info.chain(&features.header)
	}
	if err := call(d.CreateDevice, d.device.handle, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&d.handle))); err != nil {
		return err
	}
	for _, q := range d.queues() {
		d.GetDeviceQueue.Call(d.handle, uintptr(q.family), uintptr(q.index), uintptr(unsafe.Pointer(&q.handle)))
	}
	return nil
}

// create calls one of the many functions that make an object from a structure.
func (d *driver) create(f dynlib.Func, info *header) (object uintptr, err error) {
	if err := call(f, d.handle, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&object))); err != nil {
		return 0, err
	}
	return object, nil
}

// destroy accepts an object that was never made.
func (d *driver) destroy(f dynlib.Func, object uintptr) {
	if !d.hung.Load() {
		f.Call(d.handle, object, 0)
	}
}

// createLayouts describes what every kernel binds: its arguments, somewhere in a uniform buffer.
func (d *driver) createLayouts() (err error) {
	binding := &descriptorSetLayoutBinding{kind: dynamicUniformKind, count: 1, stages: stageCompute}
	set := &descriptorSetLayoutCreateInfo{header: header{kind: kindSetLayout}, count: 1, bindings: binding}
	d.setLayout, err = d.create(d.CreateDescriptorSetLayout, &set.header)
	if err == nil {
		layout := &pipelineLayoutCreateInfo{header: header{kind: kindPipelineLayout}, setCount: 1, setLayouts: &d.setLayout}
		d.layout, err = d.create(d.CreatePipelineLayout, &layout.header)
	}
	return err
}

func (d *driver) Traits() gpu.Traits {
	traits := d.device.Kind.Traits(d.device.sms)
	traits.MaxBuffer = d.device.MaxBuffer
	traits.Unified = d.device.Kind == gpu.Integrated
	traits.FreesLater = true
	traits.Concurrent = true
	traits.KernelSet = d.set.KernelSet
	traits.MaxHoistBytes = 16 << 30 // allocating takes over 20 ms a GiB, so a whole model in 16 bits costs more than it saves in a job
	// Only the largest cards have SMs to spare for it. Kernels that search for maxima could not share their scratch space.
	traits.SideStream = d.set.Name == "coopmat2"
	return traits
}

func (d *driver) Close() error {
	d.awaitFreeing()
	d.stagers.Drain(func(s *stager) { s.close(d) })
	for _, pipeline := range d.pipelines {
		d.destroy(d.DestroyPipeline, pipeline)
	}
	d.destroy(d.DestroyPipelineLayout, d.layout)
	d.destroy(d.DestroyDescriptorSetLayout, d.setLayout)
	if !d.hung.Load() {
		d.DestroyDevice.Call(d.handle, 0)
	}
	return nil
}
