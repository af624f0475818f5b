package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/internal/cache"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/internal/scratch"
	"github.com/reel/reel/pipeline"
)

// Worker does the jobs for one model that batches submit to a server. Report and the callbacks of Config must be set.
// They may be called from several goroutines at once.
type Worker struct {
	Server Server
	// Config is the model. Its Backend may list several devices.
	Config pipeline.Config
	// Report is told of each try at a job.
	Report func(output string, effort Effort, err error)
}

// Run works until the context ends, or until every device has failed. The jobs in hand go to other workers.
func (w Worker) Run(ctx context.Context) (err error) {
	pipelines, err := openAll(ctx, w.Config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeAll(pipelines)) }()
	model, err := modelOf(ctx, pipelines[0], w.Config)
	if err != nil {
		return err
	}
	traits, err := traitsOf(ctx, pipelines[0], w.Config)
	if err != nil {
		return err
	}
	q, err := connect(ctx, w.Server, model, traits, w.Config.Notice)
	if err != nil {
		return err
	}
	defer q.close()
	w.Config.Notice(describePreset(pipelines[0]))
	q.explainOtherJobs(ctx)
	host, _ := os.Hostname()
	w.Config.MaxRAM /= int64(len(pipelines))
	var devices errgroup.Group
	for _, p := range pipelines {
		w.Config.Notice(fmt.Sprintf("%s (%s) takes the jobs for the model %s", p.Device().Name, p.Device().Description, model))
		b := &bench{Worker: w, queue: q, pipeline: p, name: fmt.Sprintf("%s/%d", host, os.Getpid())}
		devices.Go(func() error { return b.work(ctx) })
	}
	return devices.Wait()
}

// describePreset says what jobs get that name no preset.
func describePreset(p *pipeline.Pipeline) string {
	usual, err := p.Resolve(pipeline.Request{})
	if err != nil {
		return "the model's file does not tell its preset, so each job's batch chooses one, as with --preset"
	}
	return fmt.Sprintf("the model's preset is %s; a job may name another", usual.Preset)
}

// bench is a worker's device.
type bench struct {
	Worker
	*queue
	pipeline *pipeline.Pipeline
	name     string
	scratch  string   // a folder
	kept     []string // the folders in it with the last job's inputs, so that a LoRA stays on the device
}

// work saves and sends each result while the next job runs.
func (b *bench) work(ctx context.Context) error {
	var own *scratch.Folder
	cached, err := cache.Folder()
	if err == nil {
		own, err = scratch.Claim(cached, "worker-")
	}
	if err != nil {
		return outputErrorf("there is no folder for the worker's files: %w; name one in REEL_CACHE_DIR", err)
	}
	b.scratch = own.Path
	var sending errgroup.Group
	sending.SetLimit(1)
	for err == nil {
		var d *delivery
		if d, err = b.next(ctx); d == nil {
			b.explainOtherJobs(ctx)
			continue
		}
		b.render(ctx, d)
		if errors.Is(d.err, pipeline.ErrDevice) { // it would spoil the tries of one job after another
			err = d.err
		}
		sending.Go(func() error { return b.conclude(ctx, d) })
	}
	_ = sending.Wait()
	return errors.Join(err, own.Close())
}

// delivery is a job in a worker's hands.
type delivery struct {
	attempt
	message    jetstream.Msg
	try        int
	batch      string
	task       string
	preset     string
	inputBytes int64
	answerTo   string // the subject
	output     string
	drafts     string // a folder
	release    func() // stops renewing the lease
}

// next waits a while for a job. It gives nil if none came, or if that has been answered and only not acknowledged.
func (b *bench) next(ctx context.Context) (*delivery, error) {
	d, renewal := &delivery{}, lease
	err := b.do(ctx, func(ctx context.Context, s *session) (err error) {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		renewal = s.consumer.CachedInfo().Config.AckWait / 6
		if d.message, err = s.consumer.Next(jetstream.FetchContext(ctx)); errors.Is(err, nats.ErrTimeout) || errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
		return err
	})
	if d.message == nil {
		return nil, err
	}
	tokens := strings.Split(d.message.Subject(), ".")
	meta, err := d.message.Metadata()
	if err != nil {
		return nil, err
	}
	d.try, d.batch, d.task = int(meta.NumDelivered), tokens[len(tokens)-2], tokens[len(tokens)-1]
	d.answerTo = resultSubjects + d.batch + "." + d.task
	held, release := context.WithCancel(context.Background())
	d.release = release
	go func() {
		for pause(held, renewal) == nil {
			_ = d.message.InProgress() // the next one may get through
		}
	}()
	if d.try > 1 && b.answerAt(ctx, d.answerTo) != nil {
		d.release()
		_ = d.message.Ack() // or it comes again
		return nil, nil
	}
	return d, nil
}

// answerAt is the one that a subject holds, or nil.
func (b *bench) answerAt(ctx context.Context, subject string) (a *answer) {
	_ = b.do(ctx, func(ctx context.Context, s *session) error {
		message, err := s.results.GetLastMsgForSubject(ctx, subject)
		if err == nil {
			_ = json.Unmarshal(message.Data, &a)
		} else if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
	return a
}

func (b *bench) render(ctx context.Context, d *delivery) {
	o, err := readOrder(d.message.Data())
	if d.job, d.output, d.err = o.Job, o.Output, err; d.try > maxTries {
		d.err = fmt.Errorf("the job was set aside: %d workers in turn stopped or fell silent with it", maxTries)
	}
	var paths map[string]string
	if d.err == nil {
		paths, d.err = b.fetchInputs(ctx, d, o.Inputs)
	}
	if d.err == nil {
		d.request, d.err = o.Job.RequestWithin(ctx, Attached(paths), b.Config.MaxRAM)
		d.request.StoredName = func(string) string { return "" } // the copies do not last
	}
	if d.err == nil {
		d.drafts, d.err = os.MkdirTemp(b.scratch, "out")
	}
	d.path = filepath.Join(d.drafts, o.Output)
	if d.err == nil {
		d.request, d.err = b.pipeline.ResolveFor(ctx, d.request, d.path)
		d.preset = d.request.Preset
	}
	if d.err == nil && d.try > 1 {
		b.restoreSampling(ctx, d)
	}
	d.render(ctx, b.pipeline, b.Config.MaxRAM == 0)
}

// readOrder takes nothing on trust.
func readOrder(data []byte) (o order, err error) {
	err = json.Unmarshal(data, &o)
	switch {
	case o.Version > messageVersion: // no refusal, since another worker may know it
		return order{}, fmt.Errorf("the job has the format %d, and this worker knows %d; update it", o.Version, messageVersion)
	case err != nil || o.Version < 1:
		return order{}, Refusef("the message is no job of reel's")
	case !filepath.IsLocal(o.Output) || strings.ContainsAny(o.Output, `/\`):
		return order{}, Refusef("the job's output %.60q is more than a file's name", o.Output)
	}
	job := Job{}
	for name, values := range o.Job {
		if f, known := options.Lookup(name); known && !f.PerJob() {
			return order{}, Refusef("a job cannot set a worker's %s", f.Name)
		}
		for _, value := range values {
			if err := job.Set(name, value); err != nil {
				return order{}, err
			}
		}
	}
	o.Job = job
	return o, nil
}

// fetchInputs gives the path of each input by its name in the job.
func (b *bench) fetchInputs(ctx context.Context, d *delivery, inputs map[string]input) (map[string]string, error) {
	paths := map[string]string{}
	var folders []string
	defer func() {
		for _, old := range b.kept {
			if !slices.Contains(folders, old) {
				_ = os.RemoveAll(old) // at the latest it goes with the scratch folder
			}
		}
		b.kept = folders
	}()
	for name, in := range inputs {
		in.Path = nameOfCopy(in)
		folder := filepath.Join(b.scratch, digest(in))
		paths[name] = filepath.Join(folder, in.Path)
		if !slices.Contains(b.kept, folder) && !slices.Contains(folders, folder) {
			if err := b.fetchInput(ctx, d.batch, in, filepath.Dir(paths[name])); err != nil {
				return nil, errors.Join(fmt.Errorf("cannot fetch %s: %w", in.Path, err), os.RemoveAll(folder))
			}
		}
		folders = append(folders, folder)
		d.inputBytes += bytesIn(filepath.Dir(paths[name]))
	}
	return paths, nil
}

// nameOfCopy keeps as much of an input's path as can decide a LoRA's preset, if this system allows that name.
func nameOfCopy(in input) string {
	whole := strings.ReplaceAll(in.Path, `\`, "/")
	name, parent := path.Base(whole), path.Base(path.Dir(whole))
	if in.Config != "" {
		name = adapterName
	}
	if !isFileName(name) {
		return "input"
	}
	if fixedLoRAName.MatchString(name) && isFileName(parent) {
		return parent + "/" + name
	}
	return name
}

func isFileName(name string) bool {
	forbidden := "/\\\x00"
	if runtime.GOOS == "windows" {
		forbidden += `<>:"|?*`
	}
	return name != "." && filepath.IsLocal(name) && !strings.ContainsAny(name, forbidden)
}

func (b *bench) fetchInput(ctx context.Context, batch string, in input, folder string) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	for name, sum := range in.files() {
		if !isFileName(name) {
			return Refusef("%.60q is more than a file's name", name)
		}
		target := filepath.Join(folder, name)
		if err := b.get(ctx, inputObject(batch, sum), target); err != nil {
			return err
		}
		// The object's own hash only shows that it arrived as it was uploaded.
		fetched, _, err := hashOf(os.Open(target))
		if err != nil {
			return err
		}
		if fetched != sum {
			return errors.New("the server's copy is not the file that the batch hashed")
		}
	}
	return nil
}

// bytesIn adds up the files in a folder.
func bytesIn(folder string) (bytes int64) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}
