package backends

import (
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/internal/cache"
)

// Devices lists all devices in the order in which auto takes them, by what is known; it opens none. Software drivers
// come last, so that auto never gets to them.
func Devices() []Device { return ranked(apis) }

func ranked(apis []api) (devices []Device) {
	var software []Device
	for _, a := range apis {
		earlier := slices.Clone(devices)
		for _, device := range a.list() {
			if device.kind == gpu.Software {
				software = append(software, device)
				continue
			}
			if device.Err == nil {
				device.Verdict, device.Err = device.known()
			}
			at := slices.IndexFunc(devices, func(other Device) bool { return device.beats(&other) })
			if at < 0 || slices.ContainsFunc(earlier, device.isServedBy) {
				at = len(devices)
			}
			devices = slices.Insert(devices, at, device)
		}
	}
	return append(devices, software...)
}

func (d *Device) beats(other *Device) bool { return d.Verdict.Speed.Beats(other.Verdict.Speed) }

// isServedBy reports whether a device of an earlier back end seems to be the same card, and runs on its fast kernels
// there. No id is common to all three APIs, but each lists all the cards of a vendor whose driver it has.
func (d *Device) isServedBy(earlier Device) bool {
	if earlier.Err != nil || earlier.SetName() == "" || d.isCPU() {
		return false
	}
	accelerated := earlier.Sets()[earlier.Verdict.Set].Matrix != nil && len(earlier.Verdict.Faults) == 0
	return accelerated && earlier.Identity.Vendor == d.Identity.Vendor
}

// Speeds, as selfcheck.Speed.Overall has them, that a kind of device is not expected to beat. They save the seconds
// that it takes to check and time a device that will not be chosen.
const (
	discreteCeiling   = 200e12 // of a card that is not NVIDIA's
	integratedCeiling = 40e12
	threadCeiling     = 0.5e12
)

// isOutclassedBy reports whether timing the device could not change the choice.
func (d *Device) isOutclassedBy(leader *Device) bool {
	ceiling := math.Inf(1)
	switch {
	case d.isCPU():
		ceiling = threadCeiling * float64(runtime.GOMAXPROCS(0))
	case d.kind == gpu.Integrated:
		ceiling = integratedCeiling
	}
	return !leader.Verdict.Speed.Measured() || leader.Verdict.Speed.Overall() >= ceiling
}

// outclassesLaterAPIs reports whether their drivers need not be loaded.
func (d *Device) outclassesLaterAPIs() bool {
	return !d.Verdict.Speed.Measured() || d.Verdict.Speed.Overall() >= discreteCeiling
}

// surveys holds when a device was last found to be faster than those of all later back ends. While that is recent,
// their drivers are not loaded. A card that is added is found when it expires.
const (
	surveys    = cache.Table[time.Time]("surveys-v1")
	surveyLife = time.Hour
)

func (d *Device) wonLately() bool {
	age := time.Since(surveys.Load(d.key))
	return age >= 0 && age < surveyLife
}

func (d *Device) noteWin() { _ = surveys.Store(d.key, time.Now()) } // or the next run loads the drivers too
