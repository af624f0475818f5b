package pipeline

import (
	"context"
	"errors"
	"image"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// cramped is a device with little memory. It keeps the plans that it loads.
type cramped struct {
	compiler.Backend
	free  int
	plans []*compiler.Plan
}

func (c *cramped) FreeMemory() (int, error) { return c.free, nil }

func (c *cramped) Load(ctx context.Context, plan *compiler.Plan) (compiler.Executable, error) {
	c.plans = append(c.plans, plan)
	return c.Backend.Load(ctx, plan)
}

// inLeastMemory gives a stage just what its refusal asks for.
func inLeastMemory[T any](t *testing.T, p *Pipeline, stage func() (T, error)) T {
	c := p.executor.Backend.(*cramped)
	if err := p.executor.Forget(); err != nil {
		t.Fatal(err)
	}
	for c.free = 0; ; {
		result, err := stage()
		refusal, ok := errors.AsType[*compiler.MemoryError](err)
		if !ok {
			return testenv.Must(result, err)(t)
		}
		c.free = refusal.Need
	}
}

func TestStreamingAndSmallestChunksMatchDiffusers(t *testing.T) {
	defer func(usual int) { smallestChunk = usual }(smallestChunk)
	smallestChunk = 1
	onEveryDevice(t, func(t *testing.T, device Device) {
		p := open(t, Config{Backend: device.Name, Precision: PrecisionF32, MaxBuffer: 1 << 20})
		c, ctx := &cramped{Backend: p.executor.Backend}, t.Context()
		p.executor.Backend = c
		checkAgainstReference(t, "dev", func(r Request) {
			encoding := inLeastMemory(t, p, func() (*Encoding, error) { return p.EncodePrompt(ctx, r) })
			latents := inLeastMemory(t, p, func() (*Latents, error) { return p.Denoise(ctx, r, encoding) })
			inLeastMemory(t, p, func() (*Sound, error) { return p.DecodeAudio(ctx, r, latents) })
			inLeastMemory(t, p, func() ([]image.Image, error) { return p.DecodeVideo(ctx, r, latents) })
		})
		step, video := c.plans[1], c.plans[3]
		if device.Name != "cpu" && (step.ResidentBytes() > step.Ring || step.Ring > 2<<20) {
			t.Errorf("%d bytes were resident, and the ring had %d", step.ResidentBytes(), step.Ring)
		}
		if pieces := slices.DeleteFunc(video.Instrs, func(in *compiler.Instr) bool { return in.Op != ggml.OpOutput }); len(pieces) < 2 {
			t.Errorf("the frames came in %d pieces", len(pieces))
		}
	})
}

func TestMemoryIsPlannedBeforeAnyWork(t *testing.T) {
	p := open(t, Config{Backend: "cpu", MaxVRAM: 64 << 20})
	_, err := p.Generate(t.Context(), Request{Width: 2048, Height: 2048, Progress: func(Progress) { t.Error("work began") }})
	wantError(t, err, ErrOutOfMemory, "it needs", "frames would fit")

	for _, stage := range testenv.Must(p.Plan(t.Context(), Request{Frames: 121}))(t) {
		if stage.Memory > 64<<20 || stage.FLOPs == 0 {
			t.Errorf("%+v", stage)
		}
	}
}

func TestForgottenWeightsComeBack(t *testing.T) {
	config := demoOnDisk()
	config.MaxRAM = 1 << 30
	checkAgainstReference(t, "distilled", generating(t, open(t, config)))
}
