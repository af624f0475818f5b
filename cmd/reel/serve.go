package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs/server"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

const serverFlags group = "0. Server"

// serverHelp replaces the help of the options that mean something else to a server, where none of them has a default.
var serverHelp = map[string]string{
	"lora":                "LoRA `FILE:WEIGHT` for requests that name none; may be repeated",
	"lora-model-dir":      "`FOLDER` of the LoRAs that requests may name",
	"hires-upscalers-dir": "`FOLDER` of the upscalers that requests may name",
}

// serverDefaultFlags are those of generate, without the prompt, the inputs and the output.
func serverDefaultFlags() (flags []cli.Flag) {
	for _, o := range options.All() {
		if !o.Supported() || o.Scope == options.Output || o.Scope == options.Command || belongsToRequest(o) {
			continue
		}
		if help, ok := serverHelp[o.Name]; ok {
			o.Help, o.Default = help, "none"
		}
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
	usual := server.DefaultLimits()
	return &cli.Command{
		Name:  "serve",
		Usage: "serve models with a web UI, a queue that survives restarts, and HTTP APIs",
		UsageText: fmt.Sprintf("reel serve --model %s\nREEL_API_KEY=secret reel serve --model %s --listen-ip 0.0.0.0",
			exampleModel(models.Video), exampleModel(models.Image)),
		Flags: append(append(serverDefaultFlags(), natsFlags(serverFlags)...),
			serverFlags.text("listen-ip l", "IP `ADDRESS` to listen on; one that is not loopback needs an API key (default: 127.0.0.1)"),
			limit("listen-port", "`PORT` to listen on; 0 picks a free one", 1234),
			serverFlags.text("api-key", "API `KEY` that requests must send; use REEL_API_KEY to keep it out of the process list"),
			serverFlags.flag(options.List, "allow-host", "host `NAME` that clients may use, such as a proxy's; may be repeated", ""),
			serverFlags.flag(options.List, "allow-origin", "`ORIGIN` of another page that may use the server, such as http://localhost:8000; may be repeated", ""),
			serverFlags.flag(options.List, "model-dir", "`FOLDER` whose models and LoRAs requests may name, such as ComfyUI's models; may be repeated", ""),
			limit("max-pixels", "allow up to `N` pixels in an image or a frame", usual.Pixels),
			limit("max-frames", "allow up to `N` frames in a video", usual.Frames),
			limit("max-steps", "allow up to `N` sampling steps in a stage", usual.Steps),
			limit("max-count", "allow up to `N` results in a job", usual.Count),
			limit("max-queue", "allow up to `N` queued and running jobs", usual.Queue),
			serverFlags.text("out-dir", "`FOLDER` to keep the queue and the results in (default: reel/results in the user's data folder)"),
			&cli.IntFlag{Name: "keep", Usage: "delete all but the newest `N` results in --out-dir", Base: 10, DefaultText: "keep all", Category: string(serverFlags)},
			&cli.DurationFlag{
				Name: "keep-for", Usage: "delete the results in --out-dir after a `TIME`, such as 10m or 24h", DefaultText: "never", Category: string(serverFlags),
			},
		),
		Action: serve,
	}
}

func serve(c *cli.Context) error {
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
	process := configOf(c, config.Defaults)
	config.Open = func(ctx context.Context, model pipeline.Config) (*pipeline.Pipeline, error) {
		model.Notice, model.Download = process.Notice, process.Download
		return pipeline.Open(ctx, model)
	}
	if usesNATS(c) {
		disconnect, err := useWorkers(c, &config)
		if err != nil {
			return err
		}
		defer disconnect()
	}
	return server.Serve(c.Context, listener, config)
}

// serverConfig reads and checks the flags.
func serverConfig(c *cli.Context) (server.Config, error) {
	limits := server.Limits{
		Pixels: c.Int("max-pixels"), Frames: c.Int("max-frames"), Steps: c.Int("max-steps"), Count: c.Int("max-count"),
		Queue: c.Int("max-queue"), Keep: c.Int("keep"), KeepFor: c.Duration("keep-for"),
	}
	badMaximum := min(limits.Pixels, limits.Frames, limits.Steps, limits.Count, limits.Queue) < 1
	if badMaximum || c.IsSet("keep") && limits.Keep < 1 || c.IsSet("keep-for") && limits.KeepFor < time.Second {
		return server.Config{}, usagef("--keep and the server's --max flags must be 1 or more, and --keep-for 1s or more")
	}
	key := strings.TrimSpace(c.String("api-key"))
	if c.IsSet("api-key") && key == "" { // such as a shell variable that is not set
		return server.Config{}, usagef("--api-key is empty; give it a value or leave the flag out")
	}
	if c.IsSet("out-dir") && c.String("out-dir") == "" {
		return server.Config{}, usagef("--out-dir is empty; give it a value or leave the flag out")
	}
	if err := refuseNATSFlags(c); err != nil {
		return server.Config{}, err
	}
	named, err := settingsOf(c).namedModels(c)
	return server.Config{
		Model: settingsOf(c).chosen, Models: named,
		Defaults: jobFrom(c), ModelFolders: c.StringSlice("model-dir"), Folder: c.String("out-dir"), Limits: limits,
		Key: key, Hosts: c.StringSlice("allow-host"), Origins: c.StringSlice("allow-origin"),
		Log:        func(line string) { say(c.App.ErrWriter, "%s", harmless(line)) },
		LogFailure: func(line string) { logOf(c).emit(failedEvent, line, "error", line) },
	}, err
}
