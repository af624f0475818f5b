package media

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

var (
	unlimited = Reader{MaxBytes: math.MaxInt}

	ReadAudio    = unlimited.Audio
	ReadVideoEnd = unlimited.VideoEnd
)

func ReadImage(path string) (image.Image, error) {
	return unlimited.Image(context.Background(), path)
}

func decodeImage(file span) (image.Image, error) {
	return unlimited.image(context.Background(), file)
}

func sample(t testing.TB, path string) []byte { return testenv.Must(os.ReadFile(path))(t) }

// valueFile is the path of a file that tools/media_values.py wrote.
func valueFile(t testing.TB, name string) string {
	return filepath.Join(testenv.Unzipped(t, "testdata/values.zip"), name)
}

func floats(t *testing.T, format string, values ...any) []float32 {
	return ggml.Reinterpret[float32](sample(t, valueFile(t, fmt.Sprintf(format+".f32", values...))))
}

func matching(t testing.TB, pattern string) []string {
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatal("nothing matches", pattern)
	}
	return paths
}

func written(t *testing.T, name string, data []byte) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, not %q", err, want)
	}
}

// furthest is the largest difference, in steps of 8 bits.
func furthest(a, b []float32) (most float64) {
	for i := range a {
		most = max(most, 255*math.Abs(float64(a[i]-b[i])))
	}
	return most
}

func TestImagesAreAsPillowSeesThem(t *testing.T) {
	for _, values := range matching(t, valueFile(t, "images/*.rgb")) {
		path := strings.TrimSuffix(values, ".rgb")
		seen := sample(t, values)
		m, err := ReadImage(path)
		if err != nil || m.Bounds() != image.Rect(0, 0, int(seen[0]), int(seen[1])) {
			t.Errorf("%s: wrong size, or %v", path, err)
			continue
		}
		var want []float32
		for _, v := range seen[2:] {
			want = append(want, float32(v)/255)
		}
		limit := 1.01
		if strings.HasSuffix(path, ".jpg") || strings.HasSuffix(path, ".webp") { // decoders round differently
			limit = 3.01
		}
		if off := furthest(Cover(m, int(seen[0]), int(seen[1])), want); off > limit {
			t.Errorf("%s is off by %.1f", path, off)
		}
	}
}

func TestBadImagesAreRefusedByName(t *testing.T) {
	huge := sample(t, valueFile(t, "images/rgb.bmp"))
	le.PutUint32(huge[18:], maxSide+1)
	for data, want := range map[string]string{
		"\x00\x00\x00\x0cJXL \r\n\x87\n":                          "JPEG XL files",
		"\x00\x00\x00\x18ftypheic\x00\x00\x00\x00mif1heic":        "HEIC is damaged",
		string(sample(t, valueFile(t, "images/alpha.png"))[:100]): "PNG is damaged",
		string(huge): "16385x13 pixels", "": "not an image", "<svg/>": "not an image",
	} {
		_, err := decodeImage(spanOf([]byte(data)))
		wantError(t, err, want)
	}
	_, err := ReadImage("testdata")
	wantError(t, err, "testdata: it is not an ordinary file")
	if _, err := ReadImage("absent.png"); !errors.Is(err, os.ErrNotExist) {
		t.Error(err)
	}
}

func TestCoverAgreesWithPyTorchAndPillow(t *testing.T) {
	m := testenv.Must(ReadImage(valueFile(t, "images/really-a-png.jpg")))(t)
	for _, size := range []image.Point{{7, 7}, {24, 6}, {12, 30}} {
		testgraph.Near(t, "bilinear", Cover(m, size.X, size.Y), floats(t, "bilinear-%dx%d", size.X, size.Y), 1e-6)
		if off := furthest(CoverSmooth(m, size.X, size.Y), floats(t, "lanczos-%dx%d", size.X, size.Y)); off > 1.2 { // Pillow rounds twice
			t.Errorf("Lanczos at %v is off by %.2f", size, off)
		}
	}
}

func TestCoverOfASliverMakesOnlyWhatItKeeps(t *testing.T) {
	for _, bounds := range []image.Rectangle{image.Rect(5, 5, 6, 8005), image.Rect(-9, 0, 7991, 1)} {
		m := image.NewGray16(bounds)
		for i := 3990; i < 4010; i++ {
			be.PutUint16(m.Pix[2*i:], 1000)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := append(Cover(m, 96, 64), CoverSmooth(m, 96, 64)...)
		runtime.ReadMemStats(&after)
		testgraph.Near(t, "the center", got, slices.Repeat([]float32{1000.0 / 0xffff}, 2*96*64*3), 1e-6)
		if used := after.TotalAlloc - before.TotalAlloc; used > 1<<20 {
			t.Errorf("%v took %d bytes", bounds, used)
		}
	}
}

func TestH264RoundTrip(t *testing.T) {
	testenv.Program(t, "ffmpeg")
	m := testenv.Must(ReadImage(valueFile(t, "images/alpha.png")))(t).(*image.NRGBA)
	want := Cover(m.SubImage(image.Rect(0, 0, 18, 12)), 18, 12)
	var squares [2]float64
	for i, crf := range []int{5, 33} {
		got := testenv.Must(H264RoundTrip(t.Context(), m, crf))(t)
		if got.Bounds() != image.Rect(0, 0, 18, 12) {
			t.Fatal(got.Bounds())
		}
		testgraph.Near(t, "the image", Cover(got, 18, 12), want, 0.12)
		for j, v := range Cover(got, 18, 12) {
			squares[i] += math.Pow(float64(v-want[j]), 2)
		}
	}
	if squares[0] >= squares[1] {
		t.Errorf("the CRF has no effect: %v", squares)
	}
}

func TestWithoutFFmpeg(t *testing.T) {
	t.Setenv("PATH", "")
	m := filled(color.White)
	path := written(t, "a.mp3", []byte("ID3"))
	_, img := H264RoundTrip(t.Context(), m, 33)
	_, audio := ReadAudio(t.Context(), path, time.Second)
	_, video := ReadVideoEnd(t.Context(), path, 1)
	for _, err := range []error{img, audio, video} {
		if !errors.Is(err, ErrNoFFmpeg) {
			t.Error(err)
		}
	}
	if got, err := H264RoundTrip(t.Context(), m, 0); got != m || err != nil {
		t.Error("CRF 0 changed the image:", err)
	}
}

func waveFormat(tag, channels, rate, bits int) []byte {
	return pack(uint16(tag), uint16(channels), uint32(rate), uint32(rate*channels*bits/8), uint16(channels*bits/8), uint16(bits))
}

func wave(format []byte, rest ...[]byte) []byte {
	return riffChunk("RIFF", []byte("WAVE"), riffChunk("fmt ", format), slices.Concat(rest...))
}

// waves all hold -1, 0.5 and 0.
func waves() map[string][]byte {
	data := func(values ...any) []byte { return riffChunk("data", pack(values...)) }
	short := waveFormat(1, 1, 1000, 16)
	shorts := []int16{-32768, 16384, 0}
	extensible := append(waveFormat(0xfffe, 3, 1000, 32), pack(uint16(22), uint16(32), uint32(7), uint16(3), [14]byte{})...)
	return map[string][]byte{
		"8":                 wave(waveFormat(1, 1, 1000, 8), data([]byte{0, 192, 128})),
		"16":                wave(short, data(shorts), riffInfo("after")),
		"24":                wave(waveFormat(1, 1, 1000, 24), data([]byte{0, 0, 0x80, 0, 0, 0x40, 0, 0, 0})),
		"32":                wave(waveFormat(1, 1, 1000, 32), data([]int32{-1 << 31, 1 << 30, 0})),
		"double":            wave(append(waveFormat(3, 1, 1000, 64), 0, 0), data([]float64{-1, 0.5, 0})),
		"extensible":        wave(extensible, data([]float32{-1, 0.5, 0})),
		"odd chunk":         wave(short, riffChunk("bext", []byte("odd")), data(shorts)),
		"odd, not padded":   wave(short, riffChunk("bext", []byte("odd"))[:11], data(shorts)),
		"streamed, cut off": append(wave(short), pack([]byte("data"), int32(-1), shorts, byte(1))...),
		"never finished":    append(wave(short, data()), pack(shorts)...),
	}
}

func TestWAVsNeedNoFFmpeg(t *testing.T) {
	t.Setenv("PATH", "")
	read := func(data []byte, atMost time.Duration) (*Audio, error) {
		return ReadAudio(t.Context(), written(t, "really-a-wav.mp3", data), atMost)
	}
	for name, data := range waves() {
		if s, err := read(data, time.Hour); err != nil || s.Rate != 1000 || !slices.Equal(s.Samples, []float32{-1, 0.5, 0}) {
			t.Errorf("%s: %v, %v", name, s, err)
		}
	}
	if s := testenv.Must(read(waves()["16"], 2*time.Millisecond))(t); len(s.Samples) != 2 {
		t.Error("2 ms are", s)
	}
	for want, data := range map[string][]byte{
		"holds no audio":  wave(waveFormat(1, 1, 8000, 16), riffChunk("data"), riffInfo("text")),
		"0 channels":      wave(waveFormat(1, 0, 8000, 16), riffChunk("data", []byte{1, 2})),
		"ends before":     waves()["16"][:30],
		"not a finite":    wave(waveFormat(3, 1, 8000, 32), riffChunk("data", pack(float32(math.Inf(1))))),
		"needs ffmpeg, a": wave(waveFormat(7, 1, 8000, 8), riffChunk("data", []byte{1, 2})),
	} {
		_, err := read(data, time.Second)
		wantError(t, err, want)
	}
}

func TestOtherAudioGoesThroughFFmpeg(t *testing.T) {
	testenv.Program(t, "ffmpeg")
	t.Chdir(t.TempDir())
	run(t, "ffmpeg", words("-f lavfi -i aevalsrc=0.5*sin(n/9)|0:s=22050:d=1 file:-a:%%d.flac -c:a pcm_mulaw mu.wav -c:a aac a.ts")...)
	var want []float32
	for i := range 11025 {
		want = append(want, float32(0.5*math.Sin(float64(i)/9)), 0)
	}
	for name, limit := range map[string]float64{"-a:%d.flac": 1e-4, "mu.wav": 0.03} {
		s := testenv.Must(ReadAudio(t.Context(), name, time.Second/2))(t)
		testgraph.Near(t, name, s.Samples, want, limit)
	}
	_, err := ReadVideoEnd(t.Context(), "mu.wav", 1)
	wantError(t, err, "holds no video")
	for name, list := range map[string]string{
		"list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n",
		"list.wav":  "ffconcat version 1.0\nfile mu.wav\n",
	} {
		if err := os.WriteFile(name, []byte(list), 0o644); err != nil {
			t.Fatal(err)
		}
		_, err := ReadAudio(t.Context(), name, time.Second)
		wantError(t, err, "playlists are not")
	}
}

func TestStereo(t *testing.T) {
	const h = halfPower
	for _, c := range []struct {
		speakers uint32
		in, want []float32
	}{
		{0x4, []float32{0.3}, []float32{0.3, 0.3}},
		{0, []float32{0.3, -1}, []float32{0.3, -1}},
		{0, []float32{1, 0, 0.5, 1, 0, -1}, []float32{(1 + h/2) / (1 + 2*h), -h / 2 / (1 + 2*h)}},
		{0xb, []float32{0.1, 0.2, 1}, []float32{0.1, 0.2}}, // 2.1
		{0, slices.Repeat([]float32{1}, 20), []float32{1, 1}},
	} {
		s := &Audio{Rate: 1, Channels: len(c.in), Samples: c.in, Speakers: c.speakers}
		testgraph.Near(t, fmt.Sprint(c.in), s.Stereo().Samples, c.want, 1e-6)
	}
}

func TestResamplingAgreesWithTorchaudio(t *testing.T) {
	for from, to := range map[int]int{44100: 16000, 8000: 16000, 1103: 400} {
		s := &Audio{Rate: from, Channels: 2, Samples: floats(t, "noise")}
		testgraph.Near(t, fmt.Sprint(from), s.Resampled(to).Samples, floats(t, "noise-%d-%d", from, to), 1e-6)
		if s.Resampled(from) != s {
			t.Error("its own rate changed it")
		}
	}
}

func TestVideoEnd(t *testing.T) {
	source := filepath.Join(t.TempDir(), "source.avi")
	if err := testenv.Must(ParseOutput(source))(t).Save(t.Context(), flashAndClick(120, 114, 23.976, 16000, 1)); err != nil {
		t.Fatal(err)
	}
	const bt709 = "-vf scale=out_color_matrix=bt709:out_range=tv,format=yuv420p -colorspace bt709 "
	for _, c := range []struct {
		name, options string
		asked, frames int
	}{
		{"sound-goes-on.mp4", bt709 + "-g 40 -af apad=pad_dur=4", 9, 9},
		{"sound-stops.mkv", bt709 + "-af atrim=end=4.85 -c:a flac", 9, 9},
		{"no-index.ts", bt709 + "-c:v libx264 -c:a aac", 9, 9},
		{"reordered.avi", bt709 + "-c:v libx264 -c:a pcm_s16le", 9, 9},
		{"short.mov", "-ss 4.58 -c:v mjpeg -c:a pcm_s16le", 17, 10},
	} {
		path := filepath.Join(t.TempDir(), c.name)
		run(t, "ffmpeg", slices.Concat([]string{"-i", source}, words("%s", c.options), []string{path})...)
		end := testenv.Must(ReadVideoEnd(t.Context(), path, c.asked))(t)
		flash := slices.IndexFunc(end.Frames, func(m image.Image) bool { return isRed(m.At(3, 3)) })
		if len(end.Frames) != c.frames || flash != c.frames-6 || math.Abs(end.FPS-23.976) > 0.001 || end.Audio == nil {
			t.Errorf("%s: %d frames at %v fps, the flash in %d, audio %t", c.name, len(end.Frames), end.FPS, flash, end.Audio != nil)
		} else if at := clickAt(end.Audio); math.Abs(at-float64(flash)/end.FPS) > 0.01 || len(end.Audio.Samples) != 2*int(float64(c.frames)/end.FPS*VideoRate+0.5) {
			t.Errorf("%s: the click is at %.3f s of %d samples", c.name, at, len(end.Audio.Samples))
		}
	}
}

func TestVideoEndIsUpright(t *testing.T) {
	video, _ := testVideo() // its right half is gray
	path := filepath.Join(t.TempDir(), "a.mp4")
	testenv.Program(t, "ffmpeg")
	video.Audio = nil
	if save(t.Context(), path, video) != nil {
		t.Fatal("not saved")
	}
	data := sample(t, path)
	matrix := data[bytes.Index(data, []byte("tkhd"))+44:]
	copy(matrix, "\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\xff\xff\x00\x00\x00\x00\x00\x00") // a quarter turn clockwise
	end := testenv.Must(ReadVideoEnd(t.Context(), written(t, "turned.mp4", data), 4))(t)
	if m := end.Frames[0]; m.Bounds().Size() != image.Pt(40, 72) || !isRed(m.At(20, 5)) || isRed(m.At(20, 66)) || end.Audio != nil {
		t.Errorf("%v, with %v at the top", m.Bounds(), m.At(20, 5))
	}
}

func TestParametersOfOtherPrograms(t *testing.T) {
	for _, path := range matching(t, valueFile(t, "parameters/*")) {
		if got, err := ReadParameters(path); got != "a \"café\" <b> & 雨 🙂\nSteps: 8" {
			t.Errorf("%s: %q, %v", path, got, err)
		}
	}
	for _, path := range matching(t, valueFile(t, "images/turned-6.*[^b]")) {
		if got, err := ReadParameters(path); got != "" || err != nil {
			t.Errorf("%s: %q, %v", path, got, err)
		}
	}
	if _, err := ReadParameters(written(t, "a.png", []byte("GGUF\x03\x00\x00\x00"))); !errors.Is(err, ErrNotMedia) {
		t.Error(err)
	}
}
