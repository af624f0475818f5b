// Package server is reel serve as an http.Handler: a queue of jobs that survives restarts, a gallery of their results,
// and a page to work in. Its own routes are described by openapi.json, which it serves at /api/v1/openapi.json. It also
// has those of some other programs, for their clients.
//
// Like package pipeline, it is offered as an API. Structs may gain fields, so write them with field names.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reel/reel/internal/metrics"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/jobs/server/internal/store"
	"github.com/reel/reel/pipeline"
)

// Config describes a server. The zero value serves the demo model, and those in the cache, to this machine.
type Config struct {
	// Defaults has flags of reel serve by their long names: the default model, what its requests leave open, the device,
	// and the folders from which requests may name LoRAs and upscalers.
	Defaults map[string][]string
	Model    string // the default model's name for clients; by default that of its file
	// Models has further models by their names, each with flags as in Defaults.
	Models       map[string]map[string][]string
	ModelFolders []string // whose models and "loras" are offered too

	Key string // the API key. Without one, only connections to a loopback address are served
	// Authenticated says that the program lets through only the clients that it trusts, so that none needs a key.
	Authenticated bool
	Hosts         []string // names by which the server is reached, beside localhost and its addresses
	Origins       []string // of other pages that may use it, such as "http://localhost:8000"; "*" needs a Key

	Folder string // in which the queue and the results are kept; by default reel/results in the user's data folder
	Limits Limits

	Log func(line string) // may be nil; is called from several goroutines
	// LogFailure, if set, gets in place of Log the lines that say why a job or a request has failed.
	LogFailure func(line string)
	// Open, if set, is called in place of pipeline.Open for each model. The server closes what it returns.
	Open func(context.Context, pipeline.Config) (*pipeline.Pipeline, error)
	// Remote, if set, runs the jobs, and Open gets only models for the CPU, to check them. It is for reel serve --nats,
	// and is not offered as an API.
	Remote jobs.Remote
}

// Server is an http.Handler. It may be mounted under a prefix, with http.StripPrefix.
type Server struct{ inner *server }

type server struct {
	Config
	started time.Time
	serving context.Context // ends when the server is to stop
	stop    context.CancelFunc
	running sync.WaitGroup
	handler http.Handler
	// public is set if the listener has an address that is not loopback. Otherwise each connection's address decides.
	public bool

	store        *store.Store
	queue        *queue
	models       *hosted.Set
	metrics      *metrics.Metrics
	sdapi        sdapiState
	deviceFailed atomic.Bool // in the last job

	bodies   chan struct{} // holds a token for each request body in memory
	checking sync.Mutex    // lets only one request's inputs be decoded, and its job be queued, at a time
	closed   func() error
}

// New opens the default model, checks the defaults against it, and resumes the jobs that an earlier server on the
// folder had accepted. The context bounds only that; the server runs until Close.
func New(ctx context.Context, config Config) (*Server, error) {
	s, err := open(ctx, config)
	if err != nil {
		return nil, err
	}
	return &Server{s}, nil
}

// ServeHTTP sets its own deadlines for writing a response and for reading an upload.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.inner.handler.ServeHTTP(w, r) }

// Close stops the running job, and releases the device. The jobs that have not ended stay for the next server.
func (s *Server) Close() error { return s.inner.closed() }

func open(ctx context.Context, config Config) (*server, error) {
	offered, err := config.complete()
	if err != nil {
		return nil, err
	}
	s := &server{Config: config, started: time.Now(), bodies: make(chan struct{}, maxBodies), metrics: metrics.New()}
	s.queue = newQueue(s.Limits, s.countEnded)
	s.models, err = hosted.New(ctx, offered)
	if err != nil {
		return nil, err
	}
	if err := s.checkDefaults(ctx); err != nil {
		return nil, errors.Join(err, s.models.Close())
	}
	if err := s.openStore(); err != nil {
		err = fmt.Errorf("%w: no results can be kept in %s: %w; name another folder with --out-dir", pipeline.ErrOutput, s.Folder, err)
		return nil, errors.Join(err, s.models.Close())
	}
	s.addGauges()
	s.serving, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.handler = s.guard(s.mux())
	s.closed = sync.OnceValue(s.close)
	atOnce := 1
	if s.Remote != nil {
		atOnce = s.Limits.Queue
	}
	for range atOnce {
		s.running.Go(func() { s.queue.work(s.serving, s.process) })
	}
	return s, nil
}

func (s *server) close() error {
	s.stop()
	s.running.Wait()
	s.checking.Lock()
	defer s.checking.Unlock()
	s.queue.stopExpiry()
	return errors.Join(s.models.Close(), s.store.Close())
}

// complete checks a config, fills in its defaults, and returns the part that is about models.
func (c *Config) complete() (offered hosted.Config, err error) {
	if c.Log == nil {
		c.Log = func(string) {}
	}
	if c.LogFailure == nil {
		c.LogFailure = c.Log
	}
	if c.Open == nil {
		c.Open = func(ctx context.Context, config pipeline.Config) (*pipeline.Pipeline, error) {
			config.Notice = c.Log
			return pipeline.Open(ctx, config)
		}
	}
	if c.Folder == "" {
		c.Folder, err = store.DefaultFolder()
	}
	if err != nil {
		return offered, jobs.Refusef("%w; name a folder for the results with --out-dir", err)
	}
	if err := cmp.Or(c.Limits.complete(), c.normalizeOrigins()); err != nil {
		return offered, err
	}
	offered = hosted.Config{Name: c.Model, Named: map[string]jobs.Job{}, Folders: c.ModelFolders, Open: c.Open, Log: c.Log, Remote: c.Remote}
	for name, flags := range c.Models {
		offered.Named[name], err = parseFlags(flags)
		if err != nil {
			return offered, fmt.Errorf("the model %s: %w", name, err)
		}
	}
	offered.Defaults, err = parseFlags(c.Defaults)
	return offered, err
}

func parseFlags(flags map[string][]string) (jobs.Job, error) {
	job := jobs.Job{}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		for _, value := range flags[name] {
			if err := job.Set(name, value); err != nil {
				return nil, err
			}
		}
	}
	return job, nil
}

// openStore lists the results of earlier servers, and queues what they have left.
func (s *server) openStore() (err error) {
	s.store, err = store.Open(s.Folder, s.Log)
	if err != nil {
		return err
	}
	var all []job
	for _, request := range s.store.Resume() {
		all = append(all, acceptedJob(request, s.store.QueuedAt(request.ID)))
	}
	resumed := len(all)
	records, err := s.store.Records()
	if err != nil {
		return errors.Join(err, s.store.Close())
	}
	for _, record := range records {
		all = append(all, endedJob(record, s.store.FolderOf(record.ID)))
	}
	s.queue.restore(all)
	s.Log(fmt.Sprintf("results: %s, which has %s", s.store.Folder, jobs.Plural(s.queue.count(completed), "completed job")))
	if resumed > 0 {
		s.Log("resuming " + jobs.Plural(resumed, "accepted job"))
	}
	return nil
}

// Serve runs a server on a listener until the context ends, with the timeouts of reel serve.
func Serve(ctx context.Context, listener *net.TCPListener, config Config) error {
	s, err := open(ctx, config)
	if err != nil {
		return err
	}
	s.public = !listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	defer context.AfterFunc(ctx, s.stop)()
	web := &http.Server{
		Handler: s.handler,
		// ReadTimeout also limits how long a connection may be idle.
		ReadHeaderTimeout: headerTimeout, ReadTimeout: bodyTimeout, MaxHeaderBytes: 64 << 10,
	}
	s.running.Go(func() {
		<-s.serving.Done()
		grace, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if web.Shutdown(grace) != nil {
			_ = web.Close() // the listener is closed already
		}
	})
	s.Log("listening on http://" + listener.Addr().String())
	err = web.Serve(listener)
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	return errors.Join(err, s.closed())
}
