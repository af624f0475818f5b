package media

import (
	"image"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

// countingVideo has 100 frames at 20 fps, whose gray is twice their number, and a click in frame 60.
func countingVideo(t *testing.T, name, encoding string) string {
	testenv.Program(t, "ffmpeg")
	path := filepath.Join(t.TempDir(), name)
	run(t, "ffmpeg", append(words(`-v error -f lavfi -i color=s=32x16:r=20:d=5,format=rgb24,geq=r=2*N:g=2*N:b=2*N `+
		`-f lavfi -i aevalsrc=eq(n\,144000):s=48000:d=5 %s`, encoding), path)...)
	return path
}

func numbersOf(t *testing.T, v *VideoFile, fps float64, first, count int) (numbers []int) {
	t.Helper()
	for frame, err := range v.ReadFrames(t.Context(), fps, first, count) {
		if err != nil {
			t.Fatal(err)
		}
		gray := color.GrayModel.Convert(frame.At(8, 8)).(color.Gray).Y
		numbers = append(numbers, int(gray))
	}
	return numbers
}

func wantNumbers(t *testing.T, grays []int, want ...int) {
	t.Helper()
	if !slices.EqualFunc(grays, want, func(gray, number int) bool { return max(gray-2*number, 2*number-gray) <= 1 }) {
		t.Errorf("got the grays %v, want twice %v", grays, want)
	}
}

func TestVideoFileGivesAnyRangeOfFrames(t *testing.T) {
	const h264 = "-pix_fmt yuv420p -c:v libx264 -qp 1 -g 12 -bf 3 "
	formats := map[string]string{"a.mp4": h264, "a.mkv": h264 + "-c:a flac -output_ts_offset 7", "a.ts": h264, "a.avi": "-c:v ffv1 -c:a pcm_s16le"}
	for name, encoding := range formats {
		t.Run(name, func(t *testing.T) {
			if name != "a.mp4" {
				testenv.Long(t)
			}
			v := testenv.Must(unlimited.Video(t.Context(), countingVideo(t, name, encoding)))(t)
			if v.Size != image.Pt(32, 16) || v.FPS != 20 || v.Frames != 100 || !v.HasAudio {
				t.Fatalf("%+v", v)
			}
			wantNumbers(t, numbersOf(t, v, 20, 0, 3), 0, 1, 2)
			wantNumbers(t, numbersOf(t, v, 20, 97, 5), 97, 98, 99, 99, 99)
			wantNumbers(t, numbersOf(t, v, 40, 196, 5), 98, 98, 99, 99, 99)
			wantNumbers(t, numbersOf(t, v, 10, 40, 2), 80, 82)
			for range v.ReadFrames(t.Context(), 20, 0, 100) {
				break
			}
			if at := clickAt(testenv.Must(v.ReadAudio(t.Context(), 1<<30, 5))(t)); math.Abs(at-3) > 0.002 {
				t.Errorf("the click is at %v s", at)
			}
		})
	}
}

func TestAVideoThatIsCutOffIsRefused(t *testing.T) {
	whole := sample(t, countingVideo(t, "a.mp4", "-movflags +faststart"))
	_, err := unlimited.Video(t.Context(), written(t, "cut.mp4", whole[:len(whole)-100]))
	wantError(t, err, "cut off")
}

func TestSequencesAreReadInOrder(t *testing.T) {
	folder := t.TempDir()
	video := VideoOf([]image.Image{filled(color.Gray{0}), filled(color.Gray{2}), filled(color.Gray{4})}, 24, &Audio{Rate: 8000, Channels: 1, Samples: []float32{0, 0.5}})
	output := testenv.Must(ParseOutput(filepath.Join(folder, "f_%d.png")))(t)
	output.First = 9
	if err := output.Save(t.Context(), video); err != nil {
		t.Fatal(err)
	}
	add := func(name string) {
		if err := os.WriteFile(filepath.Join(folder, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	add("._f_9.png")
	add("Thumbs.db")
	for _, name := range []string{"", "f_%d.png", "f_%02d.png", "f*.png"} {
		v := testenv.Must(unlimited.Video(t.Context(), filepath.Join(folder, name)))(t)
		wantNumbers(t, numbersOf(t, v, 24, 0, 4), 0, 1, 2, 2)
		if v.HasAudio != (name != "f*.png") || v.FPS != 0 || v.FramesAt(60) != 3 {
			t.Errorf("%s: %+v", name, v)
		}
	}
	if still := testenv.Must(unlimited.Video(t.Context(), filepath.Join(folder, "f_10.png")))(t); still.Frames != 1 || still.HasAudio {
		t.Errorf("a still is %+v", still)
	}
	add("mask_9.png")
	for name, want := range map[string]string{"": "not frames of one series", "g_%d.png": "there are no frames", "a.mp4": "no such file"} {
		_, err := unlimited.Video(t.Context(), filepath.Join(folder, name))
		wantError(t, err, want)
	}
}

func FuzzSequencePattern(f *testing.F) {
	f.Add("frame_%04d.png")
	f.Add("100%% (a)*.jpg")
	f.Fuzz(func(t *testing.T, name string) {
		filledIn := wildcards.ReplaceAllStringFunc(name, func(verb string) string {
			if verb == "%%" {
				return "%"
			}
			return "12"
		})
		if pattern := patternOf(name); pattern != nil && !pattern.MatchString(filledIn) {
			t.Errorf("%q does not match %q", name, filledIn)
		}
	})
}
