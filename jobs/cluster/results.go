package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

const retryDelay = 500 * time.Millisecond

// finish sends a job's result and then acknowledges the job, or hands it back for another try. A worker that is told to
// stop still sends what it has finished.
func (w *deviceWorker) finish(running context.Context, d *delivery) {
	defer func() { _ = os.RemoveAll(d.drafts) }() // what is left is removed with the scratch folder
	ctx, cancel := jobs.WithGrace(running)
	defer cancel()
	result := w.saveAndUpload(ctx, d)
	if errors.Is(d.err, jobs.ErrCanceled) { // whoever canceled it has removed the job and sent its result
		d.stopRenewal()
		_ = d.message.Ack() // it only frees the consumer's count of pending jobs
		w.Report(d.output, result.Stats, d.err)
		return
	}
	isLastTry := d.try >= maxTries || errors.Is(d.err, pipeline.ErrRequest)
	sent := false
	if jobs.HasResults(d.err) || isLastTry && running.Err() == nil {
		err := w.retryWhileFull(ctx, func() error { return w.sendOnce(ctx, resultSubject(d.batch, d.task), result) })
		sent = err == nil
		d.err = cmp.Or(d.err, err)
	}
	if !sent {
		w.drop(ctx, maps.Values(result.Objects))
		w.storeCheckpoint(ctx, d)
	}
	d.stopRenewal()
	switch { // if one of these replies is lost, the lease runs out
	case sent:
		w.acknowledge(ctx, d, result)
	case running.Err() != nil:
		_ = d.message.Nak()
		return
	default:
		_ = d.message.NakWithDelay(time.Duration(d.try) * retryDelay)
	}
	w.Report(d.output, result.Stats, d.err)
}

// saveAndUpload puts a job's files in the object store, updates its outcome, and returns the message that reports both.
func (w *deviceWorker) saveAndUpload(ctx context.Context, d *delivery) resultMessage {
	result := resultMessage{Version: messageVersion}
	if jobs.HasResults(d.err) {
		d.err = d.run.Save(ctx)
	}
	if jobs.HasResults(d.err) {
		err := w.retryWhileFull(ctx, func() (err error) {
			result.Objects, err = w.upload(ctx, d)
			return err
		})
		d.err = cmp.Or(err, d.err)
	}
	if d.err != nil {
		result.Error = jobs.WithName(jobs.WithOutputName(d.err, d.drafts, d.output), w.scratch+string(filepath.Separator), "").Error()
		result.Refused = w.isJobsFault(d.err)
		result.AudioLost = errors.Is(d.err, jobs.ErrAudioLost)
	}
	result.Stats = jobs.Stats{
		Preset: d.preset, Worker: w.name, Device: w.pipeline.Device().Name, Tries: min(d.try, maxTries), Seconds: d.run.Seconds,
	}
	return result
}

// isJobsFault is true of an error that another job would not have. A server shows those to its clients, so it is false of
// one that names the model's folders.
func (w *deviceWorker) isJobsFault(err error) bool {
	if part, ok := errors.AsType[*pipeline.PartError](err); ok {
		return part.Path == ""
	}
	file, isInFile := errors.AsType[*fault.FileError](err)
	isInInput := isInFile && strings.HasPrefix(file.Path, w.scratch) && errors.Is(err, pipeline.ErrModel)
	return isInInput || errors.Is(err, pipeline.ErrRequest) || errors.Is(err, pipeline.ErrOutOfMemory) || errors.Is(err, pipeline.ErrNotFinite)
}

func (w *deviceWorker) acknowledge(ctx context.Context, d *delivery, result resultMessage) {
	_ = w.do(ctx, func(ctx context.Context, _ *session) error { return d.message.DoubleAck(ctx) })
	// If the lease ran out, two workers may have sent a result. The first one counts.
	first := w.storedResult(ctx, d)
	if first != nil && !maps.Equal(first.Objects, result.Objects) {
		w.drop(ctx, maps.Values(result.Objects))
	}
	if d.try > 1 || d.resumed {
		w.drop(ctx, slices.Values([]string{checkpointObject(d.batch, d.task)}))
	}
}

// storedResult returns the result that the server has for a job, or nil.
func (w *deviceWorker) storedResult(ctx context.Context, d *delivery) (result *resultMessage) {
	_ = w.do(ctx, func(ctx context.Context, s *session) error {
		message, err := s.results.GetLastMsgForSubject(ctx, resultSubject(d.batch, d.task))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err == nil {
			_ = json.Unmarshal(message.Data, &result)
		}
		return err
	})
	return result
}

// retryWhileFull repeats a call until the server has room, which it gets when submitters collect their results.
func (w *deviceWorker) retryWhileFull(ctx context.Context, call func() error) error {
	for waits := 0; ; waits++ {
		err := call()
		if !isFull(err) {
			return err
		}
		if waits == 3 {
			w.noticeFull(err)
		}
		// Without jitter, workers would retry together and each get some of the room, but none enough.
		jitter := mathrand.N(retryDelay * time.Duration(min(1+waits, 10)))
		if err := pause(ctx, retryDelay/2+jitter); err != nil {
			return err
		}
	}
}

// upload stores the drafts under random names, which no other try can overwrite. After an error it leaves none.
func (w *deviceWorker) upload(ctx context.Context, d *delivery) (map[string]string, error) {
	files, err := os.ReadDir(d.drafts)
	if err != nil {
		return nil, err
	}
	if err := w.checkResultFits(ctx, bytesIn(d.drafts), d.inputBytes); err != nil {
		return nil, err
	}
	objects := map[string]string{}
	prefix := d.batch + "/out/" + rand.Text() + "/"
	for i, file := range files {
		objects[file.Name()] = fmt.Sprint(prefix, i)
		if _, err := w.put(ctx, objects[file.Name()], filepath.Join(d.drafts, file.Name())); err != nil {
			w.drop(ctx, maps.Values(objects))
			return nil, err
		}
	}
	return objects, nil
}

// storeCheckpoint leaves the finished sampling on the server, for the worker that gets the job next.
func (w *deviceWorker) storeCheckpoint(ctx context.Context, d *delivery) {
	if !d.run.HasCheckpoint() {
		return
	}
	path := d.drafts + ".zip"
	defer func() { _ = os.Remove(path) }() // what is left is removed with the scratch folder
	err := d.run.StoreCheckpoint(path)
	if err == nil {
		_, err = w.put(ctx, checkpointObject(d.batch, d.task), path)
	}
	if err != nil {
		w.notice(fmt.Sprintf("the sampling of %s could not be kept: %v", d.output, err))
		return
	}
	w.notice(fmt.Sprintf("the sampling of %s is kept on the server for the next try", d.output))
}

func (w *deviceWorker) loadCheckpoint(ctx context.Context, d *delivery) {
	path := d.drafts + ".zip"
	defer func() { _ = os.Remove(path) }() // what is left is removed with the scratch folder
	err := w.get(ctx, checkpointObject(d.batch, d.task), path)
	if err == nil {
		err = d.run.LoadCheckpoint(path)
	}
	if err == nil {
		d.resumed = true
		w.notice(fmt.Sprintf("%s resumes from the sampling that an earlier try kept", d.output))
	} else if !errors.Is(err, jetstream.ErrObjectNotFound) && ctx.Err() == nil {
		w.notice(fmt.Sprintf("%s starts over, since its kept sampling cannot be read: %v", d.output, err))
	}
}
