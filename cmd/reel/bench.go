package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline"
)

func benchCommand() *cli.Command {
	arithmetic := optionFlags(false, func(o options.Option) bool { return o.Name == "precision" || o.Name == "int8-attention" })
	return &cli.Command{
		Name:  "bench",
		Usage: "benchmark a device on real models' shapes with synthetic weights; nothing is downloaded",
		Flags: append(append(deviceOptions(), arithmetic...),
			group("").flag(options.Text, "case", benchCaseHelp(), "step"),
			group("").integer("tokens", "`number` of image or video tokens", "that of the model's usual size"),
			group("").toggle("json", "print each result as a line of JSON")),
		Action: bench,
	}
}

func benchCaseHelp() string {
	var passes []string
	for _, family := range families.All() {
		for _, benchmark := range family.Benchmarks {
			passes = append(passes, fmt.Sprintf("%s [%s]", benchmark.Case, family.Name))
		}
	}
	return "`case` to time. One pass of a diffusion model: " + strings.Join(passes, ", ") +
		". With the model of step: block, vae, audio, text, clip (a whole video) or ops"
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
			say(c.App.Writer, "%s", deviceTitle(r.Device))
		}
		rate := fmt.Sprintf("%.4g TFLOP/s", line.TFLOPs)
		if r.Bytes > 0 {
			rate = fmt.Sprintf("%.4g TB/s", line.TBs)
		}
		say(c.App.Writer, "%-26s %10.4g s  %s", r.Name, seconds, rate)
	}
	return err
}
