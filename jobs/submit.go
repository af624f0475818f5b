package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/pipeline"
)

const (
	pollInterval    = 200 * time.Millisecond
	backlogInterval = 500 * time.Millisecond
	maxCollecting   = 8 // results at once
)

// submitter has workers do a batch's pending tasks. All that it must remember is in the batch's folder or on the
// server, so another can carry on at any point.
type submitter struct {
	*run
	*queue
	batch   string
	backlog bool // some tasks wait for room on the server

	mutex   sync.Mutex
	waiting map[string]*task // by their ids
	lost    map[string]int   // how often each one's files were gone from the server
}

func (r *run) submit(ctx context.Context) error {
	traits, err := traitsOf(ctx, r.pipelines[0], r.Config)
	if err != nil {
		return err
	}
	q, err := connect(ctx, *r.Server, r.model, traits, r.Config.Notice)
	if err != nil {
		return err
	}
	defer q.close()
	s := &submitter{run: r, queue: q, batch: r.folder.id, waiting: map[string]*task{}, lost: map[string]int{}}
	for _, t := range r.pending {
		s.waiting[t.id] = t
	}
	var reconciled time.Time
	lookedForWorkers := time.Now()
	for {
		if since := time.Since(reconciled); since > lease || s.backlog && since > backlogInterval {
			if err := s.reconcile(ctx); err != nil {
				return err
			}
			reconciled = time.Now()
		}
		found, err := s.collectSome(ctx)
		if err != nil {
			return err
		}
		if found > 0 {
			continue
		}
		if len(s.waiting) == 0 {
			return s.clear(ctx)
		}
		if time.Since(lookedForWorkers) > matchInterval {
			s.explainNoWorker(ctx)
			lookedForWorkers = time.Now()
		}
		if err := pause(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// clear takes all of a finished batch off the server, also what killed workers and submitters have left.
func (s *submitter) clear(ctx context.Context) error {
	if err := s.remove(ctx, jobStream, jobSubjects+"*."+s.batch+".*", math.MaxUint64); err != nil {
		return err
	}
	objects, err := s.objectsUnder(ctx, s.batch+"/")
	s.drop(ctx, maps.Keys(objects))
	return err
}

func (q *queue) subjects(ctx context.Context, stream, filter string) (subjects map[string]uint64, err error) {
	err = q.do(ctx, func(ctx context.Context, session *session) error {
		handle, err := session.Stream(ctx, stream) // one of its own, since Info writes to it
		if err != nil {
			return err
		}
		info, err := handle.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err == nil {
			subjects = info.State.Subjects
		}
		return err
	})
	return subjects, err
}

// reconcile sends each task that is neither queued nor answered, and withdraws the jobs of rows that have changed.
func (s *submitter) reconcile(ctx context.Context) error {
	if err := s.dropAcknowledged(ctx); err != nil {
		return err
	}
	// A worker answers before it acknowledges, so in this order no job is missed between the two.
	queued, err := s.subjects(ctx, jobStream, jobSubjects+"*."+s.batch+".*")
	if err != nil {
		return err
	}
	answered, err := s.subjects(ctx, resultStream, resultSubjects+s.batch+".*")
	if err != nil {
		return err
	}
	for subject := range queued {
		if s.waiting[lastToken(subject)] == nil {
			if err := s.remove(ctx, jobStream, subject, math.MaxUint64); err != nil {
				return err
			}
		}
	}
	var sent, unsent []*task
	for _, t := range s.pending {
		switch {
		case s.waiting[t.id] == nil:
		case queued[s.subjectOf(t)]+answered[resultSubjects+s.batch+"."+t.id] > 0:
			sent = append(sent, t)
		default:
			unsent = append(unsent, t)
		}
	}
	return s.send(ctx, sent, unsent)
}

func (s *submitter) subjectOf(t *task) string {
	return jobSubjects + s.queue.model + "." + s.batch + "." + t.id
}

// send queues tasks for as long as the server has room, and leaves the rest as a backlog.
func (s *submitter) send(ctx context.Context, sent, unsent []*task) error {
	s.backlog = false
	if len(unsent) == 0 {
		return nil
	}
	uploads, err := s.newUploads(ctx, sent)
	if err != nil {
		return err
	}
	underway := len(sent)
	for _, t := range unsent {
		err := uploads.add(ctx, t)
		if err == nil {
			err = s.sendOnce(ctx, s.subjectOf(t), orderOf(t))
		}
		if errors.Is(err, nats.ErrMaxPayload) {
			err = Refusef("the job is over the server's max_payload of %d bytes; shorten its prompt", s.conn.MaxPayload())
		}
		switch {
		case err == nil:
			underway++
		case isFull(err):
			s.backlog = true
			if underway == 0 { // so no job of this batch will make room
				s.noticeFull(err)
			}
			return nil
		case isFinal(err):
			delete(s.waiting, t.id)
			if err := s.settle(t, "", Effort{}, err); err != nil {
				return err
			}
		default:
			return err
		}
	}
	return nil
}

// dropAcknowledged removes the jobs that a server has again after a crash, although its consumer is past them. They
// would pass for queued, and never run.
func (s *submitter) dropAcknowledged(ctx context.Context) error {
	var consumer jetstream.Consumer
	err := s.do(ctx, func(ctx context.Context, session *session) (err error) {
		consumer, err = session.Consumer(ctx, jobStream, s.queue.model)
		return err
	})
	if err != nil {
		return err
	}
	return s.remove(ctx, jobStream, jobSubjects+s.queue.model+"."+s.batch+".*", consumer.CachedInfo().AckFloor.Stream)
}

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }

// orderOf leaves a worker no folder to look in: each file that the job names is among the inputs.
func orderOf(t *task) order {
	o := order{Version: messageVersion, Job: maps.Clone(t.sealed), Output: path.Base(t.output), Inputs: t.inputs}
	if len(t.tags) > 0 {
		o.Job["prompt"], o.Job["lora"] = []string{loraTag.ReplaceAllString(t.prompt, "")}, slices.Concat(t.sealed["lora"], t.tags)
	}
	return o
}

// collectSome takes the results that are there, up to some number, so that the caller gets to its other work.
func (s *submitter) collectSome(ctx context.Context) (found int, err error) {
	collecting, ctx := errgroup.WithContext(ctx)
	collecting.SetLimit(maxCollecting)
	for next := uint64(1); found < 32*maxCollecting; found++ {
		var message *jetstream.RawStreamMsg
		err = s.do(ctx, func(ctx context.Context, session *session) (err error) {
			message, err = session.results.GetMsg(ctx, next, jetstream.WithGetMsgSubject(resultSubjects+s.batch+".*"))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return nil
			}
			return err
		})
		if err != nil || message == nil {
			break
		}
		next = message.Sequence + 1
		collecting.Go(func() error { return s.collect(ctx, message) })
	}
	return found, cmp.Or(collecting.Wait(), err)
}

// collect leaves a result on the server until it is safe in the folder. One that no task waits for is just deleted.
func (s *submitter) collect(ctx context.Context, message *jetstream.RawStreamMsg) error {
	id := lastToken(message.Subject)
	s.mutex.Lock()
	t := s.waiting[id]
	s.mutex.Unlock()
	var a answer
	if err := json.Unmarshal(message.Data, &a); err != nil || a.Version != messageVersion {
		a = answer{Error: fmt.Sprintf("the result has the format %d, not %d; run one release of reel everywhere", a.Version, messageVersion)}
	}
	if t != nil {
		if err := s.accept(ctx, t, a); err != nil {
			return err
		}
	}
	if err := s.remove(ctx, resultStream, message.Subject, message.Sequence); err != nil {
		return err
	}
	s.drop(ctx, maps.Values(a.Objects))
	return nil
}

func (s *submitter) accept(ctx context.Context, t *task, a answer) error {
	drafts, err := os.MkdirTemp(s.folder.work, "")
	if err != nil {
		return outputError{err}
	}
	defer func() { _ = os.RemoveAll(drafts) }() // as is all of the work in the end
	var failure error
	names := t.names
	if a.Silent {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return isWAV(name) && a.Objects[name] == "" })
	}
	switch {
	case a.Error != "" && !a.Silent:
		failure = errors.New(a.Error)
	case !slices.Equal(slices.Sorted(maps.Keys(a.Objects)), slices.Sorted(slices.Values(names))):
		failure = errors.New("the worker made other files than the job asks for; run one release of reel everywhere")
	}
	for i := 0; i < len(names) && failure == nil; i++ {
		err := s.get(ctx, a.Objects[names[i]], filepath.Join(drafts, names[i]))
		if errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrDigestMismatch) {
			failure = fmt.Errorf("%w: the server has lost the result: %w", pipeline.ErrOutput, err)
		} else if err != nil {
			return err
		}
	}
	id := t.id
	s.mutex.Lock()
	s.lost[id]++
	again := errors.Is(failure, pipeline.ErrOutput) && s.lost[id] < maxTries // reconcile then sends it anew
	if !again {
		delete(s.waiting, id)
		delete(s.lost, id)
	}
	s.mutex.Unlock()
	if again {
		return nil
	}
	if failure == nil && a.Silent {
		failure = errSilent
	}
	return s.settle(t, drafts, a.Effort, failure)
}
