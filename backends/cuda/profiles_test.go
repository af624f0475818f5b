package cuda

import (
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

// profile is a card and its driver, as testdata/emulator/driver.cpp declares it.
type profile struct {
	major, minor, driver int64
	sharedKiB            int64 // on an SM
	memory, taken        int64 // bytes in all, and those that the driver does not report as free
	integrated           bool
	tegra                bool // runs no machine code but its own
	refusesMachineCode   bool
	pages                bool // allocations succeed past its memory, as on Windows
}

const gib = 1 << 30

var (
	rtx2080Ti = profile{major: 7, minor: 5, driver: 12000, sharedKiB: 64, memory: 11 * gib}
	rtx3090   = profile{major: 8, minor: 6, driver: 12080, sharedKiB: 100, memory: 24 * gib}
	rtx5090   = profile{major: 12, driver: 12080, sharedKiB: 100, memory: 32 * gib}
	h100      = profile{major: 9, driver: 12000, sharedKiB: 228, memory: 80 * gib}
	orin      = profile{major: 8, minor: 7, driver: 12060, sharedKiB: 164, memory: 64 * gib, integrated: true, tegra: true}
	spark     = profile{major: 12, minor: 1, driver: 13000, sharedKiB: 100, memory: 121 * gib, integrated: true}
)

func kernelsOf(set gpu.KernelSet) []*shaders.Kernel {
	kernels := slices.Concat(shaders.Portable, set.Int8)
	if set.Matrix != nil {
		kernels = append(kernels, set.Matrix.All()...)
	}
	return kernels
}

func setNames(d Device) string {
	var names []string
	for _, set := range d.KernelSets() {
		names = append(names, set.Name)
	}
	return strings.Join(names, " ")
}

// loadSet loads every kernel of one of a card's sets, from all its images or from the first alone.
func loadSet(t *testing.T, device Device, set int, firstImageOnly bool) {
	d := testenv.Must(device.Using(set).Open())(t).(*driver)
	defer func() { _ = d.Close() }()
	if firstImageOnly {
		d.images = d.images[:1]
	}
	for _, kernel := range kernelsOf(d.Traits().KernelSet) {
		if _, err := d.Compile(kernel); err != nil {
			t.Fatalf("%s of %s: %v", kernel.Name, d.Traits().Name, err)
		}
	}
}

// The mock refuses the code that a card or its driver would, and more shared memory than the card has.
func TestEveryCardLoadsItsKernels(t *testing.T) {
	const all = "sm80 sm75 f32"
	for _, c := range []struct {
		name        string
		card        profile
		image, sets string // the image must have all of the first set
	}{
		{"GTX 1080", profile{major: 6, minor: 1, driver: 12000, sharedKiB: 96}, "compute_52", "f32"},
		{"V100", profile{major: 7, driver: 12020, sharedKiB: 96}, "compute_52", "f32"},
		{"RTX 2080 Ti", rtx2080Ti, "sm_75", "sm75 f32"},
		{"A100", profile{major: 8, driver: 12000, sharedKiB: 164}, "sm_80", all},
		{"RTX 3090", rtx3090, "sm_80", all},
		{"Orin", orin, "sm_87", all},
		{"RTX 4090", profile{major: 8, minor: 9, driver: 12080, sharedKiB: 100}, "sm_89", all},
		{"H100", h100, "sm_90a", "sm90 " + all},
		{"B200", profile{major: 10, driver: 12080, sharedKiB: 228}, "sm_100", all},
		{"B300", profile{major: 10, minor: 3, driver: 12090, sharedKiB: 228}, "sm_100", all},
		{"Thor under CUDA 12", profile{major: 10, minor: 1, driver: 12080, sharedKiB: 228, tegra: true}, "compute_80", all},
		{"Thor", profile{major: 11, driver: 13000, sharedKiB: 228, tegra: true}, "compute_80", all},
		{"RTX 5090", rtx5090, "sm_120", all},
		{"Spark", spark, "sm_120", all},
	} {
		t.Run(c.name, func(t *testing.T) {
			device := mock(t, c.card)
			if image, sets := device.images()[0].Name, setNames(device); image != "cuda-"+c.image || sets != c.sets {
				t.Errorf("it has the image %s and the sets %s", image, sets)
			}
			loadSet(t, device, 0, true)
			for set := range device.KernelSets() {
				loadSet(t, device, set, false)
			}
		})
	}
}

func TestRefusedMachineCodeGivesWayToPTX(t *testing.T) {
	for _, card := range []profile{rtx2080Ti, orin, rtx5090} {
		card.refusesMachineCode = true
		loadSet(t, mock(t, card), 0, false)
	}
}

// A kernel that started early without waiting for the one before it would read unfinished operands.
func TestOnlyHoppersMachineCodeStartsEarly(t *testing.T) {
	for _, refuses := range []bool{false, true} {
		card := h100
		card.refusesMachineCode = refuses
		device := mock(t, card)
		d := testenv.Must(device.Open())(t).(*driver)
		if early := d.startsEarly[testenv.Must(d.Compile(shaders.Map))(t)]; early == refuses {
			t.Errorf("with machine code refused %v, starting early is %v", refuses, early)
		}
		_ = d.Close()
	}
}

func TestOldCardsAndDriversAreRefused(t *testing.T) {
	for remedy, device := range map[string]Device{
		"use Vulkan":               {Major: 3, Minor: 7, driverVersion: 11040},
		"update the NVIDIA driver": {Major: 8, Minor: 6, driverVersion: 11080},
	} {
		if err := device.Usable(); err == nil || !strings.Contains(err.Error(), remedy) {
			t.Errorf("%+v: got %v", device, err)
		}
	}
}

func TestTuringWithoutTensorCoresComputesInF32(t *testing.T) {
	for name, want := range map[string]string{
		"NVIDIA GeForce GTX 1660 SUPER": "f32", "NVIDIA T1000 8GB": "f32", "Tesla T4": "sm75 f32", "Quadro RTX 4000": "sm75 f32",
	} {
		if got := setNames(Device{Name: name, Major: 7, Minor: 5}); got != want {
			t.Errorf("%s has %s", name, got)
		}
	}
}

// Launch bounds keep the registers within what eight warps may have, so shared memory decides.
func TestMatMulsKeepEightWarpsResident(t *testing.T) {
	for _, c := range []struct {
		card     profile
		reserved int // bytes for each group
	}{{rtx2080Ti, 0}, {rtx3090, 1 << 10}} {
		set := (&Device{Major: int(c.card.major), Minor: int(c.card.minor)}).KernelSets()[0]
		for _, kernel := range slices.Concat(set.Matrix.MatMul, set.Matrix.Conv, set.Int8) {
			groups := int(c.card.sharedKiB<<10) / (kernel.SharedBytes + c.reserved)
			if warps := groups * kernel.Threads / 32; warps < 8 {
				t.Errorf("%s has %d", kernel.Name, warps)
			}
		}
	}
}

func TestOlderSetsGetTheSharedMemoryOfAGeForce(t *testing.T) {
	carveout := dynlib.Func{Address: testenv.Must(dynlib.Open(buildDriver(t, nil)))(t).Lookup("last_carveout")}
	for set, want := range []int32{0, 43} { // of an H100's 228 KiB, 43% lies between the sizes 64 and 100
		loadSet(t, mock(t, h100), set, true)
		if got := int32(carveout.Call()); got != want {
			t.Errorf("set %d asks for %d%%", set, got)
		}
	}
}

func replace[T any](t *testing.T, variable *T, value T) {
	before := *variable
	*variable = value
	t.Cleanup(func() { *variable = before })
}

func TestIntegratedCardsCountThePageCacheAsFree(t *testing.T) {
	const available = 50 * gib
	replace(t, &gpu.AvailableHostMemory, func() (int, error) { return available, nil })
	for _, card := range []profile{orin, spark} {
		card.taken = card.memory - 3*gib
		if free := testenv.Must(open(t, mock(t, card)).FreeMemory())(t); free < available-3*gib || free >= available {
			t.Errorf("%+v has %d MiB", card, free>>20)
		}
	}
}

func TestCardsThatPageKeepAWiderMargin(t *testing.T) {
	for _, c := range []struct {
		pages       bool
		memory      int64
		least, most int // MiB
	}{{false, 8 * gib, 100, 300}, {true, 8 * gib, 1024, 1024}, {true, 4 * gib, 400, 600}} {
		replace(t, &gpu.Pages, c.pages)
		card := rtx3090
		card.memory, card.taken, card.pages = c.memory, gib, c.pages
		free := testenv.Must(open(t, mock(t, card)).FreeMemory())(t)
		if margin := (int(c.memory-card.taken) - free) >> 20; margin < c.least || margin > c.most {
			t.Errorf("%+v: the margin is %d MiB", c, margin)
		}
	}
}
