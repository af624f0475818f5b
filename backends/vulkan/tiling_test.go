package vulkan

import (
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

// forMatrices is the first device with its best set, which has to use cooperative matrices.
func forMatrices(t *testing.T, found []*Device) (*Device, kernelSet) {
	device := found[0]
	testenv.LongOnSoftware(t, device.Description())
	if !device.hasMatrices() {
		t.Skip("the device has no cooperative matrices")
	}
	return device, device.kernelSets()[0]
}

// tiledLike is the set with a chip's tiles, but its own subgroups and matrices.
func (s kernelSet) tiledLike(t *testing.T, chip string) kernelSet {
	own := s.tiling
	s.tiling = chips()[chip].listed(t).tiling()
	s.tiling.Software, s.tiling.Subgroup, s.tiling.Float, s.tiling.Int8 = own.Software, own.Subgroup, own.Float, own.Int8
	return s
}

// The SMs that make the probes take the small tiles, and the large ones. Not all fit lavapipe's 32 KiB of shared memory.
const smallTiles, largeTiles = 1000, 1

func TestNVIDIAsAndIntelsTilesAreRight(t *testing.T) {
	device, set := forMatrices(t, devices(t))
	runProbes(t, device, set.tiledLike(t, "RTX 3090"), smallTiles, "conv", "causal attention 64")
	runProbes(t, device, set.tiledLike(t, "Arc B580"), largeTiles, "conv", "attention with a bias 64")
}

// With LP_NATIVE_VECTOR_WIDTH=512 lavapipe has subgroups of 16. Its matrices are then 16x16x16, as AMD's are, although
// it still lists 8x8x8, so the validation layer would object.
func TestSubgroupsOf16(t *testing.T) {
	if os.Getenv("LP_NATIVE_VECTOR_WIDTH") != "512" {
		t.Skip("it needs lavapipe and LP_NATIVE_VECTOR_WIDTH=512")
	}
	device, set := forMatrices(t, testenv.Must(Devices())(t))
	if set.tiling.Subgroup != 16 {
		t.Fatalf("subgroups have %d lanes", set.tiling.Subgroup)
	}
	set = set.tiledLike(t, "RDNA 3")
	set.tiling.Float = shaders.MatrixShape{M: 16, N: 16, K: 16}
	set.tiling.Int8 = set.tiling.Float
	runProbes(t, device, set, largeTiles, "matmul with a gated residual", "attention 128")
	d := testenv.Must(device.open(set))(t)
	t.Cleanup(func() { _ = d.Close() })
	checkInt8(t, d)
}

func runProbes(t *testing.T, device *Device, set kernelSet, sms int, names ...string) {
	backend := gpu.New(testenv.Must(device.open(set))(t), gpu.Limits{})
	defer func() { _ = backend.Close() }()
	traits := backend.Traits()
	traits.SMs = sms
	sized, probes := backend.With(traits), conformance.Probes()
	for _, name := range names {
		probe := probes[slices.IndexFunc(probes, func(p conformance.Probe) bool { return p.Name == name })]
		if err := probe.Run(t.Context(), sized, probe.Plan(sized.Target(compiler.Fast))); err != nil {
			t.Errorf("%s with %+v: %v", name, set.tiling, err)
		}
	}
}
