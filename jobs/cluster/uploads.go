package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/jobs"
)

// uploads tracks a batch's inputs on the server. If the object store has a limit, they take at most half of it, or what
// one job needs, so that the results have room.
type uploads struct {
	*submitter
	limit  int64                            // of the store in bytes, or 0
	stored map[string]*jetstream.ObjectInfo // by object name
	bytes  int64                            // of all stored
	needed map[string]bool                  // the objects of jobs that have been sent
}

func (s *submitter) newUploads(ctx context.Context, sent []*jobs.Task) (u *uploads, err error) {
	u = &uploads{submitter: s, needed: map[string]bool{}}
	u.limit, err = s.objectLimit(ctx)
	if err != nil {
		return nil, err
	}
	u.stored, err = s.objectsUnder(ctx, inputObject(s.Batch, ""))
	if err != nil {
		return nil, err
	}
	for _, info := range u.stored {
		u.bytes += int64(info.Size)
	}
	for _, t := range sent {
		for object := range u.objectsOf(t) {
			u.needed[object] = true
		}
	}
	return u, nil
}

// objectsOf has the path of each of a task's files by object name.
func (u *uploads) objectsOf(t *jobs.Task) map[string]string {
	paths := map[string]string{}
	for _, in := range t.Inputs {
		for sum, path := range in.Sources() {
			paths[inputObject(u.Batch, sum)] = path
		}
	}
	return paths
}

// add uploads those of a task's inputs that the server lacks.
func (u *uploads) add(ctx context.Context, t *jobs.Task) error {
	objects := u.objectsOf(t)
	if err := u.makeRoom(ctx, t, objects); err != nil {
		return err
	}
	for object, path := range objects {
		sum := strings.TrimPrefix(object, inputObject(u.Batch, ""))
		if old := u.stored[object]; old != nil && hasHash(old, sum) && time.Since(old.ModTime) < objectFresh {
			continue
		}
		if !u.needed[object] {
			u.forget(ctx, object) // otherwise the store would need room for both copies
		}
		info, err := u.put(ctx, object, path)
		if err != nil {
			return err
		}
		if u.stored[object] == nil {
			u.bytes += int64(info.Size)
		}
		u.stored[object] = info
		if !hasHash(info, sum) {
			u.forget(ctx, object)
			return jobs.InputChanged(path)
		}
	}
	for object := range objects {
		u.needed[object] = true
	}
	return nil
}

// makeRoom drops the inputs of jobs that have ended, if a task's would not fit beside them.
func (u *uploads) makeRoom(ctx context.Context, t *jobs.Task, objects map[string]string) error {
	var missing int64
	for _, in := range t.Inputs {
		if u.stored[inputObject(u.Batch, in.SHA256)] == nil {
			missing += in.Bytes
		}
	}
	if u.limit == 0 || missing == 0 || u.bytes+missing <= u.limit/2 {
		return nil
	}
	if withOverhead(jobs.TotalBytes(t.Inputs)) > u.limit {
		return errOverLimit("its inputs have", jobs.TotalBytes(t.Inputs), u.limit)
	}
	for object := range u.stored {
		if !u.needed[object] && objects[object] == "" {
			u.forget(ctx, object)
		}
	}
	if u.bytes+missing > u.limit/2 && len(u.needed) > 0 {
		return errFull
	}
	return nil
}

func (u *uploads) forget(ctx context.Context, object string) {
	if info := u.stored[object]; info != nil {
		u.drop(ctx, slices.Values([]string{object}))
		u.bytes -= int64(info.Size)
		delete(u.stored, object)
	}
}
