package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/reel/reel/pipeline"
)

func Example() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{}) // the demo model, on the fastest device
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	clip, err := p.Generate(ctx, pipeline.Request{Prompt: "a red ball moving left with a high tone"})
	if err != nil {
		log.Fatal(err)
	}
	path := filepath.Join(os.TempDir(), "reel-example.mp4")
	defer os.Remove(path)
	if err := clip.Save(path); err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(clip.Frames), "frames of", clip.Frames[0].Bounds().Size(), "with sound at", clip.Sound.SampleRate, "Hz")
	// Output: 25 frames of (256,256) with sound at 48000 Hz
}

// One encoding serves many seeds.
func ExamplePipeline_Denoise() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	request := pipeline.Request{Prompt: "a green square rising with a low tone", Width: 64, Height: 64, Frames: 1}
	encoding, err := p.EncodePrompt(ctx, request)
	if err != nil {
		log.Fatal(err)
	}
	for request.Seed = range 2 {
		latents, err := p.Denoise(ctx, request, encoding)
		if err != nil {
			log.Fatal(err)
		}
		frames, err := p.DecodeVideo(ctx, request, latents)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("seed", request.Seed, "gives", len(frames), "frame")
	}
	// Output:
	// seed 0 gives 1 frame
	// seed 1 gives 1 frame
}

// Latents can be decoded later, also by another process.
func ExampleReadLatents() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	request := pipeline.Request{Prompt: "a blue ball falling with a high tone", Width: 64, Height: 64, Frames: 9}
	encoding, err := p.EncodePrompt(ctx, request)
	if err != nil {
		log.Fatal(err)
	}
	latents, err := p.Denoise(ctx, request, encoding)
	if err != nil {
		log.Fatal(err)
	}
	path := filepath.Join(os.TempDir(), "reel-example.safetensors")
	defer os.Remove(path)
	if err := latents.Save(path); err != nil {
		log.Fatal(err)
	}

	kept, err := pipeline.ReadLatents(path)
	if err != nil {
		log.Fatal(err)
	}
	clip, err := p.Decode(ctx, pipeline.Request{}, kept)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(clip.Frames), "frames at", clip.FPS, "a second")
	// Output: 9 frames at 24 a second
}

// Three seeds are compared on a contact sheet. A Film is made of saved videos in the same way.
func ExampleSheet() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	folder, _ := os.MkdirTemp("", "")
	defer os.RemoveAll(folder)

	sheet := pipeline.Sheet{Columns: 3}
	for seed := range int64(3) {
		cell := pipeline.SheetCell{Path: filepath.Join(folder, fmt.Sprint(seed, ".png")), Label: fmt.Sprint("seed ", seed)}
		if err := p.GenerateFile(ctx, pipeline.Request{Prompt: "a red ball", Width: 64, Height: 64, Seed: seed}, cell.Path); err != nil {
			log.Fatal(err)
		}
		sheet.Cells = append(sheet.Cells, cell)
	}
	fmt.Println(sheet.Save(ctx, pipeline.Files{Path: filepath.Join(folder, "sheet.png")}))
	// Output: <nil>
}

// A program follows the work, looks at previews, and gives up.
func ExampleProgress() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	_, err = p.Generate(ctx, pipeline.Request{
		Prompt: "a red ball moving left", Width: 64, Height: 64, Frames: 9,
		Progress: func(at pipeline.Progress) {
			if at.Loading {
				fmt.Println("loading the stage", at.Stage)
			} else if at.Step == 2 {
				cancel() // as any goroutine may
			}
		},
		OnPreview: func(photo image.Image) error {
			fmt.Println("a preview of", photo.Bounds().Size())
			return nil
		},
	})
	fmt.Println("canceled:", errors.Is(err, context.Canceled))
	// Output:
	// loading the stage text
	// loading the stage denoise
	// a preview of (64,64)
	// a preview of (64,64)
	// canceled: true
}

// Frames are handed on as they decode, and the result is never whole in memory.
func ExamplePipeline_DecodeVideo() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	request := pipeline.Request{Prompt: "a green square rising", Width: 64, Height: 64, Frames: 17}
	encoding, err := p.EncodePrompt(ctx, request)
	if err != nil {
		log.Fatal(err)
	}
	latents, err := p.Denoise(ctx, request, encoding)
	if err != nil {
		log.Fatal(err)
	}
	request.OnFrame = func(index int, frame image.Image) error {
		if index%8 == 0 {
			fmt.Println("frame", index, "has", frame.Bounds().Size())
		}
		return nil
	}
	if _, err := p.DecodeVideo(ctx, request, latents); err != nil {
		log.Fatal(err)
	}
	// Output:
	// frame 0 has (64,64)
	// frame 8 has (64,64)
	// frame 16 has (64,64)
}

// A clip starts from an image, and takes its shape. ReadPicture gives one from a file.
func ExamplePipeline_Generate_fromAImage() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	photo := image.NewRGBA(image.Rect(0, 0, 256, 192))
	draw.Draw(photo, photo.Rect, image.Black, image.Point{}, draw.Src)
	draw.Draw(photo, image.Rect(96, 64, 160, 128), image.NewUniform(color.RGBA{G: 200, A: 255}), image.Point{}, draw.Src)

	clip, err := p.Generate(ctx, pipeline.Request{Prompt: "a green square moving left", Image: photo, Frames: 9})
	if err != nil {
		log.Fatal(err)
	}
	r, g, b, _ := clip.Frames[0].At(128, 96).RGBA()
	fmt.Println("the first frame has", clip.Frames[0].Bounds().Size(), "and is green in the middle:", g > r+b)
	// Output: the first frame has (256,192) and is green in the middle: true
}

// strongest names the color that an image has most of.
func strongest(m image.Image) string {
	var sums [3]uint32
	for at := range m.Bounds().Dx() * m.Bounds().Dy() {
		r, g, b, _ := m.At(at%m.Bounds().Dx(), at/m.Bounds().Dx()).RGBA()
		sums = [3]uint32{sums[0] + r>>8, sums[1] + g>>8, sums[2] + b>>8}
	}
	return []string{"red", "green", "blue"}[slices.Index(sums[:], slices.Max(sums[:]))]
}

// The embeddings of two prompts are mixed.
func ExamplePipeline_NewEncoding() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	encodings, err := p.EncodePrompts(ctx, []pipeline.Request{{Prompt: "a green ball"}, {Prompt: "a green square"}})
	if err != nil {
		log.Fatal(err)
	}
	mixed, _ := encodings[0].Embeddings()
	other, _ := encodings[1].Embeddings()
	for n, tensor := range mixed {
		for i, value := range tensor.Values {
			tensor.Values[i] = (value + other[n].Values[i]) / 2
		}
	}
	encoding, err := p.NewEncoding(mixed, nil)
	if err != nil {
		log.Fatal(err)
	}
	clip, err := p.Generate(ctx, pipeline.Request{Encoding: encoding, Frames: 1})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("embeddings of", mixed[0].Shape, "give something", strongest(clip.Frames[0]))
	// Output: embeddings of [1024 128] give something green
}

// An image is encoded, and a new one starts from its latents. ReadVideo gives a video from a file.
func ExamplePipeline_Encode() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	photo := image.NewRGBA(image.Rect(0, 0, 256, 192))
	draw.Draw(photo, photo.Rect, image.Black, image.Point{}, draw.Src)
	draw.Draw(photo, image.Rect(96, 64, 160, 128), image.NewUniform(color.RGBA{G: 200, A: 255}), image.Point{}, draw.Src)
	video, err := (&pipeline.Clip{Frames: []image.Image{photo}}).Video()
	if err != nil {
		log.Fatal(err)
	}
	latents, err := p.Encode(ctx, pipeline.Request{}, video)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the latent is", latents.Streams()[0].Shape)

	clip, err := p.Generate(ctx, pipeline.Request{Prompt: "a square", InitLatents: latents, Strength: new(0.1)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the result has", clip.Frames[0].Bounds().Size(), "and is still", strongest(clip.Frames[0]))
	// Output:
	// the latent is [1 6 8 128]
	// the result has (256,192) and is still green
}

// Latents are made of a program's own values, and decoded.
func ExamplePipeline_NewLatents() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	zeros, err := p.NewLatents(pipeline.Request{Width: 64, Height: 32, Frames: 9})
	if err != nil {
		log.Fatal(err)
	}
	streams := zeros.Streams()
	for i := range streams[0].Values {
		streams[0].Values[i] = float32(rand.NormFloat64())
	}
	latents, err := zeros.WithStreams(streams)
	if err != nil {
		log.Fatal(err)
	}
	frames, err := p.DecodeVideo(ctx, pipeline.Request{}, latents)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(streams[0].Shape, "gives", len(frames), "frames of", frames[0].Bounds().Size())
	// Output: [2 1 2 128] gives 9 frames of (64,32)
}

// After each step the latents are clamped.
func ExampleStep() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	request := pipeline.Request{Prompt: "a red ball", Width: 64, Height: 64, Frames: 1, Sigmas: []float64{1, 0.5, 0}}
	request.OnStep = func(step pipeline.Step) error {
		latent := step.Latents[0]
		for i, value := range latent.Values {
			latent.Values[i] = min(max(value, -1), 1)
		}
		fmt.Println("step", step.Step, "of", step.Steps, "leaves", latent.Shape, "at the sigma", step.Sigmas[0])
		return nil
	}
	if _, err := p.Generate(ctx, request); err != nil {
		log.Fatal(err)
	}
	// Output:
	// step 1 of 2 leaves [1 2 2 128] at the sigma 0.5
	// step 2 of 2 leaves [1 2 2 128] at the sigma 0
}

// A program brings its own sampler, here Euler's method.
func ExampleSamplerStep() {
	ctx := context.Background()
	p, err := pipeline.Open(ctx, pipeline.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	request := pipeline.Request{Prompt: "a blue ball", Frames: 1}
	request.CustomSampler = func(step pipeline.SamplerStep) error {
		from, to := step.Sigmas[step.Index], step.Sigmas[step.Index+1]
		x0, err := step.Denoise(step.Latents, from)
		if err != nil {
			return err
		}
		for s, latent := range step.Latents {
			for i, x := range latent {
				latent[i] = x0[s][i] + float32(to[s]/from[s])*(x-x0[s][i])
			}
		}
		return nil
	}
	clip, err := p.Generate(ctx, request)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the ball is", strongest(clip.Frames[0]))
	// Output: the ball is blue
}
