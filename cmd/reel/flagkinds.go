package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
)

func flagOf(f options.Option) cli.Flag {
	switch f.Kind {
	case options.Text, options.Ints, options.Numbers:
		return &cli.StringFlag{Name: f.Name, Aliases: f.Aliases, Usage: f.Help, Category: f.Section, DefaultText: f.Default}
	case options.List:
		return &cli.StringSliceFlag{Name: f.Name, Aliases: f.Aliases, Usage: f.Help, Category: f.Section, KeepSpace: true}
	case options.Bool:
		return &cli.BoolFlag{Name: f.Name, Aliases: f.Aliases, Usage: f.Help, Category: f.Section, DisableDefaultText: true}
	}
	return &cli.GenericFlag{Name: f.Name, Aliases: f.Aliases, Usage: f.Help, Category: f.Section, DefaultText: f.Default, Value: &parsed{field: f}}
}

// parsed is a flag that a field reads. Unlike the usual integer flag it does not take 010 for octal.
type parsed struct {
	field options.Option
	text  string
}

func (p *parsed) String() string { return p.text }

func (p *parsed) Set(text string) (err error) {
	p.text, err = p.field.Parse(text)
	return err
}

// group makes the flags that are no fields, in a section of the help. A name may be followed by its short form.
type group string

func splitNames(names string) (string, []string) {
	all := strings.Fields(names)
	return all[0], all[1:]
}

func (g group) flag(kind options.Kind, names, usage, byDefault string) cli.Flag {
	name, aliases := splitNames(names)
	return flagOf(options.Option{Name: name, Aliases: aliases, Kind: kind, Section: string(g), Help: usage, Default: byDefault})
}

func (g group) text(names, usage string) cli.Flag   { return g.flag(options.Text, names, usage, "") }
func (g group) toggle(names, usage string) cli.Flag { return g.flag(options.Bool, names, usage, "") }

func (g group) integer(names, usage, byDefault string) cli.Flag {
	return g.flag(options.Int, names, usage, byDefault)
}
