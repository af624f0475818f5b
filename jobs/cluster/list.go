package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/jobs"
)

// This file lists and cancels the jobs on a server.

// Listing is what a server has now.
type Listing struct {
	Workers []Status `json:"workers"`
	Batches []Batch  `json:"batches"`
	Jobs    []Job    `json:"jobs"` // those that have not ended, oldest first
}

// Batch counts the jobs of one submitter. Those that it has collected, or not sent yet, are not on the server.
type Batch struct {
	ID      string `json:"id"`
	Queued  int    `json:"queued"`
	Running int    `json:"running"`
	Ended   int    `json:"ended"`
}

// Job is one that waits or runs.
type Job struct {
	ID        string    `json:"id"` // its batch's, a dot, and its own
	Model     string    `json:"model"`
	Output    string    `json:"output"`
	Prompt    string    `json:"prompt"`
	Submitted time.Time `json:"submitted"`
	Status    string    `json:"status"` // "queued" or "running"
	Worker    string    `json:"worker,omitempty"`
	Stage     string    `json:"stage,omitempty"`
	Fraction  float64   `json:"fraction,omitempty"`
}

// ShortID is the start of a batch's or a job's ID, as List and Cancel take it.
func ShortID(id string) string {
	const digits = 8
	parts := strings.Split(id, ".")
	for i, part := range parts {
		parts[i] = part[:min(len(part), digits)]
	}
	return strings.Join(parts, ".")
}

// idOf takes the subject of a job or a result.
func idOf(subject string) (batch, task string) {
	tokens := strings.Split(subject, ".")
	return tokens[len(tokens)-2], tokens[len(tokens)-1]
}

// List has up to limit jobs. Unless the ID is "", it has only that batch or job.
func (server Server) List(ctx context.Context, id string, limit int, notice func(string)) (Listing, error) {
	list := Listing{Workers: []Status{}, Batches: []Batch{}, Jobs: []Job{}}
	c, err := connectTo(ctx, server, "", modelInfo{}, notice)
	if err != nil {
		return list, err
	}
	defer c.close()
	workers, err := c.workers(ctx)
	if err != nil {
		return list, err
	}
	list.Workers = append(list.Workers, workers...)
	running := map[string]Job{}
	for _, worker := range workers {
		for _, device := range worker.Devices {
			running[device.Job] = Job{Status: "running", Worker: worker.Name, Stage: device.Stage, Fraction: device.Fraction}
		}
	}
	filter := "*.*"
	if id != "" {
		if filter, err = c.filterFor(ctx, id); err != nil {
			return list, err
		}
	}
	if list.Batches, err = c.countBatches(ctx, filter, running); err != nil {
		return list, err
	}
	for next := uint64(1); len(list.Jobs) < limit; {
		var message *jetstream.RawStreamMsg
		err := c.do(ctx, func(ctx context.Context, s *session) (err error) {
			message, err = s.jobs.GetMsg(ctx, next, jetstream.WithGetMsgSubject(jobSubjects+"*."+filter))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return nil
			}
			return err
		})
		if err != nil || message == nil {
			return list, err
		}
		next = message.Sequence + 1
		list.Jobs = append(list.Jobs, describeJob(message, running))
	}
	return list, nil
}

func describeJob(message *jetstream.RawStreamMsg, running map[string]Job) Job {
	id := jobID(idOf(message.Subject))
	job, isRunning := running[id]
	if !isRunning {
		job.Status = "queued"
	}
	var body jobMessage
	_ = json.Unmarshal(message.Data, &body) // a worker will say what is wrong with it
	job.ID, job.Submitted, job.Output, job.Prompt = id, message.Time, body.Output, body.Job.Text("prompt")
	job.Model, _, _ = strings.Cut(strings.TrimPrefix(message.Subject, jobSubjects), ".")
	return job
}

func (c *connection) countBatches(ctx context.Context, filter string, running map[string]Job) ([]Batch, error) {
	queued, err := c.subjects(ctx, jobStream, jobSubjects+"*."+filter)
	if err != nil {
		return nil, err
	}
	ended, err := c.subjects(ctx, resultStream, resultSubjects+filter)
	if err != nil {
		return nil, err
	}
	byID := map[string]Batch{}
	for _, subject := range slices.Concat(slices.Collect(maps.Keys(queued)), slices.Collect(maps.Keys(ended))) {
		id, task := idOf(subject)
		batch := byID[id]
		switch batch.ID = id; {
		case ended[subject] > 0:
			batch.Ended++
		case running[jobID(id, task)].Worker != "":
			batch.Running++
		default:
			batch.Queued++
		}
		byID[id] = batch
	}
	batches := []Batch{}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		batches = append(batches, byID[id])
	}
	return batches, nil
}

// filterFor completes the start of an ID to BATCH.TASK, or to BATCH.* for a batch's.
func (c *connection) filterFor(ctx context.Context, id string) (string, error) {
	const leastDigits = 4
	batchStart, taskStart, isJob := strings.Cut(strings.ToLower(strings.TrimSpace(id)), ".")
	if len(batchStart) < leastDigits || isJob && len(taskStart) < leastDigits {
		return "", jobs.Refusef("%.80q is no ID; give a batch's or a job's, as reel jobs lists them", id)
	}
	queued, err := c.subjects(ctx, jobStream, jobSubjects+"*.*.*")
	if err != nil {
		return "", err
	}
	found := map[string]bool{}
	for subject := range queued {
		batch, task := idOf(subject)
		if !strings.HasPrefix(batch, batchStart) || !strings.HasPrefix(task, taskStart) {
			continue
		}
		if !isJob {
			task = "*"
		}
		found[jobID(batch, task)] = true
	}
	filters := slices.Sorted(maps.Keys(found))
	switch len(filters) {
	case 0:
		return "", jobs.Refusef("no job that waits or runs has the ID %.80s; it may have ended, see reel jobs", id)
	case 1:
		return filters[0], nil
	}
	return "", jobs.Refusef("several IDs start with %s; give more of one, from reel jobs --json", id)
}

// Cancel ends jobs or whole batches, and returns the number of jobs. It cancels none unless it knows all of the IDs.
func (server Server) Cancel(ctx context.Context, ids []string, notice func(string)) (count int, err error) {
	c, err := connectTo(ctx, server, "", modelInfo{}, notice)
	if err != nil {
		return 0, err
	}
	defer c.close()
	filters := make([]string, len(ids))
	for i, id := range ids {
		if filters[i], err = c.filterFor(ctx, id); err != nil {
			return 0, err
		}
	}
	for _, filter := range filters {
		queued, err := c.subjects(ctx, jobStream, jobSubjects+"*."+filter)
		if err != nil {
			return count, err
		}
		result := resultMessage{Version: messageVersion, Error: jobs.ErrCanceled.Error(), Canceled: canceledJob}
		if strings.HasSuffix(filter, "*") {
			result.Canceled = canceledBatch
		}
		if err := c.cancel(ctx, slices.Collect(maps.Keys(queued)), &result); err != nil {
			return count, err
		}
		count += len(queued)
	}
	return count, nil
}

// cancel removes jobs and stops the workers that have them. A job first gets the result, unless that is nil, since its
// submitter would otherwise send it again. Workers are told last, so that none starts another of these jobs.
func (c *connection) cancel(ctx context.Context, subjects []string, result *resultMessage) error {
	for _, subject := range subjects {
		if result != nil {
			if err := c.sendOnce(ctx, resultSubject(idOf(subject)), result); err != nil {
				return err
			}
		}
		if err := c.remove(ctx, jobStream, subject, math.MaxUint64); err != nil {
			return err
		}
	}
	for _, subject := range subjects {
		_ = c.client.Publish(cancelSubject, []byte(jobID(idOf(subject)))) // a worker that misses it finishes the job for nobody
	}
	_ = c.client.Flush()
	return nil
}
