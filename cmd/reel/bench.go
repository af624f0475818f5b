package main

import (
	"encoding/json"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/pipeline"
)

func benchCommand() *cli.Command {
	return &cli.Command{
		Name:  "bench",
		Usage: "time real models' shapes with random weights; nothing is downloaded",
		Flags: append(deviceOptions(), precisionFlag(),
			group("").text("case", "`NAME`: step, block, vae, audio, text, clip or ops of LTX-2.3; sd1, sdxl or z-image (default: step)"),
			group("").integer("tokens", "`N` tokens of the picture", "the usual size; for video 6144, which is 768x512 with 121 frames"),
			group("").toggle("json", "print a JSON object on a line for each result")),
		Action: bench,
	}
}

type benchLine struct {
	Case    string  `json:"case"`
	Device  string  `json:"device"`
	Tokens  int     `json:"tokens,omitempty"`
	Seconds float64 `json:"seconds"`
	TFLOPs  float64 `json:"tflops"`
	TBs     float64 `json:"terabytes_per_second,omitempty"`
}

func bench(c *cli.Context) error {
	if c.IsSet("tokens") && c.Int("tokens") == 0 {
		return usagef("--tokens is 0; give a positive number or leave the flag out")
	}
	results, err := pipeline.Bench(c.Context, configFrom(c), pipeline.BenchOptions{Case: c.String("case"), Tokens: c.Int("tokens")})
	for i, r := range results {
		seconds := r.Time.Seconds()
		line := benchLine{r.Name, r.Device.Name, r.Tokens, seconds, r.FLOPs / seconds / 1e12, r.Bytes / seconds / 1e12}
		if c.Bool("json") {
			if err := json.NewEncoder(c.App.Writer).Encode(line); err != nil {
				return err
			}
			continue
		}
		if i == 0 {
			say(c.App.Writer, "%s (%s)", r.Device.Name, r.Device.Description)
		}
		rate := fmt.Sprintf("%.4g TFLOP/s", line.TFLOPs)
		if r.Bytes > 0 {
			rate = fmt.Sprintf("%.4g TB/s", line.TBs)
		}
		say(c.App.Writer, "%-26s %10.4g s  %s", r.Name, seconds, rate)
	}
	return err
}
