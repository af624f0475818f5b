package opencl

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/internal/testenv"
)

func devices(t *testing.T) []*Device {
	found, err := Devices()
	if len(found) == 0 {
		testenv.Missing(t, fmt.Sprint("no OpenCL device: ", err))
	}
	return found
}

func open(t *testing.T, device *Device) *driver {
	d := testenv.Must(device.Open(false, nil))(t)
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d.(*driver)
}

func TestConformance(t *testing.T) {
	for _, device := range devices(t) {
		for _, limit := range []int{0, 1 << 20} {
			t.Run(fmt.Sprint(device.Name, " ", limit), func(t *testing.T) {
				testenv.LongOnSoftware(t, device.Description())
				conformance.Test(t, gpu.New(open(t, device), gpu.Limits{MaxBuffer: limit}))
			})
		}
	}
}

func TestFailedBuildShowsTheLog(t *testing.T) {
	_, err := open(t, devices(t)[0]).compile("broken", "__kernel void broken() { no_such_name++; }")
	if err == nil || !strings.Contains(err.Error(), "no_such_name") {
		t.Errorf("got %v", err)
	}
}

func TestProgramsAreCachedOnDisk(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("REEL_CACHE_DIR", folder)
	d := open(t, devices(t)[0])
	compile := func() error {
		_, err := d.compile("one", "__kernel void one(__global int *to) { *to = 1; }")
		return err
	}
	if err := compile(); err != nil {
		t.Fatal(err)
	}
	withoutSource := *d.api
	withoutSource.CreateProgramWithSource.Address = failing()
	d.api = &withoutSource
	if err := compile(); err != nil {
		t.Errorf("the cache was not used: %v", err)
	}
	files, _ := filepath.Glob(filepath.Join(folder, "*", "*"))
	if err := os.Truncate(files[0], 100); err != nil || compile() == nil {
		t.Errorf("a damaged entry was used (%v)", err)
	}
}

// failing is a mock of clCreateProgramWithSource.
func failing() uintptr {
	return purego.NewCallback(func(_, _, _, _ uintptr, status *int32) uintptr {
		*status = -30
		return 0
	})
}
