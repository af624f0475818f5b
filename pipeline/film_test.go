package pipeline

import (
	"fmt"
	"image"
	"image/color"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

// grayShot saves frames whose levels count up from the first, with audio that holds one value unless that is 0.
func grayShot(t *testing.T, first, count, side int, fps float64, rate int, value float32) Shot {
	clip := Clip{FPS: fps}
	for i := range count {
		frame := image.NewGray(image.Rect(0, 0, side, side))
		copy(frame.Pix, slices.Repeat([]byte{byte(first + i)}, side*side))
		clip.Frames = append(clip.Frames, frame)
	}
	if value != 0 {
		clip.Sound = &Sound{SampleRate: rate, Channels: 1, Samples: slices.Repeat([]float32{value}, int(float64(count*rate)/fps))}
	}
	path := filepath.Join(t.TempDir(), "%d.png")
	if err := clip.Save(path); err != nil {
		t.Fatal(err)
	}
	return Shot{Path: path, FPS: fps}
}

func TestAFilmFitsItsShotsAndDoesNotClick(t *testing.T) {
	t.Chdir(t.TempDir())
	var notices []string
	film := Film{Notice: func(text string) { notices = append(notices, text) }, Shots: []Shot{
		grayShot(t, 10, 3, 8, 24, 48000, 0.5), grayShot(t, 20, 4, 8, 24, 16000, -0.5), grayShot(t, 30, 2, 4, 12, 0, 0), grayShot(t, 40, 4, 8, 48, 48000, 0.25),
	}}
	film.Shots[1].Overlap = new(2)
	if err := film.Save(t.Context(), Files{Path: "f%d.png"}); err != nil {
		t.Fatal(err)
	}
	want := []uint8{10, 11, 12, 22, 23, 30, 30, 31, 31, 41, 43}
	for i, level := range want {
		frame := testenv.Must(ReadPicture(fmt.Sprintf("f%d.png", i)))(t)
		if got := color.GrayModel.Convert(frame.At(7, 7)).(color.Gray).Y; got != level {
			t.Errorf("frame %d has the level %d, not %d", i, got, level)
		}
	}
	samples := testenv.Must(ReadSound(t.Context(), "f.wav"))(t).Samples
	if len(samples) != 2*2000*len(want) || len(notices) != 2 {
		t.Fatalf("%d samples, and the notices %q", len(samples), notices)
	}
	for frame, value := range map[int]float32{1: 0.5, 2: -0.5, 3: -0.5, 5: 0, 9: 0.25} {
		if got := samples[2*(2000*frame+1000)]; math.Abs(float64(got-value)) > 1e-3 {
			t.Errorf("during frame %d the audio is %v, not %v", frame, got, value)
		}
	}
	for i := 2; i < len(samples); i++ {
		if jump := samples[i] - samples[i-2]; math.Abs(float64(jump)) > 0.02 {
			t.Fatalf("sample %d jumps by %v", i/2, jump)
		}
	}

	wantError(t, film.Save(t.Context(), Files{Path: film.Shots[0].Path}), ErrOutput, "would replace the input")
	film.Shots[0].Overlap = new(3)
	wantError(t, film.Save(t.Context(), Files{Path: "g.avi"}), ErrRequest, "overlap cannot be 3")
}

func TestAFilmDropsTheOverlapThatAShotStores(t *testing.T) {
	t.Chdir(t.TempDir())
	p := open(t, Config{Backend: "cpu"})
	r := Request{Prompt: "a red ball", Width: 32, Height: 32, Frames: 17, Steps: 1, NoSound: true}
	r.Continue = &Clip{Frames: slices.Repeat([]image.Image{image.NewGray(image.Rect(0, 0, 32, 32))}, 12)}
	if err := p.GenerateFile(t.Context(), r, "shot%d.png"); err != nil {
		t.Fatal(err)
	}
	err := Film{Shots: []Shot{{Path: "shot%d.png"}}}.Save(t.Context(), Files{Path: "film%d.png"})
	if names, _ := filepath.Glob("film*.png"); err != nil || len(names) != 17-9 {
		t.Errorf("%q, %v", names, err)
	}
}
