package batch

import (
	"maps"
	"slices"
	"sync"

	"github.com/reel/reel/jobs"
)

// queue holds the tasks that wait for a device of this machine. Devices take them in groups.
type queue struct {
	mutex     sync.Mutex
	tasks     []*task
	devices   int  // that still take tasks
	groupSize int  // at most
	capped    bool // there is a cap on host memory, against which a job's plan counts only its own decoded inputs

	blocked int       // tasks that wait for the outputs of others, and are not among tasks yet
	changed sync.Cond // on mutex
}

// add takes in the tasks that have become ready, of that many that are no longer blocked.
func (q *queue) add(ready []*task, unblocked int) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.tasks = append(q.tasks, ready...)
	q.blocked -= unblocked
	q.changed.Broadcast()
}

// stopWaiting lets the devices end although tasks are blocked.
func (q *queue) stopWaiting() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.blocked = 0
	q.changed.Broadcast()
}

// take returns the next group, or none, after which the device no longer counts. It waits while only blocked tasks
// are left. Groups shrink toward the end, so that several devices finish together, and where they would need copies of
// many large inputs at once.
func (q *queue) take() []*task {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	for len(q.tasks) == 0 && q.blocked > 0 {
		q.changed.Wait()
	}
	divisor := 2*q.devices - 1
	n := min(q.groupSize, (len(q.tasks)+divisor-1)/divisor)
	inputs := map[string]jobs.Input{}
	for i, t := range q.tasks[:n] {
		maps.Copy(inputs, t.inputs)
		if len(t.inputs) > 0 && i > 0 && jobs.TotalBytes(inputs) > jobs.TotalBytes(q.tasks[0].inputs)+copyAheadBytes {
			n = i
			break
		}
		if q.capped && t.readsMedia() { // it gets a group of its own
			n = max(i, 1)
			break
		}
	}
	if n == 0 {
		q.devices--
	}
	group := q.tasks[:n:n]
	q.tasks = q.tasks[n:]
	return group
}

// giveBack leaves a failed device's tasks to the others. It reports false if there is no other.
func (q *queue) giveBack(tasks []*task) bool {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.devices == 1 {
		return false
	}
	q.tasks = slices.Concat(tasks, q.tasks)
	q.devices--
	q.changed.Broadcast()
	return true
}
