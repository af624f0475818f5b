// Package backends finds the devices of all back ends, and picks one by name.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package backends

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"runtime"
	"strings"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/backends/cuda"
	"github.com/reel/reel/ggml"
)

// Device is something that can run a job, or the reason why a back end has none.
type Device struct {
	Name        string // what selects it: cuda0, cpu; or the back end's name, if it has no device
	Description string
	Memory      int   // bytes; 0 for the processor
	Err         error // why it cannot be used

	open func() (ggml.Backend, error)
}

// apis lists the back ends, fastest first.
var apis = []struct {
	name    string
	devices func() ([]Device, error)
}{{"cuda", cudaDevices}, {"cpu", cpuDevices}}

func cudaDevices() (devices []Device, err error) {
	cards, err := cuda.Devices()
	for i, card := range cards {
		arithmetic := "F32 only"
		if card.TensorCores() {
			arithmetic = "BF16 tensor cores"
		}
		devices = append(devices, Device{
			Name: fmt.Sprint("cuda", i), Memory: card.Memory, Err: card.Usable(), open: card.Open,
			Description: fmt.Sprintf("%s, compute capability %d.%d, %s", card.Name, card.Major, card.Minor, arithmetic),
		})
	}
	return devices, err
}

func cpuDevices() ([]Device, error) {
	backend := cpu.New()
	return []Device{{
		Name:        "cpu",
		Description: fmt.Sprintf("%s, %d threads, %s kernels", runtime.GOARCH, runtime.GOMAXPROCS(0), backend.Kernels()),
		open:        func() (ggml.Backend, error) { return backend, nil },
	}}, nil
}

// Devices lists the devices of one back end, or of all for "", in the order in which auto tries them.
// A driver is loaded only when the list gets to it.
func Devices(api string) iter.Seq[Device] {
	return func(yield func(Device) bool) {
		for _, a := range apis {
			if api != "" && api != a.name {
				continue
			}
			devices, err := a.devices()
			if err == nil && len(devices) == 0 {
				err = errors.New("the driver reports no device")
			}
			if err != nil {
				devices = []Device{{Name: a.name, Err: err}}
			}
			for _, device := range devices {
				if !yield(device) {
					return
				}
			}
		}
	}
}

var deviceName = regexp.MustCompile(`^([a-z]+):?(\d*)$`)

// Open opens a device by its name, the first that works of a back end, or for "auto" and "" the first of all.
// It tells passedOver of each device that is present but had to be left for another.
func Open(name string, passedOver func(Device)) (ggml.Backend, Device, error) {
	api, number := "", ""
	if name = strings.ToLower(strings.TrimSpace(name)); name != "" && name != "auto" {
		api = name
		if match := deviceName.FindStringSubmatch(name); match != nil {
			api, number = match[1], match[2]
		}
	}
	var failed []Device
	for device := range Devices(api) {
		if number != "" && device.Name != api+number && device.open != nil {
			continue
		}
		var backend ggml.Backend
		if device.Err == nil {
			backend, device.Err = device.open()
		}
		if device.Err != nil {
			failed = append(failed, device)
			continue
		}
		for _, other := range failed {
			if other.open != nil {
				passedOver(other)
			}
		}
		return backend, device, nil
	}
	if len(failed) > 0 {
		return nil, Device{}, fmt.Errorf("%s cannot be used: %w", failed[0].Name, failed[0].Err)
	}
	return nil, Device{}, fmt.Errorf("there is no device named %q", name)
}
