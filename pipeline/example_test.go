package pipeline_test

import (
	"context"
	"fmt"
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

	request := pipeline.Request{Prompt: "a green square rising with a low tone", Frames: 1}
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
