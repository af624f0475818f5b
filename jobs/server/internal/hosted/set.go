package hosted

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// maxSpare is how many models stay open on the CPU. Each holds its tokenizer, and its files' mappings.
const maxSpare = 2

// Config says which models are offered.
type Config struct {
	Name     string              // of the default model, or "" for that of its file
	Defaults jobs.Job            // the default model's options, and the device's
	Named    map[string]jobs.Job // the options of further models
	Folders  []string            // whose models are offered too
	Open     func(context.Context, pipeline.Config) (*pipeline.Pipeline, error)
	Log      func(string)
	Remote   jobs.Remote // if set, its models are offered in place of this machine's, and none is put on a device
}

// Set opens and closes the models. It is safe for concurrent use, but only one goroutine may call Load.
type Set struct {
	Config
	Default Source

	listing  sync.Mutex
	listed   atomic.Pointer[[]Source]
	listedAt time.Time

	opening sync.Mutex // keeps requests for one model from opening it twice
	closing sync.WaitGroup

	mu     sync.Mutex
	loaded *instance   // nil while the device changes models, and after that has failed
	spare  []*instance // the latest last
	closed bool
}

// instance is an open pipeline.
type instance struct {
	key      string
	pipeline *pipeline.Pipeline
	onDevice bool
	users    sync.WaitGroup // gains one only while the Set lists the instance
	models   sync.Map       // a *Model for each Source that has used it, by its digest
}

// close waits for the users, who may be reading the mapped files.
func (in *instance) close() error {
	if in == nil {
		return nil
	}
	in.users.Wait()
	return in.pipeline.Close()
}

// New puts the default model on the device.
func New(ctx context.Context, config Config) (s *Set, err error) {
	s = &Set{Config: config}
	s.Folders = slices.Clone(s.Folders)
	for i, folder := range s.Folders {
		s.Folders[i], err = checkFolder("model-dir", folder)
		if err != nil {
			return nil, err
		}
	}
	s.Default = s.source(s.Name, "", s.Defaults)
	s.loaded, err = s.open(ctx, s.Default, s.Remote == nil)
	if err != nil {
		return nil, err
	}
	if s.Name == "" {
		s.Default.Name, err = defaultName(ctx, s.loaded.pipeline, s.Defaults)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// MaxRAM is the process's cap on host memory in bytes, or 0.
func (s *Set) MaxRAM() int64 { return s.Defaults.Config().MaxRAM }

func (s *Set) open(ctx context.Context, source Source, onDevice bool) (*instance, error) {
	config := source.ModelOptions().Over(inScope(s.Defaults, options.Device)).Config()
	if !onDevice {
		config = jobs.ForChecking(source.ModelOptions().Config())
	}
	p, err := s.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	if onDevice {
		s.Log(fmt.Sprintf("device: %s (%s)", p.Device().Name, p.Device().Description))
	}
	return &instance{key: source.Key(), pipeline: p, onDevice: onDevice}, nil
}

// IsLoaded reports whether a model is the one on the device.
func (s *Set) IsLoaded(source Source) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loaded != nil && s.loaded.key == source.Key()
}

// borrow adds a user to an open instance of a model, or returns nil.
func (s *Set) borrow(source Source) *instance {
	key := source.Key()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, in := range append([]*instance{s.loaded}, s.spare...) {
		if in != nil && in.key == key {
			in.users.Add(1)
			return in
		}
	}
	return nil
}

// lend turns a borrowed instance into a Model.
func (s *Set) lend(ctx context.Context, source Source, in *instance) (*Model, error) {
	digest := jobs.Digest(source.Name, source.Options)
	if known, ok := in.models.Load(digest); ok {
		return known.(*Model), nil
	}
	m, err := s.newModel(context.WithoutCancel(ctx), source, in) // other requests get the result too
	if err != nil {
		in.users.Done()
		return nil, err
	}
	in.models.Store(digest, m)
	return m, nil
}

// Use opens a model, and leaves the device as it is. The caller must Release it.
func (s *Set) Use(ctx context.Context, source Source) (*Model, error) {
	if in := s.borrow(source); in != nil {
		return s.lend(ctx, source, in)
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if in := s.borrow(source); in != nil {
		return s.lend(ctx, source, in)
	}
	in, err := s.open(ctx, source, false)
	if err != nil {
		return nil, err
	}
	if !s.addSpare(in) {
		return nil, errors.Join(context.Canceled, in.close())
	}
	return s.lend(ctx, source, in)
}

// addSpare lists an instance with its first user, unless the Set is closed.
func (s *Set) addSpare(in *instance) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	in.users.Add(1)
	s.spare = append(s.spare, in)
	if len(s.spare) > maxSpare {
		oldest := s.spare[0]
		s.spare = s.spare[1:]
		s.closing.Go(func() { _ = oldest.close() }) // its files were only read
	}
	return true
}

// Load puts a model on the device, in the place of the one that is there. The caller must Release it.
func (s *Set) Load(ctx context.Context, source Source) (*Model, error) {
	if s.IsLoaded(source) {
		return s.lend(ctx, source, s.borrow(source))
	}
	if err := s.unload(); err != nil {
		return nil, err
	}
	s.Log("loading " + source.Name)
	in, err := s.open(ctx, source, true)
	if err != nil {
		return nil, err
	}
	in.users.Add(1)
	s.mu.Lock()
	s.loaded = in
	s.mu.Unlock()
	return s.lend(ctx, source, in)
}

// Probe opens the device anew, and encodes a prompt on it with the default model. Call it as Load.
func (s *Set) Probe(ctx context.Context) error {
	_ = s.unload() // a failed device may also fail to close
	m, err := s.Load(ctx, s.Default)
	if err != nil {
		return err
	}
	defer m.Release()
	_, err = m.Pipeline.EncodePrompt(ctx, pipeline.Request{Prompt: "a", Preset: m.Resolved.Preset})
	return err
}

// unload frees the device before the next model measures its memory.
func (s *Set) unload() error {
	s.mu.Lock()
	old := s.loaded
	s.loaded = nil
	s.mu.Unlock()
	return old.close()
}

// Close waits until every Model is released. No Load may be in progress.
func (s *Set) Close() error {
	s.mu.Lock()
	s.closed = true
	spare := s.spare
	s.spare = nil
	s.mu.Unlock()
	err := s.unload()
	for _, in := range spare {
		err = errors.Join(err, in.close())
	}
	s.closing.Wait()
	return err
}
