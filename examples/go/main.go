// This program generates a video with the built-in demo model.
package main

import (
	"context"
	"log"

	"github.com/reel/reel/pipeline"
)

func main() {
	p, err := pipeline.Open(context.Background(), pipeline.Config{})
	if err == nil {
		err = p.GenerateFile(context.Background(), pipeline.Request{Prompt: "a red ball moving left"}, "ball.mp4")
	}
	if err != nil {
		log.Fatal(err)
	}
}
