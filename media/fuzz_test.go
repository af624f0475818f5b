package media

import (
	"bytes"
	"image"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func FuzzDecodeImage(f *testing.F) {
	for _, path := range matching(f, valueFile(f, "images/*[^b]")) {
		f.Add(sample(f, path))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if config, _, err := image.DecodeConfig(bytes.NewReader(data)); err == nil && config.Width*config.Height > 1<<16 {
			t.Skip("it would only be slow")
		}
		if m, err := decodeImage(spanOf(data)); err == nil {
			if pixels := CoverSmooth(m, 3, 2); !(slices.Min(pixels) >= 0 && slices.Max(pixels) <= 1) {
				t.Error(pixels)
			}
		}
	})
}

func FuzzReadWAV(f *testing.F) {
	for _, data := range waves() {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := unlimited.readWAV(bytes.NewReader(data), time.Second)
		if err == nil && (len(s.Samples) > s.Rate*s.Channels || len(s.Stereo().Samples)*s.Channels != 2*len(s.Samples)) {
			t.Errorf("%d samples in %d channels at %d Hz", len(s.Samples), s.Channels, s.Rate)
		}
	})
}

func FuzzReadParameters(f *testing.F) {
	for _, path := range matching(f, valueFile(f, "parameters/*")) {
		f.Add(sample(f, path))
	}
	f.Add(waves()["16"])
	f.Add(append(mp4Box("ftyp"), mp4Box("moov", mp4UserData("text"))...))
	f.Add([]byte("\x1aE\xdf\xa3\x80\x18\x53\x80\x67\xff\x12\x54\xc3\x67\x94\x73\x73\x91\x67\xc8\x8e\x45\xa3\x87COMMENT\x44\x87\x81x"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if text, _ := readParameters(spanOf(data)); !utf8.ValidString(text) {
			t.Errorf("%q", text)
		}
	})
}

func FuzzParseFrameList(f *testing.F) {
	f.Add("#tb 0: 1/24\n#dimensions 0: 8x8\n#sar 0: 1/1\n0, -1, 0, 1, 9, 0x0\n0, 0, 2, 1, 9, 0x0, F=0x0\n0, 1, 1, 1, 9, 0x0, F=0x4, S=1\n")
	f.Fuzz(func(t *testing.T, text string) {
		if list, err := parseFrameList(strings.NewReader(text), 2); err == nil && (len(list.times) > 2 || !slices.IsSorted(list.times)) {
			t.Error(list)
		}
	})
}

func FuzzOutputNames(f *testing.F) {
	f.Add("100%/a%%_%04d.PNG")
	f.Fuzz(func(t *testing.T, path string) {
		o, err := ParseOutput(path)
		if err != nil {
			return
		}
		folder, _ := filepath.Split(path)
		for _, frames := range []int{1, 9} {
			first, second := o.Result(0, 2, frames), o.Result(1, 2, frames)
			if in, _ := filepath.Split(first); first == second || in != folder {
				t.Errorf("%q gives %q and %q", path, first, second)
			}
		}
		if audio := o.AudioName(); filepath.Ext(audio) != ".wav" {
			t.Errorf("%q has its audio in %q", path, audio)
		}
	})
}
