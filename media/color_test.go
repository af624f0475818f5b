package media

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	"image/png"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

// colorFile is the path of a file that tools/color_values.py wrote.
func colorFile(t testing.TB, name string) string {
	return filepath.Join(testenv.Unzipped(t, "testdata/color.zip"), name)
}

// premultiplied lists RGBA from 0 to 1.
func premultiplied(m image.Image) (values []float32) {
	for y := range m.Bounds().Dy() {
		for x := range m.Bounds().Dx() {
			r, g, b, a := m.At(x, y).RGBA()
			values = append(values, float32(r)/0xffff, float32(g)/0xffff, float32(b)/0xffff, float32(a)/0xffff)
		}
	}
	return values
}

func TestColorsMatchLittleCMS(t *testing.T) {
	for _, wantPath := range matching(t, colorFile(t, "*.want.png")) {
		path := strings.TrimSuffix(wantPath, ".want.png")
		t.Run(filepath.Base(path), func(t *testing.T) {
			limit := 1.01
			if filepath.Base(path) == "cmyk.tiff" { // the libraries are up to one unit of Lab apart on this coarse table
				limit = 3.01
			}
			switch extension := filepath.Ext(path); extension {
			case ".jpg": // decoders round differently
				limit = 3.01
			case ".avif", ".heic": // and have different chroma filters
				limit = 6.01
				if extension == ".heic" || decodeAVIF == nil {
					testenv.Program(t, "ffmpeg")
				}
			}
			got := testenv.Must(ReadImage(path))(t)
			want := testenv.Must(png.Decode(bytes.NewReader(sample(t, wantPath))))(t)
			if got.Bounds() != want.Bounds() {
				t.Fatalf("it covers %v, not %v", got.Bounds(), want.Bounds())
			}
			if off := furthest(premultiplied(got), premultiplied(want)); off > limit {
				t.Errorf("it is off by %.1f", off)
			}
		})
	}
}

func TestHEICWithoutFFmpegSaysSo(t *testing.T) {
	t.Setenv("PATH", "")
	_, err := ReadImage(colorFile(t, "grid.heic"))
	wantError(t, err, "HEIC is decoded by ffmpeg")
	if !errors.Is(err, ErrNoFFmpeg) {
		t.Error(err)
	}
}

func TestHEIFThatIsCutOffIsRefused(t *testing.T) {
	testenv.Program(t, "ffmpeg")
	for _, name := range []string{"grid.heic", "nclx.heic", "limited.avif"} {
		data := sample(t, colorFile(t, name))
		_, err := decodeImage(spanOf(data[:len(data)-60]))
		wantError(t, err, "is damaged")
	}
}

func TestJPEGProfileInSeveralSegments(t *testing.T) {
	data := sample(t, colorFile(t, "p3.jpg"))
	profile := jpegProfile(spanOf(data))
	segment := func(number byte, part []byte) []byte {
		return slices.Concat(be.AppendUint16([]byte("\xff\xe2"), uint16(16+len(part))), []byte("ICC_PROFILE\x00"), []byte{number, 2}, part)
	}
	split := slices.Concat(data[:2], segment(2, profile[100:]), segment(1, profile[:100]))
	if len(profile) < 300 || !bytes.Equal(jpegProfile(spanOf(split)), profile) {
		t.Error("the parts were not joined in order")
	}
}

func TestDamagedProfileIsRefused(t *testing.T) {
	for _, at := range []int{36, 128, 140} { // its signature, its number of tags, and a tag's length
		data := sample(t, colorFile(t, "p3.jpg"))
		data[bytes.Index(data, []byte("acsp"))-36+at] = 0x7f
		_, err := decodeImage(spanOf(data))
		wantError(t, err, "color profile is damaged")
	}
}

// The signal levels are those of ITU-R BT.2408 for an 18% gray card, at 26 nits, and for reference white, at 203.
func TestHDRIsToneMapped(t *testing.T) {
	srgb := func(linear float64) float64 { return 1.055*math.Pow(linear, 1/2.4) - 0.055 }
	for transfer, levels := range map[uint8][2]float64{transferPQ: {0.38, 0.58}, transferHLG: {0.38, 0.75}} {
		transform := testenv.Must(cicp{9, transfer}.toSRGB())(t)
		gray := func(level float64) float64 {
			var rgb [4]float64
			transform(&[4]float64{level, level, level}, &rgb)
			return rgb[1]
		}
		card, white, brighter := gray(levels[0]), gray(levels[1]), gray(levels[1]+0.1)
		if math.Abs(card-srgb(26.0/203)) > 0.01 || white < 0.85 || brighter <= white || brighter >= 1 {
			t.Errorf("transfer %d: the card is at %.3f, white at %.3f and a highlight at %.3f", transfer, card, white, brighter)
		}
	}
}

func TestVideoColorsFollowTheTags(t *testing.T) {
	const h264 = " -c:v libx264 -qp 0"
	for options, want := range map[string]color.NRGBA{
		"format=yuv420p": {200, 100, 50, 255},
		"scale=out_color_matrix=bt709:out_range=pc,format=yuv420p -colorspace bt709 -color_range pc -color_trc bt709": {200, 100, 50, 255},
		"scale=out_color_matrix=bt2020,format=yuv420p10 -colorspace bt2020nc":                                         {200, 100, 50, 255},
		// Display P3, by the matrix of CSS Color 4
		"format=yuv420p,setparams=color_primaries=smpte432:color_trc=iec61966-2-1": {215, 93, 31, 255},
	} {
		path := filepath.Join(t.TempDir(), "a.mp4")
		run(t, "ffmpeg", append(words("-f lavfi -i color=0xc86432:s=32x16:d=0.2,format=rgb24 -vf %s", options+h264), path)...)
		got := testenv.Must(ReadVideoEnd(t.Context(), path, 1))(t).Frames[0].(*image.NRGBA)
		if off := furthest(premultiplied(got), premultiplied(filled(want))); off > 3.01 {
			t.Errorf("%s: %v, not %v", options, got.At(0, 0), want)
		}
	}
}

func FuzzICCToSRGB(f *testing.F) {
	f.Add(jpegProfile(spanOf(sample(f, colorFile(f, "p3.jpg")))))
	f.Add(testenv.Must(pngProfile(spanOf(sample(f, colorFile(f, "gray.png")))))(f))
	f.Add(testenv.Must(pngProfile(spanOf(sample(f, colorFile(f, "stray-cmyk-profile.png")))))(f))
	f.Fuzz(func(t *testing.T, profile []byte) {
		rect := image.Rect(0, 0, 2, 1)
		for _, m := range []image.Image{&image.Gray{Pix: []byte{9, 200}, Stride: 2, Rect: rect}, &image.CMYK{Pix: []byte("\x01any\xfeink"), Stride: 8, Rect: rect}} {
			transform, err := iccToSRGB(profile, m)
			if err != nil {
				continue
			}
			if _, _, _, alpha := transform.apply(m).At(1, 0).RGBA(); alpha != 0xffff {
				t.Error("alpha became", alpha)
			}
		}
	})
}

func FuzzParseHEIF(f *testing.F) {
	for _, path := range matching(f, colorFile(f, "*.[ah][ve]i[fc]")) {
		f.Add(sample(f, path))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := parseHEIF(spanOf(data))
		if err != nil {
			return
		}
		if !h.crop.In(image.Rectangle{Max: h.color.size}) || h.color.columns*h.color.tileSize.X < h.color.size.X {
			t.Errorf("%v of %+v", h.crop, h.color)
		}
		if stream := h.color.tiles[0].bitstream(int64(len(data))); len(stream) > 16*len(data) {
			t.Errorf("%d bytes became %d", len(data), len(stream))
		}
	})
}
