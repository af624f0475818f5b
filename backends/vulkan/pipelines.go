package vulkan

import (
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/backends/internal/kernelcache"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/shaders"
)

func (d *driver) createFromData(f dynlib.Func, kind uint32, data []byte) (uintptr, error) {
	aligned := make([]uint32, len(data)/4+1)
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&aligned[0])), len(data)), data)
	info := &dataCreateInfo{header: header{kind: kind}, size: uintptr(len(data)), data: unsafe.Pointer(&aligned[0])}
	return d.create(f, &info.header)
}

func (d *driver) Compile(kernel *shaders.Kernel) (uintptr, error) {
	code, err := shaders.Vulkan.Code(kernel)
	if err != nil {
		return 0, err
	}
	return d.build(kernel, code)
}

// build gives each kernel a pipeline cache of its own, so that several can be built and stored at once.
func (d *driver) build(kernel *shaders.Kernel, code []byte) (pipeline uintptr, err error) {
	if d.device.Kind == gpu.Software && kernel.UsesSubgroups() {
		keepLoopsRolled(ggml.Reinterpret[uint32](code))
	}
	module, err := d.createFromData(d.CreateShaderModule, kindShaderModule, code)
	if err != nil {
		return 0, err
	}
	defer d.destroy(d.DestroyShaderModule, module)

	p := &d.device.properties
	entry := kernelcache.For("vulkan", p.vendor, p.device, p.driverVersion, p.pipelineCacheUUID, d.set.tiling.Constants(kernel), string(code))
	stored := entry.Load()
	cache, err := d.createFromData(d.CreatePipelineCache, kindPipelineCache, stored)
	if err != nil {
		return 0, err
	}
	defer d.destroy(d.DestroyPipelineCache, cache)

	info := &computePipelineCreateInfo{header: header{kind: kindPipeline}, stage: d.stage(kernel, module), layout: d.layout}
	err = call(d.CreateComputePipelines, d.handle, cache, 1, uintptr(unsafe.Pointer(info)), 0, uintptr(unsafe.Pointer(&pipeline)))
	if err != nil {
		return 0, err
	}
	if stored == nil {
		d.store(cache, entry)
	}
	d.lock.Lock()
	defer d.lock.Unlock()
	d.pipelines = append(d.pipelines, pipeline)
	return pipeline, nil
}

// keepLoopsRolled replaces SPIR-V's hints to unroll. A software driver expands every cooperative matmul, and would
// take many minutes to compile them unrolled.
func keepLoopsRolled(code []uint32) {
	const headerWords, opLoopMerge, dontUnroll = 5, 246, 2
	for at := headerWords; at < len(code); at += int(code[at] >> 16) {
		if code[at]&0xffff == opLoopMerge {
			code[at+3] = dontUnroll
		}
	}
}

func (d *driver) stage(kernel *shaders.Kernel, module uintptr) pipelineShaderStageCreateInfo {
	stage := pipelineShaderStageCreateInfo{header: header{kind: kindShaderStage}, stage: stageCompute, module: module, name: dynlib.CString("main")}
	constants := d.set.tiling.Constants(kernel)
	entries := make([]specializationMapEntry, len(constants))
	for i := range entries {
		entries[i] = specializationMapEntry{id: uint32(i), offset: uint32(4 * i), size: 4}
	}
	stage.specialization = &specializationInfo{uint32(len(entries)), &entries[0], uintptr(4 * len(constants)), &constants[0]}
	if !kernel.UsesSubgroups() {
		return stage
	}
	stage.flags = requireFullSubgroups
	least, most := d.device.subgroupSizes()
	if least < most {
		stage.chain(&newWords(kindSubgroupSize, uint32(d.set.tiling.Subgroup)).header)
	}
	return stage
}

func (d *driver) store(cache uintptr, entry kernelcache.Entry) {
	var size uintptr
	if call(d.GetPipelineCacheData, d.handle, cache, uintptr(unsafe.Pointer(&size)), 0) != nil || size == 0 {
		return
	}
	data := make([]byte, size)
	if call(d.GetPipelineCacheData, d.handle, cache, uintptr(unsafe.Pointer(&size)), uintptr(unsafe.Pointer(&data[0]))) == nil {
		entry.Store(data[:size])
	}
}
