package media

import (
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
)

const awkwardText = "-i 'a \"café\"'; x=1 #雨 🙂\r\nNegative prompt: <&> \\\n\nSteps: 8 \\"

// eachOutput writes those whose names start with "plain" with no ffmpeg on PATH.
func eachOutput(t *testing.T, names string, check func(t *testing.T, path string, write func(Video))) {
	for name := range strings.FieldsSeq(names) {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), name)
			plain := strings.HasPrefix(name, "plain")
			if !plain {
				testenv.Program(t, "ffmpeg")
			}
			check(t, path, func(video Video) {
				if plain {
					defer t.Setenv("PATH", os.Getenv("PATH"))
					t.Setenv("PATH", "")
				}
				if err := testenv.Must(ParseOutput(path))(t).Save(t.Context(), video); err != nil {
					t.Fatal(err)
				}
			})
		})
	}
}

func run(t *testing.T, program string, args ...string) []byte {
	t.Helper()
	var log strings.Builder
	command := exec.Command(testenv.Program(t, program), append([]string{"-v", "error"}, args...)...)
	command.Stderr = &log
	output, err := command.Output()
	if err != nil || log.Len() > 0 {
		t.Fatalf("%s: %v: %s", program, err, &log)
	}
	return output
}

func filled(c color.Color) image.Image {
	m := image.NewRGBA(image.Rect(0, 0, 32, 16))
	draw.Draw(m, m.Rect, image.NewUniform(c), image.Point{}, draw.Src)
	return m
}

// flashAndClick is dark and silent but for one red frame, and a millisecond of audio at its start.
func flashAndClick(frames, flash int, fps float64, rate, channels int) Video {
	images := make([]image.Image, frames)
	for i := range images {
		images[i] = filled(color.Gray{uint8(10 + i%2*20)})
	}
	images[flash] = filled(colors[1])
	audio := &Audio{Rate: rate, Channels: channels, Samples: make([]float32, int(float64(frames)/fps*float64(rate))*channels)}
	for i := range rate / 1000 * channels {
		audio.Samples[int(float64(flash)/fps*float64(rate))*channels+i] = 0.9
	}
	return VideoOf(images, fps, audio)
}

// clickAt is in seconds.
func clickAt(s *Audio) float64 {
	return float64(slices.IndexFunc(s.Samples, func(v float32) bool { return v > 0.3 })/s.Channels) / float64(s.Rate)
}

func isRed(c color.Color) bool {
	r, g, b, _ := c.RGBA()
	return math.Abs(float64(r>>8)-250) <= 4 && math.Abs(float64(g>>8)-20) <= 4 && math.Abs(float64(b>>8)-30) <= 4
}

// flashAt gives the time of the red frame, from 400 decoded frames of 2x2 pixels a second.
func flashAt(t *testing.T, path string) float64 {
	if filepath.Ext(path) == ".webp" { // ffmpeg cannot decode an animation, so the frames' durations are added up
		milliseconds := 0
		for name, frame := range riffChunks(after(spanOf(testenv.Must(os.ReadFile(path))(t)), 12)) {
			if name == "ANMF" {
				if isRed(testenv.Must(decodeImage(spanOf(riffChunk("RIFF", []byte("WEBP"), stored(after(frame, 16))))))(t).At(3, 3)) {
					return float64(milliseconds) / 1000
				}
				milliseconds += int(le.Uint16(peek(frame, 12, 2)))
			}
		}
		return math.NaN()
	}
	pixels := sample(t, path+".rgba")
	for i := 0; i < len(pixels); i += 16 {
		if isRed(color.RGBA{pixels[i], pixels[i+1], pixels[i+2], 255}) {
			return float64(i/16) / 400
		}
	}
	return math.NaN()
}

func TestFlashAndClickStayTogether(t *testing.T) {
	cases := []struct {
		fps            float64
		rate, channels int
	}{{23.976, 11025, 9}, {16, 8000, 1}, {24, 44101, 6}, {25, 96001, 2}}
	if !testenv.All() {
		cases = cases[:1]
	}
	eachOutput(t, "a.mp4 plain.mp4 a.mov a.webm plain.avi a.gif a.webp", func(t *testing.T, path string, write func(Video)) {
		for _, c := range cases {
			const flash = 30
			write(flashAndClick(33, flash, c.fps, c.rate, c.channels))
			audioPath := path
			if output := testenv.Must(ParseOutput(path))(t); output.audioBeside() {
				audioPath = output.AudioName()
			}
			inputs := []string{"-y", "-copyts", "-i", audioPath}
			outputs := words("-map 0:a -af pan=mono|c0=c0,aresample=8000:async=1:first_pts=0 -f f32le -")
			if filepath.Ext(path) != ".webp" {
				inputs = append(inputs, "-i", path)
				outputs = append(outputs, words("-map 1:v -vf scale=2:2:flags=accurate_rnd+full_chroma_int,format=rgba,fps=400:start_time=0 -f rawvideo")...)
				outputs = append(outputs, path+".rgba")
			}
			samples := run(t, "ffmpeg", append(inputs, outputs...)...)
			seen := flashAt(t, path)
			heard := clickAt(&Audio{Rate: 8000, Channels: 1, Samples: ggml.Reinterpret[float32](samples)})
			if want := flash / c.fps; !(math.Abs(seen-want) < 0.012 && math.Abs(heard-want) < 0.012) { // together under a frame
				t.Errorf("%+v: the flash is at %.3f s and the click at %.3f, not %.3f", c, seen, heard, want)
			}
		}
	})
}

const everyOutput = "plain.png plain.jpg plain.wav plain.avi plain.mp4 a.mp4 a.mov a.webm a.gif a.webp still.webp"

func videoFor(path, parameters string) Video {
	frames := 2
	if strings.HasSuffix(path, "g") || strings.HasSuffix(path, "still.webp") {
		frames = 1
	}
	video := flashAndClick(frames, 0, 24, 8000, 1)
	video.Parameters = parameters
	return video
}

func TestParametersComeBack(t *testing.T) {
	longest := strings.Repeat("🙂a\nb\x00", maxParameters/8)
	eachOutput(t, everyOutput, func(t *testing.T, path string, write func(Video)) {
		for input, want := range map[string]string{"": "", "Ã© \x00": "Ã© \x00", longest + "more": longest} {
			if filepath.Ext(path) == ".jpg" && want == longest {
				want = strings.Repeat("🙂a\nb\x00", 5455) + "🙂a\nb" // 65,470 bytes of UTF-16
			}
			write(videoFor(path, input))
			if got := testenv.Must(ReadParameters(path))(t); got != want {
				t.Errorf("%d bytes %.20q came back as %d bytes %.20q", len(want), want, len(got), got)
			}
			if m, err := ReadImage(path); strings.Contains(".png .jpg .gif .webp", filepath.Ext(path)) && (err != nil || !isRed(m.At(3, 3))) {
				t.Errorf("with %d bytes the image is spoiled: %v", len(input), err)
			}
		}
	})
}

func TestFFprobeSeesTheParameters(t *testing.T) {
	eachOutput(t, "plain.wav plain.avi plain.mp4 a.mp4 a.mov a.webm a.gif", func(t *testing.T, path string, write func(Video)) {
		write(videoFor(path, awkwardText))
		var seen struct {
			Format struct{ Tags struct{ Comment string } }
		}
		if err := json.Unmarshal(run(t, "ffprobe", "-show_format", "-of", "json", path), &seen); err != nil || seen.Format.Tags.Comment != awkwardText {
			t.Errorf("%+q, %v", seen, err)
		}
	})
}

func TestAMissingFrameLeavesNoFile(t *testing.T) {
	eachOutput(t, "plain.avi a.webm a.gif", func(t *testing.T, path string, _ func(Video)) {
		video := VideoOf([]image.Image{filled(color.White), image.NewGray(image.Rect(0, 0, 2, 2))}, 24, videoFor(path, "").Audio)
		wantError(t, testenv.Must(ParseOutput(path))(t).Save(t.Context(), video), "frame 1 has another size")
		if names := filesIn(t, filepath.Dir(path)); names != nil {
			t.Error(names)
		}
	})
}

func TestPNGTextFollowsTheHeader(t *testing.T) {
	eachOutput(t, "plain.png", func(t *testing.T, path string, write func(Video)) {
		for text, want := range map[string]string{"café": "\x0ftEXtparameters\x00caf\xe9", "雨": "\x12iTXtparameters\x00\x00\x00\x00\x00雨"} {
			write(videoFor(path, text))
			if data := testenv.Must(os.ReadFile(path))(t); !strings.HasPrefix(string(data[36:]), want) {
				t.Errorf("%q is stored as %.40q", text, data[36:])
			}
		}
	})
}

func TestFormatsThatNeedFFmpegAreRefusedEarly(t *testing.T) {
	t.Setenv("PATH", "")
	for _, name := range []string{"a.webm", "a.GIF", "a.webp", "%d.webp"} {
		_, err := testenv.Must(ParseOutput(filepath.Join(t.TempDir(), name)))(t).Check(t.Context(), Contents{Frames: 1, Width: 32, Height: 32})
		if !errors.Is(err, ErrNoFFmpeg) || !strings.Contains(err.Error(), "not on PATH") {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := testenv.Must(ParseOutput("a.gif"))(t).Check(t.Context(), Contents{Frames: 9, FPS: 60}); !strings.Contains(fmt.Sprint(err), "over 50") {
		t.Error(err)
	}
}

func TestNamesOfSeveralResults(t *testing.T) {
	for _, c := range []struct {
		path            string
		results, frames int
		want            string
	}{
		{"a.png", 1, 1, "a.png"},
		{"a.b.PNG", 2, 1, "a.b_7.PNG a.b_8.PNG"},
		{"a%03d.png", 1, 2, "a.wav a007.png a008.png"},
		{"5%%_%d.jpg", 2, 1, "5%_7.jpg 5%_8.jpg"},
		{"%d.png", 2, 2, "7.wav 7_7.png 7_8.png 8.wav 8_7.png 8_8.png"},
		{"a.avi", 2, 2, "a_7.avi a_8.avi"},
	} {
		t.Chdir(t.TempDir())
		all := testenv.Must(ParseOutput(c.path))(t)
		all.First = 7
		for i := range c.results {
			one := testenv.Must(ParseOutput(all.Result(i, c.results, c.frames)))(t)
			one.First = all.First
			if err := one.Save(t.Context(), flashAndClick(c.frames, 0, 24, 8000, 1)); err != nil {
				t.Fatal(err)
			}
		}
		if got := strings.Join(filesIn(t, "."), " "); got != c.want {
			t.Errorf("%+v gives %s", c, got)
		}
	}
}
