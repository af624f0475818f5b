package backends

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/dynlib"
	"github.com/reel/reel/backends/selfcheck"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

const nvidia, amd, intel, qualcomm = 0x10de, 0x1002, 0x8086, 0x5143

// profile is a mock device, with what its self-check finds.
type profile struct {
	name           string
	kind           gpu.Kind
	vendor         int
	tflops         float64
	matrices       bool
	faults         []selfcheck.Fault
	check, opening error
}

// machine is the back ends of some profiles. It notes which drivers are loaded and which devices are checked.
type machine struct {
	profiles                 []profile
	noDriver                 error
	loaded, checked, notices []string
}

func newMachine(t *testing.T, profiles ...profile) *machine {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	_, absent := dynlib.Open("no such library")
	return &machine{profiles: profiles, noDriver: absent}
}

func (m *machine) device(p profile) Device {
	sets := []gpu.KernelSet{gpu.PortableSet}
	if p.matrices {
		sets = []gpu.KernelSet{{Name: p.name + "-matrices", Matrix: shaders.TensorCores}, gpu.PortableSet}
	}
	rate := p.tflops * 1e12
	verdict := selfcheck.Verdict{Speed: selfcheck.Speed{F32: rate, MatMul: rate, Attention: rate}, Faults: p.faults}
	if p.check != nil {
		verdict = selfcheck.Verdict{Set: selfcheck.AnySet, Faults: p.faults}
	}
	d := Device{Name: p.name, Identity: gpu.Identity{Vendor: p.vendor}, Verdict: selfcheck.Verdict{Set: selfcheck.AnySet}, kind: p.kind, key: p.name}
	if p.name != "cpu" {
		d.Sets = func() []gpu.KernelSet { return sets }
	}
	d.known = func() (selfcheck.Verdict, error) { return verdict, p.check }
	d.check = func(_ context.Context, o selfcheck.Options) (selfcheck.Verdict, error) {
		m.checked = append(m.checked, p.name)
		verdict.Set = max(verdict.Set, o.Set)
		return verdict, p.check
	}
	d.open = func(selfcheck.Verdict, Options) (compiler.Backend, error) { return cpu.New(), p.opening }
	return d
}

func (m *machine) apis() (mocks []api) {
	for _, a := range apis {
		mocks = append(mocks, api{a.name, func() (devices []Device, err error) {
			m.loaded = append(m.loaded, a.name)
			for _, p := range m.profiles {
				if strings.HasPrefix(p.name, a.name) {
					devices = append(devices, m.device(p))
				}
			}
			if devices == nil {
				return nil, m.noDriver
			}
			return devices, nil
		}})
	}
	return mocks
}

func (m *machine) open(t *testing.T, name, kernels string) (Device, error) {
	m.loaded, m.checked, m.notices = nil, nil, nil
	_, device, err := open(t.Context(), m.apis(), name, Options{Kernels: kernels, Notice: func(text string) { m.notices = append(m.notices, text) }})
	return device, err
}

var (
	laptopCPU = profile{name: "cpu", tflops: 0.4}
	lavapipe  = profile{name: "vulkan9", kind: gpu.Software}
	h100      = profile{name: "cuda0", vendor: nvidia, tflops: 800, matrices: true}
	rtx3060   = profile{name: "cuda0", vendor: nvidia, tflops: 40, matrices: true}
	gtx1060   = profile{name: "cuda0", vendor: nvidia, tflops: 2.5}
	radeon    = profile{name: "vulkan0", vendor: amd, tflops: 60, matrices: true}
	irisXe    = profile{name: "vulkan1", kind: gpu.Integrated, vendor: intel, tflops: 1}
	errBroken = errors.New("the kernel map does not build")
)

func (p profile) as(name string) profile {
	p.name = name
	return p
}

func (p profile) at(tflops float64) profile {
	p.tflops = tflops
	return p
}

func (p profile) failing(check, opening error) profile {
	p.check, p.opening = check, opening
	return p
}

func TestAutoTakesTheFastestDeviceThatWorks(t *testing.T) {
	adreno := profile{name: "vulkan0", kind: gpu.Integrated, vendor: qualcomm, tflops: 1}
	flawed := rtx3060.at(300)
	flawed.faults = []selfcheck.Fault{{Kernel: "conv_128", Problem: "does not build"}, {Kernel: "of another set"}}
	for name, c := range map[string]struct {
		gpus                  []profile
		want, checked, notice string
	}{
		"no GPU":                          {[]profile{lavapipe}, "cpu", "", ""},
		"an old CUDA card and a Radeon":   {[]profile{gtx1060, radeon}, "vulkan0", "cuda0 vulkan0", ""},
		"two cards of about one speed":    {[]profile{rtx3060, radeon.at(45)}, "cuda0", "cuda0 vulkan0", ""},
		"a faster second card":            {[]profile{rtx3060, h100.as("cuda1")}, "cuda1", "cuda0 cuda1", ""},
		"one card through three APIs":     {[]profile{rtx3060, rtx3060.as("vulkan0"), gtx1060.as("opencl0")}, "cuda0", "cuda0", ""},
		"a card that CUDA runs in F32":    {[]profile{gtx1060, rtx3060.as("vulkan0").at(6)}, "vulkan0", "cuda0 vulkan0", ""},
		"a laptop's two GPUs":             {[]profile{rtx3060, irisXe}, "cuda0", "cuda0", ""},
		"an iGPU that beats the CPU":      {[]profile{irisXe.at(0.45)}, "vulkan1", "vulkan1 cpu", ""},
		"an iGPU that loses to the CPU":   {[]profile{irisXe.at(0.2)}, "cpu", "vulkan1 cpu", "the CPU is used, because it is 2.0 times as fast as vulkan1"},
		"an Adreno that fails on Vulkan":  {[]profile{adreno.failing(errBroken, nil), adreno.as("opencl0").at(39)}, "opencl0", "vulkan0 opencl0", "vulkan0 cannot be used: the kernel map does not build; using opencl0"},
		"a card that fails on CUDA":       {[]profile{h100.failing(errBroken, nil), h100.as("vulkan0")}, "vulkan0", "cuda0 vulkan0", "cuda0 cannot be used"},
		"a card that then does not open":  {[]profile{h100.failing(nil, errBroken), h100.as("vulkan0")}, "vulkan0", "cuda0 vulkan0", "cuda0 cannot be used"},
		"a later card that does not open": {[]profile{rtx3060, radeon.failing(nil, errBroken)}, "cuda0", "cuda0 vulkan0", "vulkan0 cannot be used"},
		"the only GPU fails":              {[]profile{radeon.failing(errBroken, nil), lavapipe}, "cpu", "vulkan0", "; using cpu instead"},
		"a faulty kernel":                 {[]profile{flawed}, "cuda0", "cuda0", "on cuda0 the kernel conv_128 does not build; using the cuda0-matrices kernels"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, append(c.gpus, laptopCPU)...)
			device, err := m.open(t, "auto", "")
			if err != nil || device.Name != c.want {
				t.Fatalf("got %s, %v", device.Name, err)
			}
			// Whether the CPU is worth timing depends on the cores of the machine that runs the test.
			if got := strings.Join(m.checked, " "); got != c.checked && got != c.checked+" cpu" {
				t.Errorf("checked %q", m.checked)
			}
			if notices := strings.Join(m.notices, "\n"); !strings.Contains(notices, c.notice) || (c.notice == "" && notices != "") {
				t.Errorf("the notices are %q", m.notices)
			}
			listed := ranked(m.apis())
			first := listed[slices.IndexFunc(listed, func(d Device) bool { return d.Err == nil })]
			if first.Name != c.want && !strings.Contains(name, "not open") {
				t.Errorf("the list starts with %s", first.Name)
			}
		})
	}
}

func TestABrokenNVIDIADriverIsWorthANotice(t *testing.T) {
	m := newMachine(t, laptopCPU)
	m.noDriver = errors.New("driver and library mismatch")
	if _, err := m.open(t, "", ""); err != nil || len(m.notices) != 1 || !strings.HasPrefix(m.notices[0], "cuda cannot be used") {
		t.Errorf("%q, %v", m.notices, err)
	}
}

func TestAWarmStartLoadsOnlyTheDriversThatItNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := func(m *machine, device, loaded string) {
			t.Helper()
			if got, err := m.open(t, "", ""); err != nil || got.Name != device || strings.Join(m.loaded, " ") != loaded {
				t.Errorf("got %s, %v, from %q", got.Name, err, m.loaded)
			}
		}
		const all = "cuda vulkan opencl cpu"
		want(newMachine(t, h100, radeon, laptopCPU), "cuda0", "cuda")

		m := newMachine(t, rtx3060, laptopCPU)
		want(m, "cuda0", all)
		want(m, "cuda0", "cuda")
		m.profiles = append(m.profiles, radeon.failing(nil, errBroken))
		time.Sleep(surveyLife)
		want(m, "cuda0", all)
		m.profiles[2] = radeon // which was only busy
		want(m, "vulkan0", "cuda vulkan")
	})
}

func TestNamesAreObeyed(t *testing.T) {
	m := newMachine(t, gtx1060, radeon.failing(errBroken, nil), rtx3060.as("vulkan1"), lavapipe.as("opencl0"), laptopCPU)
	for _, c := range [][3]string{
		{"CUDA:0", "", "cuda0 f32"}, {"vulkan", "", "vulkan1 vulkan1-matrices"}, {"vulkan1", " F32", "vulkan1 f32"}, {"cpu", "auto", "cpu "},
		{"opencl", "", "opencl0 f32"}, {"auto", "vulkan1-matrices", "vulkan1 vulkan1-matrices"}, {"auto", "f32", "cuda0 f32"},
		{"vulkan0", "", "vulkan0 cannot be used: the kernel map"}, {"auto", "vulkan0-matrices", "vulkan0 cannot be used"},
		{"vulkan1", "sm80", `vulkan1 has no kernels named "sm80"; use one of vulkan1-matrices, f32`},
		{"auto", "sm80", `cuda0 has no kernels named "sm80"`}, {"cpu", "sm80", "are for a GPU"},
		{"cuda3", "", `no device named "cuda3"`}, {"tpu", "", `no device named "tpu"`},
	} {
		device, err := m.open(t, c[0], c[1])
		got := fmt.Sprint(err)
		if err == nil {
			got = device.Name + " " + device.SetName()
		}
		if !strings.Contains(got, c[2]) || slices.Contains(m.checked, "opencl0") || slices.Contains(m.checked, "cpu") {
			t.Errorf("%q: got %s, after checking %q", c, got, m.checked)
		}
	}
}

func TestSoftwareDriversComeAfterTheCPU(t *testing.T) {
	var names []string
	for _, device := range ranked(newMachine(t, lavapipe, irisXe.as("opencl0"), lavapipe.as("opencl1"), laptopCPU).apis()) {
		names = append(names, device.Name)
	}
	if want := []string{"cuda", "opencl0", "cpu", "vulkan9", "opencl1"}; !slices.Equal(names, want) {
		t.Errorf("the order is %q", names)
	}
}

func TestTheCPUAloneWritesNoCache(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("REEL_CACHE_DIR", folder)
	if _, _, err := open(t.Context(), []api{{"cpu", cpuDevices}}, "", Options{}); err != nil {
		t.Fatal(err)
	}
	if entries, _ := os.ReadDir(folder); len(entries) > 0 {
		t.Errorf("it wrote %v", entries)
	}
}

func TestLargeBufferVariableCountsWhateverItsValue(t *testing.T) {
	for _, value := range []string{"", "0", "1"} {
		t.Setenv(largeBufferVariable, value)
		var notices []string
		_, _, err := Open(t.Context(), "CPU", Options{Notice: func(text string) { notices = append(notices, text) }})
		if err != nil || len(notices) != 1 || !strings.Contains(notices[0], "change nothing on cpu") {
			t.Errorf("%q: %q, %v", value, notices, err)
		}
	}
}
