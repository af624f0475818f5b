package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// This file has what running workers answer outside of JetStream. Nothing of it is stored, so it is never stale.
// Workers of the first release answer none of it.

const (
	statusSubject   = "reel.workers.status"   // every worker replies with its Status
	cancelSubject   = "reel.workers.cancel"   // the body is a jobID
	headersSubjects = "reel.workers.headers." // and a worker's Address; the body is an offset, and the reply is bytes from there on

	firstReplyWait  = 3 * time.Second
	nextReplyWait   = 250 * time.Millisecond
	maxHeadersBytes = 256 << 20
)

// Status is what a worker says of itself.
type Status struct {
	Version int    `json:"version"`
	Name    string `json:"name"` // its host and its process ID
	Address string `json:"address"`
	Model   string `json:"model"`   // the ID that jobs are sent to
	Weights string `json:"weights"` // that ID without the precision and the like
	// Names are those by which the model may be asked for. The first is the one to show.
	Names   []string       `json:"names"`
	Devices []DeviceStatus `json:"devices"`

	Precision          pipeline.Precision `json:"precision"`
	Int8Attention      bool               `json:"int8_attention,omitempty"`
	TinyVAEForPreviews bool               `json:"taesd_preview_only,omitempty"`
}

// DeviceStatus has a Job while the device runs one.
type DeviceStatus struct {
	Name     string  `json:"name"`
	Job      string  `json:"job,omitempty"`
	Stage    string  `json:"stage,omitempty"`
	Fraction float64 `json:"fraction,omitempty"`
}

// jobID names a job in all of the cluster.
func jobID(batch, task string) string { return batch + "." + task }

// Status lists the devices that work. connected is false while the model is loading, and while the server is away.
func (w *Worker) Status() (status Status, connected bool) {
	w.statusMutex.Lock()
	defer w.statusMutex.Unlock()
	status = w.status
	for _, device := range w.devices {
		status.Devices = append(status.Devices, device.state)
	}
	return status, len(w.devices) > 0 && w.devices[0].client.IsConnected()
}

// answer subscribes to the subjects above. The subscriptions outlast a restart of the server.
func (w *Worker) answer(c *connection, headers []byte) error {
	_, statusErr := c.client.Subscribe(statusSubject, func(m *nats.Msg) {
		status, _ := w.Status()
		reply, _ := json.Marshal(status)
		_ = m.Respond(reply) // whoever asked takes the worker for absent
	})
	_, headersErr := c.client.Subscribe(headersSubjects+w.status.Address, func(m *nats.Msg) {
		offset, _ := strconv.Atoi(string(m.Data))
		rest := headers[min(max(offset, 0), len(headers)):]
		_ = m.Respond(rest[:min(len(rest), chunkBytes, int(c.client.MaxPayload()/2))]) // likewise
	})
	_, cancelErr := c.client.Subscribe(cancelSubject, func(m *nats.Msg) {
		w.statusMutex.Lock()
		defer w.statusMutex.Unlock()
		for _, device := range w.devices {
			if device.state.Job == string(m.Data) && device.cancel != nil {
				device.cancel(jobs.ErrCanceled)
			}
		}
	})
	return errors.Join(statusErr, headersErr, cancelErr, c.client.Flush())
}

// workers lists those that answer, by name.
func (c *connection) workers(ctx context.Context) (all []Status, _ error) {
	inbox, err := c.client.SubscribeSync(c.client.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = inbox.Unsubscribe() }() // it goes with the connection anyway
	roundTrip, _ := c.client.RTT()
	if err := c.client.PublishRequest(statusSubject, inbox.Subject, nil); err != nil {
		return nil, err
	}
	for wait := firstReplyWait; ; wait = nextReplyWait + 2*roundTrip {
		waiting, cancel := context.WithTimeout(ctx, wait)
		reply, err := inbox.NextMsgWithContext(waiting)
		cancel()
		if err != nil { // nobody listens, or all have answered
			slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
			return all, ctx.Err()
		}
		var status Status
		if json.Unmarshal(reply.Data, &status) == nil && status.Version == messageVersion && len(status.Names) > 0 {
			all = append(all, status)
		}
	}
}

func (s Status) has(name string) bool {
	return name == s.Model || slices.ContainsFunc(s.Names, func(own string) bool { return strings.EqualFold(own, name) })
}

// Headers fetches the pipeline.Headers of the model that has all of the names, from a worker that runs it. It is nil,
// after a notice, if no worker does.
func (server Server) Headers(ctx context.Context, names []string, notice func(string)) ([]byte, error) {
	c, err := dial(server, notice)
	if err != nil {
		return nil, err
	}
	defer c.close()
	all, err := c.workers(ctx)
	if err != nil {
		return nil, err
	}
	matching := slices.DeleteFunc(slices.Clone(all), func(s Status) bool {
		return slices.ContainsFunc(names, func(name string) bool { return !s.has(name) })
	})
	wanted := strings.Join(names, " with ")
	if len(matching) == 0 {
		notice(fmt.Sprintf("no running worker has %s; the workers have: %s", wanted, cmp.Or(listModels(all), "nothing")))
		return nil, nil
	}
	if slices.ContainsFunc(matching, func(s Status) bool { return s.Weights != matching[0].Weights }) {
		return nil, jobs.Refusef("the workers have different files as %s; give --model the ID of one: %s", wanted, listModels(matching))
	}
	for _, worker := range matching[:min(len(matching), maxTries)] {
		var headers []byte
		if headers, err = c.fetchHeaders(ctx, worker); err == nil {
			notice(fmt.Sprintf("%s is not on this machine, so jobs are checked against the model of the worker %s", wanted, worker.Name))
			return headers, nil
		}
	}
	return nil, cmp.Or(ctx.Err(), fmt.Errorf("no worker sends the headers of %s: %w", wanted, err))
}

func listModels(workers []Status) string {
	models := map[string]bool{}
	for _, s := range workers {
		models[fmt.Sprintf("%s (%s)", s.Names[0], s.Model)] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(models)), ", ")
}

func (c *connection) fetchHeaders(ctx context.Context, worker Status) ([]byte, error) {
	var headers bytes.Buffer
	for headers.Len() <= maxHeadersBytes {
		waiting, cancel := withTransferTimeout(ctx, chunkBytes)
		reply, err := c.client.RequestWithContext(waiting, headersSubjects+worker.Address, []byte(strconv.Itoa(headers.Len())))
		cancel()
		switch {
		case err != nil:
			return nil, err
		case len(reply.Data) > 0:
			headers.Write(reply.Data)
		case headers.Len() == 0:
			return nil, fmt.Errorf("%s has none, and its log says why", worker.Name)
		default:
			return headers.Bytes(), nil
		}
	}
	return nil, errors.New("they are too large")
}
