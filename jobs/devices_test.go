package jobs

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/pipeline"
)

func TestEachCardIsUsedOnce(t *testing.T) {
	for _, c := range [][3]string{
		{"cuda0 cuda1 vulkan0 vulkan1 opencl0 opencl1 cpu vulkan2", "", "cuda0 cuda1"},
		{"cuda0 cuda1 vulkan0 vulkan1 cpu vulkan2", "Vulkan", "vulkan0 vulkan1"},
		{"!cuda0 vulkan0 !vulkan1 vulkan2 opencl0 cpu", "auto", "vulkan0 vulkan2"},
		{"cuda0 vulkan0 opencl0 cpu", "auto", "auto"},
		{"!cuda cpu vulkan0 vulkan1", "auto", "auto"},
		{"cuda0 cuda1 cpu", "cuda1", "cuda1"},
		{"cuda0 cuda1 cuda2 cpu", "cuda0, CUDA2", "cuda0 cuda2"},
	} {
		got := deviceNames(c[1], func() (devices []pipeline.Device) {
			for name := range strings.FieldsSeq(c[0]) {
				device := pipeline.Device{Name: strings.TrimPrefix(name, "!")}
				if device.Name != name {
					device.Err = errors.New("unusable")
				}
				devices = append(devices, device)
			}
			return devices
		})
		if strings.Join(got, " ") != c[2] {
			t.Errorf("%q of %s gives %q", c[1], c[0], got)
		}
	}
}

func TestACardThatFailsIsLeftOutUnlessItWasNamed(t *testing.T) {
	for _, c := range []struct {
		backend, failing, tried string
		works                   bool
	}{
		{"auto", "cuda0", "cuda0 cuda1", true},
		{"auto", "cuda0 cuda1", "cuda0 cuda1 auto", true},
		{"cuda", "cuda0 cuda1 cuda", "cuda0 cuda1 cuda", false},
		{"cuda0,cuda1", "cuda0", "cuda0", false},
	} {
		var tried, notices []string
		open := func(_ context.Context, config pipeline.Config) (*pipeline.Pipeline, error) {
			tried = append(tried, config.Backend)
			if slices.Contains(strings.Fields(c.failing), config.Backend) {
				return nil, pipeline.ErrDevice
			}
			return &pipeline.Pipeline{}, nil
		}
		config := pipeline.Config{Backend: c.backend, Notice: func(text string) { notices = append(notices, text) }}
		opened, err := openEach(t.Context(), config, []string{"cuda0", "cuda1"}, open)
		if (err == nil) != c.works || strings.Join(tried, " ") != c.tried || (c.works && (len(opened) != 1 || len(notices) == 0)) {
			t.Errorf("%+v: tried %q, with the notices %q and %v", c, tried, notices, err)
		}
	}
}
