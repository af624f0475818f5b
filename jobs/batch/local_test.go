package batch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func TestDevicesShareTheJobsAndEncodePromptsTogether(t *testing.T) {
	const count = 9
	folder := t.TempDir()
	rows := "prompt,width\n"
	for i := range count {
		rows += fmt.Sprintf("ball %d,%d\n", i, 32+32*(i%2))
	}
	var textLoads, started atomic.Int32
	both := make(chan struct{})
	b := Batch{
		File: filepath.Join(folder, "a.csv"), Folder: folder, Defaults: jobs.Job{"height": {"32"}, "steps": {"1"}, "output": {".png"}},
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
	err := errors.Join(os.WriteFile(b.File, []byte(rows), 0o666), b.withSession(t.Context(), false, func(s *session) error {
		widths := ""
		for _, task := range s.pending {
			widths += task.job.Text("width")
		}
		if widths != "323232323264646464" {
			t.Errorf("jobs of the same size are not adjacent: %s", widths)
		}
		s.pipelines = append(s.pipelines, testenv.Must(pipeline.Open(t.Context(), b.Config))(t))
		return errors.Join(s.results.rewrite(), s.runLocally(t.Context()))
	}))
	// The groups shrink toward the end: 3, 2, 2, 1 and 1.
	if made, _ := filepath.Glob(filepath.Join(folder, "*.png")); err != nil || len(made) != count || textLoads.Load() != 5 {
		t.Errorf("%v, %d files, %d loads of the text encoder", err, len(made), textLoads.Load())
	}
}

func TestUnderACapOnMemoryAJobWithAnImageIsReadAlone(t *testing.T) {
	withImage := &task{job: jobs.Job{"init-img": {"a.png"}}}
	q := &queue{tasks: []*task{{}, {}, withImage, withImage, {}}, devices: 1, groupSize: maxGroupSize, capped: true}
	if sizes := []int{len(q.take()), len(q.take()), len(q.take()), len(q.take())}; !slices.Equal(sizes, []int{2, 1, 1, 1}) {
		t.Errorf("the groups have %v tasks", sizes)
	}
}

func TestTheLastDeviceKeepsItsJobs(t *testing.T) {
	q := &queue{tasks: slices.Repeat([]*task{{}}, 30), devices: 2, groupSize: maxGroupSize}
	group := q.take()
	if !q.giveBack(group) || len(q.tasks) != 30 || len(q.take()) != maxGroupSize || q.giveBack(group) {
		t.Errorf("%d tasks wait for %d devices", len(q.tasks), q.devices)
	}
}

func TestAnIdleDeviceWaitsForBlockedJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &queue{devices: 2, groupSize: maxGroupSize, blocked: 2}
		q.changed.L = &q.mutex
		var taken atomic.Int32
		go func() {
			for group := q.take(); len(group) > 0; group = q.take() {
				taken.Add(1)
			}
		}()
		synctest.Wait()
		q.add([]*task{{}}, 1)
		synctest.Wait()
		if taken.Load() != 1 || q.devices != 2 {
			t.Errorf("%d groups were taken, and %d devices are left", taken.Load(), q.devices)
		}
		q.add(nil, 1) // the other has failed
	})
}
