package main

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// This file decides which settings a command gets. Flags win over the file of --from, that over variables, those over a
// model's table, that over the command's table, and that over the top of the file.

// prepare completes a command's flags from the settings, once all of them are parsed.
func prepare(c *cli.Context) error {
	if !hasFlag(c, "config") {
		return nil
	}
	s, err := loadSettings(c)
	if err != nil {
		return err
	}
	c.App.Metadata = map[string]any{"settings": s}
	if err := cmp.Or(s.apply(c), logOf(c).configure(c)); err != nil {
		return err
	}
	for _, text := range s.mistypedVariables() {
		note(c, "%s", text)
	}
	s.show(c)
	return nil
}

// addSettingsFlags makes a command read the settings, unless it only prints something that they cannot change.
func addSettingsFlags(command *cli.Command) {
	if slices.Contains(strings.Fields("inspect devices tokenize completion help version"), command.Name) {
		return
	}
	command.Flags = append(command.Flags, consoleFlags()...)
	if commandHas(command, "diffusion-model") && command.Name != "convert" && !commandHas(command, "model-dir") {
		command.Flags = append(command.Flags, modelDirFlag())
	}
}

func hasFlag(c *cli.Context, name string) bool { return commandHas(c.Command, name) }

func commandHas(command *cli.Command, name string) bool {
	return slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool { return flag.Names()[0] == name })
}

func isModelFile(o options.Option) bool {
	return o.Scope == options.Model && o.File == options.ModelFile
}

// namesModel reports whether options choose the model, so that no part of another one may join them.
func namesModel(has func(string) bool) bool { return has("model") || has("diffusion-model") }

func (l layer) has(name string) bool { _, ok := l[name]; return ok }

// fillFrom adds the settings of a lower layer that this one leaves open.
func (l layer) fillFrom(lower layer) {
	upper := maps.Clone(l)
	for name, value := range lower {
		o := options.Named(name)
		if !upper.has(name) && !slices.ContainsFunc(o.ReplacedBy, upper.has) && (!isModelFile(o) || !namesModel(upper.has)) {
			l[name] = value
		}
	}
}

// merge has the flags that were given, without an origin, and then all that the layers add.
func (s *settings) merge(c *cli.Context) layer {
	given, set := layer{}, c.LocalFlagNames() // IsSet would search all flags for each
	for _, flag := range c.Command.Flags {
		if name := flag.Names()[0]; slices.Contains(set, name) {
			given[name] = setting{values: []string{c.String(name)}}
		}
	}
	if c.String("mode") == "img_gen" {
		given["video-frames"] = setting{values: []string{"1"}}
	}
	stack := func(model layer) layer {
		all := maps.Clone(given)
		all.fillFrom(s.variables)
		if model != nil { // its files replace its name, and yield only to those that are named beside or above that
			delete(all, "model")
			for name, value := range model {
				if isModelFile(options.Named(name)) && !all.has(name) {
					all[name] = value
				}
			}
			all.fillFrom(model)
		}
		all.fillFrom(s.byCommand[c.Command.Name])
		all.fillFrom(s.top)
		return all
	}
	all := stack(nil)
	if !all.has("model") {
		return all
	}
	chosen := all["model"]
	s.chosen = s.tableNamed(chosen.values[0])
	model := maps.Clone(s.models[s.chosen])
	if model == nil {
		return all
	}
	if !namesModel(model.has) { // the table only has defaults for a model of that name
		model["model"] = chosen
	}
	for name, value := range all {
		if name != "model" && isModelFile(options.Named(name)) {
			model[name] = value
		}
	}
	return stack(model)
}

// tableNamed finds a model's table in any letter case, as the catalogue and the server find names. It is "" if there is none.
func (s *settings) tableNamed(name string) string {
	for table := range s.models {
		if strings.EqualFold(table, name) {
			return table
		}
	}
	return ""
}

func (s *settings) apply(c *cli.Context) error {
	all := s.merge(c)
	restores := c.IsSet("from") || c.Command.Name == "decode" // stored settings leave out what was off, which must stay off
	keepsModel := restores && !namesModel(c.IsSet)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		o, value := options.Named(name), all[name]
		switch {
		case value.origin == "" || !hasFlag(c, name) || !s.suits(c, o, all):
		case restores && o.Name != "" && o.Scope == options.Result && o.File != options.Folder:
		case o.Scope == options.Model && (keepsModel || restores && !isModelFile(o)):
		case slices.Contains(jobs.EncodingOptions, name) && c.Command.Name != "batch":
			s.encoding[name] = value
		default:
			s.applied[name] = value
		}
	}
	if !keepsModel && hasFlag(c, "model-dir") {
		if !all.has("model") && c.IsSet("model") {
			s.applied["model"] = setting{}
		}
		if err := s.findInFolders(c); err != nil {
			return err
		}
	}
	for name, value := range s.applied {
		text := strings.Join(value.values, "")
		if _, isList := c.Generic(name).(*cli.StringSlice); isList {
			text = cli.NewStringSlice(value.values...).Serialize() // which replaces the flag's values
		}
		if err := c.Set(name, text); err != nil {
			return usagef("%s: %s is %.60q: %w", value.origin, name, text, err)
		}
	}
	return nil
}

// suits is false for a setting that only tunes something that is off. A batch's row or a request may still turn that on.
func (s *settings) suits(c *cli.Context, o options.Option, all layer) bool {
	switch {
	case o.Name == "":
		return true
	case c.Command.Name == "convert": // its flags only share their names with options
		return false
	case c.Command.Name == "generate" && (o.Name == "video-frames" || o.Name == "duration" || o.Name == "auto-duration"):
		output, err := media.ParseOutput(c.String("output"))
		return err != nil || output.Kind != media.KindImage
	case o.PerJob() && (c.Command.Name == "batch" || c.Command.Name == "serve"):
		return true
	}
	job := jobs.Job{}
	for name, value := range all {
		job[name] = value.values
	}
	return job.Uses(o.Name)
}

// show names the settings that apply, so that a refusal of one is no surprise. Their values may be secrets.
func (s *settings) show(c *cli.Context) {
	used := maps.Clone(s.applied)
	if output := c.String("output"); output != "" {
		maps.Copy(used, s.encode(&pipeline.Files{Path: output}))
	} else { // the format is not known yet
		maps.Copy(used, s.encoding)
	}
	var variables, keys []string
	for _, name := range slices.Sorted(maps.Keys(used)) {
		switch source := used[name].source; source {
		case "":
		case s.path:
			keys = append(keys, name)
		default:
			variables = append(variables, source)
		}
	}
	if keys != nil {
		variables = append(variables, strings.Join(keys, ", ")+" from "+s.path)
	}
	if variables != nil {
		say(c.App.ErrWriter, "settings: %s", strings.Join(variables, "; "))
	}
}

// hides reports whether a flag's value only named a table of the settings, which has taken its place.
func (s *settings) hides(name string) bool {
	return name == "model" && s.applied.has(name) && s.applied[name].values == nil
}

// optional names the settings among a batch's defaults.
func (s *settings) optional() (names []string) {
	for name, value := range s.applied {
		if value.source != "" {
			names = append(names, name)
		}
	}
	return names
}

// encode gives files the codec, the quality and the bit depth of the settings, as far as their format has those.
// It returns the settings that it took.
func (s *settings) encode(files *pipeline.Files) layer {
	taken := layer{}
	for _, name := range jobs.EncodingOptions {
		if !s.encoding.has(name) {
			continue
		}
		o, tried := options.Named(name), *files
		value, _ := o.Decode(s.encoding[name].values[0]) // it has been parsed
		o.Assign(&tried, value)
		if _, err := jobs.ParseFiles(tried); err == nil {
			*files = tried
			taken[name] = s.encoding[name]
		}
	}
	return taken
}
