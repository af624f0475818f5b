package pipeline

import (
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
)

func TestLongerVideosTakeNoMoreDeviceMemory(t *testing.T) {
	defer func(old [2]int) { longestSegment = old }(longestSegment)
	longestSegment = [2]int{40, 160} // which keeps the plans small
	p, r := open(t, Config{Backend: "cpu"}), small()
	r.Frames, r.WindowFrames = 0, 33
	var plans [2][]StagePlan
	for i := range plans {
		r.Duration = []float64{60, 600}[i]
		plans[i] = testenv.Must(p.Plan(t.Context(), r))(t)
	}
	const graphs = 5 // the text, the first window, all later ones, and two decoders
	if len(plans[0]) != graphs || !slices.EqualFunc(plans[0], plans[1], func(a, b StagePlan) bool { return b.Memory <= a.Memory+a.Memory/20 }) {
		t.Errorf("a minute takes %+v, and ten take %+v", plans[0], plans[1])
	}
}

func TestSegmentsDecodeAsTheWholeDoes(t *testing.T) {
	testenv.Long(t)
	p, ctx := open(t, Config{Backend: "cpu", Precision: PrecisionF32}), t.Context()
	r := Request{Prompt: "a red ball with a low tone", Width: 32, Height: 32, Frames: 281, FPS: 48, Steps: 1, WindowFrames: 105}
	var last Progress
	r.Progress = func(now Progress) {
		if now.Stage == last.Stage && now.Fraction < last.Fraction {
			t.Errorf("%+v follows %+v", now, last)
		}
		last = now
	}
	latents := testenv.Must(p.Denoise(ctx, r, testenv.Must(p.EncodePrompt(ctx, r))(t)))(t)
	want := testenv.Must(p.Decode(ctx, r, latents))(t)
	defer func(old [2]int) { longestSegment = old }(longestSegment)
	longestSegment = [2]int{34, 140}
	got := testenv.Must(p.Decode(ctx, r, latents))(t)
	testgraph.Near(t, "audio", got.Sound.Samples, want.Sound.Samples, 1e-4)
	if len(got.Frames) != 281 {
		t.Fatalf("there are %d frames", len(got.Frames))
	}
	for i := range got.Frames {
		if psnr(t, got.Frames[i], want.Frames[i]) < 60 {
			t.Fatalf("frame %d differs", i)
		}
	}
}

func TestEncodingInChunksChangesNothing(t *testing.T) {
	p := open(t, Config{Backend: "cpu", Precision: PrecisionF32})
	r := Request{Prompt: "a red ball", InitVideo: videoOf(t, footage(25, 25)), Regenerate: "audio", Width: 64, Steps: 1}
	want := denoised(t, p, r)[models.VideoStream]
	defer func(largest, smallest int) { largestChunk, smallestChunk = largest, smallest }(largestChunk, smallestChunk)
	largestChunk, smallestChunk = 1, 1
	testgraph.Near(t, "latent", denoised(t, p, r)[models.VideoStream], want, 1e-5)
}

func TestGivenAudioStartsAfterTheOverlap(t *testing.T) {
	p, r := open(t, Config{Backend: "cpu"}), small()
	r.Frames, r.Steps, r.NoFrames, r.Continue = 0, 1, true, footage(12, 25) // of which the model takes the last 9
	r.Audio = &Sound{SampleRate: 16000, Channels: 2, Samples: slices.Repeat([]float32{0.25}, 2*8000)}
	const perFrame, frames = 2 * 16000 / 25, 25 // the fewest that hold the overlap and half a second
	want := slices.Concat(r.Continue.Sound.Samples[3*perFrame:12*perFrame], r.Audio.Samples, make([]float32, (frames-9)*perFrame-2*8000))
	if got := testenv.Must(p.Generate(t.Context(), r))(t).Sound.Samples; !slices.Equal(got, want) {
		t.Errorf("there are %d samples of %d, and the given ones start at %d", len(got), len(want), slices.Index(got, 0.25))
	}
}
