package pipeline

import (
	"fmt"

	"github.com/reel/reel/ggml"
)

// hostBytes bounds what a job holds outside the device: reel itself with its staging buffers, and the frames.
func (p *Pipeline) hostBytes(j *job) int {
	c := p.contents(&j.Request)
	return 512<<20 + 4*c.Width*c.Height*c.Frames
}

// unusedMemory is what reel may still take on the device.
func (p *Pipeline) unusedMemory() (int, error) {
	free, err := p.backend.FreeMemory()
	return free + int(min(p.config.MaxVRAM, 0)), err
}

// freeMemory is what a stage may take on the device, once the others have left it.
func (p *Pipeline) freeMemory(j *job) (int, error) {
	free, err := p.unusedMemory()
	for _, g := range p.loadedGraphs() {
		free += g.memory
	}
	maxRAM := int(p.config.MaxRAM)
	if maxRAM == 0 || err != nil {
		return free, err
	}
	left := maxRAM - p.hostBytes(j)
	if left < 0 {
		return 0, fmt.Errorf("in the host's memory %w", &ggml.MemoryError{Need: p.hostBytes(j), Free: maxRAM})
	}
	if p.device.Memory == 0 { // the processor
		free = min(free, left)
	}
	return free, nil
}
