package pipeline

import (
	"context"
	"errors"

	"github.com/reel/reel/backends"
	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/internal/fault"
)

// Device is a CPU or a GPU.
type Device struct {
	Name        string // for Config.Backend
	Description string
	Memory      int64 // in bytes; 0 for the CPU
	MaxBuffer   int64 // the largest allocation in bytes, or 0 for no limit; larger tensors span several
	// Err says why the device cannot be used. A back end without any device is listed by its own name, with an Err.
	Err error
}

func publicDevice(d backends.Device) Device {
	return Device{Name: d.Name, Description: d.Description, Memory: int64(d.Memory), MaxBuffer: int64(d.MaxBuffer), Err: d.Err}
}

// Devices lists the devices in the order in which "auto" tries them.
func Devices() (devices []Device) {
	for device := range backends.Devices("") {
		devices = append(devices, publicDevice(device))
	}
	return devices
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

// Check compares every op and stored type on the device that config names with a plain implementation.
// It returns an ErrDevice if any differs.
func Check(ctx context.Context, config Config, options CheckOptions) (err error) {
	if err := ended(ctx); err != nil {
		return err
	}
	backend, device, err := openBackend(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, backend.Close()) }()
	failed := 0
	for result := range conformance.Results(ctx, backend, !options.Quick) {
		if result.Err != nil {
			failed++
		}
		if options.Report != nil {
			options.Report(CheckResult{device, result.Name, result.Skipped, result.Err})
		}
	}
	if failed > 0 {
		return fault.Errorf(ErrDevice, "%s failed %d cases, so its results cannot be trusted; update its driver or use another back end",
			device.Name, failed)
	}
	return ctx.Err()
}
