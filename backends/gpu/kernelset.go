package gpu

import (
	"reflect"
	"slices"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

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

	faulty []string // names
}

// PortableSet is the set that every device has, and lists last.
var PortableSet = KernelSet{Name: "f32"}

// Kernels lists all that a job can launch, the portable ones first.
func (s KernelSet) Kernels() []*shaders.Kernel {
	all := slices.Concat(shaders.Portable, s.Int8)
	if s.Matrix != nil {
		all = append(all, s.Matrix.All()...)
	}
	if len(s.quantizations(compiler.Int8)) > 0 || len(s.quantizations(compiler.FP8)) > 0 {
		all = shaders.WithRunScaled(s.Working(all))
	}
	return s.Working(all)
}

// Has reports whether a job can launch the kernel of that name.
func (s KernelSet) Has(name string) bool {
	return slices.ContainsFunc(s.Kernels(), func(k *shaders.Kernel) bool { return k.Name == name })
}

// Working is a list of kernels without those that the set must not launch.
func (s KernelSet) Working(kernels []*shaders.Kernel) []*shaders.Kernel {
	if !slices.ContainsFunc(kernels, s.avoids) {
		return kernels
	}
	working := slices.DeleteFunc(slices.Clone(kernels), s.avoids)
	if len(working) == 0 {
		return nil
	}
	return working
}

func (s KernelSet) avoids(k *shaders.Kernel) bool {
	return k != nil && slices.Contains(s.faulty, k.Name)
}

// Without is the set with the work of some kernels left to others. ok is false if no other can do the work of one.
func (s KernelSet) Without(names ...string) (rest KernelSet, ok bool) {
	if len(names) == 0 {
		return s, true
	}
	s.faulty = slices.Concat(s.faulty, names)
	ok = !slices.ContainsFunc(shaders.Portable, func(k *shaders.Kernel) bool { return s.avoids(k) && !dispensable(k) })
	quantizes := !s.avoids(shaders.Quantize) && !s.avoids(shaders.NormQuantize)
	if !quantizes || s.losesMatMuls(s.Int8) {
		s.Int8 = nil
		s.PrefersInt8 = false
	}
	s.Int8 = s.Working(s.Int8)
	if s.Matrix == nil {
		return s, ok
	}

	matrix := *s.Matrix
	if !quantizes {
		matrix.FP8 = nil
	}
	ok = ok && !s.avoids(matrix.AbsMax) && !s.losesMatMuls(matrix.MatMul) && !s.losesMatMuls(matrix.Conv)
	for _, field := range reflect.ValueOf(&matrix).Elem().Fields() {
		switch field := field.Addr().Interface().(type) {
		case *[]*shaders.Kernel:
			*field = s.Working(*field)
		case **shaders.Kernel:
			if s.avoids(*field) {
				*field = nil
			}
		}
	}
	s.Matrix = &matrix
	return s, ok
}

// losesMatMuls reports whether a list is left without a first kernel that takes every instruction.
func (s KernelSet) losesMatMuls(kernels []*shaders.Kernel) bool {
	working := s.Working(kernels)
	return len(kernels) > 0 && (len(working) == 0 || (working[0] != kernels[0] && working[0].Suits != nil))
}

// dispensable reports whether a device is of use without a portable kernel: a larger tile, or one that only rare
// types, one decoder or 8-bit arithmetic need.
func dispensable(k *shaders.Kernel) bool {
	for _, sizes := range [][]*shaders.Kernel{shaders.MatMul, shaders.Conv, shaders.Attention} {
		if slices.Contains(sizes, k) {
			return k.TileCols > sizes[0].TileCols
		}
	}
	return k == shaders.DequantizeRare || k == shaders.Neighborhood || k == shaders.Quantize || k == shaders.NormQuantize
}
