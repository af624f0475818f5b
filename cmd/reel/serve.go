package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server"
	"github.com/reel/reel/pipeline"
)

const serverFlags group = "0. Server"

// serverDefaultFlags are those of generate, but for the prompt, the given files and the output.
func serverDefaultFlags() (flags []cli.Flag) {
	requestsOwn := strings.Fields("prompt prompt-file init-img end-img keyframe mask audio continue continue-frames noise")
	for _, f := range options.All() {
		f.Help = cmp.Or(map[string]string{
			"lora":                "`FILE:WEIGHT` of a LoRA for requests that name none; may be repeated",
			"lora-model-dir":      "`FOLDER` with the LoRAs that requests may name (default: none)",
			"hires-upscalers-dir": "`FOLDER` with the upscalers that requests may name (default: none)",
		}[f.Name], f.Help)
		if f.Supported() && f.Scope != options.Output && f.Scope != options.Command && !slices.Contains(requestsOwn, f.Name) {
			flags = append(flags, flagOf(f))
		}
	}
	return flags
}

func serveCommand() *cli.Command {
	limit := func(name, usage string, byDefault int) cli.Flag {
		return &cli.IntFlag{Name: name, Usage: usage, Value: byDefault, Base: 10, Category: string(serverFlags)}
	}
	return &cli.Command{
		Name:      "serve",
		Usage:     "offer a model by a web page, OpenAI's routes and sd-server's",
		UsageText: "reel serve --model ltx-2.3-distilled\nREEL_API_KEY=secret reel serve --model sd-turbo --listen-ip 0.0.0.0",
		Flags: append(serverDefaultFlags(),
			serverFlags.text("listen-ip l", "`ADDRESS` to listen on; any but a loopback one needs an API key (default: 127.0.0.1)"),
			limit("listen-port", "`PORT` to listen on; 0 is any free one", 1234),
			serverFlags.text("api-key", "`KEY` that requests must carry; REEL_API_KEY keeps it out of the list of processes"),
			serverFlags.flag(options.List, "allow-host", "`NAME` by which the server is reached, beside its addresses; may be repeated", ""),
			limit("max-pixels", "`N` pixels in a frame, at most", 2048*2048),
			limit("max-frames", "`N` frames in a clip, at most", 481),
			limit("max-steps", "`N` steps in a stage, at most", 100),
			limit("max-count", "`N` pictures in a job, at most", 10),
			limit("max-queue", "`N` jobs that wait or run, at most", 64),
			serverFlags.text("out-dir", "`FOLDER` in which results are kept (default: reel/results in the user's data folder)"),
			&cli.IntFlag{Name: "keep", Usage: "delete all but the newest `N` results in that folder", Base: 10, DefaultText: "keep all", Category: string(serverFlags)},
			&cli.DurationFlag{
				Name: "keep-for", Usage: "delete the results in that folder after a `TIME`, such as 10m or 24h", DefaultText: "never", Category: string(serverFlags),
			},
		),
		Action: serve,
	}
}

func serve(c *cli.Context) (err error) {
	defaults := jobFrom(c)
	options := server.Options{
		Defaults: defaults,
		Key:      strings.TrimSpace(cmp.Or(c.String("api-key"), os.Getenv("REEL_API_KEY"))), Hosts: c.StringSlice("allow-host"),
		Limits: server.Limits{
			Pixels: c.Int("max-pixels"), Frames: c.Int("max-frames"), Steps: c.Int("max-steps"), Count: c.Int("max-count"),
			Queue: c.Int("max-queue"), Keep: c.Int("keep"), KeepFor: c.Duration("keep-for"),
		},
		Log: func(line string) { say(c.App.ErrWriter, "%s", harmless(line)) },
	}
	l := options.Limits
	if min(l.Pixels, l.Frames, l.Steps, l.Count, l.Queue) < 1 || c.IsSet("keep") && l.Keep < 1 || c.IsSet("keep-for") && l.KeepFor < time.Second {
		return usagef("--keep and the server's --max flags must be 1 or more, and --keep-for 1s or more")
	}
	if c.IsSet("api-key") && options.Key == "" { // such as a shell variable that is not set
		return usagef("--api-key is empty; give it a value or leave the flag out")
	}
	if options.Folder, err = resultsFolder(c); err != nil {
		return err
	}
	address, err := server.Address(cmp.Or(c.String("listen-ip"), "127.0.0.1"), c.Int("listen-port"), options.Key)
	if err != nil {
		return usagef("%w", err)
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address)) // before any download
	if err != nil {
		return usagef("%w; choose another --listen-port or --listen-ip", err)
	}
	defer func() { _ = listener.Close() }() // unless the server has
	if options.Pipeline, err = pipeline.Open(c.Context, configOf(c, defaults)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, options.Pipeline.Close()) }()
	say(c.App.ErrWriter, "device: %s (%s)", options.Pipeline.Device().Name, options.Pipeline.Device().Description)
	if options.Model, err = publicModelName(c.Context, options.Pipeline, defaults); err != nil {
		return err
	}
	return server.Serve(c.Context, listener, options)
}

func resultsFolder(c *cli.Context) (string, error) {
	if c.String("out-dir") != "" {
		return c.String("out-dir"), nil
	}
	if c.IsSet("out-dir") {
		return "", usagef("--out-dir is empty; give it a value or leave the flag out")
	}
	folder, err := server.DefaultFolder()
	if err != nil {
		return "", usagef("%w; name a folder for the results with --out-dir", err)
	}
	return folder, nil
}

// publicModelName is what clients see: never the name of a folder that was only searched for the model.
func publicModelName(ctx context.Context, p *pipeline.Pipeline, defaults jobs.Job) (string, error) {
	given := cmp.Or(defaults.Text("diffusion-model"), defaults.Text("model"))
	if info, err := os.Stat(given); err == nil && info.IsDir() {
		parts, err := p.PartIDs(ctx)
		return parts[pipeline.PartDiffusionModel].File, err
	}
	return filepath.Base(cmp.Or(given, "demo")), nil
}
