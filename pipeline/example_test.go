package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"log"
	"os"
	"path/filepath"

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
