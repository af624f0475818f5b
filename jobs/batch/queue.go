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
}

// take returns the next group, or none, after which the device no longer counts. Groups shrink toward the end, so that
// several devices finish together, and where they would need copies of many large inputs at once.
func (q *queue) take() []*task {
	q.mutex.Lock()
	defer q.mutex.Unlock()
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
	group := q.tasks[:n]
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
	return true
}
