package gpu

import "github.com/reel/reel/shaders"

// KernelSet is one way to use a device's hardware. Whatever it has no kernel for runs on the portable ones.
// A device offers several, best first, and is opened with one of them.
type KernelSet struct {
	// Name is what a user gives to pick it, in lower case.
	Name   string
	Matrix *shaders.MatrixKernels
	// Int8 lists the int8 matmul kernels, smallest tile first.
	Int8 []*shaders.Kernel
	// PrefersInt8 says that they are worth using unasked. A driver gives its guess, which a timing replaces.
	PrefersInt8 bool
}

// PortableSet is the set that every device has, and lists last.
var PortableSet = KernelSet{Name: "f32"}
