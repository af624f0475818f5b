package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/jobs"
)

const (
	parallelResults = 8
	resultsPerTurn  = 32 * parallelResults // so that the submitter also gets to its other work
)

// collectSome collects the results that the server has now, and returns their number.
func (s *submitter) collectSome(ctx context.Context) (found int, err error) {
	collecting, ctx := errgroup.WithContext(ctx)
	collecting.SetLimit(parallelResults)
	next := uint64(1)
	for found < resultsPerTurn {
		var message *jetstream.RawStreamMsg
		message, err = s.resultFrom(ctx, next)
		if err != nil || message == nil {
			break
		}
		found++
		next = message.Sequence + 1
		collecting.Go(func() error { return s.collect(ctx, message) })
	}
	return found, cmp.Or(collecting.Wait(), err)
}

// resultFrom returns the batch's first result at or after a sequence number, or nil.
func (s *submitter) resultFrom(ctx context.Context, sequence uint64) (message *jetstream.RawStreamMsg, err error) {
	err = s.do(ctx, func(ctx context.Context, session *session) (err error) {
		message, err = session.results.GetMsg(ctx, sequence, jetstream.WithGetMsgSubject(resultSubject(s.Batch, "*")))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
	return message, err
}

// collect deletes a result from the server once it is safe in the batch's folder, or at once if no task waits for it.
func (s *submitter) collect(ctx context.Context, message *jetstream.RawStreamMsg) error {
	s.mutex.Lock()
	t := s.waiting[lastToken(message.Subject)]
	s.mutex.Unlock()
	var result resultMessage
	if err := json.Unmarshal(message.Data, &result); err != nil || result.Version != messageVersion {
		result = resultMessage{Error: fmt.Sprintf("the result has the format %d, not %d; run one release of reel everywhere", result.Version, messageVersion)}
	}
	if result.Canceled != "" {
		s.mutex.Lock()
		s.backlog = true
		if message.Sequence <= s.began {
			t = nil
		} else if result.Canceled == canceledBatch {
			s.canceled = true
		}
		s.mutex.Unlock()
	}
	if t != nil {
		if err := s.accept(ctx, t, result); err != nil {
			return err
		}
	}
	if err := s.remove(ctx, resultStream, message.Subject, message.Sequence); err != nil {
		return err
	}
	s.drop(ctx, maps.Values(result.Objects))
	return nil
}

// accept downloads a result's files and finishes its task. If the server has lost them, reconcile sends the task again.
func (s *submitter) accept(ctx context.Context, t *jobs.Task, result resultMessage) error {
	drafts, err := os.MkdirTemp(s.Scratch, "")
	if err != nil {
		return fault.Errorf(fault.ErrOutput, "%w", err)
	}
	defer func() { _ = os.RemoveAll(drafts) }() // what is left is removed with the scratch folder
	outcome := result.outcome(t)
	lost := false
	if jobs.HasResults(outcome) {
		err := s.download(ctx, result.Objects, drafts)
		lost = errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrDigestMismatch)
		if lost {
			outcome = fmt.Errorf("%w: the server has lost the result: %w", fault.ErrOutput, err)
		} else if err != nil {
			return err
		}
	}
	if s.keepWaiting(t, lost) {
		return nil
	}
	return s.finish(t, drafts, result.Stats, outcome)
}

// outcome is the worker's error. It also checks that the file names are the task's, so that they are safe to write.
func (m resultMessage) outcome(t *jobs.Task) error {
	if m.Canceled != "" {
		return jobs.ErrCanceled
	}
	if m.Refused && !m.AudioLost {
		return jobs.Refusef("%s", m.Error)
	}
	if m.Error != "" && !m.AudioLost {
		return errors.New(m.Error)
	}
	expected := slices.Sorted(slices.Values(t.Files))
	if m.AudioLost {
		expected = slices.DeleteFunc(expected, func(name string) bool { return jobs.IsWAV(name) && m.Objects[name] == "" })
	}
	if !slices.Equal(slices.Sorted(maps.Keys(m.Objects)), expected) {
		return errors.New("the worker made other files than the job asks for; run one release of reel everywhere")
	}
	if m.AudioLost {
		return jobs.ErrAudioLost
	}
	return nil
}

func (s *submitter) download(ctx context.Context, objects map[string]string, folder string) error {
	for name, object := range objects {
		if err := s.get(ctx, object, filepath.Join(folder, name)); err != nil {
			return err
		}
	}
	return nil
}

// keepWaiting reports whether a task gets another try because its files were lost. Otherwise it stops waiting for it.
func (s *submitter) keepWaiting(t *jobs.Task, lost bool) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if lost && s.losses[t.ID]+1 < maxTries {
		s.losses[t.ID]++
		return true
	}
	delete(s.waiting, t.ID)
	delete(s.losses, t.ID)
	return false
}
