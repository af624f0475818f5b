package opencl

import (
	"strings"
	"sync"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

const gib = 1 << 30

// mocked holds the answers of mockedInfo. A process can make only so many callbacks.
var mocked map[uintptr]int

var mockedInfo = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(_, which, _ uintptr, value, size *int) uintptr {
		if value != nil {
			*value = mocked[which]
		} else {
			*size = 8
		}
		return 0
	})
})

// profile is a driver that only answers questions about its device.
func profile(kind gpu.Kind, vendor, units, memory int) *driver {
	mocked = map[uintptr]int{deviceVendor: vendor, deviceComputeUnits: units}
	cl := &api{}
	cl.GetDeviceInfo.Address = mockedInfo()
	return &driver{api: cl, device: &Device{cl: cl, Info: gpu.Info{Kind: kind, Memory: memory}}}
}

// Until a timing corrects them, the units size the submissions. They also set the margin of memory.
func TestAnArcCountsItsCores(t *testing.T) {
	arc := profile(gpu.Discrete, vendorIntel, 512, 16*gib).Traits()
	if arc.SMs != 32 || arc.BatchWork > 1e12 || arc.Overhead > gib/2 {
		t.Errorf("an A770 has %+v", arc)
	}
	if radeon := profile(gpu.Discrete, vendorAMD, 48, 24*gib).Traits(); radeon.SMs != 48 {
		t.Errorf("a 7900 XTX has %+v", radeon)
	}
}

func TestAPhoneFollowsTheHostsMemory(t *testing.T) {
	const vendorQualcomm = 0x5143
	host := gpu.AvailableHostMemory
	t.Cleanup(func() { gpu.AvailableHostMemory = host })
	gpu.AvailableHostMemory = func() (int, error) { return 4 * gib, nil }
	for name, c := range map[string]struct {
		kind         gpu.Kind
		vendor, want int
	}{
		"a phone":                 {gpu.Integrated, vendorQualcomm, 3 * gib},
		"a card":                  {gpu.Discrete, vendorIntel, 15 * gib},
		"an APU with a carve-out": {gpu.Integrated, vendorAMD, 15 * gib},
	} {
		if free := testenv.Must(profile(c.kind, c.vendor, 8, 16*gib).FreeMemory())(t); free != c.want {
			t.Errorf("%s has %d MiB", name, free>>20)
		}
	}
}

// The self-check then takes a smaller tile, or the next device.
func TestAKernelThatCannotLaunchIsRefusedWhenItIsBuilt(t *testing.T) {
	d := open(t, devices(t)[0])
	limited := *d.api
	d.api = &limited
	limited.GetKernelWorkGroupInfo.Address = purego.NewCallback(func(_, _, _, _ uintptr, value, size *int) uintptr {
		if value != nil {
			*value = 128
		} else {
			*size = 8
		}
		return 0
	})
	if _, err := d.Compile(shaders.Copy); err == nil || !strings.Contains(err.Error(), "128 threads") {
		t.Errorf("got %v", err)
	}
}
