package pipeline

import (
	"fmt"
	"image"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/input"
)

// What reel itself takes of the host's memory, besides a job's inputs, frames and graphs.
const (
	idleBytes    = 128 << 20 // while no stage runs
	runningBytes = 320 << 20 // with a stage's scratch buffers and the weights that it is reading
	driverBytes  = 192 << 20 // a GPU's driver and staging buffers
	// slackBytes is left free of what the system or a container has available.
	slackBytes = 64 << 20
)

// availableHostMemory is what the system, or the container, can still give. Tests replace it.
var availableHostMemory = func() (int, error) { return cpu.New().FreeMemory() }

// hostBudget is what a job takes of the host's memory outside its graphs, in bytes.
type hostBudget struct {
	held      int // the inputs, as they are now
	pending   int // their pixels that will be decoded for good, and their copies for the encoder
	transient int // the most that preparing one image takes besides, while no stage runs
	frames    int // of the result
}

func (p *Pipeline) hostBudget(j *job) hostBudget {
	c := p.contents(&j.Request)
	use := hostBudget{frames: 4 * c.Width * c.Height * c.Frames, held: j.Audio.bytes()}
	if j.Continue != nil {
		use.held += j.Continue.Sound.bytes()
	}
	images := j.pictures()
	use.pending = len(images) * c.Width * c.Height * 3 * 4 // in F32
	if j.Mask != nil {
		images = append(images, j.Mask)
	}
	for _, m := range images {
		m, _ = input.Unwrap(m)
		footprint := media.FootprintOf(m)
		use.held += footprint.Held
		if j.Mask != nil { // inpainting reads both images pixel by pixel
			use.pending += footprint.Decoded
			footprint.Peak -= footprint.Decoded
		}
		use.transient = max(use.transient, footprint.Peak)
	}
	if j.ImageCRF != nil && *j.ImageCRF != 0 {
		for _, k := range j.keyframes() {
			use.transient = max(use.transient, h264Bytes(k.Image))
		}
	}
	return use
}

// An image of more pixels than a 13-megapixel photo is shrunk to those of 4K video before its H.264 pass.
const maxH264Pixels, shrunkH264Pixels = 4160 * 3120, 3840 * 2160

// shrunkForH264 bounds the time and memory of the H.264 pass.
func shrunkForH264(m image.Image, crf int) image.Image {
	if crf == 0 || m.Bounds().Dx()*m.Bounds().Dy() <= maxH264Pixels {
		return m
	}
	return media.Shrink(m, shrunkH264Pixels)
}

// h264Bytes bounds the memory of an image's H.264 pass.
func h264Bytes(m image.Image) int {
	const pixelBytes = 28 // measured: ffmpeg with x264 takes 16, and the frame is in reel up to three times
	m, _ = input.Unwrap(m)
	pixels := m.Bounds().Dx() * m.Bounds().Dy()
	if pixels > maxH264Pixels {
		pixels = shrunkH264Pixels
	}
	return max(pixelBytes*pixels, media.FootprintOf(m).Peak+4*pixels)
}

// unusedMemory is what reel may still take on the device.
func (p *Pipeline) unusedMemory() (int, error) {
	free, err := p.backend.FreeMemory()
	return free + int(min(p.config.MaxVRAM, 0)), err
}

// freeMemory is what a stage may take on the device, once the others have left it.
func (p *Pipeline) freeMemory(j *job) (int, error) {
	free, err := p.unusedMemory()
	if err != nil {
		return 0, err
	}
	available, err := availableHostMemory()
	if err != nil {
		return 0, err
	}
	onCPU := p.device.Memory == 0
	for _, g := range p.loadedGraphs() {
		free += g.memory
		if onCPU {
			available += g.memory
		}
	}
	// The system has counted what reel holds already. A cap has not.
	use := p.hostBudget(j)
	running, preparing := slackBytes+use.pending+use.frames, slackBytes+use.pending+use.transient
	if need := max(running, preparing); need > available {
		return 0, hostMemoryError(need, available)
	}
	left := available - running
	if maxRAM := int(p.config.MaxRAM); maxRAM > 0 {
		taken := use.held + use.pending
		if !onCPU {
			taken += driverBytes
		}
		// On the CPU, the inputs have the room that a driver would take.
		running, preparing = runningBytes+max(taken, driverBytes)+use.frames, idleBytes+taken+use.transient
		if need := max(running, preparing); need > maxRAM {
			return 0, hostMemoryError(need, maxRAM)
		}
		left = min(left, maxRAM-running)
	}
	if onCPU {
		free = min(free, left)
	}
	return free, nil
}

func hostMemoryError(need, free int) error {
	return fmt.Errorf("in the host's memory %w", &compiler.MemoryError{Need: need, Free: free})
}
