package pipeline

import (
	"image"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

// What every video model has, for Wan's two experts and MiniMax-H3's two streams.

func onWanAndH3(t *testing.T, test func(*testing.T, Config, Request)) {
	t.Run("Wan", func(t *testing.T) { test(t, Config{Model: wanFolder(t, "t2v"), Backend: "cpu"}, wanRequest(16, 4)) })
	t.Run("H3", func(t *testing.T) {
		testenv.Long(t)
		r := h3Request()
		r.Width, r.Height = 32, 32
		test(t, Config{Model: newH3Files(t).folder, Backend: "cpu"}, r)
	})
}

func TestBatchesPreviewAndReportEachStepOnce(t *testing.T) {
	onWanAndH3(t, func(t *testing.T, config Config, r Request) {
		p, batch := open(t, config), r
		var last Progress
		steps, previews := 0, 0
		batch.Progress = func(now Progress) {
			if now.Stage == StageDenoise && last.Stage == StageDenoise {
				if begins := now.Loading || now.Fraction < last.Fraction; begins != (last.Fraction == 1) {
					t.Errorf("%+v follows %+v", now, last)
				}
				steps += max(now.Step-last.Step, 0)
			}
			last = now
		}
		batch.OnPreview = func(m image.Image) error {
			if m.Bounds().Size() == image.Pt(r.Width, r.Height) {
				previews++
			}
			return nil
		}
		latents := testenv.Must(withJob(t.Context(), p, batch, func(j *job) ([]*Latents, error) {
			return p.sample(t.Context(), j, testenv.Must(p.compileAll(j, noPreloading))(t), 2)
		}))(t)
		if steps != 2*r.Steps || previews != steps {
			t.Errorf("two videos of %d steps report %d, and have %d previews", r.Steps, steps, previews)
		}
		r.Seed++
		if !reflect.DeepEqual(latents[1].streams, denoised(t, p, r)) {
			t.Error("the second video is not that of the next seed")
		}
	})
}

func TestTheStepCacheServesWanAndH3(t *testing.T) {
	testenv.Long(t)
	onWanAndH3(t, func(t *testing.T, config Config, r Request) {
		var told string
		config.Notice = func(text string) { told += text }
		p := open(t, config)
		r.Steps, r.StepCache = 24, 1
		denoised(t, p, r)
		// Each expert has a cache of its own, and runs at least its first two steps and its last.
		saved := regexp.MustCompile(`saved ([1-9]\d*) of the model's runs in (\d+) steps`).FindAllStringSubmatch(told, -1)
		for _, found := range saved {
			runs, steps := testenv.Must(strconv.Atoi(found[1]))(t), testenv.Must(strconv.Atoi(found[2]))(t)
			if r.Steps -= steps; runs > steps-3 {
				t.Error(found[0])
			}
		}
		if r.Steps != 0 {
			t.Errorf("not every phase has saved a run: %q", told)
		}
	})
}

func TestTheSecondExpertIsLoadedAheadIfItFits(t *testing.T) {
	config, r := Config{Model: wanFolder(t, "t2v"), Backend: "cpu"}, wanRequest(16, 4)
	loadsAtFirstStep := func(size int) (loads int, stages []StagePlan) {
		p := open(t, config)
		device := &bounded{metered: metered{Backend: p.executor.Backend}, size: size}
		p.executor.Backend, p.executor.OnCPU = device, false
		r.Progress = func(now Progress) {
			if now.Stage == StageDenoise && now.Step == 0 {
				loads = device.loads
			}
		}
		testenv.Must(p.Generate(t.Context(), r))(t)
		return loads, testenv.Must(p.Plan(t.Context(), r))(t)
	}
	ample, stages := loadsAtFirstStep(1 << 30)
	largest := slices.MaxFunc(stages, func(a, b StagePlan) int { return int(a.Memory - b.Memory) })
	if tight, _ := loadsAtFirstStep(int(largest.Memory)); ample != len(stages) || tight != 2 { // the text encoder, and one expert
		t.Errorf("of %d graphs, %d are loaded in the first step with ample memory, and %d without", len(stages), ample, tight)
	}
}
