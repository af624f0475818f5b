package server

import (
	"context"
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

func TestResultsAreKeptInNumberAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // on a simulated clock
		q := newQueue(Limits{Queue: 3, Keep: 2, KeepFor: time.Hour})
		var all []job
		for range 3 {
			all = append(all, testenv.Must(q.add(job{folder: t.TempDir()}))(t))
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
		q := newQueue(Limits{Queue: 2, Keep: 2, KeepFor: time.Hour})
		go q.work(t.Context(), func(ctx context.Context, j job) job {
			<-ctx.Done()
			j.status = failed
			return j
		})
		for _, end := range []func(string) (job, error){q.cancel, q.remove, q.cancel} {
			id := testenv.Must(q.add(job{folder: t.TempDir()}))(t).id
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
