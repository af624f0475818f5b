package media

import (
	"image"
	"image/color"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
)

func saveAs(t *testing.T, name string, encoding Encoding, frames ...image.Image) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	output := testenv.Must(ParseOutput(path))(t)
	if err := output.SetEncoding(encoding); err != nil {
		t.Fatal(err)
	}
	if err := output.Save(t.Context(), VideoOf(frames, 24, &Audio{Rate: 16000, Channels: 1, Samples: make([]float32, 800)})); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFFprobeSeesTheCodecAndTheDepth(t *testing.T) {
	testenv.Program(t, "ffmpeg")
	for _, c := range []struct {
		name     string
		encoding Encoding
		want     string
	}{
		{"a.mp4", Encoding{Quality: 100}, "h264,High,avc1,yuv420p,bt709 aac,LC,mp4a,48000,2"},
		{"a.mp4", Encoding{Codec: "HEVC", BitDepth: 10}, "hevc,Main 10,hvc1,yuv420p10le,bt709 aac,LC,mp4a,48000,2"},
		{"a.mov", Encoding{}, "prores,HQ,apch,yuv422p10le,bt709 pcm_s16le,unknown,sowt,48000,2"},
		{"a.mov", Encoding{Quality: 20}, "prores,Proxy,apco,yuv422p10le,bt709 pcm_s16le,unknown,sowt,48000,2"},
		{"a.mov", Encoding{Codec: "h.265"}, "hevc,Main,hvc1,yuv420p,bt709 pcm_s16le,unknown,sowt,48000,2"},
	} {
		frame := image.NewRGBA(image.Rect(0, 0, 64, 64))
		path := saveAs(t, c.name, c.encoding, frame, frame)
		entries := "stream=codec_name,profile,codec_tag_string,pix_fmt,color_space,sample_rate,channels"
		if got := strings.Join(strings.Fields(string(run(t, "ffprobe", "-show_entries", entries, "-of", "csv=p=0", path))), " "); got != c.want {
			t.Errorf("%s with %+v is %s", c.name, c.encoding, got)
		}
	}
}

// The colors lie between those of 8 bits. The codes are from BT.709's formulas.
func TestProResKeepsTenBits(t *testing.T) {
	testenv.Program(t, "ffmpeg")
	for want, c := range map[[3]uint16]color.RGBA64{
		{502, 512, 512}: {0x8000, 0x8000, 0x8000, 0xffff},
		{503, 512, 512}: {0x804b, 0x804b, 0x804b, 0xffff},
		{250, 409, 960}: {0xffff, 0, 0, 0xffff},
		{127, 960, 471}: {0, 0, 0xffff, 0xffff},
	} {
		frame := asRGBA64(filled(color.Black))
		for i := range len(frame.Pix) / 8 {
			frame.SetRGBA64(i%32, i/32, c)
		}
		planes := ggml.Reinterpret[uint16](run(t, "ffmpeg", "-i", saveAs(t, "a.mov", Encoding{}, frame), "-f", "rawvideo", "-"))
		if got := [3]uint16{planes[0], planes[32*16], planes[32*16*3/2]}; got != want {
			t.Errorf("%v is %v, not %v", c, got, want)
		}
	}
}

func TestALowerQualityIsSmaller(t *testing.T) {
	noise, random := image.NewGray(image.Rect(0, 0, 64, 64)), rand.New(rand.NewPCG(1, 2))
	for i := range noise.Pix {
		noise.Pix[i] = uint8(random.IntN(256))
	}
	for _, name := range []string{"a.jpg", "a.avi", "a.mp4", "a.webm", "a.webp"} {
		if name == "a.mp4" {
			testenv.Program(t, "ffmpeg")
		}
		size := func(quality int) int64 {
			return testenv.Must(os.Stat(saveAs(t, name, Encoding{Quality: quality}, noise)))(t).Size()
		}
		if low, high := size(10), size(95); low+1000 > high {
			t.Errorf("%s has %d bytes at 10, and %d at 95", name, low, high)
		}
	}
}

func TestEncodingsThatAFormatLacksAreRefused(t *testing.T) {
	t.Setenv("PATH", "")
	for _, c := range []struct {
		name     string
		encoding Encoding
		says     string
	}{
		{"a.mp4", Encoding{Codec: "prores"}, "prores in .mov"},
		{"a.gif", Encoding{Codec: "h264"}, "no choice of codec"},
		{"a.png", Encoding{Quality: 50}, "no quality"},
		{"a.jpg", Encoding{Quality: 101}, "1 to 100"},
		{"a.jpg", Encoding{BitDepth: 16}, "not written with 16 bits"},
		{"a.mov", Encoding{BitDepth: 8}, "prores is not written with 8 bits"},
		{"a.mp4", Encoding{Quality: 50}, "needs ffmpeg"},
	} {
		output := testenv.Must(ParseOutput(filepath.Join(t.TempDir(), c.name)))(t)
		err := output.SetEncoding(c.encoding)
		if err == nil {
			_, err = output.Check(t.Context(), Contents{Frames: 1, Width: 32, Height: 32})
		}
		wantError(t, err, c.says)
	}
}

func TestAudioForVideoKeepsHighTones(t *testing.T) {
	const hertz = 18000
	tone := func(i, rate int) float64 { return math.Sin(2 * math.Pi * hertz * float64(i) / float64(rate)) }
	mono := &Audio{Rate: 44100, Channels: 1}
	for i := range 4410 {
		mono.Samples = append(mono.Samples, float32(tone(i, mono.Rate)))
	}
	stereo := mono.ForVideo()
	if len(stereo.Samples) != 2*4800 {
		t.Fatalf("%d samples", len(stereo.Samples))
	}
	for i := 200; i < len(stereo.Samples)-200; i++ {
		if want := tone(i/2, VideoRate); math.Abs(float64(stereo.Samples[i])-want) > 1e-3 {
			t.Fatalf("sample %d is %v, not %v", i, stereo.Samples[i], want)
		}
	}
}
