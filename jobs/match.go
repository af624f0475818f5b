package jobs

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
	traitsVersion = 1
	matchInterval = 2 * time.Second // between a waiting submitter's looks at the workers
)

// traits is what goes into a model's ID. It is the description of the model's consumer, so that a batch and a worker
// can tell why they do not match.
type traits struct {
	Version            int                               `json:"version"`
	Precision          pipeline.Precision                `json:"precision"`
	TinyVAEForPreviews bool                              `json:"taesd_preview_only,omitempty"`
	Parts              map[pipeline.Part]pipeline.PartID `json:"parts"`
}

func traitsOf(ctx context.Context, p *pipeline.Pipeline, config pipeline.Config) (traits, error) {
	parts, err := p.PartIDs(ctx)
	return traits{traitsVersion, cmp.Or(config.Precision, pipeline.PrecisionAuto), config.TinyVAEForPreviews, parts}, err
}

func (t traits) String() string {
	text, _ := json.Marshal(t)
	return string(text)
}

// differences says how the model with a description, "there", differs from this one, "here".
func (t traits) differences(description string) string {
	var other traits
	if json.Unmarshal([]byte(description), &other) != nil || other.Version != traitsVersion {
		return "another release of reel runs there, which does not describe its model"
	}
	var found []string
	if other.Precision != t.Precision {
		found = append(found, fmt.Sprintf("--precision is %s there and %s here", other.Precision, t.Precision))
	}
	if other.TinyVAEForPreviews != t.TinyVAEForPreviews {
		found = append(found, fmt.Sprintf("--taesd-preview-only is %t there and %t here", other.TinyVAEForPreviews, t.TinyVAEForPreviews))
	}
	all := map[pipeline.Part]pipeline.PartID{}
	maps.Copy(all, t.Parts)
	maps.Copy(all, other.Parts)
	for _, part := range slices.Sorted(maps.Keys(all)) {
		there, here := other.Parts[part], t.Parts[part]
		switch {
		case there.Hash == here.Hash:
		case there.File == here.File:
			found = append(found, fmt.Sprintf("the %s, %s, has other contents there", part, here.File))
		default:
			found = append(found, fmt.Sprintf("the %s is %s there and %s here", part, cmp.Or(there.File, "missing"), cmp.Or(here.File, "missing")))
		}
	}
	if len(found) == 0 {
		there, here := other.Parts[pipeline.PartDiffusionModel], t.Parts[pipeline.PartDiffusionModel]
		return fmt.Sprintf("the weights are the same, but their names suggest different presets (%s there, %s here)", there.File, here.File)
	}
	return strings.Join(found, ", and ")
}

// consumers lists one for each model. It gives fewer after an error, since they only serve notices.
func (q *queue) consumers(ctx context.Context) (all []*jetstream.ConsumerInfo) {
	stream, err := q.js.Stream(ctx, jobStream)
	if err != nil {
		return nil
	}
	for info := range stream.ListConsumers(ctx).Info() {
		all = append(all, info)
	}
	return all
}

// lacksWorkers tells whether a model has jobs and no idle worker. Whether a job that was handed out still has its worker
// is more than the server knows.
func lacksWorkers(info *jetstream.ConsumerInfo) bool {
	return info.NumWaiting == 0 && (info.NumPending > 0 || info.NumAckPending > 0)
}

// explainNoWorker tells a submitter whose jobs wait how the workers that do not take them differ.
func (q *queue) explainNoWorker(ctx context.Context) {
	all := q.consumers(ctx)
	own := slices.IndexFunc(all, func(info *jetstream.ConsumerInfo) bool { return info.Name == q.model })
	if own < 0 || !lacksWorkers(all[own]) {
		return
	}
	unserved := all[own].NumAckPending == 0
	if unserved {
		q.notice(fmt.Sprintf("no worker has this model (%s); start reel worker with the same model and --precision", q.model))
	}
	for _, info := range all {
		if info.NumWaiting > 0 || unserved && info.NumAckPending > 0 {
			q.notice(fmt.Sprintf("the workers for the model %s do not match: %s", info.Name, q.traits.differences(info.Config.Description)))
		}
	}
}

// explainOtherJobs tells an idle worker why it does not get the jobs that wait.
func (q *queue) explainOtherJobs(ctx context.Context) {
	for _, info := range q.consumers(ctx) {
		if info.Name != q.model && lacksWorkers(info) {
			q.notice(fmt.Sprintf("jobs wait for the model %s, which this worker does not match: %s", info.Name, q.traits.differences(info.Config.Description)))
		}
	}
}
