package backends

import (
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/backends/gpu"
)

func TestSoftwareDriversComeAfterTheCPU(t *testing.T) {
	having := func(devices ...Device) func() ([]Device, error) {
		return func() ([]Device, error) { return devices, nil }
	}
	var names []string
	for device := range devicesOf([]api{
		{"cuda", having()}, {"vulkan", having(Device{Name: "vulkan0", kind: gpu.Software})},
		{"opencl", having(Device{Name: "opencl0", kind: gpu.Integrated}, Device{Name: "opencl1", kind: gpu.Software})}, {"cpu", cpuDevices},
	}, "") {
		names = append(names, device.Name)
	}
	if want := []string{"cuda", "opencl0", "cpu", "vulkan0", "opencl1"}; !slices.Equal(names, want) {
		t.Errorf("the order is %q", names)
	}
}

func TestLargeBufferVariableCountsWhateverItsValue(t *testing.T) {
	for _, value := range []string{"", "0", "1"} {
		t.Setenv(largeBufferVariable, value)
		var notices []string
		_, _, err := Open("CPU", Options{Notice: func(text string) { notices = append(notices, text) }})
		if err != nil || len(notices) != 1 || !strings.Contains(notices[0], "change nothing on cpu") {
			t.Errorf("%q: %q, %v", value, notices, err)
		}
	}
}
