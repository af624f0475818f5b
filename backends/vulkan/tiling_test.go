package vulkan

import (
	"slices"
	"testing"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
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
	if own.Subgroup > s.tiling.Subgroup {
		t.Skipf("the tiles of the %s would have too many threads in subgroups of %d", chip, own.Subgroup)
	}
	s.tiling.Software, s.tiling.Subgroup, s.tiling.Float, s.tiling.Int8 = own.Software, own.Subgroup, own.Float, own.Int8
	return s
}

// The SMs that make the probes take the small tiles, and the large ones. Not all fit lavapipe's 32 KiB of shared memory.
const smallTiles, largeTiles = 1000, 1

func TestNVIDIAsAndIntelsTilesAreRight(t *testing.T) {
	device, set := forMatrices(t, devices(t))
	runProbes(t, openSet(t, device, set.tiledLike(t, "RTX 3090")), smallTiles, "conv", "causal attention 64")
	runProbes(t, openSet(t, device, set.tiledLike(t, "Arc B580")), largeTiles, "conv", "attention with a bias 64")
}

func openSet(t *testing.T, device *Device, set kernelSet) *driver {
	d := testenv.Must(device.open(set))(t)
	t.Cleanup(func() { _ = d.Close() })
	return d.(*driver)
}

func withSMs(d gpu.Driver, sms int) *gpu.Backend {
	backend := gpu.New(d, gpu.Limits{})
	traits := backend.Traits()
	traits.SMs = sms
	return backend.With(traits)
}

func runProbes(t *testing.T, d gpu.Driver, sms int, names ...string) {
	t.Helper()
	runProbesIn(t, compiler.Fast, withSMs(d, sms), names...)
}

func runProbesIn(t *testing.T, precision compiler.Precision, backend *gpu.Backend, names ...string) {
	t.Helper()
	probes := conformance.Probes()
	for _, name := range names {
		probe := probes[slices.IndexFunc(probes, func(p conformance.Probe) bool { return p.Name == name })]
		if err := probe.Run(t.Context(), backend, probe.Plan(backend.Target(precision))); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
