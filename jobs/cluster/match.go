package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/pipeline"
)

const (
	modelInfoVersion = 1
	matchInterval    = 2 * time.Second // between checks for workers while a submitter waits
)

// modelInfo is what goes into a model's ID. It is stored as the description of the model's consumer, so that a batch
// and a worker can explain why they do not match.
type modelInfo struct {
	Version            int                               `json:"version"`
	Precision          pipeline.Precision                `json:"precision"`
	Int8Attention      bool                              `json:"int8_attention,omitempty"`
	TinyVAEForPreviews bool                              `json:"taesd_preview_only,omitempty"`
	Parts              map[pipeline.Part]pipeline.PartID `json:"parts"`
}

func describeModel(ctx context.Context, p *pipeline.Pipeline, config pipeline.Config) (modelInfo, error) {
	parts, err := p.PartIDs(ctx)
	return modelInfo{modelInfoVersion, cmp.Or(config.Precision, pipeline.PrecisionAuto), config.Int8Attention, config.TinyVAEForPreviews, parts}, err
}

func (m modelInfo) String() string {
	text, _ := json.Marshal(m)
	return string(text)
}

// differences says how the model in a consumer's description ("there") differs from this one ("here").
func (m modelInfo) differences(description string) string {
	var other modelInfo
	if json.Unmarshal([]byte(description), &other) != nil || other.Version != modelInfoVersion {
		return "another release of reel runs there, which does not describe its model"
	}
	var found []string
	if other.Precision != m.Precision {
		found = append(found, fmt.Sprintf("--precision is %s there and %s here", other.Precision, m.Precision))
	}
	if other.Int8Attention != m.Int8Attention {
		found = append(found, fmt.Sprintf("--int8-attention is %t there and %t here", other.Int8Attention, m.Int8Attention))
	}
	if other.TinyVAEForPreviews != m.TinyVAEForPreviews {
		found = append(found, fmt.Sprintf("--taesd-preview-only is %t there and %t here", other.TinyVAEForPreviews, m.TinyVAEForPreviews))
	}
	all := map[pipeline.Part]pipeline.PartID{}
	maps.Copy(all, m.Parts)
	maps.Copy(all, other.Parts)
	for _, part := range slices.Sorted(maps.Keys(all)) {
		there, here := other.Parts[part], m.Parts[part]
		switch {
		case there.Hash == here.Hash:
		case there.File == here.File:
			found = append(found, fmt.Sprintf("the %s, %s, has other contents there", part, here.File))
		default:
			found = append(found, fmt.Sprintf("the %s is %s there and %s here", part, cmp.Or(there.File, "missing"), cmp.Or(here.File, "missing")))
		}
	}
	if len(found) == 0 {
		there, here := other.Parts[pipeline.PartDiffusionModel], m.Parts[pipeline.PartDiffusionModel]
		return fmt.Sprintf("the weights are the same, but their names suggest different presets (%s there, %s here)", there.File, here.File)
	}
	return strings.Join(found, ", and ")
}

// consumers lists the consumer of each model. It ignores errors, since the list is only for notices.
func (c *connection) consumers(ctx context.Context) (all []*jetstream.ConsumerInfo) {
	stream, err := c.js.Stream(ctx, jobStream)
	if err != nil {
		return nil
	}
	for info := range stream.ListConsumers(ctx).Info() {
		all = append(all, info)
	}
	return all
}

// lacksWorkers reports whether a model has jobs and no idle worker. The server cannot know whether the worker
// of a delivered job is still alive.
func lacksWorkers(info *jetstream.ConsumerInfo) bool {
	return info.NumWaiting == 0 && (info.NumPending > 0 || info.NumAckPending > 0)
}

// explainNoWorker tells a submitter whose jobs wait how its model differs from that of the workers.
func (c *connection) explainNoWorker(ctx context.Context) {
	all := c.consumers(ctx)
	own := slices.IndexFunc(all, func(info *jetstream.ConsumerInfo) bool { return info.Name == c.model })
	if own < 0 || !lacksWorkers(all[own]) {
		return
	}
	unserved := all[own].NumAckPending == 0
	if unserved {
		c.notice(fmt.Sprintf("no worker has this model (%s); start reel worker with the same model and --precision", c.model))
	}
	for _, info := range all {
		if info.NumWaiting > 0 || unserved && info.NumAckPending > 0 {
			c.notice(fmt.Sprintf("the workers for the model %s do not match: %s", info.Name, c.modelInfo.differences(info.Config.Description)))
		}
	}
}

// explainOtherJobs tells an idle worker why it does not get the jobs that wait.
func (c *connection) explainOtherJobs(ctx context.Context) {
	for _, info := range c.consumers(ctx) {
		if info.Name != c.model && lacksWorkers(info) {
			c.notice(fmt.Sprintf("jobs wait for the model %s, which this worker does not match: %s", info.Name, c.modelInfo.differences(info.Config.Description)))
		}
	}
}
