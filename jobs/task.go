package jobs

import (
	"errors"
	"path"
	"path/filepath"
	"strings"

	"github.com/reel/reel/pipeline"
)

// This file has what a batch and a cluster share, so that neither imports the other.

// Task is a checked job that can run on any machine: it names its preset, and each of its files by a key of Inputs.
// Its JSON is a stored format, the body of a job's NATS message.
type Task struct {
	Job    Job              `json:"job"`
	Output string           `json:"output"` // a file name without a folder
	Inputs map[string]Input `json:"inputs,omitempty"`

	ID    string   `json:"-"` // changes with anything that the files depend on
	Files []string `json:"-"` // the names of all files that it makes
}

// Submission is the tasks that a batch leaves to other machines.
type Submission struct {
	Batch string // an ID that is the same in each run of the batch
	Tasks []*Task
	// Pipeline and Config are the model that a worker must match.
	Pipeline *pipeline.Pipeline
	Config   pipeline.Config
	Scratch  string // a folder for draft folders
	// Finish takes a task's outcome, with its files in the folder drafts if that HasResults. It may be called from several
	// goroutines at once. It returns further tasks, which were waiting for those files. Its error ends the submission.
	Finish func(task *Task, drafts string, stats Stats, outcome error) ([]*Task, error)
}

// Stats says how and where a task ran. Its JSON is part of results.jsonl and of a result's NATS message.
type Stats struct {
	Preset  string             `json:"preset,omitempty"`
	Worker  string             `json:"worker,omitempty"`
	Device  string             `json:"device,omitempty"`
	Tries   int                `json:"tries,omitempty"`
	Seconds map[string]float64 `json:"seconds,omitempty"`
}

// ErrCanceled is the outcome of a job that a user has canceled.
var ErrCanceled = errors.New("the job was canceled")

// IsWAV reports whether a task's file is one that may be missing after ErrAudioLost.
func IsWAV(name string) bool { return strings.EqualFold(path.Ext(name), ".wav") }

// WithOutputName makes an error's message name the output where it names that output's draft.
func WithOutputName(err error, drafts, output string) error {
	return WithName(err, filepath.Join(drafts, path.Base(output)), output)
}

// WithName makes an error's message give the user's name for a working file.
func WithName(err error, file, name string) error {
	if err == nil {
		return nil
	}
	return renamedError{err, file, name}
}

type renamedError struct {
	error
	file, name string
}

func (e renamedError) Error() string { return strings.ReplaceAll(e.error.Error(), e.file, e.name) }
func (e renamedError) Unwrap() error { return e.error }
