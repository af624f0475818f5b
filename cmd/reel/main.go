// Command reel generates video with audio, and images, from a prompt.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/pipeline"
)

// ownsProcess says that the process exits when its command returns, as it does everywhere but in tests.
var ownsProcess bool

func main() {
	ownsProcess = true
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (exitCode int) {
	log := consoleOf(stderr)
	if asksForJSON(args) {
		log.setFormat("json")
	}
	err := runApp(ctx, newApp(stdout, log), withCommand(args))
	if err != nil {
		log.emit(errorEvent, explain(err), "exit_code", exitCodeFor(err))
	}
	return exitCodeFor(err)
}

func runApp(ctx context.Context, app *cli.App, args []string) error {
	if len(args) > 1 && app.Command(args[1]) != nil {
		if err := checkFlagNames(app.Command(args[1]), args[2:]); err != nil {
			return err
		}
	}
	err := app.RunContext(ctx, args)
	if s, ok := app.Metadata["settings"].(*settings); ok {
		return s.explainAbsent(err)
	}
	return err
}

func newApp(stdout, stderr io.Writer) *cli.App {
	app := &cli.App{
		Name:      "reel",
		Usage:     "generate video with audio, and images: text-to-video, image-to-video, text-to-image, img2img and inpainting",
		UsageText: firstExamples() + "\nreel -M vid_gen --diffusion-model ...   # with the flags of stable-diffusion.cpp's sd-cli\nreel help COMMAND",
		Commands: []*cli.Command{
			generateCommand(), batchCommand(), workerCommand(), jobsCommand(), cancelCommand(), serveCommand(), modelsCommand(), pullCommand(),
			inspectCommand(), convertCommand(), decodeCommand(), devicesCommand(), checkCommand(), benchCommand(), tokenizeCommand(),
			completionCommand(), helpCommand(), versionCommand(),
		},
		Writer:                    stdout,
		ErrWriter:                 stderr,
		DisableSliceFlagSeparator: true,
		OnUsageError:              flagError,
		ExitErrHandler:            func(*cli.Context, error) {},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return unknownCommand(c.App, c.Args().First())
			}
			return cli.ShowAppHelp(c)
		},
	}
	for _, command := range app.Commands {
		command.OnUsageError = flagError
		command.HideHelpCommand = true
		command.Before = before
		addSettingsFlags(command)
	}
	return app
}

// before leaves a command with operands to withOperands, since some of its flags may not be parsed yet.
func before(c *cli.Context) error {
	switch {
	case c.Command.Args:
		return nil
	case isSDCLILine(c) && c.App.Command(c.Args().First()) != nil:
		return usagef("the command goes before its flags, as in: reel %s FLAGS", c.Args().First())
	case c.Args().Present(): // the parser stops at the first bare word, and would silently take all flags after it for arguments
		return usagef("%q belongs to no flag; a prompt goes in quotes after -p", c.Args().First())
	}
	return prepare(c)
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

// exitCodes is in order of precedence, for an error of several kinds.
var exitCodes = []struct {
	err  error
	code int
}{
	{context.Canceled, 130},
	{pipeline.ErrRequest, 2},
	{pipeline.ErrModel, 3},
	{pipeline.ErrOutput, 4},
	{pipeline.ErrOutOfMemory, 5},
	{pipeline.ErrDevice, 6},
	{pipeline.ErrNotFinite, 7},
	{pipeline.ErrSoundLost, 8},
}

func exitCodeFor(err error) int {
	if err == nil {
		return 0
	}
	for _, kind := range exitCodes {
		if errors.Is(err, kind.err) {
			return kind.code
		}
	}
	return 1
}
