package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/pipeline"
)

const realModelCommand = `reel generate -p "a fox runs through snow" --diffusion-model LTX-2.3-22B-distilled-1.1-Q4_K_M.gguf \
    --llm gemma-3-12b-it-qat-UD-Q4_K_XL.gguf --embeddings-connectors ltx-2.3-22b-distilled_embeddings_connectors.safetensors \
    --vae ltx-2.3-22b-distilled_video_vae.safetensors --audio-vae ltx-2.3-22b-distilled_audio_vae.safetensors`

func generateCommand() *cli.Command {
	return &cli.Command{
		Name:      "generate",
		Usage:     "make a clip or a picture",
		UsageText: "reel generate -p \"a red ball moving left with a high tone\" -o ball.mp4\n" + realModelCommand,
		Flags:     generateFlags(),
		Action:    generate,
	}
}

func generate(c *cli.Context) (err error) {
	started, log := time.Now(), c.App.ErrWriter
	request, err := requestFrom(c)
	if err != nil {
		return err
	}
	if c.IsSet("trace") {
		if request.Trace, err = pipeline.NewTrace(c.String("trace")); err != nil {
			return err
		}
	}
	if c.Bool("profile") {
		request.Profile = &pipeline.Profile{}
	}
	config := configFrom(c)
	p, err := pipeline.Open(c.Context, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	if config.Model == "" && config.DiffusionModel == "" {
		say(log, "note: for the real model, download its files (docs/models.md says where) and run:\n  %s", realModelCommand)
	}

	output := c.String("output")
	if output == "" {
		output = unusedName(request.Frames == 1)
	}
	presetSource := "as asked"
	if request.Preset == "" {
		presetSource = "from the model's name"
	}
	if request, err = p.ResolveFor(c.Context, request, output); err != nil {
		return err
	}
	say(log, "device: %s (%s)", p.Device().Name, p.Device().Description)
	say(log, "preset: %s (%s), %d steps", request.Preset, presetSource, request.Steps)
	say(log, "clip:   %s, seed %d", describe(request), request.Seed)

	if c.Bool("dry-run") {
		return showPlan(c, p, request)
	}
	display := newProgress(log)
	request.Progress = display.show
	err = p.GenerateFile(c.Context, request, output)
	display.clear()
	if err == nil && request.Trace != nil {
		err = request.Trace.Save()
	}
	if err == nil && request.Profile != nil {
		showProfile(c.App.Writer, request.Profile)
	}
	if err == nil {
		say(log, "wrote %s in %s", output, seconds(time.Since(started)))
	}
	return err
}

func showPlan(c *cli.Context, p *pipeline.Pipeline, request pipeline.Request) error {
	stages, err := p.Plan(c.Context, request)
	if err != nil {
		return err
	}
	const gib = 1 << 30
	say(c.App.Writer, "%-13s %11s %11s %12s %5s %11s", "stage", "memory GiB", "weights GiB", "streamed GiB", "runs", "TFLOP a run")
	for _, s := range stages {
		say(c.App.Writer, "%-13s %11.2f %11.2f %12.2f %5d %11.3f",
			s.Stage, float64(s.Memory)/gib, float64(s.Weights)/gib, float64(s.Streamed)/gib, s.Runs, s.FLOPs/1e12)
	}
	return nil
}

func describe(r pipeline.Request) string {
	if r.Frames == 1 {
		return fmt.Sprintf("%dx%d, one frame", r.Width, r.Height)
	}
	return fmt.Sprintf("%dx%d, %d frames at %v fps", r.Width, r.Height, r.Frames, r.FPS)
}

// unusedName is output.mp4, or output-2.mp4 and so on if that exists.
func unusedName(picture bool) string {
	extension := ".mp4"
	if picture {
		extension = ".png"
	}
	name := "output" + extension
	for n := 2; ; n++ {
		if _, err := os.Lstat(name); err != nil {
			return name
		}
		name = fmt.Sprintf("output-%d%s", n, extension)
	}
}
