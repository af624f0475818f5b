package chunked

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/nn"
)

const channels = 2

func newConv(name string, out int, kernel ...int) *nn.Conv {
	shape := append([]int{out, channels}, kernel...)
	return &nn.Conv{Weight: seeded.Tensor(name+".weight", shape...), Bias: seeded.Tensor(name+".bias", out)}
}

func newVideo(frames int) *ggml.Tensor {
	return seeded.Tensor("video", frames, 2, 3, channels).Scale(1)
}

// checkChunks compares the stages with want, at chunk sizes from one frame to the whole video. The oracle computes
// want, so it owes nothing to this package or the compiler.
func checkChunks(t *testing.T, name string, x, want *ggml.Tensor, newStages func() []Stage) {
	t.Helper()
	wantValues := testgraph.Oracle(want)
	frameValues := x.Len() / x.Dim(0)
	for _, chunkValues := range []int{1, 2 * frameValues, 3 * frameValues, math.MaxInt32} {
		label := fmt.Sprintf("%s, %d frames, chunks of %d values", name, x.Dim(0), chunkValues)
		chunks := Run(x, chunkValues, newStages()...)
		testgraph.Near(t, label, testgraph.Run(t, chunks...), wantValues, 1e-5)
		chunks = Run(x, chunkValues, Chain(newStages()...))
		testgraph.Near(t, label+", chained", testgraph.Run(t, chunks...), wantValues, 1e-5)
	}
}

func TestConvMatchesWholeVideo(t *testing.T) {
	conv := newConv("conv", channels, 3, 1, 1)
	for name, window := range map[string]ggml.Window{
		"causal zeros":        {Before: [3]int{2}},
		"causal replicated":   {Before: [3]int{2}, RepeatFrames: true},
		"centered zeros":      {Before: [3]int{1}, After: [3]int{1}},
		"centered replicated": {Before: [3]int{1}, After: [3]int{1}, RepeatFrames: true},
		"strided":             {Before: [3]int{2}, Stride: [3]int{2}},
		"stride of a kernel":  {Before: [3]int{1}, After: [3]int{2}, Stride: [3]int{3}, RepeatFrames: true},
		"dilated":             {Before: [3]int{4}, Dilation: [3]int{2}, RepeatFrames: true},
	} {
		for _, frames := range []int{1, 2, 8} {
			x := newVideo(frames)
			checkChunks(t, name, x, conv.Forward(x, window), func() []Stage { return []Stage{Conv(conv, window)} })
		}
	}
}

// The strided convolution has no output for the last chunk, and the one after it still has a frame to flush.
func TestAnEmptyLastChunkFlushesLaterStages(t *testing.T) {
	conv := newConv("conv", channels, 3, 1, 1)
	strided := ggml.Window{Stride: [3]int{2}}
	centered := ggml.Window{Before: [3]int{1}, After: [3]int{1}}
	x := newVideo(8)
	h := conv.Forward(x, strided)
	checkChunks(t, "flush", x, conv.Forward(h, centered).Add(h), func() []Stage {
		return []Stage{Conv(conv, strided), Residual(Conv(conv, centered), Chain())}
	})
}

// The small VAE below has the layers of diffusers' AutoencoderKLWan: causal convolutions padded with zeros, temporal
// resampling that leaves the first frame out, and shortcuts without parameters around it.
var (
	causal = ggml.Window{Before: [3]int{2, 1, 1}, After: [3]int{0, 1, 1}}
	conv1  = newConv("conv1", channels, 3, 3, 3)
	conv2  = newConv("conv2", channels, 3, 3, 3)
)

func normSiLU(x *ggml.Tensor) *ggml.Tensor { return x.RMSNorm(1e-2).SiLU() }

func wholeResnet(x *ggml.Tensor) *ggml.Tensor {
	h := conv1.Forward(normSiLU(x), causal)
	return conv2.Forward(normSiLU(h), causal).Add(x)
}

func chunkedResnet() Stage {
	return Residual(Chain(PerFrame(normSiLU), Conv(conv1, causal), PerFrame(normSiLU), Conv(conv2, causal)), Chain())
}

func TestCausalEncoderMatchesWholeVideo(t *testing.T) {
	timeConv := newConv("down", channels, 3, 1, 1)
	strided := ggml.Window{Stride: [3]int{2}}
	padStart := func(x *ggml.Tensor) *ggml.Tensor { return x.Pad(0, 1, 0) }
	averagePairs := func(x *ggml.Tensor) *ggml.Tensor {
		pairs := x.Reshape(x.Dim(0)/2, 2, -1)
		return pairs.Slice(1, 0, 1).Add(pairs.Slice(1, 1, 2)).Scale(0.5).Reshape(-1, x.Dim(1), x.Dim(2), channels)
	}
	wholeDown := func(x *ggml.Tensor) *ggml.Tensor {
		h := wholeResnet(x)
		if h.Dim(0) > 1 {
			h = ggml.Concat(0, h.Slice(0, 0, 1), timeConv.Forward(h, strided))
		}
		return h.Add(averagePairs(padStart(x)))
	}
	chunkedDown := func() Stage {
		branch := Chain(chunkedResnet(), KeepFirst(Conv(timeConv, strided)))
		return Residual(branch, Chain(OnFirst(padStart), PerGroup(2, averagePairs)))
	}
	for _, frames := range []int{1, 5, 13} {
		x := newVideo(frames)
		want := wholeResnet(wholeDown(wholeDown(x))).RequireShape((frames+3)/4, 2, 3, channels)
		checkChunks(t, "encoder", x, want, func() []Stage { return []Stage{chunkedDown(), chunkedDown(), chunkedResnet()} })
	}
}

func TestCausalDecoderMatchesWholeVideo(t *testing.T) {
	timeConv := newConv("up", 2*channels, 3, 1, 1)
	padded := ggml.Window{Before: [3]int{2}}
	channelsToTime := func(x *ggml.Tensor) *ggml.Tensor {
		return x.Reshape(x.Dim(0), -1, 2, channels).Permute(0, 2, 1, 3).Reshape(-1, x.Dim(1), x.Dim(2), channels)
	}
	duplicate := func(x *ggml.Tensor) *ggml.Tensor { return x.RepeatInterleave(0, 2) }
	wholeUp := func(x *ggml.Tensor) *ggml.Tensor {
		h := wholeResnet(x)
		if h.Dim(0) > 1 {
			rest := timeConv.Forward(h.Slice(0, 1, h.Dim(0)), padded)
			h = ggml.Concat(0, h.Slice(0, 0, 1), channelsToTime(rest))
		}
		return h.Add(duplicate(x).Slice(0, 1, 2*x.Dim(0)))
	}
	chunkedUp := func() Stage {
		upsample := KeepFirst(Chain(DropFirst(1), Conv(timeConv, padded), PerFrame(channelsToTime)))
		return Residual(Chain(chunkedResnet(), upsample), Chain(PerFrame(duplicate), DropFirst(1)))
	}
	for _, frames := range []int{1, 2, 4} {
		x := newVideo(frames)
		want := wholeResnet(wholeUp(wholeUp(x))).RequireShape(4*frames-3, 2, 3, channels)
		checkChunks(t, "decoder", x, want, func() []Stage { return []Stage{chunkedUp(), chunkedUp(), chunkedResnet()} })
	}
}

func TestChunksDoNotGrowWithUpsampling(t *testing.T) {
	x := newVideo(4)
	upsample := PerFrame(func(x *ggml.Tensor) *ggml.Tensor { return x.RepeatInterleave(0, 4) })
	chunks := Run(x, x.Len()/2, upsample, PerFrame(normSiLU))
	if len(chunks) != 8 || chunks[0].Dim(0) != 2 {
		t.Errorf("got %d chunks, the first of %v; want 8 of 2 frames", len(chunks), chunks[0].Shape)
	}
}

func TestLeftoverFramesAreAnError(t *testing.T) {
	for want, stage := range map[string]Stage{
		"whole group of 2":      PerGroup(2, normSiLU),
		"and its shortcut with": Residual(DropFirst(1), Chain()),
	} {
		err := ggml.Build(func() { Run(newVideo(3), 1, stage) })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
