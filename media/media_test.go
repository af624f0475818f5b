package media

import (
	"bytes"
	"context"
	"errors"
	"image"
	"image/color"
	"image/draw"
	_ "image/jpeg"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

var colors = []color.RGBA{{0, 0, 0, 255}, {250, 20, 30, 255}, {20, 200, 40, 255}, {10, 30, 240, 255}, {255, 255, 255, 255}}

type testVideoData struct {
	Frames []image.Image
	FPS    float64
	Audio  *Audio
}

// testVideo has a frame of each color with a gray right half, and a tone on the left channel only.
func testVideo() (video testVideoData, left []float32) {
	for _, c := range colors {
		frame := image.NewRGBA(image.Rect(0, 0, 72, 40))
		draw.Draw(frame, frame.Rect, image.NewUniform(c), image.Point{}, draw.Src)
		draw.Draw(frame, image.Rect(36, 0, 72, 40), image.NewUniform(color.Gray{128}), image.Point{}, draw.Src)
		video.Frames = append(video.Frames, frame)
	}
	video.FPS, video.Audio = 23.976, &Audio{Rate: 48000, Channels: 2}
	for i := range 10000 {
		left = append(left, float32(0.5*math.Sin(float64(i)/10)))
		video.Audio.Samples = append(video.Audio.Samples, left[i], 0)
	}
	return video, left
}

func save(ctx context.Context, path string, video testVideoData) error {
	output, err := ParseOutput(path)
	if err != nil {
		return err
	}
	return output.Save(ctx, VideoOf(video.Frames, video.FPS, video.Audio))
}

func filesIn(t *testing.T, folder string) (names []string) {
	for _, entry := range testenv.Must(os.ReadDir(folder))(t) {
		names = append(names, entry.Name())
	}
	return names
}

func TestMP4PlaysBackInFFmpeg(t *testing.T) {
	ffmpeg := testenv.Program(t, "ffmpeg")
	video, left := testVideo()
	for _, c := range []struct {
		name, path string
		audioLimit float64
	}{{"compressed", os.Getenv("PATH"), 0.1}, {"without ffmpeg", "", 1e-4}} {
		t.Setenv("PATH", c.path)
		t.Chdir(t.TempDir())
		const name = "-a: 'video' 100%d.MP4"
		if err := save(t.Context(), name, video); err != nil || !slices.Equal(filesIn(t, "."), []string{name}) {
			t.Fatal(err, filesIn(t, "."))
		}
		pixels, audio := testenv.DecodeMedia(t, ffmpeg, name)
		if len(pixels) != len(colors)*72*40*3 || len(audio) < len(left) {
			t.Fatalf("%s: %d bytes of frames and %d samples", c.name, len(pixels), len(audio))
		}
		for i, want := range colors {
			at := ((i*40+39)*72 + 10) * 3
			got := slices.Concat(pixels[at:][:3], pixels[at+61*3:][:3])
			if !slices.EqualFunc(got, []byte{want.R, want.G, want.B, 128, 128, 128}, func(a, b byte) bool { return max(a, b)-min(a, b) <= 4 }) {
				t.Errorf("%s: frame %d has %v, not %v and gray", c.name, i, got, want)
			}
		}
		testgraph.Near(t, c.name+" audio", audio[:len(left)], left, c.audioLimit)
	}
}

func TestSequenceWithAudioBesideIt(t *testing.T) {
	video, _ := testVideo()
	video.Frames, video.Audio.Samples = video.Frames[:2], []float32{0.5, -2}
	for pattern, want := range map[string][]string{
		"frame_%04d.png": {"frame.wav", "frame_0000.png", "frame_0001.png"},
		"%d.JPG":         {"0.JPG", "1.JPG", "sound.wav"},
		"5%%_%02d.jpeg":  {"5%.wav", "5%_00.jpeg", "5%_01.jpeg"},
	} {
		folder := filepath.Join(t.TempDir(), "new", "folder")
		if err := save(t.Context(), filepath.Join(folder, pattern), video); err != nil || !slices.Equal(filesIn(t, folder), want) {
			t.Fatal(err, filesIn(t, folder))
		}
		for _, name := range want {
			data := testenv.Must(os.ReadFile(filepath.Join(folder, name)))(t)
			if filepath.Ext(name) == ".wav" {
				const wav = "RIFF\x28\x00\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x02\x00\x80\xbb\x00\x00\x00\xee\x02\x00\x04\x00\x10\x00" +
					"data\x04\x00\x00\x00\x00\x40\x01\x80"
				if string(data) != wav {
					t.Errorf("%s is %q", name, data)
				}
			} else if img, _, err := image.Decode(bytes.NewReader(data)); err != nil || img.Bounds().Dx() != 72 {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestImpossibleOutputsAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.Mkdir("folder.mp4", 0o755), os.WriteFile("file", nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	video, _ := testVideo()
	video.Audio = nil
	for path, want := range map[string]string{
		"clip.flv": "end the name with", "one.png": "cannot hold 5 frames", "sound.wav": "no audio",
		"folder.mp4": "not an ordinary file", "file/clip.mp4": "choose another",
	} {
		if err := save(t.Context(), path, video); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", path, err)
		}
	}
	if names := filesIn(t, "."); len(names) != 2 {
		t.Errorf("the folder holds %q", names)
	}
}

func TestFailedEncodingKeepsTheOldFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the mock ffmpeg is a shell script")
	}
	tools, folder := t.TempDir(), t.TempDir()
	script := "#!/bin/sh\n[ \"$2\" = -encoders ] && echo ' libx264 aac ' && exit\necho no space left >&2\nexit 1\n"
	path := filepath.Join(folder, "clip.mp4")
	if err := errors.Join(os.WriteFile(filepath.Join(tools, "ffmpeg"), []byte(script), 0o755), os.WriteFile(path, []byte("old"), 0o644)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", tools)
	video, _ := testVideo()
	err := save(t.Context(), path, video)
	if old, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), "no space left") || string(old) != "old" || len(filesIn(t, folder)) != 1 {
		t.Errorf("got %v, and the folder holds %q", err, filesIn(t, folder))
	}
}
