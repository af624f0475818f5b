package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
)

// fieldFlags makes flags of the fields that are wanted, in their sections of the help or in none.
func optionFlags(sections bool, wanted func(options.Option) bool) (flags []cli.Flag) {
	for _, f := range options.All() {
		if !sections {
			f.Section = ""
		}
		if wanted(f) && f.Supported() {
			flags = append(flags, flagOf(f))
		}
	}
	return flags
}

func deviceOptions() []cli.Flag {
	return optionFlags(false, func(f options.Option) bool { return f.Scope == options.Device })
}

func precisionFlag() cli.Flag {
	return optionFlags(false, func(f options.Option) bool { return f.Name == "precision" })[0]
}

// processFlags are those of a command that takes its jobs from elsewhere.
func processFlags() []cli.Flag {
	return optionFlags(false, func(f options.Option) bool { return f.Scope == options.Model || f.Scope == options.Device })
}

func generateFlags() []cli.Flag {
	return slices.Concat(optionFlags(true, func(options.Option) bool { return true }), sdCLIFlags())
}
