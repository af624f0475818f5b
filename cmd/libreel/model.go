//go:build libreel

package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"runtime"
	"sync/atomic"

	"github.com/reel/reel/cmd/libreel/internal/jsonjob"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// model is what a reel_pipeline stands for. Calls take their turns here already, so that a notice finds its call.
type model struct {
	*pipeline.Pipeline
	maxRAM int64
	turn   chan struct{}
	call   call                   // that has the turn
	thread atomic.Pointer[C.char] // of that call
}

var errInCallback = jobs.Refusef("a callback cannot use or free the pipeline that called it; do that after the call")

func (m *model) callsThisThread() bool { return m.thread.Load() == C.reel_internal_message() }

//export reel_open
func reel_open(control C.reel_control, text *C.const_char, handle *C.reel_pipeline) C.int {
	return create(handle, func() (any, error) {
		c, noControl := callOf(control)
		job, err := jsonjob.Parse(C.GoString(text), "reel_open", options.Model, options.Device)
		if err := cmp.Or(noControl, err); err != nil {
			return nil, err
		}
		runtime.GOMAXPROCS(min(job.Int("threads"), runtime.NumCPU())) // which less than 1 leaves as it is
		m, config := &model{turn: make(chan struct{}, 1), call: c}, job.Config()
		m.maxRAM = config.MaxRAM
		config.Notice, config.Download = func(text string) { m.call.notice(text) }, func(at pipeline.Download) { m.call.download(at) }
		m.Pipeline, err = pipeline.Open(c.ctx, config)
		return m, err
	})
}

// withRequest does the work when it is this call's turn.
func withRequest(control C.reel_control, handle C.reel_pipeline, job jobs.Job, work func(*model, pipeline.Request) error) error {
	c, noControl := callOf(control)
	m, err := find[*model](handle, "pipeline")
	if err := cmp.Or(noControl, err); err != nil {
		return err
	}
	if m.callsThisThread() {
		return errInCallback
	}
	if !job.Has("prompt") && !job.Has("prompt-file") {
		return jobs.Refusef(`say what to make, as in {"prompt": "a fox"}`)
	}
	request, err := job.RequestWithin(c.ctx, jobs.InFolder(""), m.maxRAM)
	if err != nil {
		return err
	}
	select {
	case m.turn <- struct{}{}:
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
	defer func() {
		m.thread.Store(nil)
		<-m.turn
	}()
	m.thread.Store(C.reel_internal_message())
	m.call = c
	c.listenTo(&request)
	return work(m, request)
}

//export reel_generate
func reel_generate(control C.reel_control, handle C.reel_pipeline, text *C.const_char, clip *C.reel_clip) C.int {
	return create(clip, func() (made any, err error) {
		job, err := jsonjob.Parse(C.GoString(text), "reel_generate", options.Result)
		if err != nil {
			return nil, err
		}
		err = withRequest(control, handle, job, func(m *model, request pipeline.Request) (err error) {
			made, err = m.Generate(m.call.ctx, request)
			return err
		})
		return made, err
	})
}

//export reel_generate_file
func reel_generate_file(control C.reel_control, handle C.reel_pipeline, text, path *C.const_char) C.int {
	return status(func() error {
		if path == nil {
			return errNull
		}
		job, err := jsonjob.Parse(C.GoString(text), "reel_generate_file", options.Result, options.Output)
		if err != nil {
			return err
		}
		if job.Has("output") {
			return jobs.Refusef("output is no option; give the path as the last argument")
		}
		return withRequest(control, handle, job, func(m *model, request pipeline.Request) error {
			_, err := m.GenerateFiles(m.call.ctx, request, job.Files(C.GoString(path)))
			return err
		})
	})
}
