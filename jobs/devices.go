package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/reel/reel/pipeline"
)

// OpenAll opens a pipeline on each device that config.Backend stands for, and divides config.MaxRAM among them.
func OpenAll(ctx context.Context, config pipeline.Config) ([]*pipeline.Pipeline, error) {
	names := deviceNames(config.Backend, pipeline.Devices)
	config.MaxRAM /= int64(len(names))
	var pipelines []*pipeline.Pipeline
	for _, name := range names {
		config.Backend = name
		p, err := pipeline.Open(ctx, config)
		if err != nil {
			return nil, errors.Join(err, CloseAll(pipelines))
		}
		isDuplicate := slices.ContainsFunc(pipelines, func(other *pipeline.Pipeline) bool { return other.Device().Name == p.Device().Name })
		pipelines = append(pipelines, p)
		if isDuplicate {
			return nil, errors.Join(Refusef("--backend names %s twice; name each device once", p.Device().Name), CloseAll(pipelines))
		}
	}
	return pipelines, nil
}

// CloseAll closes what OpenAll opened.
func CloseAll(pipelines []*pipeline.Pipeline) (err error) {
	for _, p := range pipelines {
		err = errors.Join(err, p.Close())
	}
	return err
}

// ModelID is a hash of the weights and of the process's options that change results. It does not depend on paths.
func ModelID(ctx context.Context, p *pipeline.Pipeline, config pipeline.Config) (string, error) {
	id, err := p.ModelID(ctx)
	values := []any{id, cmp.Or(config.Precision, pipeline.PrecisionAuto), config.TinyVAEForPreviews}
	if config.Int8Attention { // stored IDs were made without this value
		values = append(values, "int8-attention")
	}
	return Digest(values...)[:16], err
}

// deviceNames expands --backend. A list of devices stays as it is, and a back end's name means all of its GPUs.
// "auto" means those of the first back end that has any, since the others would list the same GPUs again.
func deviceNames(backend string, devices func() []pipeline.Device) []string {
	const digits = "0123456789"
	asked := strings.FieldsFunc(strings.ToLower(backend), func(r rune) bool { return strings.ContainsRune(",; ", r) })
	if len(asked) > 1 {
		return asked
	}
	api := strings.TrimPrefix(strings.Join(asked, ""), "auto")
	if api == "cpu" || strings.ContainsAny(api, digits) {
		return []string{backend}
	}
	var names []string
	for _, device := range devices() {
		if device.Name == "cpu" { // only software drivers follow
			break
		}
		deviceAPI := strings.TrimRight(device.Name, digits)
		if device.Err == nil && (api == "" || api == deviceAPI) {
			api = deviceAPI
			names = append(names, device.Name)
		}
	}
	if len(names) < 2 {
		return []string{backend}
	}
	return names
}
