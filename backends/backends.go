// Package backends finds the devices of all back ends, and picks one by name.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package backends

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/backends/cuda"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/opencl"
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

	kind gpu.Kind
	sets func() []gpu.KernelSet // best first; nil for the CPU
	open func(set int, options Options) (compiler.Backend, error)
}

// Options are a user's settings for whichever device is opened.
type Options struct {
	gpu.Limits
	Kernels      string // the name of one of the device's kernel sets; "" and "auto" take the best
	LargeBuffers bool   // Adreno's, on OpenCL
	Notice       func(string)
}

// largeBufferVariable is ggml's. As there, any value turns it on.
const largeBufferVariable = "GGML_OPENCL_ADRENO_USE_LARGE_BUFFER"

type api struct {
	name    string
	devices func() ([]Device, error)
}

// apis lists the back ends, fastest first.
var apis = []api{{"cuda", cudaDevices}, {"vulkan", vulkanDevices}, {"opencl", openCLDevices}, {"cpu", cpuDevices}}

func onDriver(open func(int, Options) (gpu.Driver, error)) func(int, Options) (compiler.Backend, error) {
	return func(set int, options Options) (compiler.Backend, error) {
		driver, err := open(set, options)
		if err != nil {
			return nil, err
		}
		return gpu.New(driver, options.Limits), nil
	}
}

func cudaDevices() (devices []Device, err error) {
	cards, err := cuda.Devices()
	for i, card := range cards {
		devices = append(devices, Device{
			Name: fmt.Sprint("cuda", i), Description: card.Description(), Memory: card.Memory, Err: card.Usable(),
			sets: card.KernelSets, open: onDriver(func(set int, _ Options) (gpu.Driver, error) { return card.Using(set).Open() }),
		})
	}
	return devices, err
}

func vulkanDevices() (devices []Device, err error) {
	found, err := vulkan.Devices()
	for i, d := range found {
		devices = append(devices, Device{
			Name: fmt.Sprint("vulkan", i), Description: d.Description(), Memory: d.Memory, MaxBuffer: d.MaxBuffer, Err: d.Usable(),
			kind: d.Kind, sets: d.KernelSets, open: onDriver(func(set int, _ Options) (gpu.Driver, error) { return d.Using(set).Open() }),
		})
	}
	return devices, err
}

func openCLDevices() (devices []Device, err error) {
	found, err := opencl.Devices()
	for i, d := range found {
		devices = append(devices, Device{
			Name: fmt.Sprint("opencl", i), Description: d.Description(), Memory: d.Memory, MaxBuffer: d.MaxBuffer, Err: d.Usable(),
			kind: d.Kind, sets: func() []gpu.KernelSet { return []gpu.KernelSet{gpu.PortableSet} },
			open: onDriver(func(_ int, o Options) (gpu.Driver, error) { return d.Open(o.LargeBuffers, o.Notice) }),
		})
	}
	return devices, err
}

func cpuDevices() ([]Device, error) {
	backend := cpu.New()
	return []Device{{
		Name:        "cpu",
		Description: fmt.Sprintf("%s, %d threads, %s kernels", runtime.GOARCH, runtime.GOMAXPROCS(0), backend.Kernels()),
		open:        func(_ int, o Options) (compiler.Backend, error) { return backend.Capped(o.MaxMemory), nil },
	}}, nil
}

// Devices lists the devices of one back end, or of all for "", in the order in which auto tries them. Software
// drivers come last, after the CPU, so that auto never gets to them. A driver is loaded only when the list
// gets to it.
func Devices(name string) iter.Seq[Device] { return devicesOf(apis, name) }

func devicesOf(apis []api, name string) iter.Seq[Device] {
	return func(yield func(Device) bool) {
		var software []Device
		for _, a := range apis {
			if name != "" && name != a.name {
				continue
			}
			devices, err := a.devices()
			if err == nil && len(devices) == 0 {
				err = errors.New("no driver reports a device")
			}
			if err != nil {
				devices = []Device{{Name: a.name, Err: err}}
			}
			for _, device := range devices {
				if device.kind == gpu.Software {
					software = append(software, device)
				} else if !yield(device) {
					return
				}
			}
		}
		slices.Values(software)(yield)
	}
}

// onHost is a software driver. It reports all of the host's memory as its own, whatever is free.
type onHost struct{ compiler.Backend }

func (b onHost) FreeMemory() (int, error) {
	reported, err := b.Backend.FreeMemory()
	available, hostErr := cpu.New().FreeMemory()
	return min(reported, available), errors.Join(err, hostErr)
}

// setNamed finds one of the device's kernel sets.
func (d Device) setNamed(name string) (int, error) {
	name = strings.ToLower(strings.TrimSpace(name))
	if name == "" || name == "auto" {
		return 0, nil
	}
	if d.sets == nil {
		return 0, fmt.Errorf("the kernels %q are for a GPU, and the device is %s", name, d.Name)
	}
	var names []string
	for i, set := range d.sets() {
		if set.Name == name {
			return i, nil
		}
		names = append(names, set.Name)
	}
	return 0, fmt.Errorf("%s has no kernels named %q; use one of %s", d.Name, name, strings.Join(names, ", "))
}

var deviceName = regexp.MustCompile(`^([a-z]+):?(\d*)$`)

// Open opens a device by its name, the first that works of a back end, or for "auto" and "" the first of all.
// It gives notice of each device that is present but had to be left for another.
func Open(name string, options Options) (compiler.Backend, Device, error) {
	api, number := "", ""
	name = strings.ToLower(strings.TrimSpace(name))
	if name != "" && name != "auto" {
		api = name
		if match := deviceName.FindStringSubmatch(name); match != nil {
			api, number = match[1], match[2]
		}
	}
	if _, set := os.LookupEnv(largeBufferVariable); set {
		options.LargeBuffers = true
	}
	var failed []Device
	for device := range Devices(api) {
		if number != "" && device.Name != api+number && device.open != nil {
			continue
		}
		var backend compiler.Backend
		if device.Err == nil {
			set, err := device.setNamed(options.Kernels)
			if err != nil {
				return nil, Device{}, err
			}
			backend, device.Err = device.open(set, options)
		}
		if device.Err != nil {
			failed = append(failed, device)
			continue
		}
		if device.kind == gpu.Software {
			backend = onHost{backend}
		}
		for _, other := range failed {
			if other.open != nil {
				options.Notice(fmt.Sprintf("%s cannot be used: %v", other.Name, other.Err))
			}
		}
		if options.LargeBuffers && !strings.HasPrefix(device.Name, "opencl") {
			options.Notice(fmt.Sprintf("large buffers are for OpenCL on an Adreno, and change nothing on %s", device.Name))
		}
		return backend, device, nil
	}
	if len(failed) > 0 {
		return nil, Device{}, fmt.Errorf("%s cannot be used: %w", failed[0].Name, failed[0].Err)
	}
	return nil, Device{}, fmt.Errorf("there is no device named %q", name)
}
