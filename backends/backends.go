// Package backends finds the devices of all back ends, and opens the one that is named or is the fastest that works.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package backends

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/backends/cuda"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/backends/opencl"
	"github.com/reel/reel/backends/selfcheck"
	"github.com/reel/reel/backends/vulkan"
	"github.com/reel/reel/ggml/compiler"
)

// Device is something that can run a job, or the reason why a back end has none.
type Device struct {
	Name        string // what selects it: cuda0, cpu; or the back end's name, if it has no device
	Description string
	Memory      int   // bytes; 0 for the CPU
	MaxBuffer   int   // bytes; 0 for no limit
	Err         error // why it cannot be used

	Identity gpu.Identity
	// Sets lists a GPU's kernel sets, best first. It asks the driver, so only for a device that is of interest.
	Sets    func() []gpu.KernelSet
	Verdict selfcheck.Verdict // as far as it is known

	kind   gpu.Kind
	absent bool   // the back end has no driver or no device, which is not worth a notice
	key    string // changes with the device, its driver and the kernels
	known  func() (selfcheck.Verdict, error)
	check  func(context.Context, selfcheck.Options) (selfcheck.Verdict, error)
	open   func(selfcheck.Verdict, Options) (compiler.Backend, error) // nil if there is no device
}

// SetName is that of the kernel set that the device runs, or "".
func (d *Device) SetName() string {
	if d.Sets == nil || d.Verdict.Set == selfcheck.AnySet {
		return ""
	}
	return d.Sets()[d.Verdict.Set].Name
}

func (d *Device) isCPU() bool { return d.Name == "cpu" }

type api struct {
	name    string
	devices func() ([]Device, error)
}

// apis lists the back ends. For one card, an earlier one is faster if it uses the card's matrix hardware.
var apis = []api{{"cuda", cudaDevices}, {"vulkan", vulkanDevices}, {"opencl", openCLDevices}, {"cpu", cpuDevices}}

// list loads the back end's driver. It gives the devices, or one entry that says why there are none.
func (a api) list() []Device {
	devices, err := a.devices()
	if err == nil && len(devices) == 0 {
		err = errors.New("no driver reports a device")
	}
	if err != nil {
		// NVIDIA's library comes with a card. The others' loaders are installed whether or not there is a driver.
		absent := a.name != "cuda" || errors.As(err, new(dynlib.OpenError))
		return []Device{{Name: a.name, Err: err, Verdict: selfcheck.Verdict{Set: selfcheck.AnySet}, absent: absent}}
	}
	return devices
}

// onDriver completes a GPU with the way to open its driver with one of its sets.
func (d Device) onDriver(api string, open func(set int, options Options) (gpu.Driver, error)) Device {
	d.Sets = sync.OnceValue(d.Sets)
	subject := selfcheck.Device{API: api, Identity: d.Identity, Sets: d.Sets}
	subject.Open = func(set int) (gpu.Driver, error) { return open(set, Options{Notice: func(string) {}}) }
	d.Verdict.Set = selfcheck.AnySet
	d.key = subject.Key()
	d.known = subject.Known
	d.check = subject.Check
	d.open = func(verdict selfcheck.Verdict, options Options) (compiler.Backend, error) {
		driver, err := open(verdict.Set, options)
		if err != nil {
			return nil, err
		}
		backend := gpu.New(driver, options.Limits)
		backend = backend.With(verdict.Apply(backend.Traits()))
		if d.kind == gpu.Software {
			return onHost{backend}, nil
		}
		return backend, nil
	}
	return d
}

// onHost is a software driver. It reports all of the host's memory as its own, whatever is free.
type onHost struct{ compiler.Backend }

func (b onHost) FreeMemory() (int, error) {
	reported, err := b.Backend.FreeMemory()
	available, hostErr := cpu.New().FreeMemory()
	return min(reported, available), errors.Join(err, hostErr)
}

func cudaDevices() (devices []Device, err error) {
	cards, err := cuda.Devices()
	for i, card := range cards {
		device := Device{
			Name: fmt.Sprint("cuda", i), Description: card.Description(), Memory: card.Memory, Err: card.Usable(),
			Identity: card.Identity(), Sets: card.KernelSets,
		}
		open := func(set int, _ Options) (gpu.Driver, error) { return card.Using(set).Open() }
		devices = append(devices, device.onDriver("cuda", open))
	}
	return devices, err
}

func vulkanDevices() (devices []Device, err error) {
	found, err := vulkan.Devices()
	for i, d := range found {
		device := Device{
			Name: fmt.Sprint("vulkan", i), Description: d.Description(), Memory: d.Memory, MaxBuffer: d.MaxBuffer, Err: d.Usable(),
			Identity: d.Identity(), Sets: d.KernelSets, kind: d.Kind,
		}
		open := func(set int, _ Options) (gpu.Driver, error) { return d.Using(set).Open() }
		devices = append(devices, device.onDriver("vulkan", open))
	}
	return devices, err
}

func openCLDevices() (devices []Device, err error) {
	found, err := opencl.Devices()
	for i, d := range found {
		device := Device{
			Name: fmt.Sprint("opencl", i), Description: d.Description(), Memory: d.Memory, MaxBuffer: d.MaxBuffer, Err: d.Usable(),
			Identity: d.Identity(), Sets: func() []gpu.KernelSet { return []gpu.KernelSet{gpu.PortableSet} }, kind: d.Kind,
		}
		open := func(_ int, o Options) (gpu.Driver, error) { return d.Open(o.LargeBuffers, o.Notice) }
		devices = append(devices, device.onDriver("opencl", open))
	}
	return devices, err
}

func cpuDevices() ([]Device, error) {
	backend := cpu.New()
	description := fmt.Sprintf("%s, %d threads, %s kernels", runtime.GOARCH, runtime.GOMAXPROCS(0), backend.Kernels())
	subject := selfcheck.CPU{Name: description, Backend: backend}
	return []Device{{
		Name: "cpu", Description: description,
		known: func() (selfcheck.Verdict, error) { return selfcheck.Verdict{Speed: subject.Known()}, nil },
		check: func(ctx context.Context, o selfcheck.Options) (selfcheck.Verdict, error) {
			return selfcheck.Verdict{Speed: subject.Speed(ctx, o.Again)}, nil
		},
		open: func(_ selfcheck.Verdict, o Options) (compiler.Backend, error) {
			return backend.Capped(o.MaxMemory), nil
		},
	}}, nil
}
