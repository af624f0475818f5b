package jobs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/reel/reel/internal/testenv"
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

func TestDevicesShareTheJobsAndEncodePromptsTogether(t *testing.T) {
	const jobs = 9
	folder, rows := t.TempDir(), "prompt,width\n"
	for i := range jobs {
		rows += fmt.Sprintf("ball %d,%d\n", i, 32+32*(i%2))
	}
	var textLoads, started atomic.Int32
	both := make(chan struct{})
	b := Batch{
		File: filepath.Join(folder, "a.csv"), Folder: folder, Defaults: Job{"height": {"32"}, "steps": {"1"}, "output": {".png"}},
		Config: pipeline.Config{Backend: "cpu", Notice: ignore}, Presets: func(map[string]int) {}, Report: func(Record, Count) {},
		Progress: func(_ string, at pipeline.Progress) {
			if at.Stage == pipeline.StageText && at.Loading {
				textLoads.Add(1)
			}
			if at.Stage == pipeline.StageDenoise && at.Loading { // the first job waits for one on the other device
				if started.Add(1) == 2 {
					close(both)
				}
				<-both
			}
		},
	}
	err := errors.Join(os.WriteFile(b.File, []byte(rows), 0o666), b.with(t.Context(), false, func(r *run) error {
		widths := ""
		for _, task := range r.pending {
			widths += task.job.Text("width")
		}
		if widths != "323232323264646464" {
			t.Errorf("like jobs are not together: %s", widths)
		}
		r.pipelines = append(r.pipelines, testenv.Must(pipeline.Open(t.Context(), b.Config))(t))
		return errors.Join(r.results.rewrite(), r.runHere(t.Context()))
	}))
	// The groups shrink towards the end: 3, 2, 2, 1 and 1.
	if made, _ := filepath.Glob(filepath.Join(folder, "*.png")); err != nil || len(made) != jobs || textLoads.Load() != 5 {
		t.Errorf("%v, %d files, %d loads of the text encoder", err, len(made), textLoads.Load())
	}
}

func TestUnderACapOnMemoryAJobWithAnImageIsReadAlone(t *testing.T) {
	withImage := &task{job: Job{"init-img": {"a.png"}}}
	l := &line{tasks: []*task{{}, {}, withImage, withImage, {}}, devices: 1, group: maxGroup, capped: true}
	if sizes := []int{len(l.take()), len(l.take()), len(l.take()), len(l.take())}; !slices.Equal(sizes, []int{2, 1, 1, 1}) {
		t.Errorf("the groups have %v tasks", sizes)
	}
}

func TestTheLastDeviceKeepsItsJobs(t *testing.T) {
	l := &line{tasks: slices.Repeat([]*task{{}}, 30), devices: 2, group: maxGroup}
	if group := l.take(); !l.giveBack(group) || len(l.tasks) != 30 || len(l.take()) != maxGroup || l.giveBack(group) {
		t.Errorf("%d tasks wait for %d devices", len(l.tasks), l.devices)
	}
}
