package gpu

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/shaders"
)

// inChunks moves data in parts that fit the staging memory, several at once.
func inChunks(together int, size int, transfer func(at, size int) error) error {
	var group errgroup.Group
	group.SetLimit(together)
	for at := 0; at < size; at += StagingBytes {
		group.Go(func() error { return transfer(at, min(StagingBytes, size-at)) })
	}
	return group.Wait()
}

// chunk is one upload of weights. Many small ones share it, with anything at all in the gaps between them.
type chunk struct {
	to       shaders.Address
	size     int
	parts    []weightPart
	resident bool // it is uploaded once, and not for each run
	after    int  // the number of batches that must have finished, because they read what it overwrites
}

// onlyForSetup reports whether later runs can do without the chunk.
func (c *chunk) onlyForSetup() bool {
	return !slices.ContainsFunc(c.parts, func(p weightPart) bool { return p.of.inMain })
}

// weightPart is a weight, or the part of one, that a chunk holds.
type weightPart struct {
	of     *weightCopy
	offset int
	data   []byte
	files  ggml.MappedFiles // to read the data from, or nil if it is to stay mapped for the next run
}

func (p weightPart) copyTo(staging []byte) error {
	if p.files != nil {
		return p.files.Read(staging[p.offset:], p.data)
	}
	copy(staging[p.offset:], p.data)
	return nil
}

// uploader uploads chunks in order and ahead of the batches that need them, from several threads, which also spreads
// the reading of the mapped files.
type uploader struct {
	driver Driver
	chunks []chunk
	needs  []int // for each batch, the number of chunks that must have arrived

	// sent is closed when the first run's last chunk is under way, or that run has been stopped.
	sent     chan struct{}
	markSent func()

	lock    sync.Mutex
	changed sync.Cond
	held    bool // by an earlier uploader
	arrived []bool
	prefix  int // chunks that have arrived without a gap
	batches int // finished in this run
	setUp   int // batches that have finished in any run
	err     error
	workers *errgroup.Group
}

// startUploader leaves the bus to earlier uploaders until after, unless nil, is closed or a batch is awaited.
func startUploader(driver Driver, chunks []chunk, needs []int, after <-chan struct{}) *uploader {
	u := &uploader{driver: driver, chunks: chunks, needs: needs, arrived: make([]bool, len(chunks)), held: after != nil}
	u.changed.L = &u.lock
	u.sent = make(chan struct{})
	u.markSent = sync.OnceFunc(func() { close(u.sent) })
	u.start()
	if after != nil {
		go func() {
			select {
			case <-after:
				u.release()
			case <-u.sent:
			}
		}()
	}
	return u
}

func (u *uploader) release() { u.update(func() { u.held = false }) }

func (u *uploader) update(change func()) {
	u.lock.Lock()
	defer u.lock.Unlock()
	change()
	for u.prefix < len(u.chunks) && u.arrived[u.prefix] {
		u.prefix++
	}
	u.changed.Broadcast()
}

// until waits for a condition or an error.
func (u *uploader) until(holds func() bool) error {
	u.lock.Lock()
	defer u.lock.Unlock()
	for u.err == nil && !holds() {
		u.changed.Wait()
	}
	return u.err
}

func (u *uploader) fail(err error) {
	u.update(func() {
		if u.err == nil {
			u.err = err
		}
	})
}

// start begins a run. Of the chunks that have arrived, only the resident ones stay valid.
func (u *uploader) start() {
	var pending []int
	u.update(func() {
		u.prefix, u.batches, u.err = 0, 0, nil
		for i, c := range u.chunks {
			if !c.resident {
				u.arrived[i] = u.setUp == len(u.needs) && c.onlyForSetup()
			}
			if !u.arrived[i] {
				pending = append(pending, i)
			}
		}
	})
	workers := &errgroup.Group{}
	workers.SetLimit(1 + u.driver.Traits().Transfers)
	workers.Go(func() error {
		defer u.markSent()
		for _, i := range pending {
			if err := u.until(func() bool { return !u.held && u.batches >= u.chunks[i].after }); err != nil {
				return err
			}
			workers.Go(func() error { u.upload(i); return nil })
		}
		return nil
	})
	u.workers = workers
}

func (u *uploader) upload(i int) {
	c := &u.chunks[i]
	var lost, unread error
	err := u.driver.Upload(c.to, c.size, func(staging []byte) {
		lost = ggml.ReadMapped(func() {
			for _, p := range c.parts {
				unread = cmp.Or(unread, p.copyTo(staging))
			}
		})
	})
	err = cmp.Or(lost, unread, err)
	if err != nil {
		u.fail(err)
		return
	}
	u.update(func() { u.arrived[i] = true })
}

func (u *uploader) stop() {
	u.fail(context.Canceled)
	_ = u.workers.Wait() // its error is u.err
}

// await returns when the batch has its weights. Batches come in order, and the first begins a new run.
func (u *uploader) await(ctx context.Context, batch int) error {
	failed := u.until(func() bool { return true }) != nil
	if batch == 0 && (u.batches > 0 || failed) {
		u.stop()
		u.start()
	}
	u.release()
	defer context.AfterFunc(ctx, func() { u.fail(ctx.Err()) })()
	return u.until(func() bool { return u.prefix >= u.needs[batch] })
}

func (u *uploader) finished(batch int) {
	u.update(func() {
		u.batches = batch + 1
		u.setUp = max(u.setUp, u.batches)
	})
}
