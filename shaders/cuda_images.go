package shaders

import "slices"

// The CUDA images. Those named sm are machine code; those named compute are PTX, which the driver compiles.
var (
	CUDA75  = cudaImage("sm_75", Portable, turingKernels)
	CUDA80  = cudaImage("sm_80", Portable, ampereKernels)
	CUDA87  = cudaImage("sm_87", Portable, ampereKernels)
	CUDA89  = cudaImage("sm_89", Portable, ampereKernels)
	CUDA90  = cudaImage("sm_90a", Portable, ampereKernels, hopperKernels)
	CUDA100 = cudaImage("sm_100", Portable, ampereKernels)
	CUDA120 = cudaImage("sm_120", Portable, ampereKernels)

	PTX52 = cudaImage("compute_52", Portable)
	PTX75 = cudaImage("compute_75", turingKernels)
	PTX80 = cudaImage("compute_80", Portable, ampereKernels)

	CUDAImages = []*Image{CUDA75, CUDA80, CUDA87, CUDA89, CUDA90, CUDA100, CUDA120, PTX52, PTX75, PTX80}
)

var (
	turingKernels = WithRunScaled(Turing.All(), TuringInt8)
	ampereKernels = WithRunScaled(TensorCores.All(), TensorCoresInt8)
	hopperKernels = WithRunScaled(Hopper.All(), HopperInt8)
)

// cudaImage has each kernel of the lists once.
func cudaImage(architecture string, lists ...[]*Kernel) *Image {
	source := func(k *Kernel) string { return k.source("cuda/prelude.cuh") }
	image := &Image{Name: "cuda-" + architecture, API: "cuda", Source: source}
	for _, k := range slices.Concat(lists...) {
		if !image.Has(k) {
			image.Kernels = append(image.Kernels, k)
		}
	}
	return image
}
