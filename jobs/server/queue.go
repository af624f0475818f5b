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

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/store"
)

// maxEmpty is how many failed and canceled jobs are remembered. They have no files, and a restart forgets them.
const maxEmpty = 100

// errCanceled is the cause with which a client ends a running job's context. With any other, the server is stopping.
var errCanceled = jobs.ErrCanceled

// queue runs jobs in the order of their arrival, and lists those that have ended.
type queue struct {
	limits  Limits
	prefix  string // of this run's IDs
	wake    chan struct{}
	onEnded func(*job) // is called under the lock

	mu       sync.Mutex
	jobs     []*job // oldest first
	active   []*job // those of them that have not ended
	byID     map[string]*job
	issued   int            // the last number
	newest   time.Time      // when the last job was created
	earlier  map[string]int // the numbers of the jobs of earlier runs, by ID
	revision int            // counts the jobs that have ended or gone
	times    jobTimes
}

func newQueue(limits Limits, onEnded func(*job)) *queue {
	return &queue{
		limits: limits, prefix: store.IDPrefix + rand.Text()[:12] + "_", wake: make(chan struct{}, 1), onEnded: onEnded,
		byID: map[string]*job{}, earlier: map[string]int{}, times: jobTimes{},
	}
}

// restore takes the stored jobs of earlier runs.
func (q *queue) restore(stored []job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	slices.SortFunc(stored, func(a, b job) int { return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.id, b.id)) })
	for _, j := range stored {
		q.issued++
		j.number = q.issued
		q.earlier[j.id] = q.issued
		q.newest = j.created
		q.insert(&j)
	}
	q.trim()
}

func (q *queue) checkRoom() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.active) >= q.limits.Queue {
		return refuse(http.StatusTooManyRequests, "the queue is full, with %s; try again later", jobs.Plural(len(q.active), "job"))
	}
	return nil
}

// admit gives a checked job its ID. The caller lets no other job in between checkRoom, admit and add.
func (q *queue) admit(j *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.issued++
	j.id = fmt.Sprint(q.prefix, q.issued)
	j.number = q.issued
	j.status = queued
	j.created = time.Now().Round(0)
	if !j.created.After(q.newest) { // the times are the stored order, and a clock can be coarse or be set back
		j.created = q.newest.Add(time.Microsecond)
	}
	q.newest = j.created
}

func (q *queue) add(admitted job) job {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.insert(&admitted)
	return q.copyOf(&admitted)
}

func (q *queue) insert(j *job) {
	q.jobs = append(q.jobs, j)
	q.byID[j.id] = j
	if !j.pending() {
		q.scheduleExpiry(j)
		return
	}
	j.done = make(chan struct{})
	j.shape = shapeOf(j)
	q.active = append(q.active, j)
	q.wakeOne()
}

func (q *queue) wakeOne() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *queue) where(test func(*job) bool) []*job {
	return slices.DeleteFunc(slices.Clone(q.jobs), func(j *job) bool { return !test(j) })
}

// copyOf adds what depends on the jobs ahead.
func (q *queue) copyOf(j *job) job {
	c := *j
	if !j.pending() {
		return c
	}
	if j.awaitsWorker { // other submitters' jobs may be ahead too, so there is no estimate
		c.status, c.started, c.position = queued, time.Time{}, 1
		for _, other := range q.active[:slices.Index(q.active, j)] {
			if other.awaitsWorker {
				c.position++
			}
		}
		return c
	}
	left, known := q.times.left(j)
	if j.status == queued {
		c.position = 1
		for _, other := range q.active[:slices.Index(q.active, j)] {
			wait, waitKnown := q.times.left(other)
			left, known = left+wait, known && waitKnown
			known = known && !other.awaitsWorker
			if other.status == queued || other.awaitsWorker {
				c.position++
			}
		}
	}
	if known {
		c.secondsLeft = new(left.Round(100 * time.Millisecond).Seconds())
	}
	return c
}

func (q *queue) copies(list []*job) []job {
	all := make([]job, len(list))
	for i, j := range list {
		all[i] = q.copyOf(j)
	}
	return all
}

// list has all jobs, oldest first.
func (q *queue) list() []job { return q.filter(func(*job) bool { return true }) }

// filter is list for the jobs that pass a test, which runs under the lock.
func (q *queue) filter(test func(*job) bool) []job {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.copies(q.where(test))
}

// pending has the running jobs, and then the queued ones.
func (q *queue) pending() []job {
	all, _ := q.pendingAt()
	return all
}

// pendingAt also returns a text that changes whenever a job ends or goes.
func (q *queue) pendingAt() (all []job, revision string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.copies(q.active), fmt.Sprint(strings.TrimPrefix(q.prefix, store.IDPrefix), q.revision)
}

func (q *queue) count(status string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.where(func(j *job) bool {
		if j.awaitsWorker && j.pending() {
			return status == queued
		}
		return j.status == status
	}))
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
	j := q.byID[id]
	if j == nil {
		return job{}, errGone
	}
	change(j)
	return q.copyOf(j), nil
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
	j.latest = nil
	if j.ended.IsZero() {
		j.ended = time.Now()
	}
	q.active = slices.DeleteFunc(q.active, func(other *job) bool { return other == j })
	q.revision++
	q.scheduleExpiry(j)
	q.onEnded(j)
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

// stopExpiry keeps a closed server from deleting results, in a program that goes on.
func (q *queue) stopExpiry() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range q.where(func(j *job) bool { return j.expiry != nil }) {
		j.expiry.Stop()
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
	delete(q.byID, j.id)
	q.revision++
	if j.expiry != nil {
		j.expiry.Stop()
	}
	return nil
}

// discard removes the job's files. A running job is stopped instead, and finish removes them.
func (j *job) discard() error {
	if j.stored != nil {
		return store.Remove(j.folder, j.stored)
	}
	store.Withdraw(j.folder)
	if j.stop != nil {
		j.stop(errCanceled)
	} else {
		_ = os.RemoveAll(j.folder) // what is left is removed by the next server
	}
	return nil
}

// work runs one job after another until the context ends. Several goroutines may call it. run returns a job as it has
// ended, or as queued if the server's stop has interrupted it.
func (q *queue) work(ctx context.Context, run func(context.Context, job) job) {
	for ctx.Err() == nil {
		running, stop := context.WithCancelCause(ctx)
		j, started := q.start(stop)
		if j != nil {
			q.finish(j, run(running, started))
		} else {
			select {
			case <-q.wake:
			case <-ctx.Done():
			}
		}
		stop(nil)
	}
}

func (q *queue) start(stop context.CancelCauseFunc) (*job, job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range q.active {
		if j.holdsUp {
			break
		}
		if j.status == queued {
			j.status = generating
			j.holdsUp = true
			j.started = time.Now()
			j.stop = stop
			return j, *j
		}
	}
	return nil, job{}
}

// letNextStart has another goroutine take the job after a running one.
func (q *queue) letNextStart(id string) {
	_, _ = q.update(id, func(j *job) { j.holdsUp = false }) // it may be gone already
	q.wakeOne()
}

func (q *queue) finish(j *job, ended job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	j.stop, j.holdsUp = nil, false
	q.wakeOne()
	switch {
	case j.status == canceled:
		ended.stop = nil
		_ = ended.discard() // if this fails, it is listed after a restart
		return
	case ended.status == queued:
		j.status = queued
		return
	}
	j.folder = ended.folder
	j.stored = ended.stored
	j.size = ended.size
	j.frames = ended.frames
	j.warning = ended.warning
	j.err = ended.err
	j.ended = ended.ended
	j.seconds = ended.seconds
	if ended.status == completed {
		j.files = ended.files
		j.progress.Percent = 100
		q.times.learn(j)
	}
	q.end(j, ended.status)
}
