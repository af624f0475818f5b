package jobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/pipeline"
)

const retryDelay = 500 * time.Millisecond

// conclude answers a job and then acknowledges it, or hands it back for another try. A worker that is told to stop
// still sends what it has finished.
func (b *bench) conclude(running context.Context, d *delivery) error {
	defer func() { _ = os.RemoveAll(d.drafts) }() // at the latest it goes with the scratch folder
	ctx, cancel := withGrace(running)
	defer cancel()
	a := answer{Version: messageVersion}
	d.save(ctx)
	if d.err == nil {
		d.err = b.whenRoom(ctx, func() (err error) {
			a.Objects, err = b.upload(ctx, d)
			return err
		})
	}
	a.Effort = Effort{Preset: d.preset, Worker: b.name, Device: b.pipeline.Device().Name, Tries: min(d.try, maxTries), Seconds: d.seconds}
	interrupted := d.err != nil && running.Err() != nil
	answered := !interrupted && (d.err == nil || d.try >= maxTries || errors.Is(d.err, pipeline.ErrRequest))
	if d.err == nil && d.silent {
		d.err, a.Silent = errSilent, true
	}
	if d.err != nil {
		a.Error = renamed(d.err, d.drafts, d.output).Error()
	}
	if answered {
		err := b.whenRoom(ctx, func() error { return b.sendOnce(ctx, d.answerTo, a) })
		answered, d.err = err == nil, cmp.Or(d.err, err)
	}
	if !answered {
		b.drop(ctx, maps.Values(a.Objects))
		b.keepSampling(ctx, d)
	}
	d.release()
	switch { // if one of these is lost, the lease runs out
	case answered:
		_ = b.do(ctx, func(ctx context.Context, _ *session) error { return d.message.DoubleAck(ctx) })
		// After a lapse of the lease two workers may have answered, and the first counts.
		if first := b.answerAt(ctx, d.answerTo); first != nil && !maps.Equal(first.Objects, a.Objects) {
			b.drop(ctx, maps.Values(a.Objects))
		}
		if d.try > 1 {
			b.drop(ctx, slices.Values([]string{checkpointObject(d.batch, d.task)}))
		}
	case running.Err() != nil:
		_ = d.message.Nak()
		return nil
	default:
		_ = d.message.NakWithDelay(time.Duration(d.try) * retryDelay)
	}
	b.Report(d.output, a.Effort, d.err)
	return nil
}

// whenRoom repeats a call while the server is full, which ends when submitters collect their results.
func (b *bench) whenRoom(ctx context.Context, call func() error) error {
	for waits := 0; ; waits++ {
		err := call()
		if !isFull(err) {
			return err
		}
		if waits == 3 {
			b.noticeFull(err)
		}
		// Workers that all tried again at once would each get some of the room, and none enough.
		if err := pause(ctx, retryDelay/2+mathrand.N(retryDelay*time.Duration(min(1+waits, 10)))); err != nil {
			return err
		}
	}
}

// upload gives the objects names of their own, which no other try can overwrite. After an error it leaves none.
func (b *bench) upload(ctx context.Context, d *delivery) (map[string]string, error) {
	files, err := os.ReadDir(d.drafts)
	if err != nil {
		return nil, err
	}
	if err := b.checkResultFits(ctx, bytesIn(d.drafts), d.inputBytes); err != nil {
		return nil, err
	}
	objects, prefix := map[string]string{}, d.batch+"/out/"+rand.Text()+"/"
	for i, file := range files {
		objects[file.Name()] = fmt.Sprint(prefix, i)
		if _, err := b.put(ctx, objects[file.Name()], filepath.Join(d.drafts, file.Name())); err != nil {
			b.drop(ctx, maps.Values(objects))
			return nil, err
		}
	}
	return objects, nil
}

// keepSampling leaves a checkpoint on the server for the worker that gets the job next.
func (b *bench) keepSampling(ctx context.Context, d *delivery) {
	if d.sampled.isEmpty() {
		return
	}
	path := d.drafts + ".zip"
	defer func() { _ = os.Remove(path) }() // at the latest it goes with the scratch folder
	err := d.storeCheckpoint(path)
	if err == nil {
		_, err = b.put(ctx, checkpointObject(d.batch, d.task), path)
	}
	if err != nil {
		b.notice(fmt.Sprintf("the sampling of %s could not be kept: %v", d.output, err))
		return
	}
	b.notice(fmt.Sprintf("the sampling of %s is kept on the server for the next try", d.output))
}

func (b *bench) restoreSampling(ctx context.Context, d *delivery) {
	path := d.drafts + ".zip"
	defer func() { _ = os.Remove(path) }() // at the latest it goes with the scratch folder
	err := b.get(ctx, checkpointObject(d.batch, d.task), path)
	if err == nil {
		err = d.loadCheckpoint(path)
	}
	if err == nil {
		b.notice(fmt.Sprintf("%s goes on from the sampling that an earlier try kept", d.output))
	} else if !errors.Is(err, jetstream.ErrObjectNotFound) && ctx.Err() == nil {
		b.notice(fmt.Sprintf("%s starts over, since its kept sampling cannot be read: %v", d.output, err))
	}
}
