package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/reel/reel/backends"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/modelfiles"
)

// Open maps the model's files, after any download, and checks that they fit together. Weights are read when a job
// needs them.
func Open(ctx context.Context, config Config) (*Pipeline, error) {
	return openWith(ctx, config, config.modelFiles().IsLocal(), modelfiles.Open)
}

// Headers is the model without its weights, in a few megabytes, for OpenHeaders on another machine. It names no folder.
func (p *Pipeline) Headers(ctx context.Context) ([]byte, error) {
	if !p.opened() {
		return nil, ErrClosed
	}
	if err := p.acquire(ctx); err != nil {
		return nil, err
	}
	defer p.release()
	stored, _ := json.Marshal(p.storedModel()) // it has only text and numbers
	return p.files.Headers(ctx, p.model, stored)
}

// OpenHeaders gives a pipeline that checks jobs for a model whose files are elsewhere. Resolve, ResolveForFiles, Outline,
// Capabilities, ModelID, PartIDs and ModelSettings answer as they do there. Whatever plans or runs a job is an ErrModel.
// notice is as in Config.
func OpenHeaders(ctx context.Context, headers []byte, notice func(string)) (*Pipeline, error) {
	p, err := openWith(ctx, Config{Backend: "cpu", Notice: notice}, true, func(context.Context, modelfiles.Config) (*modelfiles.Files, error) {
		return modelfiles.OpenHeaders(headers)
	})
	if err != nil {
		return nil, err
	}
	if err := p.files.Seal(p.model, &p.loraPresets); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

type openFunc func(context.Context, modelfiles.Config) (*modelfiles.Files, error)

// openWith waits for the device before it calls open, unless that isCheap.
func openWith(ctx context.Context, config Config, isCheap bool, open openFunc) (*Pipeline, error) {
	if _, ok := precisions[cmp.Or(config.Precision, PrecisionAuto)]; !ok {
		return nil, fault.Errorf(ErrRequest, "the precision %q is unknown; use auto, f32, bf16, int8 or fp8", config.Precision)
	}
	if err := ended(ctx); err != nil {
		return nil, err
	}
	p := &Pipeline{config: config, turn: make(chan struct{}, 1)}
	files := config.modelFiles()
	openBoth := p.openInTurn
	if isCheap {
		openBoth = p.openAtOnce
	}
	deviceErr, modelErr := openBoth(ctx, files, open)
	if deviceErr != nil {
		return nil, deviceErr
	}
	if modelErr != nil {
		return nil, errors.Join(modelErr, p.executor.Backend.Close())
	}
	return p, nil
}

// openInTurn downloads nothing unless the device works.
func (p *Pipeline) openInTurn(ctx context.Context, files modelfiles.Config, open openFunc) (deviceErr, modelErr error) {
	if err := p.openDevice(ctx); err != nil {
		return err, nil
	}
	return nil, p.openModel(ctx, files, open)
}

// openAtOnce reads the files while the driver starts, each of which takes tenths of a second. If the device fails, the
// files are closed again. Notices come as if the files had been second, and on the caller's goroutine.
func (p *Pipeline) openAtOnce(ctx context.Context, files modelfiles.Config, open openFunc) (deviceErr, modelErr error) {
	var held []string
	notice := func(text string) { held = append(held, text) }
	files.Notice = func(text string) { notice(text) }

	reading, abandon := context.WithCancel(ctx)
	defer abandon()
	var reader sync.WaitGroup
	reader.Go(func() { modelErr = p.openModel(reading, files, open) })
	deviceErr = p.openDevice(ctx)
	if deviceErr != nil {
		abandon()
	}
	reader.Wait()
	if deviceErr != nil && modelErr == nil {
		deviceErr = errors.Join(deviceErr, p.files.Close())
	}
	if deviceErr != nil {
		return deviceErr, nil
	}

	notice = func(text string) { modelfiles.Notice(p.config.Notice).Printf("%s", text) }
	for _, text := range held {
		notice(text)
	}
	return nil, modelErr
}

// openDevice leaves nothing open after an error.
func (p *Pipeline) openDevice(ctx context.Context) error {
	config := p.config
	backend, device, err := openBackend(ctx, config, backends.Options{})
	if err != nil {
		return err
	}
	p.device = device
	p.executor = &executor.Executor{
		Backend: backend, Device: device.Name, OnCPU: device.Memory == 0, Precision: precisions[cmp.Or(config.Precision, PrecisionAuto)],
		MaxVRAM: int(config.MaxVRAM), MaxRAM: int(config.MaxRAM), Int8Attention: config.Int8Attention, SingleJob: config.SingleJob,
	}
	if err := p.executor.CheckPrecision(); err != nil {
		return errors.Join(err, backend.Close())
	}
	return nil
}
