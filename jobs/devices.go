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
// A device that fails is left out, with a notice, unless it was named.
func OpenAll(ctx context.Context, config pipeline.Config) ([]*pipeline.Pipeline, error) {
	return openEach(ctx, config, deviceNames(config.Backend, pipeline.Devices), pipeline.Open)
}

func openEach(
	ctx context.Context, config pipeline.Config, names []string, open func(context.Context, pipeline.Config) (*pipeline.Pipeline, error),
) ([]*pipeline.Pipeline, error) {
	named := len(names) == 1 || len(backendList(config.Backend)) > 1
	each := config
	each.MaxRAM /= int64(len(names))
	var pipelines []*pipeline.Pipeline
	for _, name := range names {
		each.Backend = name
		p, err := open(ctx, each)
		if !named && errors.Is(err, pipeline.ErrDevice) {
			if config.Notice != nil {
				config.Notice(err.Error())
			}
			continue
		}
		if err != nil {
			return nil, errors.Join(err, CloseAll(pipelines))
		}
		isDuplicate := slices.ContainsFunc(pipelines, func(other *pipeline.Pipeline) bool { return other.Device().Name == p.Device().Name })
		pipelines = append(pipelines, p)
		if isDuplicate {
			return nil, errors.Join(Refusef("--backend names %s twice; name each device once", p.Device().Name), CloseAll(pipelines))
		}
	}
	if len(pipelines) == 0 {
		return openEach(ctx, config, []string{config.Backend}, open) // auto goes on to the next back end
	}
	return pipelines, nil
}

// ForChecking is the config with which to open a model that other machines run.
func ForChecking(config pipeline.Config) pipeline.Config {
	config.Backend, config.Kernels, config.Precision, config.Int8Attention = "cpu", "", "", false
	return config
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

func backendList(backend string) []string {
	return strings.FieldsFunc(strings.ToLower(backend), func(r rune) bool { return strings.ContainsRune(",; ", r) })
}

// deviceNames expands --backend. A list of devices stays as it is, and a back end's name means all of its GPUs.
// "auto" means those of the first back end that has any, since the others would list the same GPUs again.
func deviceNames(backend string, devices func() []pipeline.Device) []string {
	const digits = "0123456789"
	asked := backendList(backend)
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
