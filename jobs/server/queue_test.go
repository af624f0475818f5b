package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

func enqueue(t *testing.T, q *queue) job {
	j := job{folder: t.TempDir()}
	q.admit(&j)
	return q.add(j)
}

func TestResultsAreKeptInNumberAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // on a simulated clock
		q := newQueue(Limits{Queue: 3, Keep: 2, KeepFor: time.Hour}, func(*job) {})
		var all []job
		for range 3 {
			all = append(all, enqueue(t, q))
		}
		go q.work(t.Context(), func(_ context.Context, j job) job {
			time.Sleep(10 * time.Minute)
			j.status, j.stored = completed, []string{"result.png"}
			return j
		})
		start := time.Now()
		for _, then := range []struct{ minute, gone int }{{29, 0}, {31, 1}, {79, 1}, {81, 2}, {91, 3}} {
			time.Sleep(time.Until(start.Add(time.Duration(then.minute) * time.Minute)))
			for i, j := range all {
				_, err := q.get(j.id)
				if _, missing := os.Stat(j.folder); errors.Is(err, errGone) != (i < then.gone) || (missing != nil) != (i < then.gone) {
					t.Errorf("job %d after %d minutes: %v, %v", i, then.minute, err, missing)
				}
			}
		}
	})
}

func TestCancelingStopsTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(Limits{Queue: 2, Keep: 2, KeepFor: time.Hour}, func(*job) {})
		go q.work(t.Context(), func(ctx context.Context, j job) job {
			<-ctx.Done()
			j.status = failed
			return j
		})
		for _, end := range []func(string) (job, error){q.cancel, q.remove, q.cancel} {
			id := enqueue(t, q).id
			synctest.Wait()
			if j := testenv.Must(q.get(id))(t); j.status != generating {
				t.Fatalf("job %d is %s", j.number, j.status)
			}
			testenv.Must(end(id))(t)
		}
	})
}

func TestProgressCountsAllResultsOfAJob(t *testing.T) {
	var p progress
	for _, c := range []struct {
		stage    pipeline.Stage
		fraction float64
		percent  int
	}{
		{pipeline.StageText, 1, 0}, {pipeline.StageDenoise, 0.5, 25}, {pipeline.StageDenoise, 1, 45}, {pipeline.StageDenoise, 0, 45},
		{pipeline.StageDenoise, 1, 85}, {pipeline.StageAudio, 0, 85}, {pipeline.StageVideo, 1, 92},
	} {
		p.advance(pipeline.Progress{Stage: c.stage, Fraction: c.fraction}, 2, false)
		if p.Percent != c.percent {
			t.Errorf("%v: %d", c, p.Percent)
		}
	}
}

func TestTimeLeftFollowsThePaceAndThenTheLastJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(Limits{Queue: 3}, func(*job) {})
		ids := []string{enqueue(t, q).id, enqueue(t, q).id, enqueue(t, q).id}
		go q.work(t.Context(), func(_ context.Context, j job) job { // 30 s to load, 8 steps of 10 s, and 20 s to decode
			time.Sleep(30 * time.Second)
			for step := 1; step <= 8; step++ {
				time.Sleep(10 * time.Second)
				report := pipeline.Progress{Stage: pipeline.StageDenoise, Fraction: float64(step) / 8, Step: step, Steps: 8}
				testenv.Must(q.update(j.id, func(j *job) { j.progress.advance(report, 1, false) }))(t)
			}
			time.Sleep(20 * time.Second)
			j.status, j.ended = completed, time.Now()
			return j
		})
		start := time.Now()
		for _, then := range []struct {
			second, job int
			left        string
		}{{35, 0, "none"}, {55, 0, "70"}, {55, 1, "none"}, {135, 1, "125"}, {135, 2, "255"}, {205, 1, "55"}, {400, 2, "none"}} {
			time.Sleep(time.Until(start.Add(time.Duration(then.second) * time.Second)))
			got := "none"
			if left := testenv.Must(q.get(ids[then.job]))(t).secondsLeft; left != nil {
				got = fmt.Sprint(*left)
			}
			if got != then.left {
				t.Errorf("%+v: %s", then, got)
			}
		}
	})
}
