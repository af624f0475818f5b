package pipeline

import (
	"bytes"
	"image"
	"image/png"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/pipeline/internal/denoise"
	"github.com/reel/reel/pipeline/internal/frames"
)

func readPNG(t *testing.T, path string) image.Image {
	return testenv.Must(png.Decode(bytes.NewReader(testenv.Must(os.ReadFile(path))(t))))(t)
}

// psnr is in decibels, and infinite for equal images.
func psnr(t *testing.T, got, want image.Image) float64 {
	if got.Bounds() != want.Bounds() {
		t.Fatalf("the image covers %v, not %v", got.Bounds(), want.Bounds())
	}
	size, noise := want.Bounds().Size(), 0.0
	for at := range size.X * size.Y {
		var a, b [3]uint32
		a[0], a[1], a[2], _ = got.At(at%size.X, at/size.X).RGBA()
		b[0], b[1], b[2], _ = want.At(at%size.X, at/size.X).RGBA()
		for c := range a {
			noise += math.Pow((float64(a[c])-float64(b[c]))/0xffff, 2)
		}
	}
	return -10 * math.Log10(noise/float64(3*size.X*size.Y))
}

// tracedFrame is a single frame as the VAE decoded it.
func tracedFrame(trace *Trace) image.Image {
	traced := trace.tensors[slices.IndexFunc(trace.tensors, func(t *ggml.Tensor) bool { return t.Name == "frames" })]
	pixels, shape := denoise.Permute(testgraph.Values(traced), traced.Shape, []int{1, 2, 3, 0})
	frame := frames.Blank(1, shape[2], shape[1])()
	frames.Paint(frame, 0, pixels)
	return frame[0]
}

// checkImage holds a request's image to STEM.png, and its trace to what STEM.safetensors has, if that exists.
// There a name such as "frames@41" stands for every 41st value.
func checkImage(t *testing.T, p *Pipeline, request Request, stem string) {
	t.Helper()
	request.Trace = &Trace{}
	clip := testenv.Must(p.Generate(t.Context(), request))(t)
	decoded := clip.Frames[0]
	if request.Mask != nil { // diffusers gives the whole image as the VAE decodes it
		decoded = tracedFrame(request.Trace)
	}
	quality := psnr(t, decoded, readPNG(t, stem+".png"))
	if t.Logf("%s: %.1f dB", stem, quality); quality < 40 {
		t.Errorf("the image is not within 40 dB of %s.png", stem)
	}
	if _, err := os.Stat(stem + ".safetensors"); err != nil {
		return
	}
	traced := map[string][]float32{}
	for _, tensor := range request.Trace.tensors {
		if tensor.Type.Float() {
			traced[tensor.Name] = testgraph.Values(tensor)
		}
	}
	for key, want := range readFile(t, stem+".safetensors").Tensors {
		name, every, _ := strings.Cut(key, "@")
		stride, _ := strconv.Atoi(every)
		var got []float32
		for at := 0; at < len(traced[name]); at += max(stride, 1) {
			got = append(got, traced[name][at])
		}
		testgraph.Near(t, stem+": "+name, got, testgraph.Values(want), 2e-4)
	}
}
