package main

import (
	"encoding/json"
	"fmt"
	"sync"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/models"
)

var exampleModels = sync.OnceValue(func() map[models.StreamKind]string {
	var catalogue struct{ Examples map[models.StreamKind]string }
	if err := json.Unmarshal(assets.Catalogue, &catalogue); err != nil {
		panic(err) // it is embedded
	}
	return catalogue.Examples
})

// exampleModel is the catalogue's name of the video or image model that the help shows.
func exampleModel(kind models.StreamKind) string { return exampleModels()[kind] }

// realModelCommand is what a user of the demo model runs next.
func realModelCommand() string {
	return fmt.Sprintf(`reel generate --model %s -p "a fox runs through snow" -o fox.mp4`, exampleModel(models.Video))
}

func firstExamples() string {
	return fmt.Sprintf(`reel generate -p "a red ball moving left with a high tone" -o ball.mp4   # the built-in demo
%s   # text-to-video
reel generate --model %s -p "a lovely cat" -o cat.png   # text-to-image`, realModelCommand(), exampleModel(models.Image))
}

func generateExamples() string {
	return firstExamples() + fmt.Sprintf(`
reel generate --model %[1]s -i cat.png -p "the cat yawns" --hires -o cat.mp4   # image-to-video
reel generate --model %[2]s -i cat.png --strength 0.6 -p "a tiger" -o tiger.png   # img2img; add --mask for inpainting
reel generate --model ComfyUI/models -p "a fox sings" --audio song.wav --lora style.safetensors:0.8   # lip sync
reel generate --from fox.mp4 --seed 7   # the same settings, with another seed`, exampleModel(models.Video), exampleModel(models.Image))
}
