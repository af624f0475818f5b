package pipeline

import (
	"image"
	"image/color"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

// The inputs here are those of tools/video_edits.py, which wrote the expected values.

func checkVideoEdits(t *testing.T, p *Pipeline, base Request, prefix string, edits map[string]func(*Request)) {
	want := readFile(t, "testdata/video_edits.safetensors").Tensors
	for name, edit := range edits {
		r, compared := base, 0
		r.Steps, r.Sigmas, r.Sampler, r.Trace = 0, []float64{0.9, 0.6}, "euler", &Trace{}
		edit(&r)
		streams := len(denoised(t, p, r))
		for key, values := range want {
			own, every, _ := strings.Cut(key, "@")
			stage := map[string]string{prefix + name: "latent.video", prefix + name + ".audio": "latent.audio"}[own]
			if at := slices.IndexFunc(r.Trace.tensors, func(t *ggml.Tensor) bool { return t.Name == stage }); at >= 0 {
				testgraph.Near(t, own, strided(r.Trace.tensors[at], testenv.Must(strconv.Atoi(every))(t)), testgraph.Values(values), 2e-4)
				compared++
			}
		}
		if compared != streams {
			t.Errorf("%s: %d of %d streams have expected values", name, compared, streams)
		}
	}
}

func strided(t *ggml.Tensor, stride int) (values []float32) {
	for run := range slices.Chunk(testgraph.Values(t), stride) {
		values = append(values, run[0])
	}
	return values
}

func dotMask(width, height int) image.Image {
	mask := image.NewGray(image.Rect(0, 0, width, height))
	mask.Set(40, 3, color.White)
	return mask
}

func wanFootage(t *testing.T, frames int) *Video {
	clip := &Clip{FPS: 16}
	for i := range frames {
		clip.Frames = append(clip.Frames, wanImage(i, 64))
	}
	return videoOf(t, clip)
}

func TestWanEditsMatchDiffusers(t *testing.T) {
	base := wanRequest(64, 0)
	base.Frames, base.NegativePrompt, base.Guidance.CFG = 0, nil, new(1.0)
	for _, kind := range []string{"t2v", "i2v", "5b"} {
		p := open(t, Config{Model: wanFolder(t, kind), Backend: "cpu", Precision: PrecisionF32})
		checkVideoEdits(t, p, base, kind+"-", map[string]func(*Request){
			"inpainted": func(r *Request) { r.InitVideo, r.Mask = wanFootage(t, 9), dotMask(64, 32) },
			"retake":    func(r *Request) { r.InitVideo, r.Retake = wanFootage(t, 17), &Span{5.0 / 16, 13.0 / 16} },
			"chained": func(r *Request) {
				r.Frames, r.WindowFrames = 17, 9
				if kind != "t2v" {
					r.Image = wanImage(0, 64)
				}
				if kind == "i2v" {
					r.EndImage = wanImage(1, 64)
				}
			},
		})
	}
}

func h3Footage(frames int) *Clip {
	clip := &Clip{FPS: 24, Sound: &Sound{SampleRate: 32000, Channels: 2, Samples: testgraph.Values(seeded.Tensor("sound", 2*60000))}}
	for i := range frames {
		clip.Frames = append(clip.Frames, stripes(96, 64, i))
	}
	return clip
}

func TestH3EditsMatchDiffusers(t *testing.T) {
	p, base, source := open(t, Config{Model: newH3Files(t).folder, Backend: "cpu", Precision: PrecisionF32}), h3Request(), videoOf(t, h3Footage(39))
	base.Frames = 39
	checkVideoEdits(t, p, base, "h3-", map[string]func(*Request){"retake": func(r *Request) { r.InitVideo, r.Retake = source, &Span{0.75, 1.25} }})
	t.Run("more", func(t *testing.T) {
		testenv.Long(t)
		checkVideoEdits(t, p, base, "h3-", map[string]func(*Request){
			"continued": func(r *Request) { r.Continue = h3Footage(24) },
			"restyled":  func(r *Request) { r.InitVideo = source },
			"inpainted": func(r *Request) { r.InitVideo, r.Mask = source, dotMask(96, 64) },
			"dubbed":    func(r *Request) { r.InitVideo, r.Regenerate = source, "audio" },
			"chained": func(r *Request) {
				r.Width, r.Height, r.Frames, r.WindowFrames = 320, 224, 56, 39
				r.Image, r.EndImage, r.Keyframes = stripes(320, 224, 1), stripes(320, 224, 5), []Keyframe{{Image: stripes(320, 224, 3), Frame: 45}}
			},
		})
	})
}

// A retake that starts far into its source works on an excerpt, and gives all other frames back as they were.
func TestRetakesKeepTheSource(t *testing.T) {
	testenv.Long(t)
	wan, h3 := wanRequest(64, 2), h3Request()
	wan.InitVideo, wan.WindowFrames = wanFootage(t, 60), 9
	fast := h3Footage(75)
	fast.FPS = 30
	h3.InitVideo, h3.WindowFrames, h3.Steps = videoOf(t, fast), 39, 1
	for folder, r := range map[string]Request{wanFolder(t, "i2v"): wan, newH3Files(t).folder: h3} {
		r.Frames, r.Retake = 0, &Span{2, 2.4}
		clip := testenv.Must(open(t, Config{Model: folder, Backend: "cpu"}).Generate(t.Context(), r))(t)
		i := 0
		for source, err := range r.InitVideo.source.ReadFrames(t.Context(), clip.FPS, 0, 60) {
			seconds := float64(i) / clip.FPS
			if kept := psnr(t, clip.Frames[i], testenv.Must(source, err)(t)) > 90; kept == (seconds >= 2 && seconds < 2.4) {
				t.Errorf("frame %d of %d at %v a second is the source's: %v", i, len(clip.Frames), clip.FPS, kept)
			}
			i++
		}
	}
}

func TestWanAndH3DecodeInSegmentsAsAWhole(t *testing.T) {
	testenv.Long(t)
	defer func(old [2]int) { longestSegment = old }(longestSegment)
	wan, h3 := wanRequest(16, 1), h3Request()
	wan.Height, wan.Frames = 16, 321
	h3.Width, h3.Height, h3.Frames, h3.Steps, h3.WindowFrames = 32, 32, 107, 1, 56
	for folder, r := range map[string]Request{wanFolder(t, "t2v"): wan, newH3Files(t).folder: h3} {
		p, ctx := open(t, Config{Model: folder, Backend: "cpu", Precision: PrecisionF32}), t.Context()
		latents := testenv.Must(p.Denoise(ctx, r, testenv.Must(p.EncodePrompt(ctx, r))(t)))(t)
		longestSegment = [2]int{1000, 1000}
		want := testenv.Must(p.Decode(ctx, r, latents))(t)
		longestSegment = [2]int{76, 140}
		if stages := testenv.Must(p.Plan(ctx, r))(t); stages[len(stages)-1].Runs < 2 {
			t.Errorf("the video is decoded whole: %+v", stages)
		}
		got := testenv.Must(p.Decode(ctx, r, latents))(t)
		if want.Sound != nil {
			testgraph.Near(t, "audio", got.Sound.Samples, want.Sound.Samples, 1e-4)
		}
		if len(got.Frames) != r.Frames || !slices.EqualFunc(got.Frames, want.Frames, func(a, b image.Image) bool { return psnr(t, a, b) > 60 }) {
			t.Errorf("the %d frames of %d differ", len(got.Frames), r.Frames)
		}
	}
}
