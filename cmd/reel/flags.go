package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
)

// optionFlags makes flags of the wanted options, in their sections of the help or in none. It leaves out the options
// that no family takes.
func optionFlags(sections bool, wanted func(options.Option) bool) (flags []cli.Flag) {
	for _, o := range options.All() {
		if !sections {
			o.Section = ""
		}
		if wanted(o) && o.Supported() {
			flags = append(flags, flagOf(o))
		}
	}
	return flags
}

func deviceOptions() []cli.Flag {
	return optionFlags(false, func(o options.Option) bool { return o.Scope == options.Device })
}

// processFlags are those of a command that takes its jobs from elsewhere.
func processFlags() []cli.Flag {
	return optionFlags(false, func(o options.Option) bool { return o.Scope == options.Model || o.Scope == options.Device })
}

func generateFlags() []cli.Flag {
	return slices.Concat(optionFlags(true, func(options.Option) bool { return true }), sdCLIFlags())
}

// flagOf is the flag for an option of the table.
func flagOf(o options.Option) cli.Flag {
	o.Help = helpOf(o)
	return newFlag(o)
}

func newFlag(o options.Option) cli.Flag {
	switch o.Kind {
	case options.Text, options.Ints, options.Numbers:
		return &cli.StringFlag{Name: o.Name, Aliases: o.Aliases, Usage: o.Help, Category: o.Section, DefaultText: o.Default}
	case options.List:
		return &cli.StringSliceFlag{Name: o.Name, Aliases: o.Aliases, Usage: o.Help, Category: o.Section, DefaultText: o.Default, KeepSpace: true}
	case options.Bool:
		return &cli.BoolFlag{Name: o.Name, Aliases: o.Aliases, Usage: o.Help, Category: o.Section}
	default:
		return &cli.GenericFlag{Name: o.Name, Aliases: o.Aliases, Usage: o.Help, Category: o.Section, DefaultText: o.Default, Value: &parsedValue{option: o}}
	}
}

// parsedValue is a flag's value that its option has checked. Unlike the usual integer flag it does not take 010 for octal.
type parsedValue struct {
	option options.Option
	text   string
}

func (p *parsedValue) String() string { return p.text }

func (p *parsedValue) Set(text string) (err error) {
	p.text, err = p.option.Parse(text)
	return err
}

// group makes a command's own flags, which are not in the table, under one heading of the help. In its methods, names
// is the long name and then any short one.
type group string

func (g group) flag(kind options.Kind, names, help, byDefault string) cli.Flag {
	all := strings.Fields(names)
	return newFlag(options.Option{Name: all[0], Aliases: all[1:], Kind: kind, Section: string(g), Help: help, Default: byDefault})
}

func (g group) text(names, help string) cli.Flag   { return g.flag(options.Text, names, help, "") }
func (g group) toggle(names, help string) cli.Flag { return g.flag(options.Bool, names, help, "") }

func (g group) integer(names, help, byDefault string) cli.Flag {
	return g.flag(options.Int, names, help, byDefault)
}
