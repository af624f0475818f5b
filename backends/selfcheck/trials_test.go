package selfcheck

import (
	"slices"
	"testing"

	"github.com/reel/reel/backends/cuda"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

// everySet has each set that CUDA offers, and each of Vulkan's matrix and int8 kernels.
func everySet() []gpu.KernelSet {
	return append((&cuda.Device{Major: 9}).KernelSets(),
		gpu.KernelSet{Name: "coopmat2", Matrix: shaders.CooperativeNV, Int8: shaders.WorkgroupInt8},
		gpu.KernelSet{Name: "coopmat-bf16", Matrix: shaders.CooperativeBF16, Int8: shaders.CooperativeInt8},
		gpu.KernelSet{Name: "coopmat-f16", Matrix: shaders.CooperativeF16, Int8: shaders.CooperativeInt8},
		gpu.KernelSet{Name: "coopmat-f16 without int8", Matrix: shaders.CooperativeF16},
		gpu.KernelSet{Name: "f16", Matrix: shaders.PackedF16, Int8: shaders.DotInt8},
	)
}

func backendWith(set gpu.KernelSet) *gpu.Backend {
	return gpu.New(&mockDriver{&card{units: 132}, set}, gpu.Limits{})
}

func TestTheProbesLaunchEveryKernel(t *testing.T) {
	anywhere := map[string]bool{}
	for _, set := range everySet() {
		launched := map[*shaders.Kernel]bool{}
		for _, trial := range trials(backendWith(set), probes()) {
			trial.addTo(launched)
		}
		quantizes := len(set.Int8) > 0
		for _, kernel := range set.Kernels() {
			unused := !quantizes && (kernel == shaders.Quantize || kernel == shaders.NormQuantize)
			if !launched[kernel] && !unused {
				t.Errorf("no probe launches %s of the set %s", kernel.Name, set.Name)
			}
		}
		for kernel := range launched {
			anywhere[kernel.Name] = true
			if !slices.Contains(set.Kernels(), kernel) {
				t.Errorf("the set %s launches %s, and does not list it", set.Name, kernel.Name)
			}
		}
	}
	for _, image := range append(slices.Clone(shaders.CUDAImages), shaders.Vulkan) {
		for _, kernel := range image.Kernels {
			if !anywhere[kernel.Name] {
				t.Errorf("%s of the image %s is in no set of this test", kernel.Name, image.Name)
			}
		}
	}
}

// Only the kernels of the rare types and of neighborhood attention leave jobs that cannot run.
func TestASetLaunchesNoKernelThatItDoesWithout(t *testing.T) {
	for _, whole := range everySet() {
		for _, trial := range trials(backendWith(whole), probes()) {
			for _, kernel := range trial.kernels {
				set, ok := trial.backend.Traits().Without(kernel.Name)
				if !ok || kernel == shaders.DequantizeRare || kernel == shaders.Neighborhood {
					continue
				}
				backend := backendWith(set)
				for _, target := range targets {
					if slices.Contains(kernelsOf(backend, trial.probe.Plan(target(backend))), kernel) {
						t.Errorf("%s: %q still launches %s", whole.Name, trial.probe.Name, kernel.Name)
					}
				}
			}
		}
	}
}
