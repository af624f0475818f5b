package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/internal/suggest"
	"github.com/reel/reel/jobs"
)

// This file refuses mistyped commands and flags, and suggests what was meant.

func usagef(format string, args ...any) error { return jobs.Refusef(format, args...) }

// flagError is for what checkFlagNames leaves to the parser, such as a wrong or missing value.
func flagError(c *cli.Context, err error, _ bool) error {
	return usagef("%s; see %s --help", longFlag.ReplaceAllString(err.Error(), "$1--$2"), c.Command.HelpName)
}

// longFlag finds a name in the parser's messages, which give every flag one dash.
var longFlag = regexp.MustCompile(`(" for flag |" for |needs an argument: )-(\w[\w-]+)`)

func unknownCommand(app *cli.App, name string) error {
	var names []string
	for _, command := range app.Commands {
		names = append(names, command.Name)
	}
	return usagef("%q is not a command%s; see reel help", name, suggest.Hint(name, names))
}

// checkFlagNames refuses the first flag that a command does not have. It runs before the parser, whose error has the
// flag's name only in its text.
func checkFlagNames(command *cli.Command, args []string) error {
	takesValue := map[string]bool{"help": false, "h": false}
	for _, flag := range command.Flags {
		for _, name := range flag.Names() {
			takesValue[name] = flag.(cli.DocGenerationFlag).TakesValue()
		}
	}
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if args[i] == "-" || !strings.HasPrefix(args[i], "-") {
			if !command.Args {
				return nil // the stray word is the first mistake
			}
			continue
		}
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		wantsValue, known := takesValue[name]
		if !known {
			return unknownFlag(command, name)
		}
		if wantsValue && !hasValue {
			i++
		}
	}
	return nil
}

func unknownFlag(command *cli.Command, name string) error {
	var known []string
	for _, flag := range command.VisibleFlags() {
		known = append(known, flag.Names()[0])
	}
	meant := options.Meant(name)
	if !slices.Contains(known, meant) {
		meant = suggest.Closest(name, known)
	}
	// A name that begins like one of sd-cli's may still be a slip for a flag of that group that reel has.
	lacking := explainLacking(name)
	_, isOption := optionWithFlag(name)
	if lacking != nil && !isOwnFlag(name) && (isOption || explainLacking(meant) == nil) {
		return lacking
	}
	hint := ""
	if meant != "" {
		hint = " (did you mean " + dashed(meant) + "?)"
	}
	return usagef("%s is not a flag of this command%s; see reel %s --help", dashed(name), hint, command.Name)
}
