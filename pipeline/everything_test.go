package pipeline

import (
	"image"
	"image/color"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
)

// This file has small requests that use everything that a model offers.

func gradient(width, height int) image.Image {
	m := image.NewRGBA(image.Rect(0, 0, width, height))
	for at := range width * height {
		x, y := at%width, at/width
		m.Set(x, y, color.RGBA{uint8(255 * x / width), uint8(255 * y / height), uint8(7 * at), 255})
	}
	return m
}

func hum(seconds float64) *Sound {
	sound := &Sound{SampleRate: 8000, Channels: 1, Samples: make([]float32, int(8000*seconds))}
	for i := range sound.Samples {
		sound.Samples[i] = float32(math.Sin(float64(i)/5) / 2)
	}
	return sound
}

func seededFile(t *testing.T, shapes map[string][]int) string {
	tensors := map[string]*ggml.Tensor{}
	for name, shape := range shapes {
		tensors[name] = seeded.Tensor(name, shape...)
	}
	return seeded.Write(t, filepath.Join(t.TempDir(), "seeded.safetensors"), tensors, "")
}

// fullVideoRequest makes requests for the demo that share no memory.
func fullVideoRequest(t *testing.T) func() Request {
	const layer = "transformer_blocks.0.attn1.to_v"
	width := readFile(t, demoOnDisk().DiffusionModel).Tensors[layer+".weight"].Dim(0)
	lora := seededFile(t, map[string][]int{layer + ".lora_A.weight": {2, width}, layer + ".lora_B.weight": {width, 2}})
	shapes := map[string][]int{
		"initial_conv.weight": {32, 128, 3, 3, 3}, "upsampler.0.weight": {128, 32, 3, 3}, "final_conv.weight": {128, 32, 3, 3, 3},
		"initial_conv.bias": {32}, "upsampler.0.bias": {128}, "final_conv.bias": {128}, "initial_norm.weight": {32}, "initial_norm.bias": {32},
	}
	for _, block := range []string{"res_blocks.0.", "post_upsample_res_blocks.0."} {
		for _, n := range []string{"1", "2"} {
			shapes[block+"conv"+n+".weight"] = []int{32, 32, 3, 3, 3}
			shapes[block+"conv"+n+".bias"], shapes[block+"norm"+n+".weight"], shapes[block+"norm"+n+".bias"] = []int{32}, []int{32}, []int{32}
		}
	}
	upscaler := seededFile(t, shapes)
	return func() Request {
		return Request{
			Prompt: "a red ball rising", Width: 32, Height: 32, Frames: 9, FPS: 50, Sigmas: []float64{1, 0.5}, STGBlocks: []int{1, 0},
			Continue: &Clip{Frames: slices.Repeat([]image.Image{gradient(20, 20)}, 2), FPS: 50, Sound: hum(0.1)},
			EndImage: gradient(30, 20), Keyframes: []Keyframe{{Image: gradient(9, 9), Frame: 4}}, ImageCRF: new(0),
			LoRAs: []LoRA{{Path: lora, Weight: new(0.5)}}, Hires: &Hires{Upscaler: upscaler, Steps: 1},
		}
	}
}

// forVideosAndImages runs a test on the demo, and on a miniature of Stable Diffusion.
func forVideosAndImages(t *testing.T, backend string, test func(t *testing.T, config Config, full func() Request)) {
	t.Run("videos", func(t *testing.T) { test(t, Config{Backend: backend}, fullVideoRequest(t)) })
	t.Run("images", func(t *testing.T) {
		lora := sdLoRA(t, "sd1")
		test(t, Config{Model: sdMiniature(t, "sd1"), Backend: backend}, func() Request {
			return Request{
				Prompt: "a cat", Width: 16, Height: 16, Sigmas: []float64{3, 1}, Image: gradient(30, 20), Guidance: Guidance{CFG: new(1.0)},
				LoRAs: []LoRA{{Path: lora, Weight: new(0.5)}}, Hires: &Hires{Steps: 1},
			}
		})
	})
}
