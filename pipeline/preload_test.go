package pipeline

import (
	"context"
	"slices"
	"testing"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// bounded is a metered device of a size.
type bounded struct {
	metered
	size, peak, loads int
}

func (b *bounded) FreeMemory() (int, error) { return b.size - b.held, nil }

func (b *bounded) Load(ctx context.Context, plan *compiler.Plan) (compiler.Executable, error) {
	executable, err := b.metered.Load(ctx, plan)
	b.loads++
	b.peak = max(b.peak, b.held)
	return executable, err
}

func onBoundedGPU(t *testing.T, size int) (*Pipeline, *bounded) {
	p := open(t, Config{Backend: "cpu"})
	device := &bounded{metered: metered{Backend: p.executor.Backend}, size: size}
	p.executor.Backend, p.executor.OnCPU = device, false
	return p, device
}

func TestStagesAreLoadedAheadAsFarAsTheyFit(t *testing.T) {
	p, device := onBoundedGPU(t, 1<<30)
	r := Request{Prompt: "a red ball", Width: 32, Height: 32, Frames: 9, Steps: 1}
	var sizes []int
	for _, stage := range testenv.Must(p.Plan(t.Context(), r))(t) {
		sizes = append(sizes, int(stage.Memory))
	}
	if device.loads != 0 {
		t.Errorf("planning alone loaded %d graphs", device.loads)
	}

	for _, size := range []int{1 << 30, slices.Max(sizes)} {
		want := 0
		for left := size; want < len(sizes) && sizes[want] <= left; want++ {
			left -= sizes[want]
		}
		p, device := onBoundedGPU(t, size)
		var loads []int // at each report
		r.Progress = func(Progress) { loads = append(loads, device.loads) }
		testenv.Must(p.Generate(t.Context(), r))(t)
		if loads[0] != want || device.loads != len(sizes) || device.peak > size {
			t.Errorf("%d of %d loads came before the first stage, not %d of %d, and they took %d bytes of %d",
				loads[0], device.loads, want, len(sizes), device.peak, size)
		}
	}
}

func TestAJobThatNeverStartsLeavesNothingOnTheDevice(t *testing.T) {
	p, device := onBoundedGPU(t, 64<<20)
	_, err := p.Generate(t.Context(), Request{Width: 2048, Height: 2048, Progress: func(Progress) { t.Error("a stage began") }})
	wantError(t, err, ErrOutOfMemory, "frames would fit")
	if device.loads == 0 || device.held != 0 {
		t.Errorf("%d bytes are left of %d loads", device.held, device.loads)
	}
}
