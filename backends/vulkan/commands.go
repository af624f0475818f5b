package vulkan

import (
	"errors"
	"slices"
	"time"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

// fenceTimeout is hundreds of times what a batch should take.
const fenceTimeout = 5 * time.Minute

// commands is command buffers for one queue, of which one runs at a time.
type commands struct {
	queue       *queue
	pool, fence uintptr
	buffers     []uintptr
	computes    bool // they are batches of kernels, and not copies
}

// newCommands returns what it has made, for closing, also with an error.
func (d *driver) newCommands(q *queue, count int) (c commands, err error) {
	c = commands{queue: q, buffers: make([]uintptr, max(count, 1))}
	c.pool, err = d.create(d.CreateCommandPool, &newWords(kindCommandPool, 0, q.family).header)
	if err == nil {
		c.fence, err = d.create(d.CreateFence, &newWords(kindFence).header)
	}
	if err == nil {
		info := &commandBufferAllocateInfo{header: header{kind: kindCommandBuffers}, pool: c.pool, count: uint32(len(c.buffers))}
		err = call(d.AllocateCommandBuffers, d.handle, uintptr(unsafe.Pointer(info)), uintptr(unsafe.Pointer(&c.buffers[0])))
	}
	return c, err
}

func (c *commands) close(d *driver) {
	d.destroy(d.DestroyFence, c.fence)
	d.destroy(d.DestroyCommandPool, c.pool)
}

func (c *commands) record(d *driver, i int, write func(commands uintptr)) error {
	if err := call(d.BeginCommandBuffer, c.buffers[i], uintptr(unsafe.Pointer(newWords(kindBegin)))); err != nil {
		return err
	}
	write(c.buffers[i])
	return call(d.EndCommandBuffer, c.buffers[i])
}

// run waits on a fence, which also makes what was written available to every later submission, on any queue.
func (c *commands) run(d *driver, i int) error {
	if d.hung.Load() {
		return errTimeout
	}
	info := &submitInfo{header: header{kind: kindSubmit}, count: 1, commands: &c.buffers[i]}
	c.queue.Lock()
	err := call(d.QueueSubmit, c.queue.handle, 1, uintptr(unsafe.Pointer(info)), c.fence)
	c.queue.Unlock()
	if c.computes {
		select {
		case d.mayFree <- struct{}{}:
		default:
		}
	}
	if err == nil {
		err = call(d.WaitForFences, d.handle, 1, uintptr(unsafe.Pointer(&c.fence)), 1, uintptr(fenceTimeout))
	}
	if errors.Is(err, errTimeout) {
		d.hung.Store(true)
	}
	if err != nil {
		return err
	}
	return call(d.ResetFences, d.handle, 1, uintptr(unsafe.Pointer(&c.fence)))
}

func (d *driver) barrier(commands, fromStage, toStage uintptr, fromAccess, toAccess uint32) {
	d.CmdPipelineBarrier.Call(commands, fromStage, toStage, 0, 1, uintptr(unsafe.Pointer(newWords(kindBarrier, fromAccess, toAccess))), 0, 0, 0, 0)
}

// argsPitch is a multiple of 256, the coarsest alignment that a device may ask of uniforms.
const argsPitch = (int(unsafe.Sizeof(shaders.Args{})) + 255) / 256 * 256

// recording is a command buffer for each batch, and one uniform buffer with the arguments of all launches.
type recording struct {
	commands
	driver   *driver
	args     shaders.Address
	setsPool uintptr
}

func (d *driver) Record(batches [][]gpu.Launch) (gpu.Recording, error) {
	r := &recording{driver: d}
	waves := make([][][]gpu.Launch, len(batches))
	for i, batch := range batches {
		waves[i] = inWaves(batch)
	}
	err := r.uploadArgs(slices.Concat(slices.Concat(waves...)...))
	var set uintptr
	if err == nil {
		set, err = r.bindArgs()
	}
	if err == nil {
		r.commands, err = d.newCommands(d.compute, len(batches))
		r.computes = true
	}
	offset := new(uint32)
	for i := 0; i < len(batches) && err == nil; i++ {
		err = r.record(d, i, func(commands uintptr) {
			for _, wave := range waves[i] {
				d.barrier(commands, pipelineCompute, pipelineCompute, accessShader, accessShader)
				for j := range wave {
					d.dispatch(commands, &wave[j], &set, offset)
					*offset += uint32(argsPitch)
				}
			}
		})
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// inWaves groups the launches that need no barrier between them: at most one of each stream, as early as it can run.
// That of the side stream goes first, or it would wait for all groups of the other to start.
func inWaves(batch []gpu.Launch) (waves [][]gpu.Launch) {
	waveOf := make([]int, len(batch))
	next := map[bool]int{} // the first wave that is open to each stream
	for i, launch := range batch {
		wave := next[launch.Side]
		if launch.After != nil {
			wave = max(wave, waveOf[*launch.After]+1)
		}
		if wave == len(waves) {
			waves = append(waves, nil)
		}
		at := len(waves[wave])
		if launch.Side {
			at = 0
		}
		waves[wave] = slices.Insert(waves[wave], at, launch)
		waveOf[i], next[launch.Side] = wave, wave+1
	}
	return waves
}

// dispatch records a launch whose arguments lie at an offset in the buffer of a descriptor set.
func (d *driver) dispatch(commands uintptr, launch *gpu.Launch, set *uintptr, offset *uint32) {
	d.CmdBindPipeline.Call(commands, bindPointCompute, launch.Handle)
	d.CmdBindDescriptorSets.Call(commands, bindPointCompute, d.layout, 0, 1, uintptr(unsafe.Pointer(set)), 1, uintptr(unsafe.Pointer(offset)))
	groups, limit := uintptr(launch.Args.Groups), uintptr(d.device.properties.groupCount[0])
	rows := (groups + limit - 1) / limit
	d.CmdDispatch.Call(commands, (groups+rows-1)/rows, rows, 1)
}

func (r *recording) uploadArgs(launches []gpu.Launch) (err error) {
	r.args, err = r.driver.Alloc(max(len(launches), 1) * argsPitch)
	if err != nil {
		return err
	}
	to := r.args
	for part := range slices.Chunk(launches, gpu.StagingBytes/argsPitch) {
		err := r.driver.Upload(to, len(part)*argsPitch, func(staging []byte) {
			for i := range part {
				copy(staging[i*argsPitch:], part[i].Args.Bytes())
			}
		})
		if err != nil {
			return err
		}
		to += shaders.Address(len(part) * argsPitch)
	}
	return nil
}

func (r *recording) bindArgs() (set uintptr, err error) {
	d := r.driver
	pool := &descriptorPoolCreateInfo{header: header{kind: kindDescriptorPool}, maxSets: 1, sizeCount: 1, sizes: &[2]uint32{dynamicUniformKind, 1}}
	r.setsPool, err = d.create(d.CreateDescriptorPool, &pool.header)
	if err != nil {
		return 0, err
	}
	info := &descriptorSetAllocateInfo{header{kind: kindDescriptorSet}, r.setsPool, 1, &d.setLayout}
	if err := call(d.AllocateDescriptorSets, d.handle, uintptr(unsafe.Pointer(info)), uintptr(unsafe.Pointer(&set))); err != nil {
		return 0, err
	}
	buffer, _ := d.locate(r.args)
	write := &writeDescriptorSet{
		header: header{kind: kindWriteSet}, set: set, count: 1, kind: dynamicUniformKind,
		buffer: &descriptorBufferInfo{buffer: buffer, length: uint64(argsPitch)},
	}
	d.UpdateDescriptorSets.Call(d.handle, 1, uintptr(unsafe.Pointer(write)), 0, 0)
	return set, nil
}

func (r *recording) Run(batch int) error { return r.run(r.driver, batch) }

func (r *recording) Close() error {
	r.close(r.driver)
	r.driver.destroy(r.driver.DestroyDescriptorPool, r.setsPool)
	if r.args == 0 {
		return nil
	}
	return r.driver.Free(r.args)
}
