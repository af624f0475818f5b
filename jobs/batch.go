package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/reel/reel/pipeline"
)

// Batch is a file of jobs whose outputs go to one folder. Its callbacks, and those of Config, must be set. They may be
// called from several goroutines at once.
type Batch struct {
	File, Folder string
	Defaults     Job
	// Config is the model. Its Backend may list several devices.
	Config pipeline.Config
	// Server, unless nil, leaves the work to its workers.
	Server    *Server
	Overwrite bool // files that the batch did not write

	// Presets is told, before the first job, how many of those to be done take each preset.
	Presets func(jobs map[string]int)
	// Report is told of each job that ends.
	Report   func(Record, Count)
	Progress func(output string, at pipeline.Progress)
}

// Count is how far a batch has come.
type Count struct{ Jobs, Earlier, Done, Failed int }

// run is a batch whose folder and model are open.
type run struct {
	Batch
	folder    *folder
	results   *results
	pipelines []*pipeline.Pipeline
	model     string
	tasks     []*task
	pending   []*task // like ones together
	copies    *copies // nil if workers do the jobs

	counting sync.Mutex
	count    Count
}

// Run checks every job, and then does those that are missing or have changed. Some of them failing is an error too.
func (b Batch) Run(ctx context.Context) (count Count, err error) {
	err = b.with(ctx, false, func(r *run) error {
		err := r.results.rewrite()
		if err != nil {
			return err
		}
		if b.Server != nil {
			err = r.submit(ctx)
		} else {
			err = r.runHere(ctx)
		}
		if err == nil && ctx.Err() == nil {
			r.pruneCheckpoints()
		}
		if count, err = r.count, cmp.Or(ctx.Err(), err, r.results.rewrite()); err == nil && count.Failed > 0 {
			return fmt.Errorf("%d of %d jobs failed; %s says why, and the same command tries them again",
				count.Failed, count.Jobs, filepath.Join(b.Folder, resultsName))
		}
		return err
	})
	return count, err
}

// Check does all that Run does before the first job, but changes nothing. It tells show of each job.
func (b Batch) Check(ctx context.Context, show func(Record, Job)) error {
	return b.with(ctx, true, func(r *run) error {
		for _, t := range r.tasks {
			show(r.results.records[t.output], t.job)
		}
		return nil
	})
}

func (b Batch) with(ctx context.Context, dry bool, use func(*run) error) (err error) {
	rows, err := readRows(b.File, b.Config.Notice)
	if err != nil {
		return err
	}
	r := &run{Batch: b}
	if r.folder, err = openFolder(b.Folder, dry); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.folder.close()) }()
	if r.results, err = readResults(r.folder); err != nil {
		return err
	}
	config := b.Config
	if b.Server != nil { // the model only checks the jobs
		config.Backend, config.Precision = "cpu", ""
	}
	if r.pipelines, err = openAll(ctx, config); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeAll(r.pipelines)) }()
	if r.model, err = modelOf(ctx, r.pipelines[0], b.Config); err != nil {
		return err
	}
	r.results.overwrite = b.Overwrite
	if err := r.checkRows(ctx, rows); err != nil {
		return err
	}
	if err := r.findPending(ctx); err != nil {
		return err
	}
	presets := map[string]int{}
	for _, t := range r.pending {
		presets[t.preset]++
	}
	b.Presets(presets)
	return use(r)
}

// modelOf is the same wherever a model's files lie, and differs with anything of the process's that changes results.
func modelOf(ctx context.Context, p *pipeline.Pipeline, config pipeline.Config) (string, error) {
	id, err := p.ModelID(ctx)
	return digest(id, cmp.Or(config.Precision, pipeline.PrecisionAuto), config.TinyVAEForPreviews)[:16], err
}

func (r *run) checkRows(ctx context.Context, rows []row) error {
	c, wrong := checker{r, map[string]input{}, map[string]bool{}, map[string]int{}}, mistakes{file: r.File}
	for _, row := range rows {
		if wrong.enough() || ctx.Err() != nil {
			break
		}
		t, err := c.check(ctx, row)
		if err == nil {
			r.tasks, err = append(r.tasks, t), r.results.add(t)
		}
		wrong.add(row.line, err)
	}
	return cmp.Or(ctx.Err(), wrong.err())
}

// findPending also checks that those tasks can run, and would destroy nothing.
func (r *run) findPending(ctx context.Context) error {
	wrong, firstOfShape := mistakes{file: r.File}, map[string]int{}
	for _, t := range r.tasks {
		if wrong.enough() || ctx.Err() != nil {
			break
		}
		if r.results.enter(t) {
			continue
		}
		r.pending = append(r.pending, t)
		// A record that was cut off may have been about a file that is there. That is then compared with the new one.
		for _, path := range t.paths() {
			if err := r.results.checkFree(path, ""); err != nil && !r.results.torn {
				wrong.add(t.line, err)
				break
			}
		}
		if _, seen := firstOfShape[t.shape]; !seen {
			firstOfShape[t.shape] = len(firstOfShape)
			wrong.add(t.line, r.plan(ctx, t))
		}
	}
	r.protectInputs(&wrong)
	slices.SortStableFunc(r.pending, func(a, b *task) int { return firstOfShape[a.shape] - firstOfShape[b.shape] })
	r.count = Count{Jobs: len(r.tasks), Earlier: len(r.tasks) - len(r.pending)}
	return cmp.Or(ctx.Err(), wrong.err())
}

// maxRAM is each device's part of the cap on the host's memory, or 0.
func (r *run) maxRAM() int64 { return r.Config.MaxRAM / int64(len(r.pipelines)) }

// plan finds a LoRA that does not fit the model, and a size that does not fit the device.
func (r *run) plan(ctx context.Context, t *task) error {
	request, err := t.job.RequestWithin(ctx, t.locate, r.maxRAM())
	if err == nil {
		request, err = r.pipelines[0].ResolveFor(ctx, request, filepath.Join(r.folder.work, filepath.Base(t.output)))
	}
	if err == nil {
		_, err = r.pipelines[0].Plan(ctx, request)
	}
	if r.Server != nil && errors.Is(err, pipeline.ErrOutOfMemory) { // a worker's memory is what counts
		return nil
	}
	return err
}

// settle is that of the results, with a report.
func (r *run) settle(t *task, drafts string, effort Effort, failure error) error {
	record, err := r.results.settle(t, drafts, effort, failure)
	if err != nil {
		return err
	}
	r.counting.Lock()
	defer r.counting.Unlock()
	if record.Status == Done {
		r.count.Done++
	} else {
		r.count.Failed++
	}
	r.Report(record, r.count)
	return nil
}
