package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/internal/cache"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/scratch"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// Worker runs the jobs for one model that batches submit to a server. Report, Progress and the callbacks of Config must be set.
// They may be called from several goroutines at once.
type Worker struct {
	Server Server
	// Config is the model. Its Backend may list several devices.
	Config pipeline.Config
	// Names are those by which a submitter may ask for the model, beside those of its files. The first is shown in lists.
	Names []string
	// Report gets the outcome of each try at a job.
	Report   func(output string, stats jobs.Stats, err error)
	Progress func(output string, progress pipeline.Progress)

	statusMutex sync.Mutex // also guards each device's state and cancel
	status      Status     // without the devices
	devices     []*deviceWorker
}

// Run works until the context ends, or until every device has failed. Its running jobs then go to other workers.
func (w *Worker) Run(ctx context.Context) (err error) {
	pipelines, err := jobs.OpenAll(ctx, w.Config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, jobs.CloseAll(pipelines)) }()
	conn, err := connect(ctx, w.Server, pipelines[0], w.Config)
	if err != nil {
		return err
	}
	defer conn.close()
	w.Config.Notice(describePreset(pipelines[0]))
	conn.explainOtherJobs(ctx)
	w.Config.MaxRAM /= int64(len(pipelines))
	if err := w.join(ctx, conn, pipelines); err != nil {
		return err
	}
	var working errgroup.Group
	for _, device := range slices.Clone(w.devices) {
		w.Config.Notice(fmt.Sprintf("%s (%s) takes the jobs for the model %s", device.pipeline.Device().Name, device.pipeline.Device().Description, conn.model))
		working.Go(func() error {
			defer w.change(func() {
				w.devices = slices.DeleteFunc(w.devices, func(other *deviceWorker) bool { return other == device })
			})
			return device.work(ctx)
		})
	}
	return working.Wait()
}

// join makes the worker known to those who ask.
func (w *Worker) join(ctx context.Context, conn *connection, pipelines []*pipeline.Pipeline) error {
	weights, err := pipelines[0].ModelID(ctx)
	if err != nil {
		return err
	}
	headers, err := pipelines[0].Headers(ctx)
	if err != nil && ctx.Err() == nil {
		w.Config.Notice(fmt.Sprintf("submitters will need the model's files: %v", err))
	}
	host, _ := os.Hostname()
	status := Status{
		Version: messageVersion, Name: fmt.Sprintf("%s/%d", host, os.Getpid()), Address: rand.Text(), Model: conn.model, Weights: weights, Names: slices.Clone(w.Names),
		Precision: conn.modelInfo.Precision, Int8Attention: w.Config.Int8Attention, TinyVAEForPreviews: w.Config.TinyVAEForPreviews,
	}
	for _, part := range slices.Sorted(maps.Keys(conn.modelInfo.Parts)) {
		file := conn.modelInfo.Parts[part].File
		status.Names = append(status.Names, file, strings.TrimSuffix(file, filepath.Ext(file)))
	}
	w.change(func() {
		w.status = status
		for _, p := range pipelines {
			w.devices = append(w.devices, &deviceWorker{Worker: w, connection: conn, pipeline: p, name: status.Name, state: DeviceStatus{Name: p.Device().Name}})
		}
	})
	return w.answer(conn, headers)
}

// change alters the Status.
func (w *Worker) change(alter func()) {
	w.statusMutex.Lock()
	defer w.statusMutex.Unlock()
	alter()
}

// describePreset says which preset a job gets that names none.
func describePreset(p *pipeline.Pipeline) string {
	defaults, err := p.Resolve(pipeline.Request{})
	if err != nil {
		return "the model's file does not tell its preset, so each job's batch chooses one, as with --preset"
	}
	return fmt.Sprintf("the model's preset is %s; a job may name another", defaults.Preset)
}

// deviceWorker is the part of a worker that runs on one device.
type deviceWorker struct {
	*Worker
	*connection
	pipeline *pipeline.Pipeline
	name     string
	scratch  string   // a folder
	planned  string   // a digest of the size of the last job that was planned
	kept     []string // its subfolders with the last job's inputs, kept so that a LoRA stays on the device

	state  DeviceStatus
	cancel context.CancelCauseFunc // of the running job
}

// work saves and sends each result while the next job runs.
func (w *deviceWorker) work(ctx context.Context) error {
	folder, err := claimScratch()
	if err != nil {
		return fault.Errorf(fault.ErrOutput, "there is no folder for the worker's files: %w; name one in REEL_CACHE_DIR", err)
	}
	w.scratch = folder.Path
	var sending errgroup.Group
	sending.SetLimit(1)
	for err == nil {
		var d *delivery
		d, err = w.next(ctx)
		if d == nil {
			w.explainOtherJobs(ctx)
			continue
		}
		d.err = w.runUnlessCanceled(ctx, d)
		if errors.Is(d.err, pipeline.ErrDevice) { // a broken device would use up the tries of one job after another
			err = d.err
		}
		sending.Go(func() error {
			w.finish(ctx, d)
			return nil
		})
	}
	_ = sending.Wait()
	return errors.Join(err, folder.Close())
}

func claimScratch() (*scratch.Folder, error) {
	cached, err := cache.Folder()
	if err != nil {
		return nil, err
	}
	return scratch.Claim(cached, "worker-")
}

// delivery is one try at a job.
type delivery struct {
	message     jetstream.Msg
	try         int // counted from 1
	batch, task string
	stopRenewal func() // of the lease

	run        *jobs.Run // empty until the message has been parsed
	err        error     // the outcome so far
	output     string
	preset     string
	inputBytes int64
	resumed    bool   // from a checkpoint
	drafts     string // a folder
}

// next waits up to ten seconds for a job. It returns nil if none came, or if that one already has a result.
func (w *deviceWorker) next(ctx context.Context) (*delivery, error) {
	if err := ctx.Err(); err != nil { // the NATS client would still ask, and the job that it got would wait for its lease to run out
		return nil, err
	}
	var message jetstream.Msg
	var renewal time.Duration
	err := w.do(ctx, func(ctx context.Context, s *session) (err error) {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		renewal = s.consumer.CachedInfo().Config.AckWait / 6
		message, err = s.consumer.Next(jetstream.FetchContext(ctx))
		if errors.Is(err, nats.ErrTimeout) || errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
		return err
	})
	if message == nil {
		return nil, err
	}
	meta, err := message.Metadata()
	if err != nil {
		return nil, err
	}
	d := &delivery{message: message, try: int(meta.NumDelivered), stopRenewal: renewLease(message, renewal), run: &jobs.Run{}}
	d.batch, d.task = idOf(message.Subject())
	if d.try > 1 && w.storedResult(ctx, d) != nil { // only the acknowledgment was lost
		d.stopRenewal()
		_ = message.Ack() // if this is lost too, the job comes again
		return nil, nil
	}
	return d, nil
}

func renewLease(message jetstream.Msg, interval time.Duration) (stop func()) {
	held, stop := context.WithCancel(context.Background())
	go func() {
		for pause(held, interval) == nil {
			_ = message.InProgress() // the next one may get through
		}
	}()
	return stop
}

// runUnlessCanceled shows a job in the worker's Status while it runs.
func (w *deviceWorker) runUnlessCanceled(ctx context.Context, d *delivery) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w.change(func() { w.state.Job, w.cancel = jobID(d.batch, d.task), cancel })
	defer w.change(func() { w.state, w.cancel = DeviceStatus{Name: w.state.Name}, nil })
	err := w.generate(ctx, d)
	if errors.Is(context.Cause(ctx), jobs.ErrCanceled) {
		return jobs.ErrCanceled
	}
	return err
}

// generate does the part of a job that needs the device.
func (w *deviceWorker) generate(ctx context.Context, d *delivery) error {
	task, err := parseJobMessage(d.message.Data())
	d.output = task.Output
	if d.try > maxTries {
		return fmt.Errorf("the job was set aside: %d workers in turn stopped or hung with it", maxTries)
	}
	if err != nil {
		return err
	}
	paths, err := w.fetchInputs(ctx, d, task.Inputs)
	if err != nil {
		return err
	}
	d.drafts, err = os.MkdirTemp(w.scratch, "out")
	if err != nil {
		return err
	}
	d.run = jobs.NewRun(task.Job, filepath.Join(d.drafts, task.Output))
	d.run.SaveLater = w.Config.MaxRAM == 0 // it holds two results in memory
	if err := d.run.Read(ctx, jobs.Attached(paths), w.Config.MaxRAM); err != nil {
		return err
	}
	d.run.Request.StoredName = func(string) string { return "" } // the copies do not last
	if err := d.run.Resolve(ctx, w.pipeline); err != nil {
		return err
	}
	d.preset = d.run.Request.Preset
	w.addCallbacks(d, task)
	w.loadCheckpoint(ctx, d) // also on a first try, since a job that is sent again counts its tries anew
	if d.run.SaveLater && !d.run.HasCheckpoint() {
		if err := w.planAndEncode(ctx, d.run); err != nil {
			return err
		}
	}
	return d.run.Generate(ctx, w.pipeline)
}

// planAndEncode encodes the prompts ahead, so that the run keeps its latents until they are saved. Such a run plans each
// stage only when it gets there, so a job of a new size is planned here, to fail before sampling if it does not fit.
func (w *deviceWorker) planAndEncode(ctx context.Context, run *jobs.Run) error {
	r := run.Request
	size := jobs.Digest(r.Width, r.Height, r.Frames, r.FPS, r.NoFrames, r.NoSound, r.Hires, r.OnPreview != nil)
	if size != w.planned {
		if _, err := w.pipeline.Plan(ctx, r); err != nil {
			return err
		}
		w.planned = size
	}
	return jobs.EncodePrompts(ctx, w.pipeline, run)
}
