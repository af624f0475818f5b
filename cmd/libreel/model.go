//go:build libreel

package main

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/reel/reel/cmd/libreel/internal/jsonjob"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// model is the object behind a reel_pipeline. It serializes calls itself, so that a notice reaches the running call's control.
type model struct {
	*pipeline.Pipeline
	maxRAM int64
	turn   chan struct{}          // holds a token while a call runs
	call   call                   // the running one
	thread atomic.Pointer[C.char] // of that call, identified by its message buffer
}

var errInCallback = jobs.Refusef("a callback cannot use or free the pipeline that called it; do that after the call")

func (m *model) runsOnThisThread() bool { return m.thread.Load() == C.reel_internal_message() }

//export reel_open
func reel_open(control C.reel_control, text *C.const_char, handle *C.reel_pipeline) C.int {
	return create(handle, func() (any, error) {
		c, err := callOf(control)
		if err != nil {
			return nil, err
		}
		job, err := jsonjob.Parse(C.GoString(text), "reel_open", options.Model, options.Device)
		if err != nil {
			return nil, err
		}
		runtime.GOMAXPROCS(min(job.Int("threads"), runtime.NumCPU())) // 0 or less changes nothing
		config := job.Config()
		m := &model{maxRAM: config.MaxRAM, turn: make(chan struct{}, 1), call: c}
		config.Notice = func(text string) { m.call.notice(text) }
		config.Download = func(progress pipeline.Download) { m.call.download(progress) }
		m.Pipeline, err = pipeline.Open(c.ctx, config)
		return m, err
	})
}

// generate reads a run's inputs, waits until the pipeline is free, and runs it. It sets made.
func generate(control C.reel_control, handle C.reel_pipeline, run *jobs.Run, made *result) error {
	c, err := callOf(control)
	if err != nil {
		return err
	}
	m, err := find[*model](handle, "pipeline")
	if err != nil {
		return err
	}
	if m.runsOnThisThread() {
		return errInCallback
	}
	if !run.Job.Has("prompt") && !run.Job.Has("prompt-file") {
		return jobs.Refusef(`say what to make, as in {"prompt": "a fox"}`)
	}
	if err := run.Read(c.ctx, jobs.InFolder(""), m.maxRAM); err != nil {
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
	c.setCallbacks(&run.Request)
	made.seed = run.Request.Seed
	err = run.Generate(c.ctx, m.Pipeline)
	made.Clip = run.Clip
	if jobs.HasResults(err) || errors.Is(err, context.Canceled) { // a host that cancels a job does not want it
		return err
	}
	return fmt.Errorf("%w%s", err, run.KeepLatents(err))
}

//export reel_generate
func reel_generate(control C.reel_control, handle C.reel_pipeline, text *C.const_char, clip *C.reel_clip) C.int {
	return create(clip, func() (any, error) {
		job, err := jsonjob.Parse(C.GoString(text), "reel_generate", options.Result)
		if err != nil {
			return nil, err
		}
		run := jobs.NewRun(job, "")
		run.SaveLater = true // by reel_clip_save, if at all
		made := &result{}
		return made, generate(control, handle, run, made)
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
		return generate(control, handle, jobs.NewRun(job, C.GoString(path)), &result{})
	})
}
