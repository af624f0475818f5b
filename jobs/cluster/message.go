// Package cluster spreads a batch's jobs over many machines through a NATS server with JetStream. Jobs, inputs and results
// all travel through that server, so the machines share no folder.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package cluster

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
)

// A job waits in a work queue under reel.jobs.MODEL.BATCH.TASK, and its result under reel.results.BATCH.TASK. Each
// subject holds one message at most. Workers of one model share a consumer, which gives them only that model's jobs.
const (
	jobStream, jobSubjects       = "REEL_JOBS", "reel.jobs."
	resultStream, resultSubjects = "REEL_RESULTS", "reel.results."
	bucket                       = "reel"
	// NATS's ADR-20 says how an object store is laid out in a stream.
	objectStream                = "OBJ_" + bucket
	metaSubjects, chunkSubjects = "$O." + bucket + ".M.", "$O." + bucket + ".C."

	messageVersion = 1
	lease          = 30 * time.Second // after this, an unresponsive worker's job goes to another
	maxTries       = 4
	maxWorkers     = 100_000

	// Everything expires in the end. An object outlives each message that is sent while it is fresh.
	messageLife = 7 * 24 * time.Hour
	objectFresh = 24 * time.Hour
	objectLife  = messageLife + objectFresh
)

type jobMessage struct {
	Version int `json:"version"`
	jobs.Task
	// Watch and Preview ask the worker for reports while the job runs.
	Watch   bool `json:"watch,omitempty"`
	Preview bool `json:"preview,omitempty"`
}

type resultMessage struct {
	Version int               `json:"version"`
	Error   string            `json:"error,omitempty"`
	Objects map[string]string `json:"objects,omitempty"` // by file name
	// AudioLost is set if Error is jobs.ErrAudioLost, which comes with Objects.
	AudioLost bool `json:"silent,omitempty"`
	// Refused is set if the job asks for what cannot be done, such as more than the memory holds.
	Refused bool `json:"refused,omitempty"`
	// Canceled is canceledJob or canceledBatch if that is the Error.
	Canceled string `json:"canceled,omitempty"`
	jobs.Stats
}

// What a user has canceled. With a batch, its submitter sends no more jobs.
const canceledJob, canceledBatch = "job", "batch"

func resultSubject(batch, task string) string { return resultSubjects + batch + "." + task }

func inputObject(batch, sha256 string) string { return batch + "/in/" + sha256 }

func checkpointObject(batch, task string) string { return batch + "/unfinished/" + task }

// parseJobMessage checks every option again, and refuses paths and a worker's own options, since anyone may have sent it.
func parseJobMessage(data []byte) (jobMessage, error) {
	var message jobMessage
	err := json.Unmarshal(data, &message)
	switch {
	case message.Version > messageVersion: // not an ErrRequest, so that a newer worker gets a try
		return jobMessage{}, fmt.Errorf("the job has the format %d, and this worker knows %d; update it", message.Version, messageVersion)
	case err != nil || message.Version < 1:
		return jobMessage{}, jobs.Refusef("the message is no job of reel's")
	case !filepath.IsLocal(message.Output) || strings.ContainsAny(message.Output, `/\`):
		return jobMessage{}, jobs.Refusef("the job's output %.60q is more than a file's name", message.Output)
	}
	job := jobs.Job{}
	for name, values := range message.Job {
		if o, known := options.Lookup(name); known && !o.PerJob() {
			return jobMessage{}, jobs.Refusef("a job cannot set a worker's %s", o.Name)
		}
		for _, value := range values {
			if err := job.Set(name, value); err != nil {
				return jobMessage{}, err
			}
		}
	}
	message.Job = job
	return message, nil
}
