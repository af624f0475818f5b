// Package vulkan is the back end for any GPU with a Vulkan 1.2 driver.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package vulkan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
)

// Device is a physical device.
type Device struct {
	gpu.Info

	vk         *api
	handle     uintptr
	properties physicalDeviceProperties2
	memory     memoryProperties2
	heaps      []int // see findHeaps
	extensions []string
	sms        int
	set        int // which of KernelSets to open it with
	problem    error
}

var sharedAPI = sync.OnceValues(func() (*api, error) { return openAPI(nil, nil) })

// Devices lists the devices, discrete ones first, or says why there are none.
func Devices() ([]*Device, error) {
	vk, err := sharedAPI()
	if err != nil {
		return nil, err
	}
	return vk.devices(), nil
}

func (vk *api) devices() (devices []*Device) {
	for _, handle := range list(vk.EnumeratePhysicalDevices, uintptr(0), vk.instance) {
		d := &Device{vk: vk, handle: handle, extensions: extensionNames(vk.EnumerateDeviceExtensionProperties, handle, 0)}
		d.problem = d.describe()
		devices = append(devices, d)
	}
	slices.SortStableFunc(devices, func(a, b *Device) int { return a.Compare(b.Info) })
	return devices
}

func (d *Device) has(extension string) bool { return slices.Contains(d.extensions, extension) }

// query returns the device's properties, and fills in one structure that extends them.
func (d *Device) query(extension *header) physicalDeviceProperties2 {
	properties := &physicalDeviceProperties2{header: header{kind: propertiesAll, next: extension}}
	d.vk.GetPhysicalDeviceProperties2.Call(d.handle, uintptr(unsafe.Pointer(properties)))
	return *properties
}

func (d *Device) queryWords(kind uint32) []uint32 {
	w := newWords(kind)
	d.query(&w.header)
	return w.at[:]
}

// supports reports whether the device has all of the features that are 1 in wanted.
func (d *Device) supports(wanted *words) bool {
	all, found := newWords(featuresAll), newWords(wanted.kind)
	all.chain(&found.header)
	d.vk.GetPhysicalDeviceFeatures2.Call(d.handle, uintptr(unsafe.Pointer(all)))
	for i, want := range wanted.at {
		if want > found.at[i] {
			return false
		}
	}
	return true
}

func (d *Device) describe() error {
	d.properties = d.query(nil)
	p := &d.properties
	d.Name = dynlib.Text(p.name[:])
	d.Kind, d.sms = gpu.Integrated, 8
	switch p.deviceType {
	case deviceDiscrete:
		d.Kind, d.sms = gpu.Discrete, 32
	case deviceSoftware:
		d.Kind = gpu.Software
	}
	if p.apiVersion < version12 {
		return fmt.Errorf("%s has Vulkan 1.%d and reel needs 1.2; update its driver, or use OpenCL", d.Name, p.apiVersion>>12&1023)
	}
	if d.has("VK_NV_shader_sm_builtins") {
		d.sms = int(d.queryWords(propertiesSMs)[0])
	}
	if d.has("VK_AMD_shader_core_properties") {
		cores := d.queryWords(propertiesAMDCores) // shader engines, arrays in each, and compute units in each of those
		d.sms = int(cores[0] * cores[1] * cores[2])
	}
	allocation := &maintenance3Properties{header: header{kind: propertiesMaintenance3}}
	buffer := &maintenance4Properties{header: header{kind: propertiesMaintenance4}, maxBuffer: gpu.Largest32BitBuffer}
	d.query(&allocation.header)
	if p.apiVersion >= version13 {
		d.query(&buffer.header)
	}
	d.MaxBuffer = int(min(allocation.maxAllocation, buffer.maxBuffer, gpu.Largest32BitBuffer))
	d.describeMemory()

	switch {
	case !d.supports(newWords(featuresDeviceAddress, 1)) || !d.supports(newWords(featuresStorage16, 1)):
		return fmt.Errorf("%s lacks buffer device addresses or 16-bit storage; update its driver, or use OpenCL", d.Name)
	case min(p.groupInvocations, p.groupSize[0]) < gpu.MinThreads || p.sharedMemory < gpu.MinSharedBytes:
		return fmt.Errorf("%s: %w", d.Name, gpu.ErrSmallGroups)
	case d.family(queueCompute, 0) < 0:
		return errors.New(d.Name + " has no queue for computing")
	}
	return nil
}

func (d *Device) families() []queueFamilyProperties {
	return list(d.vk.GetPhysicalDeviceQueueFamilyProperties, queueFamilyProperties{}, d.handle)
}

// family is the first queue family that has a capability and none of some others, or -1.
func (d *Device) family(with, without uint32) int {
	return slices.IndexFunc(d.families(), func(f queueFamilyProperties) bool { return f.flags&with != 0 && f.flags&without == 0 })
}

// Usable says why Open would refuse the device, if it would.
func (d *Device) Usable() error { return d.problem }

// Description names the device's version, limits and fast paths.
func (d *Device) Description() string {
	p := &d.properties
	paths := strings.Join(d.fastPaths(), ", ")
	return fmt.Sprintf("%s, %s, Vulkan 1.%d, %s, %d KiB shared", d.Name, d.Kind, p.apiVersion>>12&1023, paths, p.sharedMemory>>10)
}
