package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"image/draw"
	"maps"
	"net/http"
	"os"
	"slices"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/jobs/server/internal/store"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

var errStopping = refuse(http.StatusServiceUnavailable, "the server is stopping")

// order is how a route turns a request into a job.
type order struct {
	kind string // "" leaves it to read
	// model, if set, runs first and may rewrite the parameters. It returns the name of an offered model, or "" for the default.
	model func(params) (name string, err error)
	read  func(*reader)
	// hungUp, if set, is called before the job of a client that has hung up is canceled.
	hungUp func()

	attended bool
}

// submit receives a request, has the route read it, and stores and queues the job if it is valid.
func (s *server) submit(request *http.Request, o order) (job, error) {
	ctx := request.Context()
	body, err := s.receive(request)
	if err != nil {
		return job{}, err
	}
	defer body.close()
	select {
	case s.bodies <- struct{}{}:
		defer func() { <-s.bodies }()
	case <-ctx.Done():
		return job{}, errStopping
	}
	params, err := body.params(request.Header.Get("Content-Type"))
	if err != nil {
		return job{}, err
	}
	r := &reader{params: params, job: job{kind: o.kind, attended: o.attended, options: jobs.Job{}}, origins: map[string]string{}}
	if key := request.Header.Get("Idempotency-Key"); key != "" && !o.attended {
		r.retry = store.Retry{Key: jobs.Digest(key), Body: jobs.Digest(request.URL.Path, params.digest())}
	}

	s.checking.Lock()
	defer s.checking.Unlock()
	if ctx.Err() != nil || s.serving.Err() != nil {
		return job{}, errStopping
	}
	if earlier, found, err := s.findRetried(r.retry); found {
		return earlier, err
	}
	accepted, err := s.accept(ctx, r, o)
	if err != nil {
		err = s.explain(err, &r.job)
		_ = os.RemoveAll(r.folder) // what is left is removed when the server ends
		return job{}, r.withParam(err)
	}
	return accepted, nil
}

// submitAndWait returns the completed job, or its error. A client that hangs up before that cancels it.
func (s *server) submitAndWait(request *http.Request, o order) (job, error) {
	o.attended = true
	j, err := s.submit(request, o)
	if err != nil {
		return j, err
	}
	select {
	case <-j.done:
	case <-request.Context().Done():
		if o.hungUp != nil {
			o.hungUp()
		}
		if s.serving.Err() == nil { // otherwise the job stops with the server, which keeps its sampling
			s.queue.withdraw(j.id)
		}
		return j, errStopping
	}
	j, err = s.queue.get(j.id)
	return j, cmp.Or(err, j.err, j.requireResult())
}

// findRetried returns the job that a request with the same Idempotency-Key has made.
func (s *server) findRetried(retry store.Retry) (earlier job, found bool, err error) {
	same := s.queue.filter(func(j *job) bool { return retry.Key != "" && j.retry.Key == retry.Key })
	switch {
	case len(same) == 0:
		return job{}, false, nil
	case same[0].retry != retry:
		return job{}, true, refuse(http.StatusUnprocessableEntity, "that Idempotency-Key came with another request before; use a new key for each job")
	}
	return same[0], true, nil
}

func (s *server) accept(ctx context.Context, r *reader, o order) (job, error) {
	var name string
	err := cmp.Or(s.checkRoom(0), s.queue.checkRoom())
	if err == nil && o.model != nil {
		name, err = o.model(r.params)
	}
	if err != nil {
		return job{}, err
	}
	r.model, err = s.useModel(ctx, name)
	if err != nil {
		return job{}, err
	}
	defer r.model.Release()
	r.source = r.model.Source
	r.folder, err = os.MkdirTemp(s.store.WorkFolder(), "")
	if err != nil {
		return job{}, err
	}
	if err := r.readAll(o.read); err != nil {
		return job{}, err
	}
	if err := s.check(ctx, r); err != nil {
		return job{}, err
	}
	s.queue.admit(&r.job)
	if !r.attended {
		if err := s.store.Accept(r.folder, r.asRequest()); err != nil {
			return job{}, err
		}
		r.folder = s.store.QueuedAt(r.id)
	}
	return s.queue.add(r.job), nil
}

// useModel opens a model that a client names. The caller must Release it.
func (s *server) useModel(ctx context.Context, name string) (*hosted.Model, error) {
	source, offered := s.models.Find(ctx, name)
	if !offered {
		return nil, badParam("model", "is %.100q, which this server does not offer; choose one that it lists", name)
	}
	m, err := s.models.Use(ctx, source)
	if err != nil {
		return nil, s.explainModel(err, source)
	}
	return m, nil
}

// check adds the model's defaults to a job, resolves it, and holds it to the limits.
func (s *server) check(ctx context.Context, r *reader) error {
	j, m := &r.job, r.model
	asked := j.options
	j.options = m.OverDefaults(asked)
	maps.DeleteFunc(j.options, func(name string, _ []string) bool { return slices.Contains(r.unusedDefaults, name) && !asked.Has(name) })
	if j.options.Has("init-img") && !j.options.Has("strength") && holdsOnlyFrame(m, j.kind) {
		j.options["strength"] = []string{fmt.Sprint(onlyFrameStrength)}
	}
	addMentionedEmbeddings(j, m)
	run, err := s.read(ctx, j)
	if err != nil {
		return err
	}
	if err := s.Limits.check(&run.Request, j.count()); err != nil { // before the pipeline lays out a huge video
		return err
	}
	run.Request.Notice = func(string) {} // the job is resolved again when it runs
	err = run.Resolve(ctx, m.Pipeline)
	if errors.Is(err, pipeline.ErrOutput) {
		return s.explainOutput(ctx, err, r)
	}
	if err != nil {
		return blame(err, m.Pipeline, run.Request, j.request)
	}
	request := run.Request
	outline, err := m.Pipeline.Outline(request)
	if err != nil {
		return err
	}
	j.options["seed"] = []string{fmt.Sprint(request.Seed)}
	j.request["seed"] = j.options["seed"]
	j.preset = request.Preset
	j.size = image.Pt(outline.Width, outline.Height)
	j.frames = outline.Frames
	j.fps = outline.FPS
	err = s.Limits.check(&request, j.count())
	if request.InitVideo != nil { // what is kept of it stays at its own size
		err = cmp.Or(err, s.Limits.checkSize("init-video", j.size))
	}
	if err := cmp.Or(err, s.checkRoom(j.maxBytes())); err != nil {
		return err
	}
	// Only a plan shows whether a LoRA, an upscaler or an embedding fits the model, and planning would wait for a running job.
	if (request.Hires != nil || request.LoRAs != nil || request.Embeddings != nil) && m.OnDevice && len(s.queue.pending()) == 0 {
		_, err = m.Pipeline.Plan(ctx, request)
	}
	return err
}

// addMentionedEmbeddings gives a job the textual inversions that its prompts name, unless it has one of that name.
func addMentionedEmbeddings(j *job, m *hosted.Model) {
	for _, path := range m.MentionedEmbeddings(j.options.Text("prompt"), j.options.Text("negative-prompt")) {
		given := j.options["embedding"]
		if !slices.ContainsFunc(given, func(other string) bool { return models.InversionName(other) == models.InversionName(path) }) {
			j.options["embedding"] = append(slices.Clip(given), path)
			j.weights[path] = store.Weights{Path: path, Field: "prompt"}
		}
	}
}

// onlyFrameStrength is the default for an image that a video model makes from another. At full strength it would
// come back unchanged.
const onlyFrameStrength = 0.25

func holdsOnlyFrame(m *hosted.Model, kind string) bool {
	return kind == imageKind && m.Spec.Has(models.RoleFirstFrame) && !m.Spec.Has(models.RoleInit)
}

// read starts a run of a job, which can open only the job's inputs.
func (s *server) read(ctx context.Context, j *job) (*jobs.Run, error) {
	run := jobs.NewRun(j.options, j.output())
	if err := run.Read(ctx, jobs.Attached(j.paths()), s.models.MaxRAM()); err != nil {
		return nil, err
	}
	return run, nil
}

// checkDefaults plans a job with the defaults alone, so that the operator sees their mistakes, and not a client.
func (s *server) checkDefaults(ctx context.Context) error {
	m, err := s.models.Use(ctx, s.models.Default)
	if err != nil {
		return err
	}
	defer m.Release()
	if m.Unresolved != nil {
		return m.Unresolved
	}
	request := m.Resolved
	if err := s.Limits.check(&request, 1); err != nil {
		return jobs.Refusef("with these defaults %w", err)
	}
	if m.OnDevice {
		_, err = m.Pipeline.Plan(ctx, request)
	}
	if errors.Is(err, pipeline.ErrRequest) && m.Takes("init-img") { // some models only animate an image, or only inpaint
		_, err = m.Pipeline.Plan(ctx, withBlankImage(request, m))
	}
	if err != nil {
		return err
	}
	s.Log(fmt.Sprintf("preset: %s, %s of %s, unless a request or its LoRA asks for another", request.Preset, jobs.Plural(request.Steps, "step"), request.Sampler))
	return nil
}

func withBlankImage(request pipeline.Request, m *hosted.Model) pipeline.Request {
	white := image.NewGray(image.Rect(0, 0, request.Width, request.Height))
	draw.Draw(white, white.Rect, image.White, image.Point{}, draw.Src)
	request.Image = white
	if m.Spec.Has(models.RoleMask) {
		request.Mask = white
	}
	return request
}
