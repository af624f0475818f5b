package shaders

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestCompiledKernelsAreCurrent(t *testing.T) {
	for _, image := range append(CUDAImages, Vulkan) {
		for _, kernel := range image.Kernels {
			if !image.Current(kernel) {
				t.Errorf("%s of %s is stale; run make shaders", kernel.Name, image.Name)
			}
		}
	}
}

// Go, C and GLSL's std140 agree on a layout that needs no padding and starts aggregates at multiples of 16.
func TestArgsHaveOneLayout(t *testing.T) {
	for _, value := range []any{Matrix{}, EpilogueOp{}, Axis{}, Args{}} {
		kind, end := reflect.TypeOf(value), uintptr(0)
		for field := range kind.Fields() {
			aggregate := field.Type.Kind() == reflect.Struct || field.Type.Kind() == reflect.Array
			if field.Offset != end || (aggregate && field.Offset%16 != 0) {
				t.Errorf("%s.%s lies at %d", kind.Name(), field.Name, field.Offset)
			}
			end = field.Offset + field.Type.Size()
		}
		if end%16 != 0 {
			t.Errorf("%s has %d bytes", kind.Name(), end)
		}
	}
}

// OpenCL has no device addresses, so its kernels take a buffer for each address in Args.
func TestOpenCLKernelsHaveAParameterForEachAddress(t *testing.T) {
	source := OpenCLSource(Copy)
	last := fmt.Sprintf(" f(%d)\n", MaxAddresses-1)
	array := fmt.Sprintf("buffers[%d];", MaxAddresses)
	if len(new(Args).Addresses()) != MaxAddresses || !strings.Contains(source, last) || !strings.Contains(source, array) {
		t.Errorf("opencl/prelude.h or Args.Addresses does not have %d buffers", MaxAddresses)
	}
}
