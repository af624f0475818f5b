package pipeline

import (
	"bytes"
	"errors"
	"image"
	"image/jpeg"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/input"
)

// writePhoto writes a JPEG with a ramp from left to right.
func writePhoto(t *testing.T, width, height int) (path string, data []byte) {
	m := image.NewYCbCr(image.Rect(0, 0, width, height), image.YCbCrSubsampleRatio420)
	for i := range m.Y {
		m.Y[i] = uint8(i % width * 255 / width)
	}
	var file bytes.Buffer
	path = filepath.Join(t.TempDir(), "photo.jpg")
	if err := errors.Join(jpeg.Encode(&file, m, nil), os.WriteFile(path, file.Bytes(), 0o644)); err != nil {
		t.Fatal(err)
	}
	return path, file.Bytes()
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestManyPhotosHoldOnlyTheirFiles(t *testing.T) {
	path, _ := writePhoto(t, 1600, 1200)
	p := open(t, Config{Backend: "cpu", MaxRAM: 600 << 20})
	request := Request{Width: 32, Height: 32, Frames: 17, Steps: 1, ImageCRF: new(0)}
	before := liveHeap()
	for frame := range 4 {
		request.Keyframes = append(request.Keyframes, Keyframe{Image: testenv.Must(ReadPicture(path))(t), Frame: frame})
	}
	if grown := liveHeap() - before; grown > 4*1600*1200 {
		t.Errorf("four photos hold %d bytes, more than the pixels of one", grown)
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	testenv.Must(p.Generate(t.Context(), request))(t)
	photo, _ := input.Unwrap(request.Keyframes[0].Image)
	if held := media.FootprintOf(photo).Held; held > 1<<20 {
		t.Errorf("after the job a photo holds %d bytes", held)
	}
	_, green, _, _ := photo.At(1599, 0).RGBA()
	if green < 0xf000 || media.FootprintOf(photo).Held < 4*1600*1200 {
		t.Errorf("its bright side has the green %#x, in %+v", green, media.FootprintOf(photo))
	}
}

func TestInputsAreCountedBeforeTheyAreDecoded(t *testing.T) {
	path, _ := writePhoto(t, 1600, 1200)
	reader := InputReader{MaxRAM: 136 << 20} // of which reel itself takes 128
	_, err := reader.Image(t.Context(), path)
	wantError(t, err, ErrOutOfMemory, "reading it takes 11 MiB", "8 MiB")

	wav := filepath.Join(t.TempDir(), "long.wav")
	if err := (&Clip{Sound: &Sound{SampleRate: 48000, Channels: 2, Samples: make([]float32, 2*48000*30)}}).Save(wav); err != nil {
		t.Fatal(err)
	}
	_, err = reader.Audio(t.Context(), wav, 30)
	wantError(t, err, ErrOutOfMemory, "long.wav")
	audio := testenv.Must(reader.Audio(t.Context(), wav, Request{Frames: 97, FPS: 24}.MaxAudioSeconds()))(t)
	if audio.seconds() < 97.0/24 || reader.held < 4*len(audio.Samples) {
		t.Errorf("%v s were read, and %d bytes counted", audio.seconds(), reader.held)
	}
}

func TestPlanCountsInputsAgainstCapAndContainer(t *testing.T) {
	plan := func(config Config, keyframes int) error {
		request := Request{Width: 32, Height: 32, Frames: 65, ImageCRF: new(0)}
		photo := image.NewRGBA(image.Rect(0, 0, 2048, 1024)) // 8 MiB
		for frame := range keyframes {
			request.Keyframes = append(request.Keyframes, Keyframe{Image: photo, Frame: frame})
		}
		_, err := open(t, config).Plan(t.Context(), request)
		return err
	}
	capped := Config{Backend: "cpu", MaxRAM: 600 << 20}
	if err := plan(capped, 2); err != nil {
		t.Error(err)
	}
	wantError(t, plan(capped, 40), ErrOutOfMemory, "in the host's memory")

	defer func(usual func() (int, error)) { executor.AvailableHostMemory = usual }(executor.AvailableHostMemory)
	executor.AvailableHostMemory = func() (int, error) { return 200 << 20, nil }
	p := open(t, Config{Backend: "cpu"})
	_, err := p.Plan(t.Context(), Request{Width: 1024, Height: 1024, Frames: 65})
	wantError(t, err, ErrOutOfMemory, "in the host's memory", "200 MiB are free")
	for _, stage := range testenv.Must(p.Plan(t.Context(), Request{Width: 256, Height: 256, Frames: 121}))(t) {
		if stage.Memory > 136<<20 { // 64 MiB stay free
			t.Errorf("%+v", stage)
		}
	}
}

func TestSurroundIsMixedByItsChannelMask(t *testing.T) {
	ffmpeg := testenv.Program(t, "ffmpeg")
	for _, c := range []struct {
		layout, channels string
		left, right      bool
	}{
		{"4.0", "0|0|0.5|0", true, true}, // not quadraphonic's back left
		{"2.1", "0|0|0.5", false, false}, // not 3.0's center
		{"3.1", "0|0|0|0.5", false, false},
		{"6.0", "0|0|0|0|0|0.5", false, true},
		{"FC+LFE", "0.5|0", true, true},
	} {
		for _, name := range []string{"a.wav", "a.flac"} {
			path := filepath.Join(t.TempDir(), name)
			source := "aevalsrc=" + c.channels + ":c=" + c.layout + ":s=8000:d=0.2"
			testenv.Must(exec.Command(ffmpeg, "-f", "lavfi", "-i", source, path).Output())(t)
			audio := testenv.Must(ReadSound(t.Context(), path))(t)
			saved := filepath.Join(t.TempDir(), "saved.wav")
			if err := (&Clip{Sound: audio}).Save(saved); err != nil {
				t.Fatal(err)
			}
			for _, audio := range []*Sound{audio, testenv.Must(ReadSound(t.Context(), saved))(t)} {
				mixed := audio.during(0, 1, 10).Samples
				left, right := mixed[0] > 0.1, mixed[1] > 0.1
				offCenter := c.left == c.right && mixed[0] != mixed[1]
				if left != c.left || right != c.right || offCenter {
					t.Errorf("%s in %s gives %v", c.layout, name, mixed[:2])
				}
			}
		}
	}
}
