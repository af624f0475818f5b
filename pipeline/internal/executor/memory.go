package executor

import (
	"fmt"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml/compiler"
)

// What reel itself takes of the host's memory, besides a job's inputs, frames and graphs.
const (
	idleBytes    = 128 << 20 // while no stage runs
	runningBytes = 320 << 20 // with a stage's scratch buffers and the weights that it is reading
	driverBytes  = 192 << 20 // a GPU's driver and staging buffers
	// slackBytes is left free of what the system or a container has available.
	slackBytes = 64 << 20
)

// AvailableHostMemory is what the system, or the container, can still give. Tests replace it.
var AvailableHostMemory = func() (int, error) { return cpu.New().FreeMemory() }

// RoomForInputs is the bytes that reading one more input may take, beside those held already. maxRAM is 0 for no cap.
func RoomForInputs(maxRAM, held int) (int, error) {
	room, err := AvailableHostMemory()
	room -= slackBytes / 2 // a job that runs meanwhile may leave only the slack
	if maxRAM > 0 {
		room = min(room, maxRAM-idleBytes-held)
	}
	return room, err
}

// HostBudget is what a job takes of the host's memory outside its graphs, in bytes.
type HostBudget struct {
	Held      int // the inputs, as they are now
	Pending   int // their pixels that will be decoded for good, and their copies for the encoder
	Transient int // the most that preparing one image takes besides, while no stage runs
	Frames    int // of the result
}

// unusedMemory is what reel may still take on the device.
func (e *Executor) unusedMemory() (int, error) {
	free, err := e.Backend.FreeMemory()
	return free + min(e.MaxVRAM, 0), err
}

func (e *Executor) loadedMemory() (bytes int) {
	for _, g := range e.Loaded() {
		bytes += g.Memory
	}
	return bytes
}

// freeMemory is what a stage may take on the device, once the other graphs have left it.
func (e *Executor) freeMemory(job HostBudget) (int, error) {
	if e.preloading != nil {
		_, err := e.freeHostMemory(job, 0)
		return e.preloading.room, err
	}
	free, err := e.unusedMemory()
	if err != nil {
		return 0, err
	}
	loaded := e.loadedMemory()
	onHost, err := e.freeHostMemory(job, loaded)
	if e.OnCPU {
		return min(free+loaded, onHost), err
	}
	return free + loaded, err
}

// CheckHost is an error if the job itself does not fit the host's memory.
func (e *Executor) CheckHost(job *Job, stage string) error {
	_, err := e.freeMemory(job.Host)
	return e.Explain(job, stage, err)
}

// freeHostMemory is what the job leaves for graphs, or an error if the job itself does not fit.
func (e *Executor) freeHostMemory(job HostBudget, loaded int) (int, error) {
	available, err := AvailableHostMemory()
	if err != nil {
		return 0, err
	}
	if e.OnCPU {
		available += loaded
	}
	// The system has counted what reel holds already.
	free, err := roomBeside(available, slackBytes+job.Pending+job.Frames, slackBytes+job.Pending+job.Transient)
	if err != nil || e.MaxRAM == 0 {
		return free, err
	}
	// A cap has not. On the CPU, the inputs have the room that a driver would take.
	taken := job.Held + job.Pending
	if !e.OnCPU {
		taken += driverBytes
	}
	capped, err := roomBeside(e.MaxRAM, runningBytes+max(taken, driverBytes)+job.Frames, idleBytes+taken+job.Transient)
	return min(free, capped), err
}

// roomBeside is what a limit leaves while a stage runs. The job's need while it prepares an image must fit too.
func roomBeside(limit, running, preparing int) (int, error) {
	if need := max(running, preparing); need > limit {
		return 0, fmt.Errorf("in the host's memory %w", &compiler.MemoryError{Need: need, Free: limit})
	}
	return limit - running, nil
}
