package pipeline

import (
	"encoding/binary"
	"fmt"
	"image"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
)

func TestSavedLatentsDecodeToTheSameResult(t *testing.T) {
	forVideosAndImages(t, "cpu", func(t *testing.T, config Config, full func() Request) {
		p, other := open(t, config), open(t, config)
		ctx := t.Context()
		path := filepath.Join(t.TempDir(), "kept.safetensors")
		requests := []Request{full()}
		if p.model.Spec().Has(models.Audio) {
			requests = append(requests, Request{Width: 32, Height: 32, Frames: 9, Steps: 1, Audio: hum(1)}, Request{Width: 32, Frames: 1, Steps: 1})
		}
		for _, r := range requests {
			want := testenv.Must(p.Generate(ctx, r))(t)
			encoding := testenv.Must(p.EncodePrompt(ctx, r))(t)
			noError(t, testenv.Must(p.Denoise(ctx, r, encoding))(t).Save(path))
			latents := testenv.Must(ReadLatents(path))(t)
			if r.Audio != nil { // changing decoded audio must not change the latents' own
				clear(testenv.Must(other.DecodeAudio(ctx, Request{}, latents))(t).Samples)
			}
			streamed := 0
			count := func(int, image.Image) error {
				streamed++
				return nil
			}
			got := testenv.Must(other.Decode(ctx, Request{OnFrame: count}, latents))(t)
			got.inputs, want.inputs = nil, nil // one was read from a file
			if !reflect.DeepEqual(got, want) || streamed != len(want.Frames) {
				t.Errorf("the results of %d frames differ", len(want.Frames))
			}
		}
	})
}

// firstLatentsFile is the format as it was first released, with changes to its header. All values are 0.
func firstLatentsFile(changes ...string) []byte {
	const about = `{"version":1,"family":"LTX-2.3","width":64,"height":32,"frames":9,"fps":200,` +
		`"streams":["video","audio"],"sample_rate":200,"parameters":"a ball"}`
	header := strings.NewReplacer(changes...).Replace(fmt.Sprintf(`{"__metadata__":{"reel.latents":%q},
		"video":{"dtype":"F32","shape":[2,1,2,128],"data_offsets":[0,2048]},
		"audio":{"dtype":"F32","shape":[1,8,16],"data_offsets":[2048,2560]},
		"given_sound":{"dtype":"F32","shape":[9,2],"data_offsets":[2560,2632]}}`, about))
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), make([]byte, 2632)...)
}

func TestStoredLatentsStayReadableAndOthersAreRefused(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	path := filepath.Join(t.TempDir(), "kept.safetensors")
	decode := func(data []byte) (*Clip, error) {
		if err := os.WriteFile(path, data, 0o644); err != nil {
			t.Fatal(err)
		}
		latents, err := ReadLatents(path)
		if err != nil {
			return nil, err
		}
		return p.Decode(t.Context(), Request{}, latents)
	}
	video := testenv.Must(decode(firstLatentsFile()))(t)
	if len(video.Frames) != 9 || video.Frames[0].Bounds().Dx() != 64 || video.FPS != 200 || video.Parameters != "a ball" ||
		!reflect.DeepEqual(video.Sound, &Sound{SampleRate: 200, Channels: 2, Samples: make([]float32, 18)}) {
		t.Errorf("got %+v", video)
	}
	whole, withNaN := firstLatentsFile(), firstLatentsFile()
	copy(withNaN[len(withNaN)-1000:], "\xff\xff\xff\xff") // in the video
	for want, files := range map[string][][]byte{
		"later release":    {firstLatentsFile(`:1,`, `:4,`)},
		"holds no latents": {firstLatentsFile("reel.latents", "other")},
		"cut off":          {whole[:len(whole)-1]},
		"damaged": {withNaN, firstLatentsFile(`"video":`, `"other":`), firstLatentsFile("given_sound", "other"),
			firstLatentsFile(`:1,`, `:2,\"content_width\":65,\"content_height\":32,`), firstLatentsFile(`:1,`, `:2,\"content_width\":60,`)},
		"not of this model": {firstLatentsFile("LTX-2.3", "Z-Image"), firstLatentsFile(":64", ":96"), firstLatentsFile(":64", ":63")},
	} {
		for _, data := range files {
			wantError(t, errorOf(decode(data)), ErrRequest, want)
		}
	}
	wantError(t, new(Latents).Save(path), ErrRequest)
	wantError(t, (*Latents)(nil).Save(path), ErrRequest)
}

func FuzzLatents(f *testing.F) {
	f.Add(firstLatentsFile())
	f.Add(firstLatentsFile(`"given_sound":{"dtype":"F32"`, `"overlay":{"dtype":"I32"`, `\"frames\":9`, `\"frames\":1`,
		`\"sample_rate\":200`, `\"content_width\":60,\"content_height\":30`))
	path := filepath.Join(f.TempDir(), "kept.safetensors")
	f.Fuzz(func(t *testing.T, data []byte) {
		noError(t, os.WriteFile(path, data, 0o644))
		l, err := ReadLatents(path)
		if err != nil {
			return
		}
		if len(l.streams) == 0 || l.sound.check() != nil {
			t.Errorf("%+v is accepted", l)
		}
		if l.overlay != nil && len(l.overlay.Pix) != 4*l.overlay.Rect.Dx()*l.overlay.Rect.Dy() {
			t.Errorf("an overlay of %v has %d bytes", l.overlay.Rect, len(l.overlay.Pix))
		}
	})
}
