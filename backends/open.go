package backends

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/selfcheck"
	"github.com/reel/reel/ggml/compiler"
)

// Options are a user's settings for whichever device is opened.
type Options struct {
	gpu.Limits
	Kernels      string // the name of one of the device's kernel sets; "" and "auto" take the best
	LargeBuffers bool   // Adreno's, on OpenCL
	CheckAgain   bool   // forget what earlier self-checks found
	Notice       func(string)
	// Failed, unless nil, is told of each device that was tried and could not be used.
	Failed func(Device)
}

// largeBufferVariable is ggml's. As there, any value turns it on.
const largeBufferVariable = "GGML_OPENCL_ADRENO_USE_LARGE_BUFFER"

var deviceName = regexp.MustCompile(`^([a-z]+):?(\d*)$`)

// Open opens a device by its name, the fastest that works of a back end, or for "auto" and "" the fastest of all.
// A GPU passes its self-check first. It gives notice of each device and kernel that had to be left for another.
func Open(ctx context.Context, name string, options Options) (compiler.Backend, Device, error) {
	if _, set := os.LookupEnv(largeBufferVariable); set {
		options.LargeBuffers = true
	}
	return open(ctx, apis, name, options)
}

func open(ctx context.Context, apis []api, name string, options Options) (compiler.Backend, Device, error) {
	options.Kernels = given(options.Kernels)
	s := &search{Options: options, name: given(name), apis: apis}
	if s.name != "" {
		wanted := s.name
		if match := deviceName.FindStringSubmatch(s.name); match != nil {
			wanted, s.number = match[1], match[2]
		}
		s.apis = slices.DeleteFunc(slices.Clone(apis), func(a api) bool { return a.name != wanted })
	}
	for {
		device := s.fastest(ctx)
		if err := ctx.Err(); err != nil {
			return nil, Device{}, err
		}
		if device == nil {
			return nil, Device{}, s.failure()
		}
		backend, err := device.open(device.Verdict, options)
		if err == nil {
			s.explain(device)
			return backend, *device, nil
		}
		s.unsettled = true
		s.fail(device, err)
	}
}

// given is a name as the user means it, and "" for auto.
func given(name string) string {
	name = strings.ToLower(strings.TrimSpace(name))
	if name == "auto" {
		return ""
	}
	return name
}

// search is one call of Open.
type search struct {
	Options
	name, number string
	apis         []api
	listed       [][]*Device // of each back end whose driver has been loaded
	checked      []*Device
	failed       []*Device
	unsettled    bool // a device failed, or was not timed, for a reason that may pass
}

// devices lists those of a back end that the name allows.
func (s *search) devices(api int) []*Device {
	if api == len(s.listed) {
		var devices []*Device
		for _, device := range s.apis[api].list() {
			if s.number == "" || device.Name == s.apis[api].name+s.number || device.open == nil {
				devices = append(devices, &device)
			}
		}
		s.listed = append(s.listed, devices)
	}
	return s.listed[api]
}

// fastest is the first device that works, unless a later one is clearly faster, or nil. It loads a driver, and checks a
// device, only if that could change the choice.
func (s *search) fastest(ctx context.Context) (leader *Device) {
	var earlier []Device
	for api := range s.apis {
		for _, device := range s.devices(api) {
			spared := leader != nil && (device.isOutclassedBy(leader) || slices.ContainsFunc(earlier, device.isServedBy))
			if spared || device.kind == gpu.Software || !s.works(ctx, device, leader) {
				continue
			}
			if leader == nil || device.beats(leader) {
				leader = device
			}
			if s.Kernels != "" {
				return leader
			}
		}
		if leader != nil && (leader.isCPU() || leader.outclassesLaterAPIs() || (!s.CheckAgain && leader.wonLately())) {
			return leader
		}
		for _, device := range s.devices(api) {
			earlier = append(earlier, *device)
		}
	}
	if leader != nil && s.name == "" && !s.unsettled {
		leader.noteWin()
	}
	if leader != nil || s.name == "" {
		return leader
	}
	for _, device := range slices.Concat(s.listed...) {
		if device.kind == gpu.Software && s.works(ctx, device, nil) {
			return device
		}
	}
	return nil
}

// works checks a device, once, and leaves the verdict in it. The CPU is only timed, if there is a leader to compare it
// with. Software drivers are what reel's tests run on, and are trusted unless a check is asked for.
func (s *search) works(ctx context.Context, device, leader *Device) bool {
	if device.Err != nil {
		s.fail(device, device.Err)
		return false
	}
	set := selfcheck.AnySet
	if s.Kernels != "" {
		if device.isCPU() {
			return false
		}
		set = slices.IndexFunc(device.Sets(), func(set gpu.KernelSet) bool { return set.Name == s.Kernels })
		if set < 0 {
			return false
		}
	}
	if slices.Contains(s.checked, device) {
		return true
	}
	if (device.kind == gpu.Software && !s.CheckAgain) || (device.isCPU() && leader == nil) {
		device.Verdict = selfcheck.Unchecked(set)
		return true
	}
	again := s.CheckAgain && !slices.ContainsFunc(s.checked, func(alike *Device) bool { return alike.key == device.key })
	s.checked = append(s.checked, device)
	starting := func() {
		s.Notice(fmt.Sprintf("checking and timing the kernels of %s; later runs skip this", device.Name))
	}
	var err error
	device.Verdict, err = device.check(ctx, selfcheck.Options{Set: set, Limits: s.Limits, Again: again, Starting: starting})
	if !device.Verdict.Speed.Measured() && len(device.Verdict.Faults) == 0 {
		s.unsettled = true
	}
	if err != nil && ctx.Err() == nil {
		s.fail(device, err)
	}
	return err == nil
}

func (s *search) fail(device *Device, err error) {
	device.Err = err
	if slices.Contains(s.failed, device) {
		return
	}
	s.failed = append(s.failed, device)
	if s.Failed != nil {
		s.Failed(*device)
	}
}

// failure says why there is no device to open.
func (s *search) failure() error {
	devices := slices.Concat(s.listed...)
	lacking := func(d *Device) bool { return d.Err == nil && (d.kind != gpu.Software || s.name != "") }
	present := slices.IndexFunc(s.failed, func(d *Device) bool { return !d.absent })
	at := slices.IndexFunc(devices, lacking)
	switch {
	case present >= 0 && (at < 0 || devices[at].isCPU() || len(s.checked) > 0):
		return fmt.Errorf("%s cannot be used: %w", s.failed[present].Name, s.failed[present].Err)
	case at >= 0 && devices[at].isCPU():
		return fmt.Errorf("the kernels %q are for a GPU, and the device is the CPU", s.Kernels)
	case at >= 0:
		var names []string
		for _, set := range devices[at].Sets() {
			names = append(names, set.Name)
		}
		return fmt.Errorf("%s has no kernels named %q; use one of %s", devices[at].Name, s.Kernels, strings.Join(names, ", "))
	case len(s.failed) > 0:
		return fmt.Errorf("%s cannot be used: %w", s.failed[0].Name, s.failed[0].Err)
	}
	return fmt.Errorf("there is no device named %q", s.name)
}

// explain gives notice of what was left for the chosen device and its kernels.
func (s *search) explain(chosen *Device) {
	earlier := true
	for _, device := range slices.Concat(s.listed...) {
		switch {
		case device == chosen:
			earlier = false
		case device.Err != nil && !device.absent && (earlier || device.beats(chosen)):
			s.Notice(fmt.Sprintf("%s cannot be used: %v; using %s instead", device.Name, device.Err, chosen.Name))
		case chosen.isCPU() && chosen.beats(device):
			times := chosen.Verdict.Speed.Overall() / device.Verdict.Speed.Overall()
			s.Notice(fmt.Sprintf("the CPU is used, because it is %.1f times as fast as %s", times, device.Name))
		}
	}
	if faults := s.felt(chosen); len(faults) > 0 {
		more := ""
		if len(faults) > 1 {
			more = fmt.Sprintf(", and %d more are faulty", len(faults)-1)
		}
		s.Notice(fmt.Sprintf("on %s %s%s; using the %s kernels that pass (reel check --report FILE tries again, and writes a bug report)",
			chosen.Name, faults[0], more, chosen.SetName()))
	}
	if s.LargeBuffers && !strings.HasPrefix(chosen.Name, "opencl") {
		s.Notice(fmt.Sprintf("large buffers are for OpenCL on an Adreno, and change nothing on %s", chosen.Name))
	}
}

// felt lists the faults in the kernels that the device would run if it had none.
func (s *search) felt(device *Device) []selfcheck.Fault {
	if len(device.Verdict.Faults) == 0 {
		return nil
	}
	sets := device.Sets()[:device.Verdict.Set+1]
	if s.Kernels != "" {
		sets = sets[device.Verdict.Set:]
	}
	return slices.DeleteFunc(slices.Clone(device.Verdict.Faults), func(fault selfcheck.Fault) bool {
		return !slices.ContainsFunc(sets, func(set gpu.KernelSet) bool { return set.Has(fault.Kernel) })
	})
}
