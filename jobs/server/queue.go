package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	idPrefix = "job_"
	// maxEmpty is how many failed and canceled jobs are remembered. They have no files, and a restart forgets them.
	maxEmpty = 100
)

// queue runs jobs one at a time, and lists those that have ended.
type queue struct {
	limits Limits
	prefix string // of this run's IDs
	wake   chan struct{}

	mu      sync.Mutex
	jobs    []*job         // oldest first
	issued  int            // the last number
	earlier map[string]int // the numbers of the jobs of earlier runs, by ID
}

func newQueue(limits Limits) *queue {
	return &queue{limits: limits, prefix: idPrefix + rand.Text()[:12] + "_", wake: make(chan struct{}, 1), earlier: map[string]int{}}
}

// restore takes the stored jobs of earlier runs, oldest first.
func (q *queue) restore(stored []job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range stored {
		q.issued++
		j.number = q.issued
		q.earlier[j.id] = q.issued
		q.jobs = append(q.jobs, &j)
		q.scheduleExpiry(&j)
	}
	q.trim()
}

func (q *queue) add(checked job) (job, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.where((*job).pending)) >= q.limits.Queue {
		return job{}, refuse(http.StatusTooManyRequests, "the queue is full, with %d jobs; try again later", q.limits.Queue)
	}
	q.issued++
	j := &checked
	j.id = fmt.Sprint(q.prefix, q.issued)
	j.number = q.issued
	j.status = queued
	j.created = time.Now()
	j.done = make(chan struct{})
	q.jobs = append(q.jobs, j)
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return q.copyOf(j), nil
}

func (q *queue) idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !slices.ContainsFunc(q.jobs, (*job).pending)
}

func (q *queue) where(test func(*job) bool) []*job {
	return slices.DeleteFunc(slices.Clone(q.jobs), func(j *job) bool { return !test(j) })
}

func (q *queue) copyOf(j *job) job {
	c := *j
	if j.status == queued {
		c.position = 1 + slices.Index(q.where(func(other *job) bool { return other.status == queued }), j)
	}
	return c
}

func (q *queue) list() (all []job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range q.jobs {
		all = append(all, q.copyOf(j))
	}
	return all
}

// numberOf also knows the IDs of jobs that are gone.
func (q *queue) numberOf(id string) (number int, known bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if number, ok := q.earlier[id]; ok {
		return number, true
	}
	digits, ours := strings.CutPrefix(id, q.prefix)
	number, _ = strconv.Atoi(digits)
	return number, ours && number > len(q.earlier) && number <= q.issued
}

// update changes a job under the lock, and returns a copy of the result.
func (q *queue) update(id string, change func(*job)) (job, error) {
	if _, known := q.numberOf(id); !known {
		return job{}, refuse(http.StatusNotFound, "there is no such job")
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range slices.Backward(q.jobs) {
		if j.id == id {
			change(j)
			return q.copyOf(j), nil
		}
	}
	return job{}, errGone
}

var errGone = refuse(http.StatusGone, "the job has expired or was deleted")

func (q *queue) get(id string) (job, error) { return q.update(id, func(*job) {}) }

// cancel leaves a job that has ended as it is.
func (q *queue) cancel(id string) (job, error) {
	return q.update(id, func(j *job) { q.end(j, canceled) })
}

func (q *queue) remove(id string) (job, error) {
	var failure error
	j, err := q.update(id, func(j *job) {
		q.end(j, canceled)
		failure = q.forget(j)
	})
	return j, cmp.Or(err, failure)
}

// withdraw removes a job unless it has ended.
func (q *queue) withdraw(id string) {
	_, _ = q.update(id, func(j *job) { // it may be gone already
		if j.pending() {
			q.end(j, canceled)
			_ = q.forget(j) // this fails only for a stored job
		}
	})
}

func (q *queue) end(j *job, status string) {
	if !j.pending() {
		return
	}
	j.status = status
	if j.ended.IsZero() {
		j.ended = time.Now()
	}
	q.scheduleExpiry(j)
	close(j.done)
	if j.stored == nil {
		_ = j.discard() // this fails only for a stored job
	}
	q.trim()
}

func (q *queue) scheduleExpiry(j *job) {
	if q.limits.KeepFor > 0 {
		j.expiry = time.AfterFunc(time.Until(j.ended.Add(q.limits.KeepFor)), func() { _, _ = q.remove(j.id) })
	}
}

// trim forgets the oldest of the jobs that have ended. Those without files never push out a result.
func (q *queue) trim() {
	keepNewest := func(count int, all []*job) {
		slices.SortStableFunc(all, func(a, b *job) int { return a.ended.Compare(b.ended) })
		for _, j := range all[:max(len(all)-count, 0)] {
			_ = q.forget(j) // if this fails, it stays listed
		}
	}
	keepNewest(maxEmpty, q.where(func(j *job) bool { return !j.pending() && j.stored == nil }))
	if q.limits.Keep > 0 {
		keepNewest(q.limits.Keep, q.where(func(j *job) bool { return j.stored != nil }))
	}
}

func (q *queue) forget(j *job) error {
	if err := j.discard(); err != nil {
		return err
	}
	q.jobs = slices.DeleteFunc(q.jobs, func(other *job) bool { return other == j })
	if j.expiry != nil {
		j.expiry.Stop()
	}
	return nil
}

// discard removes the job's files. A running job is stopped instead, and finish removes them.
func (j *job) discard() error {
	switch {
	case j.stop != nil:
		j.stop()
	case j.stored != nil:
		return removeStored(j)
	default:
		_ = os.RemoveAll(j.folder) // what is left is removed when the server ends
	}
	return nil
}

// work runs the jobs until the context ends. run returns a job as it has ended.
func (q *queue) work(ctx context.Context, run func(context.Context, job) job) {
	for ctx.Err() == nil {
		running, stop := context.WithCancel(ctx)
		j, started := q.start(stop)
		if j != nil {
			q.finish(j, run(running, started))
		} else {
			select {
			case <-q.wake:
			case <-ctx.Done():
			}
		}
		stop()
	}
}

func (q *queue) start(stop context.CancelFunc) (*job, job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range q.jobs {
		if j.status == queued {
			j.status = generating
			j.started = time.Now()
			j.stop = stop
			return j, *j
		}
	}
	return nil, job{}
}

func (q *queue) finish(j *job, ended job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	j.stop = nil
	if j.status == canceled {
		ended.stop = nil
		_ = ended.discard() // if this fails, it is listed after a restart
		return
	}
	j.folder = ended.folder
	j.stored = ended.stored
	j.size = ended.size
	j.warning = ended.warning
	j.err = ended.err
	j.ended = ended.ended
	if ended.status == completed {
		j.files = ended.files
		j.progress.Percent = 100
	}
	q.end(j, ended.status)
}
