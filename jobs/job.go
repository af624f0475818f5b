// Package jobs turns options into a pipeline's request, and runs it. It is the one runner behind the command, the
// server and the C library.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package jobs

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/pipeline"
)

// Job has the values of the options that were given, by their long names. Only an options.List has several.
// Fill it with Set.
type Job map[string][]string

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == pipeline.ErrRequest }

// Refusef is a pipeline.ErrRequest with just this text.
func Refusef(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Set checks a value and gives it to the option that options.Lookup finds, or adds it if that is a List.
func (j Job) Set(name, value string) error {
	o, known := options.Lookup(name)
	if !known {
		return Refusef("%.60q is no option%s; the options are named as the long flags in reel generate --help", name, options.Hint(name))
	}
	if !o.Supported() {
		return Refusef("%s cannot be used: %s", o.Name, o.Lacking())
	}
	parsed, err := o.Parse(value)
	if err != nil {
		return Refusef("%s is %.60q; %w", o.Name, value, err)
	}
	if o.Kind != options.List {
		delete(j, o.Name)
	}
	j[o.Name] = append(slices.Clip(j[o.Name]), parsed)
	return nil
}

// Has reports whether an option was given.
func (j Job) Has(name string) bool { return len(j[name]) > 0 }

// Text is an option's value, or "".
func (j Job) Text(name string) string {
	if !j.Has(name) {
		return ""
	}
	return j[name][0]
}

// Int is an option's value, or 0.
func (j Job) Int(name string) int {
	n, _ := strconv.Atoi(j.Text(name))
	return n
}

// Number is an option's value, or 0.
func (j Job) Number(name string) float64 {
	x, _ := strconv.ParseFloat(j.Text(name), 64)
	return x
}

// Bool is an option's value, or false.
func (j Job) Bool(name string) bool { return j.Text(name) == "true" }

// overrides reports whether the job leaves no room for a default of that option.
func (j Job) overrides(name string) bool {
	return j.Has(name) || slices.ContainsFunc(options.Named(name).ReplacedBy, j.Has)
}

// Over is a new job that takes from the defaults what this one leaves open.
func (j Job) Over(defaults Job) Job {
	all := Job{}
	for name, values := range defaults {
		if !j.overrides(name) {
			all[name] = values
		}
	}
	maps.Copy(all, j)
	return all
}

// WithStored is the job over the settings in the file that its option "from" names, if it names one.
func (j Job) WithStored() (Job, error) {
	path := j.Text("from")
	if path == "" {
		return j, nil
	}
	settings, err := pipeline.ReadSettings(path)
	if err != nil {
		return nil, err
	}
	return j.OverSettings(path, settings)
}

// OverSettings is the job over the settings that were read from a path.
func (j Job) OverSettings(path string, settings *pipeline.Settings) (Job, error) {
	return j.overSettings(path, settings, options.Result, options.Model)
}

// OverModelSettings is OverSettings for decoding, which needs the model and none of the inputs.
func (j Job) OverModelSettings(path string, settings *pipeline.Settings) (Job, error) {
	return j.overSettings(path, settings, options.Model)
}

func (j Job) overSettings(path string, settings *pipeline.Settings, scopes ...options.Scope) (Job, error) {
	if settings.Flags == nil {
		return nil, Refusef("%s has no settings that reel wrote; reel inspect shows what it has", path)
	}
	if custom := settings.Flags[options.Custom]; custom != nil && slices.Contains(scopes, options.Result) {
		return nil, Refusef("%s was made by a program with its own %.60s, so its settings would give another result; reel inspect shows them",
			path, strings.Join(custom, " and "))
	}
	stored := Job{}
	for _, name := range slices.Sorted(maps.Keys(settings.Flags)) {
		if name == options.Custom {
			continue
		}
		o, known := options.Lookup(name)
		if !known || o.Name != name || !o.IsStorable() {
			return nil, Refusef("%s has the setting %q, which this reel does not take from a file; a later release may", path, name)
		}
		if j.overrides(name) || !slices.Contains(scopes, o.Scope) {
			continue
		}
		for _, value := range settings.Flags[name] {
			if cameFromMemory(o, value) {
				return nil, Refusef("%s was made from something that was no file; give it with --%s", path, name)
			}
			if err := stored.Set(name, value); err != nil {
				return nil, Refusef("%s: its setting %s cannot be read: %w", path, name, err)
			}
		}
	}
	if err := j.checkSources(path, settings.Sources, stored); err != nil {
		return nil, err
	}
	return j.Over(stored), nil
}

// cameFromMemory reports whether a stored value stands for an input that a program passed without a file.
func cameFromMemory(o options.Option, value string) bool {
	if o.File == options.KeyframeFile && strings.HasPrefix(value, ":") {
		return true
	}
	return value == "" && !isPrompt(o)
}

// isPrompt reports whether the option is one of the two for which an empty text is a value.
func isPrompt(o options.Option) bool { return o.Name == "prompt" || o.Name == "negative-prompt" }

// checkSources lists the files that the stored job needs and that this machine does not have.
func (j Job) checkSources(path string, sources []pipeline.Source, stored Job) error {
	var missing []error
	for _, source := range sources {
		inGivenFolder := source.Flag == "prompt" && j.Has("lora-model-dir")
		if source.Err != nil && stored.Has(source.Flag) && !inGivenFolder {
			missing = append(missing, fmt.Errorf("%s was made from %w; %s", path, source.Err, howToGive(source, stored)))
		}
	}
	return errors.Join(missing...)
}

// howToGive names the flag for a source that was not found.
func howToGive(source pipeline.Source, stored Job) string {
	switch {
	case source.Flag == "prompt":
		return "give its folder with --lora-model-dir"
	case options.Named(source.Flag).Kind == options.List:
		return fmt.Sprintf("give all with --%s, which had: %s", source.Flag, strings.Join(stored[source.Flag], " "))
	}
	return "give it with --" + source.Flag
}
