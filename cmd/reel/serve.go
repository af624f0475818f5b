package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

const serverFlags group = "0. Server"

// serverHelp replaces the help of the options that mean something else to a server.
var serverHelp = map[string]string{
	"lora":                "LoRA `FILE:WEIGHT` for requests that name none; may be repeated",
	"lora-model-dir":      "`FOLDER` of the LoRAs that requests may name (default: none)",
	"hires-upscalers-dir": "`FOLDER` of the upscalers that requests may name (default: none)",
}

// serverDefaultFlags are those of generate, without the prompt, the inputs and the output.
func serverDefaultFlags() (flags []cli.Flag) {
	for _, o := range options.All() {
		if !o.Supported() || o.Scope == options.Output || o.Scope == options.Command || belongsToRequest(o) {
			continue
		}
		o.Help = cmp.Or(serverHelp[o.Name], o.Help)
		flags = append(flags, flagOf(o))
	}
	return flags
}

// belongsToRequest reports whether an option is the prompt or an input of one job, and so makes no sense as a default.
func belongsToRequest(o options.Option) bool {
	isPrompt := o.Name == "prompt" || o.Name == "prompt-file"
	isInput := o.File.IsMedia() || o.File == options.TensorFile || options.Named(o.With).File.IsMedia()
	return isPrompt || isInput
}

func serveCommand() *cli.Command {
	limit := func(name, usage string, byDefault int) cli.Flag {
		return &cli.IntFlag{Name: name, Usage: usage, Value: byDefault, Base: 10, Category: string(serverFlags)}
	}
	return &cli.Command{
		Name:  "serve",
		Usage: "serve a model with a web UI, an OpenAI-compatible API and sd-server's API",
		UsageText: fmt.Sprintf("reel serve --model %s\nREEL_API_KEY=secret reel serve --model %s --listen-ip 0.0.0.0",
			exampleModel(models.Video), exampleModel(models.Image)),
		Flags: append(serverDefaultFlags(),
			serverFlags.text("listen-ip l", "IP `ADDRESS` to listen on; one that is not loopback needs an API key (default: 127.0.0.1)"),
			limit("listen-port", "`PORT` to listen on; 0 picks a free one", 1234),
			serverFlags.text("api-key", "API `KEY` that requests must send; use REEL_API_KEY to keep it out of the process list"),
			serverFlags.flag(options.List, "allow-host", "host `NAME` that clients may use, such as a proxy's; may be repeated", ""),
			limit("max-pixels", "allow up to `N` pixels in an image or a frame", 2048*2048),
			limit("max-frames", "allow up to `N` frames in a video", 481),
			limit("max-steps", "allow up to `N` sampling steps in a stage", 100),
			limit("max-count", "allow up to `N` images in a job", 10),
			limit("max-queue", "allow up to `N` queued and running jobs", 64),
			serverFlags.text("out-dir", "`FOLDER` to keep results in (default: reel/results in the user's data folder)"),
			&cli.IntFlag{Name: "keep", Usage: "delete all but the newest `N` results in --out-dir", Base: 10, DefaultText: "keep all", Category: string(serverFlags)},
			&cli.DurationFlag{
				Name: "keep-for", Usage: "delete the results in --out-dir after a `TIME`, such as 10m or 24h", DefaultText: "never", Category: string(serverFlags),
			},
		),
		Action: serve,
	}
}

func serve(c *cli.Context) (err error) {
	config, err := serverConfig(c)
	if err != nil {
		return err
	}
	address, err := server.Address(cmp.Or(c.String("listen-ip"), "127.0.0.1"), c.Int("listen-port"), config.Key)
	if err != nil {
		return usagef("%w", err)
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address)) // a busy port shows before any download
	if err != nil {
		return usagef("%w; choose another --listen-port or --listen-ip", err)
	}
	defer func() { _ = listener.Close() }() // the server may have closed it
	p, err := pipeline.Open(c.Context, configOf(c, config.Defaults))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	say(c.App.ErrWriter, "device: %s (%s)", p.Device().Name, p.Device().Description)
	config.Pipeline = p
	config.Model, err = publicModelName(c.Context, p, config.Defaults)
	if err != nil {
		return err
	}
	return server.Serve(c.Context, listener, config)
}

// serverConfig reads and checks the flags. It leaves the model to the caller.
func serverConfig(c *cli.Context) (server.Config, error) {
	limits := server.Limits{
		Pixels: c.Int("max-pixels"), Frames: c.Int("max-frames"), Steps: c.Int("max-steps"), Count: c.Int("max-count"),
		Queue: c.Int("max-queue"), Keep: c.Int("keep"), KeepFor: c.Duration("keep-for"),
	}
	badMaximum := min(limits.Pixels, limits.Frames, limits.Steps, limits.Count, limits.Queue) < 1
	if badMaximum || c.IsSet("keep") && limits.Keep < 1 || c.IsSet("keep-for") && limits.KeepFor < time.Second {
		return server.Config{}, usagef("--keep and the server's --max flags must be 1 or more, and --keep-for 1s or more")
	}
	key := strings.TrimSpace(cmp.Or(c.String("api-key"), os.Getenv("REEL_API_KEY")))
	if c.IsSet("api-key") && key == "" { // such as a shell variable that is not set
		return server.Config{}, usagef("--api-key is empty; give it a value or leave the flag out")
	}
	folder, err := resultsFolder(c)
	return server.Config{
		Defaults: jobFrom(c), Key: key, Hosts: c.StringSlice("allow-host"), Folder: folder, Limits: limits,
		Log: func(line string) { say(c.App.ErrWriter, "%s", harmless(line)) },
	}, err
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
	model := cmp.Or(defaults.Text("diffusion-model"), defaults.Text("model"))
	if info, err := os.Stat(model); err == nil && info.IsDir() {
		parts, err := p.PartIDs(ctx)
		return parts[pipeline.PartDiffusionModel].File, err
	}
	return filepath.Base(cmp.Or(model, "demo")), nil
}
