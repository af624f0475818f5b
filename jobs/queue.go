package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/pipeline"
)

// Server says how to reach NATS. All but the URL, which may list several, are paths of files and may be "".
type Server struct {
	URL                        string
	Credentials, CA, Cert, Key string
}

// A job waits in a work queue under reel.jobs.MODEL.BATCH.TASK, and its result under reel.results.BATCH.TASK. Each
// subject holds one message at most. Workers of one model share a consumer, which gives them only that model's jobs.
const (
	jobStream, jobSubjects       = "REEL_JOBS", "reel.jobs."
	resultStream, resultSubjects = "REEL_RESULTS", "reel.results."
	bucket                       = "reel"
	// NATS's ADR-20 lays out an object store in a stream.
	objectStream                = "OBJ_" + bucket
	metaSubjects, chunkSubjects = "$O." + bucket + ".M.", "$O." + bucket + ".C."

	messageVersion = 1
	lease          = 30 * time.Second // after which a silent worker's job goes to another
	maxTries       = 4
	maxWorkers     = 100_000

	// Whatever is left behind expires. An object outlives each message that is sent while it is fresh.
	messageLife = 7 * 24 * time.Hour
	objectFresh = 24 * time.Hour
	objectLife  = messageLife + objectFresh
)

// order is a job's message.
type order struct {
	Version int              `json:"version"`
	Job     Job              `json:"job"`
	Output  string           `json:"output"` // a file's name, which tells the format
	Inputs  map[string]input `json:"inputs,omitempty"`
}

// answer is a result's message.
type answer struct {
	Version int               `json:"version"`
	Error   string            `json:"error,omitempty"`
	Objects map[string]string `json:"objects,omitempty"` // by the names of the files
	// Silent is set where the objects are a video without its audio, as the Error says.
	Silent bool `json:"silent,omitempty"`
	Effort
}

func inputObject(batch, sha256 string) string { return batch + "/in/" + sha256 }

func checkpointObject(batch, task string) string { return batch + "/unfinished/" + task }

// queue is a connection that outlasts a restart of the server.
type queue struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	model  string
	traits traits // of the model
	notice func(string)

	mutex   sync.Mutex
	current *session // nil if none has begun since the last loss of the connection
}

// session is what is known of the server while the connection holds.
type session struct {
	jetstream.JetStream
	jobs, results jetstream.Stream
	objects       jetstream.ObjectStore
	objectStream  jetstream.Stream // under that store
	consumer      jetstream.Consumer

	alive context.Context
	end   context.CancelFunc
}

func connect(ctx context.Context, server Server, model string, traits traits, notice func(string)) (_ *queue, err error) {
	if strings.Trim(server.URL, ", ") == "" { // the library would try one of its own
		return nil, Refusef("give the server with --nats, as in --nats nats://render-host:4222")
	}
	q := &queue{model: model, traits: traits, notice: notice}
	options := []nats.Option{
		nats.Name("reel"), nats.MaxReconnects(-1), nats.ReconnectWait(500 * time.Millisecond), nats.ReconnectJitter(time.Second, 2*time.Second),
		nats.ReconnectBufSize(-1), // a call then fails at once, and is made again as a whole
		nats.PingInterval(10 * time.Second), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(*nats.Conn, error) {
			notice("the connection to NATS is lost; waiting for it")
			q.endSession()
		}),
		nats.ReconnectHandler(func(*nats.Conn) { notice("the connection to NATS is back") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { notice(err.Error()) }),
	}
	if server.Credentials != "" {
		options = append(options, nats.UserCredentials(server.Credentials))
	}
	if server.CA != "" {
		options = append(options, nats.RootCAs(server.CA))
	}
	if server.Cert != "" || server.Key != "" {
		options = append(options, nats.ClientCert(server.Cert, cmp.Or(server.Key, server.Cert)))
	}
	if q.conn, err = nats.Connect(server.URL, options...); err != nil {
		if _, quotesURL := errors.AsType[*url.Error](err); quotesURL { // and with it any password
			return nil, Refusef("--nats is no URL; write it as in nats://user:password@host:4222, with %%-escapes in the password")
		}
		return nil, fmt.Errorf("cannot connect to NATS: %w; check --nats and the credentials, and that nats-server runs", err)
	}
	if q.js, err = jetstream.New(q.conn); err == nil {
		_, err = q.session(ctx)
	}
	if err != nil {
		q.conn.Close()
		if isOverLimit(err) {
			return nil, fmt.Errorf("cannot use JetStream: %w; reel needs three streams on disk, so raise the account's limits", err)
		}
		return nil, fmt.Errorf("cannot use JetStream: %w; start nats-server with --jetstream, and allow this user its use", err)
	}
	return q, nil
}

func (q *queue) close() {
	q.conn.Close()
	q.endSession()
}

func (q *queue) endSession() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.current != nil {
		q.current.end()
		q.current = nil
	}
}

// session makes what the server lacks. What it has stays as it is, since its keeper may have added replicas or limits.
func (q *queue) session(ctx context.Context) (_ *session, err error) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.current != nil {
		return q.current, nil
	}
	s := &session{JetStream: q.js}
	if err := s.ensureStreams(ctx); err != nil {
		return nil, err
	}
	if err := s.ensureConsumer(ctx, q.model, q.traits); err != nil {
		return nil, err
	}
	s.alive, s.end = context.WithCancel(context.Background())
	q.current = s
	return s, nil
}

// do makes a call that may be repeated. It waits for a lost connection however long that takes, and gives a server that
// is there a few tries.
func (q *queue) do(ctx context.Context, call func(context.Context, *session) error) error {
	for failures := 0; ; {
		s, err := q.session(ctx)
		if err == nil {
			during, cancel := context.WithCancel(ctx)
			stop := context.AfterFunc(s.alive, cancel)
			err = call(during, s)
			stop()
			cancel()
		}
		switch {
		case err == nil, ctx.Err() != nil:
			return cmp.Or(ctx.Err(), err)
		case q.conn.IsClosed():
			return fmt.Errorf("NATS has closed the connection: %w", cmp.Or(q.conn.LastError(), err))
		case isFinal(err):
			return err
		case q.conn.IsConnected() && (s == nil || s.alive.Err() == nil):
			if failures++; failures > 6 {
				return fmt.Errorf("NATS: %w", err)
			}
		}
		if err := pause(ctx, 200*time.Millisecond<<failures); err != nil {
			return err
		}
	}
}

func isFinal(err error) bool {
	_, onDisk := errors.AsType[*fs.PathError](err)
	return onDisk || isFull(err) || errors.Is(err, pipeline.ErrRequest) || errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, nats.ErrMaxPayload)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// sendOnce leaves a subject that has a message as it is. Unlike the
// server's window for duplicates, this holds for as long as the message stays, and no longer.
func (q *queue) sendOnce(ctx context.Context, subject string, message any) error {
	data, _ := json.Marshal(message)
	return q.do(ctx, func(ctx context.Context, s *session) error {
		_, err := s.Publish(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(0))
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
			return nil
		}
		return err
	})
}

// remove deletes the first messages of some subjects, up to a sequence number. It does not purge them, since that moves
// the consumer of nats-server 2.9 past all other jobs.
func (q *queue) remove(ctx context.Context, stream, subjects string, upTo uint64) error {
	return q.do(ctx, func(ctx context.Context, s *session) error {
		from := map[string]jetstream.Stream{jobStream: s.jobs, resultStream: s.results, objectStream: s.objectStream}[stream]
		for {
			first, err := from.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(subjects))
			if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && first.Sequence > upTo {
				return nil
			}
			if err == nil {
				err = from.DeleteMsg(ctx, first.Sequence)
			}
			if err != nil {
				return err
			}
		}
	})
}
