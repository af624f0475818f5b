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
	colour, kind string
	box          image.Rectangle
}

func measureFrame(pixels []byte) (s shape) {
	var area, red, green, blue float64
	for i := range side * side {
		if r, g, b := pixels[3*i], pixels[3*i+1], pixels[3*i+2]; max(r, g, b) > 128 {
			area, red, green, blue = area+1, red+float64(r), green+float64(g), blue+float64(b)
			s.box = s.box.Union(image.Rect(i%side, i/side, i%side+1, i/side+1))
		}
	}
	s.colour = map[[3]bool]string{
		{true, false, false}: "red", {false, true, false}: "green", {false, false, true}: "blue", {true, true, false}: "yellow",
	}[[3]bool{red/area > 150, green/area > 150, blue/area > 150}]
	switch fill := area / float64(s.box.Dx()*s.box.Dy()); { // a disc fills π/4 of its box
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

// tone names the frequency that has most of the sound's power.
func tone(sound []float32) string {
	for name, hertz := range map[string]float64{"low": 300, "high": 1200} {
		var power float64
		var component complex128
		for i, v := range sound {
			power += float64(v * v)
			component += cmplx.Rect(float64(v), 2*math.Pi*hertz*float64(i)/48000)
		}
		if n := float64(len(sound)); power/n > 1e-3 && 2*math.Pow(cmplx.Abs(component), 2)/n > 0.8*power {
			return name
		}
	}
	return ""
}

// The colour and the shape count only if they are right in every frame.
func TestDemoShowsAndPlaysWhatIsAsked(t *testing.T) {
	if testing.Short() {
		t.Skip("makes many clips")
	}
	ffmpeg, path := testenv.Program(t, "ffmpeg"), filepath.Join(t.TempDir(), "clip.mp4")
	prompts := 8
	if testenv.Slow() {
		prompts = 32
	}
	var right [4]int
	for n := range prompts {
		i := 5 * n % 32 // an order in which the first eight have every word
		want := [4]string{
			[]string{"red", "green", "blue", "yellow"}[i%4], []string{"ball", "square"}[i/4%2],
			[]string{"moving left", "moving right", "rising", "falling"}[i/8], []string{"low", "high"}[(i+i/4+i/8)%2],
		}
		prompt := fmt.Sprintf("a %s %s %s with a %s tone", want[0], want[1], want[2], want[3])
		if _, stderr, code := reel(t.Context(), fmt.Sprintf("generate|-p|%s|-s|%d|-o|%s", prompt, i, path)); code != 0 {
			t.Fatal(stderr)
		}
		pixels, sound := testenv.DecodeMedia(t, ffmpeg, path)
		first := measureFrame(pixels)
		got, last := [4]string{first.colour, first.kind, "", tone(sound)}, first
		for frame := range slices.Chunk(pixels, 3*side*side) {
			if last = measureFrame(frame); last.colour != first.colour {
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
	t.Logf("of %d: colour, shape, direction and tone are right %v times", prompts, right)
	if 100*slices.Min(right[:]) < 95*prompts {
		t.Fail()
	}
}
