// Command reel turns a prompt into video with sound, or into a picture.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (exitCode int) {
	if len(args) == 2 && args[1] == "--version" { // the parser's own flag would take sd-cli's -v
		say(stdout, "reel %s", version())
		return 0
	}
	app := &cli.App{
		Name:      "reel",
		Usage:     "turn a prompt into video with sound, or into a picture",
		UsageText: firstExamples() + "\nreel -M vid_gen --diffusion-model ...   (a command line of stable-diffusion.cpp's sd-cli)\nreel --version",
		Commands: []*cli.Command{
			generateCommand(), batchCommand(), workerCommand(), serveCommand(), modelsCommand(), pullCommand(), inspectCommand(), convertCommand(),
			decodeCommand(), devicesCommand(), checkCommand(), benchCommand(), tokenizeCommand(), completionCommand(),
		},
		Writer: stdout, ErrWriter: stderr,
		HideHelpCommand: true, DisableSliceFlagSeparator: true,
		OnUsageError:   flagError,
		ExitErrHandler: func(*cli.Context, error) {},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return usagef("%q is not a command; see reel --help", c.Args().First())
			}
			return cli.ShowAppHelp(c)
		},
	}
	for _, command := range app.Commands {
		command.OnUsageError, command.HideHelpCommand = flagError, true
		// The parser stops at the first bare word and would silently take all flags after it for arguments.
		command.Before = func(c *cli.Context) error {
			if c.Args().Present() && !command.Args {
				return usagef("%q belongs to no flag; a prompt goes in quotes after -p", c.Args().First())
			}
			return nil
		}
	}
	err := app.RunContext(ctx, withCommand(args))
	if err != nil {
		say(stderr, "reel: %s", harmless(explain(err)))
	}
	return exitCodeFor(err)
}

// version is that of the module, which has the commit unless it is a release.
func version() string {
	build, _ := debug.ReadBuildInfo()
	return fmt.Sprintf("%s, built with %s for %s/%s", build.Main.Version, build.GoVersion, runtime.GOOS, runtime.GOARCH)
}

func usagef(format string, args ...any) error { return jobs.Refusef(format, args...) }

func flagError(c *cli.Context, err error, _ bool) error {
	unknown, _ := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	return cmp.Or(explainLacking(unknown), usagef("%w; see %s --help", err, c.Command.HelpName))
}

// explain adds what only the command line knows: the names of flags and commands.
func explain(err error) string {
	if kept, ok := errors.AsType[keptError](err); ok {
		return explain(kept.error) + kept.advice
	}
	part, isPart := errors.AsType[*pipeline.PartError](err)
	switch {
	case errors.Is(err, context.Canceled):
		if unfinished, ok := errors.AsType[*pipeline.UnfinishedError](err); ok && errors.Unwrap(unfinished.Err) != nil {
			return "interrupted: " + unfinished.Error() // which says what is missing from the latents
		}
		return "interrupted"
	case errors.Is(err, pipeline.ErrDevice):
		return err.Error() + " (see reel devices)"
	case !isPart:
		return err.Error()
	case len(part.Holds) > 0:
		return fmt.Sprintf("%v; pass it with --%s", err, options.ForPart(part.Holds[0]).Name)
	}
	return fmt.Sprintf("%v; pass one with --%s", err, options.ForPart(part.Part).Name)
}

func exitCodeFor(err error) int {
	if err == nil {
		return 0
	}
	for _, kind := range []struct {
		err  error
		code int
	}{
		{context.Canceled, 130}, {pipeline.ErrRequest, 2}, {pipeline.ErrModel, 3}, {pipeline.ErrOutput, 4},
		{pipeline.ErrOutOfMemory, 5}, {pipeline.ErrDevice, 6}, {pipeline.ErrNotFinite, 7}, {pipeline.ErrSoundLost, 8},
	} {
		if errors.Is(err, kind.err) {
			return kind.code
		}
	}
	return 1
}
