package jobs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/reel/reel/pipeline"
)

// copyAheadBytes of inputs are copied before the first job, so that editing them changes nothing. The rest wait for
// their turn, since a sweep over many LoRAs could fill the disk.
const copyAheadBytes = 1 << 30

// copies has the private copies from which jobs read their inputs. Each lies at its input's id, and has its hash.
type copies struct {
	folder string

	mutex sync.Mutex
	users map[string]int   // by id, the tasks that have not ended
	made  map[string]error // by id
}

func newCopies(ctx context.Context, folder string, tasks []*task) *copies {
	c := &copies{folder: folder, users: map[string]int{}, made: map[string]error{}}
	var bytes int64
	for _, t := range tasks {
		for id, in := range t.inputs {
			c.users[id]++
			if c.users[id] == 1 && bytes+in.bytes <= copyAheadBytes {
				bytes += in.bytes
				_ = c.ensure(ctx, in) // each job that needs it reports the error
			}
		}
	}
	return c
}

func (c *copies) pathOf(id string) string { return filepath.Join(c.folder, id) }

// request reads a task's job from the copies.
func (c *copies) request(ctx context.Context, t *task, maxRAM int64) (pipeline.Request, error) {
	paths, sources := map[string]string{}, map[string]string{}
	for id, in := range t.inputs {
		if err := c.ensure(ctx, in); err != nil {
			return pipeline.Request{}, err
		}
		paths[id] = c.pathOf(id)
		sources[paths[id]] = in.source
	}
	request, err := t.sealed.RequestWithin(ctx, Attached(paths), maxRAM)
	request.LoRAFolder = c.folder
	request.StoredName = func(path string) string { return sources[path] }
	return request, err
}

func (c *copies) ensure(ctx context.Context, in input) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	id := in.id()
	err, tried := c.made[id]
	if tried {
		return err
	}
	for name, sum := range in.files() {
		if err == nil {
			err = copyChecked(ctx, filepath.Join(filepath.Dir(in.source), name), filepath.Join(filepath.Dir(c.pathOf(id)), name), sum)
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
			_ = os.RemoveAll(filepath.Dir(c.pathOf(id))) // Windows keeps a mapped LoRA until the batch ends
		}
	}
}

func errChanged(path string) error {
	return Refusef("%s has changed since the batch began; run it again to use the new contents", path)
}

// copyChecked hashes the copy and not the source, which may change at any time.
func copyChecked(ctx context.Context, source, target, sum string) error {
	from, err := os.Open(source)
	if err != nil {
		return Refusef("%w; it was there when the batch began", err)
	}
	defer func() { _ = from.Close() }() // it was only read
	if err := copyTo(ctx, target, from); err != nil {
		return outputErrorf("cannot make a working copy of %s: %w", source, err)
	}
	copied, _, err := hashOf(os.Open(target))
	if err == nil && copied != sum {
		return errChanged(source)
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
		_, err = io.CopyN(to, from, 64<<20) // which shares the blocks where the file system can
		err = cmp.Or(err, ctx.Err())
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, to.Close())
}
