package opencl

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/reel/reel/backends/internal/dynlib"
)

// An Adreno allows buffers of about 1 GB, and through this extension larger ones.
const (
	largeBufferExtension = "cl_qcom_large_buffer"
	largeBufferProperty  = 0x41a6                      // CL_LARGE_BUFFER_QCOM
	largeBufferOption    = "-qcom-enable-large-buffer" // kernels cannot reach such a buffer without it
)

// noLargeBuffers says why the device cannot have large buffers, or is "".
func (d *Device) noLargeBuffers() string {
	adreno := strings.Contains(d.Name, "Adreno") || strings.Contains(d.Name, "Qualcomm") || strings.Contains(d.text(deviceVersion), "Adreno")
	// A loader exports the function whatever its drivers have, so the platform's version counts too.
	platform := dynlib.Text(info(d.cl.GetPlatformInfo, d.platform, platformVersion))
	switch {
	case !adreno:
		return "it is not an Adreno"
	case !slices.Contains(strings.Fields(d.text(deviceExtensions)), largeBufferExtension):
		return "its driver lacks " + largeBufferExtension
	case d.cl.CreateBufferWithProperties.Address == 0 || versionOf(platform) < 30:
		return "its driver lacks OpenCL 3.0's " + d.cl.CreateBufferWithProperties.Name
	}
	return ""
}

// newBuffer tries the extension only when an ordinary buffer is refused.
func (d *driver) newBuffer(size int) (uintptr, error) {
	buffer, err := create(d.CreateBuffer, d.context, memReadWrite, uintptr(size), 0)
	if err != nil && d.largeBuffers {
		properties := &[3]uint64{largeBufferProperty, 1, 0}
		return create(d.CreateBufferWithProperties, d.context, uintptr(unsafe.Pointer(properties)), memReadWrite, uintptr(size), 0)
	}
	return buffer, err
}
