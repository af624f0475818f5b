package pipeline

import (
	"math"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
)

// tracedValues runs a request up to its latents, and gives one tensor of its trace.
func tracedValues(t *testing.T, p *Pipeline, r Request, name string) []float32 {
	t.Helper()
	r.Trace = &Trace{}
	denoised(t, p, r)
	for _, tensor := range r.Trace.tensors {
		if tensor.Name == name {
			return testgraph.Values(tensor)
		}
	}
	t.Fatalf("the trace has no %s", name)
	return nil
}

// sd1 predicts the noise and sd2 the velocity. The dev preset of TestEveryStageMatchesDiffusers covers LTX, which rescales x0.
func TestGuidanceRescaleMatchesDiffusers(t *testing.T) {
	for _, name := range []string{"sd1", "sd2"} {
		p := open(t, Config{Model: sdMiniature(t, name), Backend: "cpu", Precision: PrecisionF32})
		r := sdRequest()
		r.Guidance.Rescale = new(0.7)
		want := readFile(t, sdData+name+"-rescale.safetensors").Tensors["x0.video"]
		testgraph.Near(t, name, tracedValues(t, p, r, "x0.video"), testgraph.Values(want), 2e-4)
	}
}

func TestGuidanceRescaleRestoresTheDeviationOfZImagesVelocity(t *testing.T) {
	_, config := zImageFiles(t)
	config.Backend, config.Precision = "cpu", PrecisionF32
	p := open(t, config)
	r := Request{Prompt: "a cat", Width: 32, Height: 32, Steps: 1}
	stream := p.model.Streams(models.Size{Width: 32, Height: 32, Frames: 1})[models.VideoStream]
	start := seeded.Tensor("noise", stream.Tokens, stream.Channels)
	noise := testgraph.Values(start)
	r.NoiseFile = saved(t, "noise.safetensors", map[string]*ggml.Tensor{"video": start})
	velocityDeviation := func(cfg, rescale float64) float64 {
		r.Guidance = Guidance{CFG: &cfg, Rescale: &rescale}
		var mean, meanSquare float64
		for i, x0 := range tracedValues(t, p, r, "x0.video") {
			velocity := float64(x0 - noise[i]) // at sigma 1
			mean += velocity / float64(len(noise))
			meanSquare += velocity * velocity / float64(len(noise))
		}
		return math.Sqrt(meanSquare - mean*mean)
	}
	plain, guided, rescaled := velocityDeviation(1, 0), velocityDeviation(30, 0), velocityDeviation(30, 1)
	if math.Abs(rescaled/plain-1) > 1e-4 || math.Abs(guided/plain-1) < 0.05 {
		t.Errorf("the deviation is %v without guidance, %v with it, and %v rescaled", plain, guided, rescaled)
	}
}

func TestAPromptWeightScalesOnlyItsOwnWords(t *testing.T) {
	for _, name := range []string{"sd1", "sdxl"} {
		p := open(t, Config{Model: sdMiniature(t, name), Backend: "cpu", Precision: PrecisionF32})
		r := Request{Prompt: "a red cat on a sofa", Width: 8, Height: 8, Steps: 1, Guidance: Guidance{CFG: new(1.0)}}
		plain := tracedValues(t, p, r, "context.video")
		width := len(plain) / 77
		for text, weight := range map[string]float32{"1.5": 1.5, "0": 0, "-0.25": -0.25, "-2": -2, "30": 30} {
			want := slices.Clone(plain)
			for i := 2 * width; i < 4*width; i++ { // after the start token and "a"
				want[i] *= weight
			}
			r.Prompt = "a (red cat:" + text + ") on a sofa"
			testgraph.Near(t, name+" at "+text, tracedValues(t, p, r, "context.video"), want, 1e-6)
		}
	}
}
