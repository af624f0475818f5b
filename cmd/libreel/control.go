//go:build libreel

package main

// #include "bridge.h"
import "C"

import (
	"context"
	"image"
	"sync"

	"github.com/reel/reel/pipeline"
)

// control is the object behind a reel_control.
type control struct {
	cancel context.CancelFunc
	lock   sync.Mutex
	next   call
}

// call is a snapshot of a control, taken when a call begins. All of its callbacks but notice may be nil.
type call struct {
	ctx      context.Context
	progress func(pipeline.Progress)
	notice   func(string)
	frame    func(int, image.Image) error
	preview  func(int, image.Image) error
}

func ignore(string) {}

func callOf(handle C.reel_control) (call, error) {
	if handle == 0 {
		return call{ctx: context.Background(), notice: ignore}, nil
	}
	c, err := find[*control](handle, "control")
	if err != nil {
		return call{}, err
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.next, nil
}

func (c call) setCallbacks(r *pipeline.Request) {
	r.Progress = c.progress
	r.OnFrame = c.frame
	if c.preview == nil {
		return
	}
	count := 0
	r.OnPreview = func(preview image.Image) error {
		count++
		return c.preview(count-1, preview)
	}
}

func (c call) download(at pipeline.Download) {
	if c.progress != nil {
		c.progress(pipeline.Progress{Stage: "download", Fraction: float64(at.Done) / float64(max(at.Total, 1))})
	}
}

//export reel_control_new
func reel_control_new(handle *C.reel_control) C.int {
	return create(handle, func() (any, error) {
		ctx, cancel := context.WithCancel(context.Background())
		return &control{cancel: cancel, next: call{ctx: ctx, notice: ignore}}, nil
	})
}

func withControl(handle C.reel_control, change func(*control)) C.int {
	return status(func() error {
		c, err := find[*control](handle, "control")
		if err == nil {
			c.lock.Lock()
			defer c.lock.Unlock()
			change(c)
		}
		return err
	})
}

//export reel_cancel
func reel_cancel(handle C.reel_control) C.int {
	return withControl(handle, func(c *control) { c.cancel() })
}

//export reel_internal_progress
func reel_internal_progress(handle C.reel_control, callback C.reel_progress_callback, user C.uintptr_t) C.int {
	return withControl(handle, func(c *control) {
		c.next.progress = nil
		if callback != nil {
			c.next.progress = func(at pipeline.Progress) {
				C.call_progress(callback, user, temporaryCString(string(at.Stage)), C.double(at.Fraction), C.int(at.Step), C.int(at.Steps))
			}
		}
	})
}

//export reel_internal_notice
func reel_internal_notice(handle C.reel_control, callback C.reel_notice_callback, user C.uintptr_t) C.int {
	return withControl(handle, func(c *control) {
		c.next.notice = ignore
		if callback != nil {
			c.next.notice = func(text string) { C.call_notice(callback, user, temporaryCString(text)) }
		}
	})
}

//export reel_internal_frame
func reel_internal_frame(handle C.reel_control, callback C.reel_frame_callback, user C.uintptr_t) C.int {
	return withControl(handle, func(c *control) { c.next.frame = frameCallback(callback, user) })
}

//export reel_internal_preview
func reel_internal_preview(handle C.reel_control, callback C.reel_frame_callback, user C.uintptr_t) C.int {
	return withControl(handle, func(c *control) { c.next.preview = frameCallback(callback, user) })
}

func frameCallback(callback C.reel_frame_callback, user C.uintptr_t) func(int, image.Image) error {
	if callback == nil {
		return nil
	}
	return func(index int, frame image.Image) error {
		size := frame.Bounds().Size()
		C.call_frame(callback, user, C.int(index), (*C.uint8_t)(&pixelsOf(frame)[0]), C.int(size.X), C.int(size.Y))
		return nil
	}
}
