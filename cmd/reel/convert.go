package main

import (
	"errors"
	"io/fs"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/pipeline"
)

// convertInputs are sd-cli's ways to name the input. reel detects which part the file holds.
var convertInputs = []string{"diffusion-model", "vae", "llm", "clip_l", "clip_g", "t5xxl"}

func convertCommand() *cli.Command {
	flags := []cli.Flag{
		group("").text("type", "quantization `type` of the weight matrices: f32, f16, bf16, q8_0, q6_K, q5_K, q4_K or q4_0"),
		group("").flag(options.Text, "output o", "output `file`, ending in .gguf", "output.gguf, if that is free"),
		group("").text("model m", "input `file`, in place of the operand; --diffusion-model, --vae and the like do the same"),
		// These flags of sd-cli change nothing in the file.
		&cli.BoolFlag{Name: "verbose", Aliases: []string{"v"}, Hidden: true},
		&cli.StringFlag{Name: "threads", Aliases: []string{"t"}, Hidden: true},
		&cli.BoolFlag{Name: "mmap", Hidden: true},
	}
	for _, name := range convertInputs {
		flags = append(flags, &cli.StringFlag{Name: name, Hidden: true})
	}
	return &cli.Command{
		Name:      "convert",
		Usage:     "convert a checkpoint or a model folder to GGUF, and quantize it",
		UsageText: "reel convert model.safetensors --type q8_0 -o model-q8_0.gguf",
		Flags:     flags,
		Args:      true,
		Action:    withOperands(convert),
	}
}

func convert(c *cli.Context, operands []string) error {
	input, err := onePath(c, operands, append(convertInputs, "model")...)
	if err != nil {
		return err
	}
	if !c.IsSet("type") {
		return usagef("say what to convert to with --type, such as q8_0 or q4_K")
	}
	output := c.String("output")
	if !c.IsSet("output") {
		output = "output.gguf"
		release, err := atomicfile.Reserve(output)
		if errors.Is(err, fs.ErrExist) {
			return usagef("%s exists, or another run is writing it; name the output with -o", output)
		}
		if err == nil { // or else Convert says what is wrong with the folder
			defer release()
		}
	}
	started := time.Now()
	display := newProgress(c.App.ErrWriter)
	err = pipeline.Convert(c.Context, pipeline.Conversion{
		Input: input, Output: output, Type: c.String("type"),
		Progress: func(at pipeline.Progress) {
			if at.Fraction < 1 { // the last line has the time
				display.show(at)
			}
		},
		Notice: func(text string) {
			display.clear()
			note(c, "%s", text)
		},
	})
	display.clear()
	if err == nil {
		showWritten(c, started, output)
	}
	return err
}
