package main

import (
	"fmt"
	"image"
	"math"
	"math/cmplx"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

const side = 256

// shape is what can be seen in one frame.
type shape struct {
	color, kind string
	box         image.Rectangle
}

func measureFrame(pixels []byte) (s shape) {
	var area, red, green, blue float64
	for i := range side * side {
		r, g, b := pixels[3*i], pixels[3*i+1], pixels[3*i+2]
		if max(r, g, b) > 128 {
			area++
			red += float64(r)
			green += float64(g)
			blue += float64(b)
			s.box = s.box.Union(image.Rect(i%side, i/side, i%side+1, i/side+1))
		}
	}
	s.color = map[[3]bool]string{
		{true, false, false}: "red", {false, true, false}: "green", {false, false, true}: "blue", {true, true, false}: "yellow",
	}[[3]bool{red/area > 150, green/area > 150, blue/area > 150}]
	fill := area / float64(s.box.Dx()*s.box.Dy()) // a disc fills π/4 of its box
	switch {
	case s.box.Dx() < 40 || s.box.Dy() < 40:
	case fill > 0.9:
		s.kind = "square"
	case fill > 0.7 && fill < 0.85:
		s.kind = "ball"
	}
	return s
}

func direction(from, to image.Rectangle) string {
	move := to.Min.Add(to.Max).Sub(from.Min.Add(from.Max)).Div(2)
	for name, along := range map[string][2]int{
		"moving left": {-move.X, move.Y}, "moving right": {move.X, move.Y}, "rising": {-move.Y, move.X}, "falling": {move.Y, move.X},
	} {
		if along[0] > 30 && along[0] > 4*max(along[1], -along[1]) {
			return name
		}
	}
	return ""
}

// tone names the frequency that has most of the audio's power.
func tone(audio []float32) string {
	for name, hertz := range map[string]float64{"low": 300, "high": 1200} {
		var power float64
		var component complex128
		for i, v := range audio {
			power += float64(v * v)
			component += cmplx.Rect(float64(v), 2*math.Pi*hertz*float64(i)/48000)
		}
		n := float64(len(audio))
		if power/n > 1e-3 && 2*math.Pow(cmplx.Abs(component), 2)/n > 0.8*power {
			return name
		}
	}
	return ""
}

// The demo's shapes move 3 pixels a frame, so a doubled frame would be a step of 0, and a lost one of 6.
func TestDemoFilmHasNoJumpAndNoGapInItsAudio(t *testing.T) {
	testenv.Long(t)
	ffmpeg, folder := testenv.Program(t, "ffmpeg"), t.TempDir()
	film := filepath.Join(folder, "film.mp4")
	mustRun(t, "batch|../../examples/shots.csv|--backend|cpu|--out-dir|"+folder+"|--join|"+film)
	pixels, audio := testenv.DecodeMedia(t, ffmpeg, film)
	frames := slices.Collect(slices.Chunk(pixels, 3*side*side))
	const scene, perFrame = 25 + 25 - 9, 48000 / 24 // a shot and its continuation
	if len(frames) != 3*scene {
		t.Fatalf("%d frames", len(frames))
	}
	for i := 1; i < len(frames); i++ {
		from, to := measureFrame(frames[i-1]).box, measureFrame(frames[i]).box
		move := to.Min.Add(to.Max).Sub(from.Min.Add(from.Max))
		if step := math.Hypot(float64(move.X), float64(move.Y)) / 2; i%scene != 0 && (step < 1.5 || step > 4.5) {
			t.Errorf("the shape moves %.1f pixels to frame %d", step, i)
		}
	}
	for cut := 25; cut < len(frames); cut += scene {
		for part := range slices.Chunk(audio[(cut-4)*perFrame:(cut+4)*perFrame], 200) {
			if slices.Max(part) < 0.15 { // half of its amplitude
				t.Fatalf("the tone drops out near frame %d", cut)
			}
		}
	}
}

// The color and the shape count only if they are right in every frame.
func TestDemoShowsAndPlaysWhatIsAsked(t *testing.T) {
	if testing.Short() {
		t.Skip("makes many videos")
	}
	ffmpeg := testenv.Program(t, "ffmpeg")
	path := filepath.Join(t.TempDir(), "video.mp4")
	prompts := 2
	if testenv.Slow() {
		prompts = 32
	} else if testenv.All() {
		prompts = 8
	}
	var right [4]int
	for n := range prompts {
		i := 5 * n % 32 // an order in which the first eight have every word
		want := [4]string{
			[]string{"red", "green", "blue", "yellow"}[i%4], []string{"ball", "square"}[i/4%2],
			[]string{"moving left", "moving right", "rising", "falling"}[i/8], []string{"low", "high"}[(i+i/4+i/8)%2],
		}
		prompt := fmt.Sprintf("a %s %s %s with a %s tone", want[0], want[1], want[2], want[3])
		mustRun(t, fmt.Sprintf("generate|-p|%s|-s|%d|-o|%s", prompt, i, path))
		pixels, audio := testenv.DecodeMedia(t, ffmpeg, path)
		first := measureFrame(pixels)
		got := [4]string{first.color, first.kind, "", tone(audio)}
		last := first
		for frame := range slices.Chunk(pixels, 3*side*side) {
			last = measureFrame(frame)
			if last.color != first.color {
				got[0] = "changing"
			}
			if last.kind != first.kind {
				got[1] = "changing"
			}
		}
		got[2] = direction(first.box, last.box)
		for j := range got {
			if got[j] == want[j] {
				right[j]++
			} else {
				t.Logf("%s: got %q for %q", prompt, got[j], want[j])
			}
		}
	}
	t.Logf("of %d: color, shape, direction and tone are right %v times", prompts, right)
	if 100*slices.Min(right[:]) < 95*prompts {
		t.Fail()
	}
}
