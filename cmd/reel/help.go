package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/models/schedule"
	"github.com/reel/reel/pipeline"
)

func init() { cli.FlagStringer = flagLine }

// flagLine is a flag's line in the help. The word in backticks stays in the phrase, and in capitals names the value.
func flagLine(flag cli.Flag) string {
	documented := flag.(cli.DocGenerationFlag)
	var names []string
	for _, name := range flag.Names() {
		names = append(names, dashed(name))
	}
	line := strings.Join(names, ", ")
	help := strings.ReplaceAll(documented.GetUsage(), "`", "")
	if !documented.TakesValue() {
		return line + "\t" + help
	}
	_, rest, _ := strings.Cut(documented.GetUsage(), "`")
	value, _, _ := strings.Cut(rest, "`")
	if byDefault := documented.GetDefaultText(); byDefault != "" {
		help += " (default: " + byDefault + ")"
	}
	return line + " " + strings.ToUpper(cmp.Or(value, "value")) + "\t" + help
}

// dashed is a flag's name as it is typed.
func dashed(name string) string {
	if len(name) == 1 {
		return "-" + name
	}
	return "--" + name
}

// choicesOf lists the values of an option that the pipeline knows and the table does not.
func choicesOf(name string) []string {
	switch name {
	case "sampling-method":
		return pipeline.Samplers()
	case "scheduler":
		return append(pipeline.Schedules(), schedule.AYS)
	}
	return nil
}

// helpOf completes an option's phrase with its choices, and with the families that take it unless all do.
func helpOf(o options.Option) string {
	help := o.Help
	if choices := choicesOf(o.Name); choices != nil {
		help += ": " + strings.Join(choices, ", ")
	}
	if o.Kind == options.List {
		help += "; may be repeated"
	}
	if takers := o.Families(); len(takers) < len(families.All()) {
		help += " [only " + strings.Join(takers, ", ") + "]"
	}
	return help
}

// helpCommand replaces the parser's own, which has no suggestion and the wrong exit code for an unknown command.
func helpCommand() *cli.Command {
	return &cli.Command{
		Name:      "help",
		Usage:     "list the commands, or the flags of one",
		UsageText: "reel help [COMMAND]",
		Args:      true,
		Action: withOperands(func(c *cli.Context, operands []string) error {
			root := c.Lineage()[1]
			switch {
			case len(operands) == 0:
				return cli.ShowAppHelp(root)
			case c.App.Command(operands[0]) == nil:
				return unknownCommand(c.App, operands[0])
			}
			return cli.ShowCommandHelp(root, operands[0])
		}),
	}
}

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "print reel's version",
		Action: func(c *cli.Context) error {
			build, _ := debug.ReadBuildInfo() // the module's version has the commit, unless it is a release
			_, err := fmt.Fprintf(c.App.Writer, "reel %s, built with %s for %s/%s\n", build.Main.Version, build.GoVersion, runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
