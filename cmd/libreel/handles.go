//go:build libreel

package main

// #include "bridge.h"
import "C"

import (
	"sync"
	"sync/atomic"

	"github.com/reel/reel/jobs"
)

// handles maps each handle to its object. Unlike a cgo.Handle, a stale one does not panic.
var (
	handles    sync.Map
	lastHandle atomic.Uint64
)

// create makes an object and stores its handle, or 0 if there is no object.
func create(handle *C.uint64_t, object func() (any, error)) C.int {
	return status(func() error {
		if handle == nil {
			return errNull
		}
		*handle = 0
		made, err := object()
		if jobs.HasResults(err) {
			*handle = C.uint64_t(lastHandle.Add(1))
			handles.Store(*handle, made)
		}
		return err
	})
}

func find[T any](handle C.uint64_t, kind string) (T, error) {
	stored, _ := handles.Load(handle)
	object, ok := stored.(T)
	if !ok {
		return object, stale(handle, kind)
	}
	return object, nil
}

func stale(handle C.uint64_t, kind string) error {
	return jobs.Refusef("%d is no %s, or has been freed", handle, kind)
}

//export reel_free
func reel_free(handle C.uint64_t) C.int {
	return status(func() error {
		if m, err := find[*model](handle, ""); err == nil && m.runsOnThisThread() {
			return errInCallback
		}
		stored, _ := handles.LoadAndDelete(handle)
		switch object := stored.(type) {
		case nil:
			return stale(handle, "handle")
		case *model:
			return object.Close()
		case *control:
			object.cancel()
		}
		return nil
	})
}
