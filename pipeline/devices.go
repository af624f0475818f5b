package pipeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/reel/reel/backends"
	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
)

// Device is a CPU or a GPU.
type Device struct {
	Name        string // for Config.Backend
	Description string
	Driver      string // its name and version; "" for the CPU
	Memory      int64  // in bytes; 0 for the CPU
	MaxBuffer   int64  // the largest allocation in bytes, or 0 for no limit; larger tensors span several
	// Kernels is what is known of them. It is nil for a back end without any device, and for a CPU that was never timed.
	Kernels *Kernels
	// Err says why the device cannot be used. A back end without any device is listed by its own name, with an Err.
	Err error
}

// Kernels is a device's kernel sets, and what the self-check on its first use has found.
type Kernels struct {
	Sets   []KernelSet       // best first
	Chosen string            // the name of the set in use; "" before the first use
	Int8   bool              // PrecisionAuto uses that set's int8 matmuls
	Faults map[string]string // what is wrong with each kernel that reel avoids on the device
}

// KernelSet is one way to use a device's hardware.
type KernelSet struct {
	Name string // for Config.Kernels
	// Operations a second, or 0 if not measured: of matmuls in F32, at the set's own precision and in int8, and of attention.
	F32, MatMul, Int8, Attention float64
}

func publicDevice(d backends.Device) Device {
	return Device{
		Name: d.Name, Description: d.Description, Driver: d.Identity.Driver, Memory: int64(d.Memory), MaxBuffer: int64(d.MaxBuffer),
		Kernels: publicKernels(d), Err: d.Err,
	}
}

func publicKernels(d backends.Device) *Kernels {
	verdict := d.Verdict
	if speed := verdict.Speed; d.Sets == nil && speed.Measured() {
		return &Kernels{Sets: []KernelSet{{d.Name, speed.F32, speed.MatMul, speed.Int8, speed.Attention}}, Chosen: d.Name}
	}
	if d.Sets == nil || (d.Err != nil && len(verdict.Faults) == 0) {
		return nil
	}
	kernels := &Kernels{Chosen: d.SetName(), Faults: map[string]string{}}
	for _, set := range d.Sets() {
		speed := verdict.Timings[set.Name]
		kernels.Sets = append(kernels.Sets, KernelSet{set.Name, speed.F32, speed.MatMul, speed.Int8, speed.Attention})
		if set.Name == kernels.Chosen {
			kernels.Int8 = verdict.Apply(gpu.Traits{KernelSet: set}).PrefersInt8
		}
	}
	for _, f := range verdict.Faults {
		kernels.Faults[f.Kernel] = f.Problem
	}
	return kernels
}

// Devices lists the devices in the order in which "auto" tries them, by the speeds that have been measured so far.
func Devices() (devices []Device) {
	for _, device := range backends.Devices() {
		devices = append(devices, publicDevice(device))
	}
	return devices
}

// openBackend completes the options from the config.
func openBackend(ctx context.Context, config Config, options backends.Options) (compiler.Backend, Device, error) {
	switch {
	case config.MaxRAM < 0:
		return nil, Device{}, fault.Errorf(ErrRequest, "the cap on the host's memory is negative")
	case config.MaxBuffer != 0 && config.MaxBuffer < 1<<20:
		return nil, Device{}, fault.Errorf(ErrRequest, "the limit on a buffer is %d bytes; use 1 MiB or more", config.MaxBuffer)
	}
	options.Limits = gpu.Limits{MaxBuffer: int(config.MaxBuffer), MaxMemory: int(max(config.MaxVRAM, 0))}
	options.Kernels = config.Kernels
	options.LargeBuffers = config.OpenCLLargeBuffer
	options.Notice = config.Notice
	if options.Notice == nil {
		options.Notice = func(string) {}
	}
	backend, device, err := backends.Open(ctx, config.Backend, options)
	switch {
	case err == nil:
		return backend, publicDevice(device), nil
	case ctx.Err() != nil:
		return nil, Device{}, ctx.Err()
	}
	return nil, Device{}, fault.Errorf(ErrDevice, "%w", err)
}

// CheckOptions adjusts Check.
type CheckOptions struct {
	// Quick leaves out the cases of real size, which take gigabytes, and minutes on a CPU.
	Quick bool
	// Report, if set, is told of each case.
	Report func(CheckResult)
}

// CheckResult is the outcome of one case of Check.
type CheckResult struct {
	Device  Device
	Name    string
	Skipped bool  // the device has too little memory for it, or too small buffers
	Err     error // nil if it passed or was skipped
}

// Check repeats the self-check of a first use, and then compares every op and stored type on the device that config
// names with a plain implementation. It returns an ErrDevice if any differs, or if the self-check finds a faulty kernel.
func Check(ctx context.Context, config Config, options CheckOptions) (err error) {
	if err := ended(ctx); err != nil {
		return err
	}
	report := options.Report
	if report == nil {
		report = func(CheckResult) {}
	}
	var faulty string // the first device with a faulty kernel
	reportFaults := func(device Device) {
		if device.Kernels == nil {
			return
		}
		for _, kernel := range slices.Sorted(maps.Keys(device.Kernels.Faults)) {
			faulty = cmp.Or(faulty, device.Name)
			report(CheckResult{Device: device, Name: "the kernel " + kernel, Err: errors.New(device.Kernels.Faults[kernel])})
		}
	}
	reportFailed := func(d backends.Device) { reportFaults(publicDevice(d)) }
	backend, device, err := openBackend(ctx, config, backends.Options{CheckAgain: true, Failed: reportFailed})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, backend.Close()) }()
	reportFaults(device)
	failed := 0
	for result := range conformance.Results(ctx, backend, !options.Quick) {
		if result.Err != nil {
			failed++
		}
		report(CheckResult{device, result.Name, result.Skipped, result.Err})
	}
	switch {
	case failed > 0:
		return fault.Errorf(ErrDevice, "%s failed %d cases, so its results cannot be trusted; update its driver or use another back end",
			device.Name, failed)
	case faulty != "" && ctx.Err() == nil:
		return fault.Errorf(ErrDevice, "%s has faulty kernels, which jobs do without; update its driver", faulty)
	}
	return ctx.Err()
}
