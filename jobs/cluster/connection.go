package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// Server says how to reach NATS. URL may list several servers. The other fields are paths of files, and may be empty.
type Server struct {
	URL                        string
	Credentials, CA, Cert, Key string
}

// connection is a NATS connection that survives a restart of the server.
type connection struct {
	client    *nats.Conn
	js        jetstream.JetStream
	model     string // its ID
	modelInfo modelInfo
	notice    func(string)

	mutex   sync.Mutex
	current *session // nil from a disconnection until the next call
}

// session holds the JetStream handles, which are valid until the next disconnection.
type session struct {
	jetstream.JetStream
	jobs, results jetstream.Stream
	objects       jetstream.ObjectStore
	objectStream  jetstream.Stream // the stream behind objects
	consumer      jetstream.Consumer

	alive context.Context
	end   context.CancelFunc
}

// connect creates the streams and the model's consumer if the server lacks them.
func connect(ctx context.Context, server Server, p *pipeline.Pipeline, config pipeline.Config) (*connection, error) {
	model, err := jobs.ModelID(ctx, p, config)
	if err != nil {
		return nil, err
	}
	info, err := describeModel(ctx, p, config)
	if err != nil {
		return nil, err
	}
	return connectTo(ctx, server, model, info, config.Notice)
}

var errNoURL = jobs.Refusef("--nats is no URL; write it as in nats://user:password@host:4222, with %%-escapes in the password")

// hasCutCredentials is true of a URL whose password or token has a character that ends the host. The start of the secret
// would be taken for the host, and be sent to a name server and shown in the error.
func hasCutCredentials(urls string) bool {
	return slices.ContainsFunc(strings.Split(urls, ","), func(text string) bool {
		credentials := text[:max(strings.LastIndex(text, "@"), 0)]
		return strings.ContainsAny(strings.Replace(credentials, "://", "", 1), "/?#")
	})
}

// dial gives a connection that cannot use JetStream.
func dial(server Server, notice func(string)) (c *connection, err error) {
	if strings.Trim(server.URL, ", ") == "" { // the NATS client would fall back to its default URL
		return nil, jobs.Refusef("give the server with --nats or REEL_NATS, as in --nats nats://render-host:4222")
	}
	if hasCutCredentials(server.URL) {
		return nil, errNoURL
	}
	c = &connection{notice: notice}
	c.client, err = nats.Connect(server.URL, c.clientOptions(server)...)
	if _, quotesURL := errors.AsType[*url.Error](err); quotesURL { // its message would show any password
		return nil, errNoURL
	}
	if err != nil {
		return nil, fmt.Errorf("cannot connect to NATS: %w; check --nats and the credentials, and that nats-server runs", err)
	}
	return c, nil
}

// connectTo is connect for a model's ID, which is "" for one who neither sends nor takes jobs.
func connectTo(ctx context.Context, server Server, model string, info modelInfo, notice func(string)) (*connection, error) {
	c, err := dial(server, notice)
	if err != nil {
		return nil, err
	}
	c.model, c.modelInfo = model, info
	c.js, err = jetstream.New(c.client)
	if err == nil {
		// Only this call is not repeated by do, and the NATS client's own deadline is shorter than a busy server may stall.
		first, cancel := context.WithTimeout(ctx, lease)
		defer cancel()
		_, err = c.session(first)
	}
	if err != nil {
		c.client.Close()
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			return nil, fmt.Errorf("cannot use JetStream: no answer in %v; check the server's load, and allow this user its use", lease)
		}
		if isOverLimit(err) {
			return nil, fmt.Errorf("cannot use JetStream: %w; reel needs three streams on disk, so raise the account's limits", err)
		}
		return nil, fmt.Errorf("cannot use JetStream: %w; start nats-server with --jetstream, and allow this user its use", err)
	}
	return c, nil
}

func (c *connection) clientOptions(server Server) []nats.Option {
	options := []nats.Option{
		nats.Name("reel"), nats.MaxReconnects(-1), nats.ReconnectWait(500 * time.Millisecond), nats.ReconnectJitter(time.Second, 2*time.Second),
		nats.ReconnectBufSize(-1),      // a call then fails at once, and do repeats all of it
		nats.Timeout(10 * time.Second), // the default of 2 s is soon over on a machine that is loading a model
		nats.PingInterval(10 * time.Second), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(*nats.Conn, error) {
			c.notice("the connection to NATS is lost; waiting for it")
			c.endSession()
		}),
		nats.ReconnectHandler(func(*nats.Conn) { c.notice("the connection to NATS is back") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { c.notice(err.Error()) }),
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
	return options
}

func (c *connection) close() {
	c.client.Close()
	c.endSession()
}

func (c *connection) endSession() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.current != nil {
		c.current.end()
		c.current = nil
	}
}

// session returns the current session, or starts one and creates what the server lacks. Existing streams stay as they
// are, since the operator may have added replicas or limits.
func (c *connection) session(ctx context.Context) (_ *session, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.current != nil {
		return c.current, nil
	}
	s := &session{JetStream: c.js}
	if err := s.ensureStreams(ctx); err != nil {
		return nil, err
	}
	if c.model != "" {
		if err := s.ensureConsumer(ctx, c.model, c.modelInfo); err != nil {
			return nil, err
		}
	}
	s.alive, s.end = context.WithCancel(context.Background())
	c.current = s
	return s, nil
}

// do retries an idempotent call: without limit while the connection is down, and a few times while it is up.
func (c *connection) do(ctx context.Context, call func(context.Context, *session) error) error {
	failures := 0
	for {
		s, err := c.session(ctx)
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
		case c.client.IsClosed():
			return fmt.Errorf("NATS has closed the connection: %w", cmp.Or(c.client.LastError(), err))
		case isPermanent(err):
			return err
		case c.client.IsConnected() && (s == nil || s.alive.Err() == nil):
			failures++
			if failures > 6 {
				return fmt.Errorf("NATS: %w", err)
			}
		}
		if err := pause(ctx, 200*time.Millisecond<<failures); err != nil {
			return err
		}
	}
}

// isPermanent reports whether repeating the call at once would fail again.
func isPermanent(err error) bool {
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

// sendOnce publishes a message unless its subject already has one. Unlike the server's duplicate window, this holds
// for exactly as long as the first message stays.
func (c *connection) sendOnce(ctx context.Context, subject string, message any) error {
	data, _ := json.Marshal(message)
	return c.do(ctx, func(ctx context.Context, s *session) error {
		_, err := s.Publish(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(0))
		if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) {
			return nil
		}
		return err
	})
}

// remove deletes the messages of some subjects one by one, up to a sequence number. A purge would move the consumer
// of nats-server 2.9 past all other jobs.
func (c *connection) remove(ctx context.Context, stream, subjects string, upTo uint64) error {
	return c.do(ctx, func(ctx context.Context, s *session) error {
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

// subjects returns the number of messages under each subject that matches a filter.
func (c *connection) subjects(ctx context.Context, stream, filter string) (subjects map[string]uint64, err error) {
	err = c.do(ctx, func(ctx context.Context, session *session) error {
		handle, err := session.Stream(ctx, stream) // one of its own, since Info writes to it
		if err != nil {
			return err
		}
		info, err := handle.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err == nil {
			subjects = info.State.Subjects
		}
		return err
	})
	return subjects, err
}
