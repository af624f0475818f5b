package selfcheck

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/internal/cache"
	"github.com/reel/reel/shaders"
)

const records = cache.Table[record]("devices-v1")

// record is what is known of a device, as the cache holds it.
type record struct {
	Passed  []string          `json:"passed,omitempty"` // the sets whose kernels are all right, but for the faults
	Faults  []Fault           `json:"faults,omitempty"`
	Timings map[string]Timing `json:"timings,omitempty"` // by set

	// Trying names the kernels that are being built or run. It outlasts a process that one of them brings down.
	Trying []string `json:"trying,omitempty"`
	// Forgiven names indispensable kernels during which a process has ended once.
	Forgiven []string `json:"forgiven,omitempty"`
	// Singly says that a process ended while it built several kernels, so that they are now built one by one.
	Singly bool `json:"singly,omitempty"`

	cramped bool // there is too little memory for a timing, in this run
}

// Timing is how fast a set is at its best.
type Timing struct {
	Speed
	Slow []string `json:"slow,omitempty"` // the kernels that it is faster without
	// Uneven says that the runs varied, as they do while another program uses the device. Such a timing overrules none of
	// the driver's guesses.
	Uneven bool `json:"uneven,omitempty"`
	// Expires is set on a first timing that is uneven, or that drops int8 or a tile.
	Expires time.Time `json:"expires,omitzero"`
}

// speed is the zero value once the timing has expired.
func (t Timing) speed() Speed {
	if !t.Expires.IsZero() && time.Now().After(t.Expires) {
		return Speed{}
	}
	return t.Speed
}

// Fault is what is wrong with a kernel on a device.
type Fault struct {
	Kernel  string `json:"kernel"`
	Problem string `json:"problem"` // it follows the kernel's name in a sentence, and may go on with a driver's log
}

func (f Fault) String() string {
	problem, _, _ := strings.Cut(f.Problem, "\n")
	return fmt.Sprintf("the kernel %s %s", f.Kernel, problem)
}

// Key is the same for devices that share a verdict.
func (d Device) Key() string {
	return fmt.Sprintf("%s %#v %s %s", d.API, d.Identity, shaders.Fingerprint(), engineVersion())
}

// engineVersion stands for the code that launches the kernels, whether reel is the program or one of its libraries.
func engineVersion() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, module := range info.Deps {
		if module.Path == "github.com/reel/reel" {
			return module.Version
		}
	}
	return info.Main.Version
}

// lock makes processes take turns, so that none disturbs another's timings or takes its work for a crash. alone is
// false if the cache has no locks, or if the holder seems to have been stopped.
func lock(ctx context.Context) (unlock func(), alone bool) {
	folder, err := cache.Folder()
	if err != nil || os.MkdirAll(folder, 0o700) != nil {
		return func() {}, false
	}
	ctx, cancel := context.WithTimeout(ctx, buildPatience)
	defer cancel()
	file := flock.New(filepath.Join(folder, "devices.lock"))
	alone, _ = file.TryLockContext(ctx, 50*time.Millisecond)
	return func() { _ = file.Close() }, alone
}

func (r record) faulty() (names []string) {
	for _, fault := range r.Faults {
		names = append(names, fault.Kernel)
	}
	return names
}

func (r *record) setTiming(set string, timing Timing) {
	if r.Timings == nil {
		r.Timings = map[string]Timing{}
	}
	r.Timings[set] = timing
}

// blame adds a fault, and forgets the timings that the kernel may have had a part in.
func (r *record) blame(sets []gpu.KernelSet, kernel, problem string) {
	r.Faults = append(r.Faults, Fault{kernel, problem})
	for _, set := range sets {
		if set.Has(kernel) {
			delete(r.Timings, set.Name)
		}
	}
}

// blameForCrash deals with what an earlier process was trying when it ended. Something else may have ended it, so a
// kernel without which the whole device is lost gets a second chance.
func (r *record) blameForCrash(sets []gpu.KernelSet) {
	suspects := r.Trying
	r.Trying = nil
	if len(suspects) != 1 {
		r.Singly = r.Singly || len(suspects) > 1
		return
	}
	_, dispensable := gpu.PortableSet.Without(suspects...)
	if dispensable || slices.Contains(r.Forgiven, suspects[0]) {
		r.blame(sets, suspects[0], "was being tried when the process ended")
	} else {
		r.Forgiven = append(r.Forgiven, suspects[0])
	}
}
