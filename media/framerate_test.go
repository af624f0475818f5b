package media

import (
	"image"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestConstantRate(t *testing.T) {
	// after is a second at 30 fps, and then frames after these many periods.
	after := func(gaps ...float64) (times []float64) {
		at := 0.0
		for _, gap := range append(slices.Repeat([]float64{1}, 30), gaps...) {
			at += gap / 30
			times = append(times, at)
		}
		return times
	}
	for name, c := range map[string]struct {
		times       []float64
		stated, fps float64
		shown       []int
	}{
		"constant":           {after(), 30, 30, []int{26, 27, 28, 29}},
		"jitter":             {after(1.2, 0.7, 1.1), 600, 30, []int{29, 30, 31, 32}},
		"a dropped frame":    {after(2, 1), 30, 30, []int{29, 29, 30, 31}},
		"a pause":            {after(300), 30, 30, []int{29, 29, 29, 30}},
		"an earlier pause":   {after(300, 1, 1, 1), 1000, 30, []int{30, 31, 32, 33}},
		"a burst":            {after(1, 0.2, 0.2, 0.6), 30, 30, []int{28, 29, 32, 33}},
		"slides":             {[]float64{0, 3, 4.5, 11}, 1000, 24, []int{2, 2, 2, 3}},
		"slow, but constant": {[]float64{0, 0.5, 1}, 2, 2, []int{0, 1, 2}},
		"one frame":          {[]float64{7}, 25, 25, []int{0}},
	} {
		if fps, shown := constantRate(c.times, c.stated, 4); math.Abs(fps-c.fps) > 1e-6 || !slices.Equal(shown, c.shown) {
			t.Errorf("%s: frames %v at %v fps", name, shown, fps)
		}
	}
}

func TestVariableFrameRateKeepsAudioInStep(t *testing.T) {
	// Frame n has the gray level 8n. Frames 26 to 28 come 10 s late, and there is a click at the time of frame 26.
	const video = `color=s=32x32:r=30:d=0.966,format=gray,geq=8*N,setpts=PTS+gte(N\,26)*10/TB`
	const audio = `aevalsrc=eq(n\,163000):s=15000:d=11`
	for _, name := range []string{"screen.mov", "screen.mkv"} {
		path := filepath.Join(t.TempDir(), name)
		run(t, "ffmpeg", append(words("-f lavfi -i %s -f lavfi -i %s -fps_mode vfr -c:v png -c:a pcm_s16le", video, audio), path)...)
		end := testenv.Must(ReadVideoEnd(t.Context(), path, 6))(t)
		var numbers []uint8
		for _, frame := range end.Frames {
			numbers = append(numbers, frame.(*image.NRGBA).Pix[0]/8)
		}
		if !slices.Equal(numbers, []uint8{25, 25, 25, 26, 27, 28}) || math.Abs(end.FPS-30) > 0.05 || math.Abs(clickAt(end.Audio)-0.1) > 0.005 {
			t.Errorf("%s: frames %v at %v fps, with the click at %.3f s", name, numbers, end.FPS, clickAt(end.Audio))
		}
	}
}
