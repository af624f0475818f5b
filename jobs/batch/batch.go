// Package batch runs a file of jobs into a folder, and records the results so that a later run does only what is missing
// or has changed. It reads job files in JSON, CSV, .xlsx and plain text.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// Batch is a file of jobs whose outputs go to one folder. Presets, Report, Progress and the callbacks of Config must be
// set. They may be called from several goroutines at once.
type Batch struct {
	File, Folder string
	Defaults     jobs.Job
	// Optional names those of Defaults that are left out, and not refused, where they have no effect.
	Optional []string
	// Config is the model. Its Backend may list several devices.
	Config    pipeline.Config
	Overwrite bool // also replace files that the batch did not write
	// Film, unless "", is the path at which the rows' videos are joined when all are done.
	Film string
	// Submit, if set, has other machines run the jobs.
	Submit func(context.Context, jobs.Submission) error
	// Headers, if set, fetches the pipeline.Headers of a model that this machine lacks, or nil. It needs Submit.
	Headers func(context.Context) ([]byte, error)

	// Presets gets the number of pending jobs for each preset, before the first one runs.
	Presets func(counts map[string]int)
	// Report gets each job that ends.
	Report   func(Record, Count)
	Progress func(output string, progress pipeline.Progress)
}

// Count is how far a batch has come. Earlier is the jobs that an earlier run did.
type Count struct{ Jobs, Earlier, Done, Failed int }

// session is a batch whose folder and model are open.
type session struct {
	Batch
	folder      *folder
	results     *results
	pipelines   []*pipeline.Pipeline
	modelID     string
	headersOnly bool        // the model is on the workers alone
	sweep       *jobs.Sweep // nil without one
	checker     *checker
	tasks       []*task // each after those whose outputs it reads
	shots       []*task // of the film
	filmFiles   pipeline.Files
	pending     []*task // those with the same graphs are adjacent
	copies      *copies // nil with Submit

	blockedMutex sync.Mutex // guards the checker and the blocked tasks while the batch runs
	countMutex   sync.Mutex
	count        Count
}

// Run checks every job, and then runs those that are missing or have changed. It is an error if any of them fails.
func (b Batch) Run(ctx context.Context) (count Count, err error) {
	err = b.withSession(ctx, false, func(s *session) error {
		if err := s.results.rewrite(); err != nil {
			return err
		}
		err := s.runPending(ctx)
		count = s.count
		if err := cmp.Or(ctx.Err(), err, s.results.rewrite()); err != nil {
			return err
		}
		if count.Failed > 0 {
			return fmt.Errorf("%d of %d jobs failed; %s says why, and the same command tries them again",
				count.Failed, count.Jobs, filepath.Join(b.Folder, resultsName))
		}
		return s.join(ctx)
	})
	return count, err
}

// Check does all that Run does before the first job, but writes nothing. It calls show for each job.
func (b Batch) Check(ctx context.Context, show func(Record, jobs.Job)) error {
	return b.withSession(ctx, true, func(s *session) error {
		for _, t := range byLine(s.tasks) {
			show(s.results.records[t.output], t.job)
		}
		return nil
	})
}

// withSession opens the folder and the model, checks all rows, and calls use.
func (b Batch) withSession(ctx context.Context, dryRun bool, use func(*session) error) (err error) {
	rows, err := readRows(b.File, b.Config.Notice)
	if err != nil {
		return err
	}
	s := &session{Batch: b}
	if s.sweep, err = jobs.ParseSweep(b.Defaults); err != nil {
		return err
	}
	if rows, err = s.sweepRows(rows); err != nil {
		return err
	}
	if err := s.checkFilmPath(ctx); err != nil {
		return err
	}
	s.folder, err = openFolder(b.Folder, dryRun)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.folder.close()) }()
	s.results, err = readResults(s.folder)
	if err != nil {
		return err
	}
	s.results.overwrite = b.Overwrite

	if err := s.openModel(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, jobs.CloseAll(s.pipelines)) }()
	s.modelID, err = jobs.ModelID(ctx, s.pipelines[0], b.Config)
	if err != nil {
		return err
	}

	s.checker = newChecker(s)
	if err := s.checker.checkRows(ctx, rows); err != nil {
		return err
	}
	if err := s.findPending(ctx); err != nil {
		return err
	}
	if err := s.checkFilm(ctx); err != nil {
		return err
	}
	presets := map[string]int{}
	for _, t := range s.pending {
		if !t.isSheet {
			presets[t.preset]++
		}
	}
	b.Presets(presets)
	return use(s)
}

// findPending lists the tasks that no earlier run has done, and checks that they can run and would destroy nothing.
func (s *session) findPending(ctx context.Context) error {
	wrong := mistakes{file: s.File}
	shapeOrder := map[string]int{}
	for _, t := range s.tasks {
		if wrong.enough() || ctx.Err() != nil {
			break
		}
		if t.done {
			continue
		}
		s.pending = append(s.pending, t)
		wrong.add(t.line, s.checkOutputsFree(t))
		if _, seen := shapeOrder[t.shape]; !seen && !t.isSheet && !s.headersOnly {
			shapeOrder[t.shape] = len(shapeOrder)
			wrong.add(t.line, s.plan(ctx, t))
		}
	}
	s.protectInputs(&wrong)
	slices.SortStableFunc(s.pending, func(a, b *task) int { return shapeOrder[a.shape] - shapeOrder[b.shape] })
	s.count = Count{Jobs: len(s.tasks), Earlier: len(s.tasks) - len(s.pending)}
	return cmp.Or(ctx.Err(), wrong.err())
}

func (s *session) checkOutputsFree(t *task) error {
	// A truncated record may have been about a file that exists. makeRoom then compares that file with the new one.
	if s.results.truncated {
		return nil
	}
	for _, path := range t.paths() {
		if err := s.results.checkFree(path, ""); err != nil {
			return err
		}
	}
	return nil
}

// maxRAM is each device's part of the cap on host memory, or 0.
func (s *session) maxRAM() int64 { return s.Config.MaxRAM / int64(len(s.pipelines)) }

// plan finds a LoRA that does not fit the model, and a size that does not fit the device.
func (s *session) plan(ctx context.Context, t *task) error {
	run := jobs.NewRun(t.job, s.placeholderPath(t))
	if err := run.Read(ctx, t.locate, s.maxRAM()); err != nil {
		return err
	}
	if err := run.Resolve(ctx, s.pipelines[0]); err != nil {
		return err
	}
	_, err := s.pipelines[0].Plan(ctx, run.Request)
	if s.Submit != nil && errors.Is(err, pipeline.ErrOutOfMemory) { // only a worker's memory counts
		return nil
	}
	return err
}

// placeholderPath stands for a task's output in checks that come before it has a draft folder.
func (s *session) placeholderPath(t *task) string {
	return filepath.Join(s.folder.work, path.Base(t.output))
}

func (s *session) runPending(ctx context.Context) (err error) {
	if s.Submit != nil {
		err = s.submit(ctx)
	} else {
		err = s.runLocally(ctx)
	}
	if err == nil && ctx.Err() == nil {
		s.pruneCheckpoints()
	}
	return err
}

func (s *session) submit(ctx context.Context) error {
	var byID sync.Map
	portable := func(tasks []*task) (sent []*jobs.Task) {
		for _, t := range tasks {
			byID.Store(t.id, t)
			sent = append(sent, t.portable())
		}
		return sent
	}
	ready, _, err := s.begin(ctx)
	if err != nil {
		return err
	}
	return s.Submit(ctx, jobs.Submission{
		Batch: s.folder.id, Tasks: portable(ready), Pipeline: s.pipelines[0], Config: s.Config, Scratch: s.folder.work,
		Finish: func(sent *jobs.Task, drafts string, stats jobs.Stats, outcome error) ([]*jobs.Task, error) {
			t, _ := byID.Load(sent.ID)
			ready, _, err := s.finish(ctx, t.(*task), drafts, stats, outcome)
			return portable(ready), err
		},
	})
}

// record commits, counts and reports a task's outcome.
func (s *session) record(t *task, drafts string, stats jobs.Stats, outcome error) error {
	record, err := s.results.commit(t, drafts, stats, outcome)
	if err != nil {
		return err
	}
	s.countMutex.Lock()
	defer s.countMutex.Unlock()
	t.done = record.Status == Done
	if t.done {
		s.count.Done++
	} else {
		s.count.Failed++
	}
	s.Report(record, s.count)
	return nil
}

func byLine(tasks []*task) []*task {
	return slices.SortedStableFunc(slices.Values(tasks), func(a, b *task) int { return a.line - b.line })
}
