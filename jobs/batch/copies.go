package batch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/reel/reel/jobs"
)

// copyAheadBytes of inputs are copied before the first job, so that editing them changes nothing. The rest wait for
// their job, since a sweep over many LoRAs could fill the disk.
const copyAheadBytes = 1 << 30

// copies holds the private copies from which jobs read their inputs. A copy's path in the folder is its input's ID.
type copies struct {
	folder string

	mutex sync.Mutex
	users map[string]int   // by ID: the number of tasks that still need it
	made  map[string]error // by ID: how copying ended
}

func newCopies(ctx context.Context, folder string, tasks []*task) *copies {
	c := &copies{folder: folder, users: map[string]int{}, made: map[string]error{}}
	var bytes int64
	for _, t := range tasks {
		for id, in := range t.inputs {
			c.users[id]++
			if c.users[id] == 1 && bytes+in.Bytes <= copyAheadBytes {
				bytes += in.Bytes
				_ = c.ensure(ctx, in) // each job that needs it reports the error
			}
		}
	}
	return c
}

// add counts the users of the other rows' outputs that a task reads, which it did not have before it was ready.
func (c *copies) add(t *task) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, n := range t.needs {
		c.users[n.id]++
	}
}

func (c *copies) pathOf(id string) string { return filepath.Join(c.folder, id) }

// read is run.Read from the copies of a task's inputs.
func (c *copies) read(ctx context.Context, t *task, run *jobs.Run, maxRAM int64) error {
	paths := map[string]string{}
	sources := map[string]string{}
	for id, in := range t.inputs {
		if err := c.ensure(ctx, in); err != nil {
			return err
		}
		paths[id] = in.ReadAt(c.pathOf(id))
		sources[paths[id]] = t.origins[id]
	}
	if err := run.Read(ctx, jobs.Attached(paths), maxRAM); err != nil {
		return err
	}
	run.Request.LoRAFolder = c.folder
	run.Request.StoredName = func(path string) string { return sources[path] }
	return nil
}

// ensure copies an input, unless that has been tried before.
func (c *copies) ensure(ctx context.Context, in jobs.Input) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	id := in.ID()
	err, tried := c.made[id]
	if tried {
		return err
	}
	for name, sum := range in.Hashes() {
		source := filepath.Join(filepath.Dir(in.Source), name)
		target := filepath.Join(filepath.Dir(c.pathOf(id)), name)
		err = copyChecked(ctx, source, target, sum)
		if err != nil {
			break
		}
	}
	c.made[id] = err
	return err
}

// release removes the copies that no other task needs.
func (c *copies) release(t *task) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for id := range t.inputs {
		c.users[id]--
		if c.users[id] == 0 {
			delete(c.made, id)
			_ = os.RemoveAll(filepath.Dir(c.pathOf(id))) // Windows keeps a mapped LoRA until the batch ends
		}
	}
}

// copyChecked hashes the copy and not the source, which may change at any time.
func copyChecked(ctx context.Context, source, target, sum string) error {
	from, err := os.Open(source)
	if err != nil {
		return jobs.Refusef("%w; it was there when the batch began", err)
	}
	defer func() { _ = from.Close() }() // it was only read
	if err := copyTo(ctx, target, from); err != nil {
		return outputErrorf("cannot make a working copy of %s: %w", source, err)
	}
	copied, _, err := jobs.HashFile(target)
	if err == nil && copied != sum {
		return jobs.InputChanged(source)
	}
	return err
}

func copyTo(ctx context.Context, target string, from *os.File) error {
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	to, err := os.Create(target)
	if err != nil {
		return err
	}
	for err == nil {
		_, err = io.CopyN(to, from, 64<<20) // this reflinks where the file system can
		err = cmp.Or(err, ctx.Err())
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, to.Close())
}
