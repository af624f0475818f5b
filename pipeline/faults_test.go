package pipeline

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"testing"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// faultyDevice fails one call, of those that allocate, copy or compute.
type faultyDevice struct {
	compiler.Backend
	fault             error
	countdown, loaded atomic.Int64
}

func (d *faultyDevice) unless(call func() error) error {
	if d.countdown.Add(-1) == 0 {
		return d.fault
	}
	return call()
}

func (d *faultyDevice) Load(ctx context.Context, plan *compiler.Plan) (compiler.Executable, error) {
	e := faultyExecutable{device: d}
	if err := d.unless(func() (err error) { e.Executable, err = d.Backend.Load(ctx, plan); return err }); err != nil {
		return nil, err
	}
	d.loaded.Add(1)
	return e, nil
}

type faultyExecutable struct {
	compiler.Executable
	device *faultyDevice
}

func (e faultyExecutable) Write(b *compiler.Buffer, offset int, data []byte) error {
	return e.device.unless(func() error { return e.Executable.Write(b, offset, data) })
}

func (e faultyExecutable) Read(b *compiler.Buffer, offset, size int, drain func(int, []byte)) error {
	return e.device.unless(func() error { return e.Executable.Read(b, offset, size, drain) })
}

func (e faultyExecutable) Run(ctx context.Context, first int) (next int, err error) {
	err = e.device.unless(func() (err error) { next, err = e.Executable.Run(ctx, first); return err })
	return next, err
}

func (e faultyExecutable) Close() error {
	e.device.loaded.Add(-1)
	return e.Executable.Close()
}

func TestADeviceMayFailAtAnyCall(t *testing.T) {
	config, request := Config{Backend: "cpu"}, Request{Prompt: "a red ball", Width: 32, Height: 32, Frames: 9, Steps: 2}
	want := testenv.Must(open(t, config).Generate(t.Context(), request))(t)
	kept, stride := 0, int64(5)
	if testenv.Slow() {
		stride = 1
	}
	for call := int64(1); ; call += stride {
		p, sampled := open(t, config), false
		device, kind, advice := &faultyDevice{Backend: p.executor.Backend, fault: errors.New("it was lost")}, ErrDevice, "check its driver"
		if call%2 == 1 {
			device.fault, kind, advice = compiler.ErrOutOfMemory, ErrOutOfMemory, "use smaller model files"
		}
		device.countdown.Store(call)
		p.executor.Backend = device
		request.Progress = func(p Progress) { sampled = sampled || p.Stage == StageDenoise && p.Fraction == 1 }
		_, err := p.Generate(t.Context(), request)
		if device.countdown.Load() > 0 {
			if err != nil || kept == 0 {
				t.Errorf("with no fault: %v; %d earlier ones kept their latents", err, kept)
			}
			return
		}
		wantError(t, err, kind, "stage", advice)

		var got *Clip
		if unfinished, ok := errors.AsType[*UnfinishedError](err); ok != sampled {
			t.Fatalf("call %d: sampling had ended: %t; latents are kept: %t", call, sampled, ok)
		} else if ok {
			kept++
			got = testenv.Must(p.Decode(t.Context(), Request{}, unfinished.Latents[0]))(t)
		} else {
			got = testenv.Must(p.Generate(t.Context(), request))(t)
		}
		if !reflect.DeepEqual(got.Frames, want.Frames) || !reflect.DeepEqual(got.Sound, want.Sound) {
			t.Errorf("call %d: the result after the fault differs", call)
		}
		if err := p.Close(); err != nil || device.loaded.Load() != 0 {
			t.Errorf("call %d: %d graphs stay on the device (%v)", call, device.loaded.Load(), err)
		}
	}
}
