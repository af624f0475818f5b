package main

import (
	"flag"
	"io"
	"slices"

	"github.com/urfave/cli/v2"
)

// withOperands wraps the action of a command with Args. The parser stops at the first bare word, so this collects the
// bare words and parses the flags that follow them.
func withOperands(action func(c *cli.Context, operands []string) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		late := flag.NewFlagSet("", flag.ContinueOnError)
		late.SetOutput(io.Discard)
		for _, f := range c.Command.Flags {
			define := late.Func
			if _, isToggle := f.(*cli.BoolFlag); isToggle {
				define = late.BoolFunc
			}
			for _, name := range f.Names() {
				define(name, "", func(value string) error { return c.Set(f.Names()[0], value) })
			}
		}
		var operands []string
		for rest := c.Args().Slice(); len(rest) > 0; rest = late.Args() {
			operands = append(operands, rest[0])
			if err := late.Parse(rest[1:]); err != nil {
				return flagError(c, err, true)
			}
		}
		if c.Bool("help") {
			return cli.ShowCommandHelp(c.Lineage()[1], c.Command.Name)
		}
		if err := prepare(c); err != nil {
			return err
		}
		return action(c, operands)
	}
}

// onePath is the path that is given as an operand or with one of the flags.
func onePath(c *cli.Context, operands []string, flags ...string) (string, error) {
	for _, name := range flags {
		operands = append(operands, c.String(name))
	}
	operands = slices.DeleteFunc(operands, func(path string) bool { return path == "" })
	if len(operands) != 1 {
		return "", usagef("%s takes one path, and was given %d; as in:\n%s", c.Command.Name, len(operands), c.Command.UsageText)
	}
	return operands[0], nil
}
