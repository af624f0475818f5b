package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/jobs"
)

const (
	pollInterval    = 200 * time.Millisecond
	backlogInterval = 500 * time.Millisecond
)

// submitter has workers run a batch's tasks. All of its state is in the batch's folder or on the server, so a later
// submitter can resume at any point.
type submitter struct {
	jobs.Submission
	*connection
	watched, previewed bool   // see jobMessage
	sent               func() // unless nil, it is called once, when no task is left in the backlog
	backlog            bool   // some tasks are not sent yet: they are new, or wait for room on the server
	// began is the last result from before this run. A job that was canceled by then is sent again.
	began    uint64
	canceled bool // the whole batch, during this run

	mutex   sync.Mutex
	waiting map[string]*jobs.Task // by ID
	losses  map[string]int        // by ID: how often the server has lost the task's files
}

// Submit queues a batch's tasks, and returns when all of them have ended.
func (server Server) Submit(ctx context.Context, submission jobs.Submission) error {
	conn, err := connect(ctx, server, submission.Pipeline, submission.Config)
	if err != nil {
		return err
	}
	defer conn.close()
	if len(submission.Tasks) > 0 {
		conn.notice(fmt.Sprintf("the batch is %s in reel jobs", ShortID(submission.Batch)))
	}
	s := newSubmitter(conn, submission)
	err = s.do(ctx, func(ctx context.Context, session *session) error {
		results, err := session.Stream(ctx, resultStream)
		if err == nil {
			s.began = results.CachedInfo().State.LastSeq
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.run(ctx)
}

func newSubmitter(conn *connection, submission jobs.Submission) *submitter {
	s := &submitter{Submission: submission, connection: conn, waiting: map[string]*jobs.Task{}, losses: map[string]int{}}
	for _, t := range s.Tasks {
		s.waiting[t.ID] = t
	}
	return s
}

func (s *submitter) run(ctx context.Context) error {
	var reconciled time.Time
	lookedForWorkers := time.Now()
	for {
		since := time.Since(reconciled)
		if since > lease || s.backlog && since > backlogInterval {
			if err := s.reconcile(ctx); err != nil {
				return err
			}
			reconciled = time.Now()
			if s.sent != nil && !s.backlog {
				s.sent()
				s.sent = nil
			}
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

// finish reports a task's outcome, and takes on the tasks that were waiting for its files.
func (s *submitter) finish(t *jobs.Task, drafts string, stats jobs.Stats, outcome error) error {
	next, err := s.Finish(t, drafts, stats, outcome)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, t := range next {
		s.Tasks = append(s.Tasks, t)
		s.waiting[t.ID] = t
		s.backlog = true
	}
	return err
}

// clear removes a finished batch from the server, with whatever killed workers and submitters have left.
func (s *submitter) clear(ctx context.Context) error {
	if err := s.remove(ctx, jobStream, jobSubjects+"*."+s.Batch+".*", math.MaxUint64); err != nil {
		return err
	}
	objects, err := s.objectsUnder(ctx, s.Batch+"/")
	s.drop(ctx, maps.Keys(objects))
	return err
}

// reconcile sends each task that is neither queued nor has a result, and withdraws the jobs of rows that have changed.
func (s *submitter) reconcile(ctx context.Context) error {
	if err := s.dropAcknowledged(ctx); err != nil {
		return err
	}
	// A worker sends a job's result before it acknowledges the job, so looking in this order misses none.
	queued, err := s.subjects(ctx, jobStream, jobSubjects+"*."+s.Batch+".*")
	if err != nil {
		return err
	}
	finished, err := s.subjects(ctx, resultStream, resultSubject(s.Batch, "*"))
	if err != nil {
		return err
	}
	var withdrawn []string
	for subject := range queued {
		if s.waiting[lastToken(subject)] == nil || s.canceled {
			withdrawn = append(withdrawn, subject)
			delete(queued, subject)
		}
	}
	if err := s.cancel(ctx, withdrawn, nil); err != nil {
		return err
	}
	var sent, unsent []*jobs.Task
	for _, t := range s.Tasks {
		switch {
		case s.waiting[t.ID] == nil:
		case queued[s.subjectOf(t)]+finished[resultSubject(s.Batch, t.ID)] > 0:
			sent = append(sent, t)
		default:
			unsent = append(unsent, t)
		}
	}
	return s.send(ctx, sent, unsent)
}

func (s *submitter) subjectOf(t *jobs.Task) string {
	return jobSubjects + s.model + "." + s.Batch + "." + t.ID
}

// send queues tasks for as long as the server has room, and leaves the rest as a backlog.
func (s *submitter) send(ctx context.Context, sent, unsent []*jobs.Task) error {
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
		err := jobs.ErrCanceled
		if !s.canceled {
			err = uploads.add(ctx, t)
		}
		if err == nil {
			err = s.sendOnce(ctx, s.subjectOf(t), jobMessage{Version: messageVersion, Task: *t, Watch: s.watched, Preview: s.previewed})
		}
		if errors.Is(err, nats.ErrMaxPayload) {
			err = jobs.Refusef("the job is over the server's max_payload of %d bytes; shorten its prompt", s.client.MaxPayload())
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
		case isPermanent(err), s.canceled:
			delete(s.waiting, t.ID)
			if err := s.finish(t, "", jobs.Stats{}, err); err != nil {
				return err
			}
		default:
			return err
		}
	}
	return nil
}

// dropAcknowledged removes acknowledged jobs that reappear after a crash of the server. Its consumer is past them, so
// they would look queued and never run.
func (s *submitter) dropAcknowledged(ctx context.Context) error {
	var consumer jetstream.Consumer
	err := s.do(ctx, func(ctx context.Context, session *session) (err error) {
		consumer, err = session.Consumer(ctx, jobStream, s.model)
		return err
	})
	if err != nil {
		return err
	}
	return s.remove(ctx, jobStream, jobSubjects+s.model+"."+s.Batch+".*", consumer.CachedInfo().AckFloor.Stream)
}

func lastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }
