package jobs

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/pipeline"
)

// Job has the values of the fields that were given, by their long names. Only a List has several. Fill it with Set.
type Job map[string][]string

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == pipeline.ErrRequest }

// Refusef is a pipeline.ErrRequest with just this text.
func Refusef(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Set checks a value and gives it to the field that Lookup finds, or adds it if that is a List.
func (j Job) Set(name, value string) error {
	f, ok := Lookup(name)
	if !ok {
		return Refusef("%.60q is no field; the fields are named as the long flags in reel generate --help", name)
	}
	parsed, err := f.Parse(value)
	if err != nil {
		return Refusef("%s is %.60q; %w", f.Name, value, err)
	}
	if f.Kind != List {
		delete(j, f.Name)
	}
	j[f.Name] = append(slices.Clip(j[f.Name]), parsed)
	return nil
}

// Has tells whether a field was given.
func (j Job) Has(name string) bool { return len(j[name]) > 0 }

// Text is a field's value, or "".
func (j Job) Text(name string) string {
	if !j.Has(name) {
		return ""
	}
	return j[name][0]
}

// Whole is a field's value, or 0.
func (j Job) Whole(name string) int {
	n, _ := strconv.Atoi(j.Text(name))
	return n
}

// Number is a field's value, or 0.
func (j Job) Number(name string) float64 {
	x, _ := strconv.ParseFloat(j.Text(name), 64)
	return x
}

// On is a toggle's value.
func (j Job) On(name string) bool { return j.Text(name) == "true" }

func (j Job) bytes(name string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSuffix(j.Text(name), "B"), 10, 64)
	return n
}

// replacedBy has, for a field, the others that make it void if they are given over it.
var replacedBy = map[string]string{
	"prompt": "prompt-file", "negative-prompt": "negative-prompt-file", "prompt-file": "prompt", "negative-prompt-file": "negative-prompt",
	"sigmas": "steps scheduler flow-shift", "hires-sigmas": "hires-steps hires-denoising-strength", "noise": "seed",
	"audio-stg-scale": "stg-scale", "audio-modality-scale": "modality-scale", "audio-guidance-rescale": "guidance-rescale",
}

// overrides tells whether the job leaves no room for a default of that field.
func (j Job) overrides(name string) bool {
	others := strings.Fields(replacedBy[name])
	if slices.Contains(slices.Collect(maps.Values(PartFields)), name) && !strings.HasPrefix(name, "hires") {
		others = append(others, "model")
	}
	return slices.ContainsFunc(append(others, name), j.Has)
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

// WithStored is the job over the settings in the file that its field "from" names, if it names one.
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
	return j.overSettings(path, settings, Result, Model)
}

// OverModelSettings is OverSettings for decoding, which needs the model and none of the inputs.
func (j Job) OverModelSettings(path string, settings *pipeline.Settings) (Job, error) {
	return j.overSettings(path, settings, Model)
}

func (j Job) overSettings(path string, settings *pipeline.Settings, scopes ...Scope) (Job, error) {
	if settings.Flags == nil {
		return nil, Refusef("%s has no settings that reel wrote; reel inspect shows what it has", path)
	}
	stored := Job{}
	for _, name := range slices.Sorted(maps.Keys(settings.Flags)) {
		// A stranger's file does not choose what is written, or which text is read.
		f, _ := Lookup(name)
		if f.Name != name || name == "" || f.Scope != Result && f.Scope != Model || strings.HasSuffix(name, "-file") {
			return nil, Refusef("%s has the setting %q, which this reel does not take from a file; a later release may", path, name)
		}
		if j.overrides(name) || !slices.Contains(scopes, f.Scope) {
			continue
		}
		for _, value := range settings.Flags[name] {
			fromMemory := value == "" || (name == "keyframe" && strings.HasPrefix(value, ":"))
			if fromMemory && !strings.HasSuffix(name, "prompt") {
				return nil, Refusef("%s was made from something that was no file; give it with --%s", path, name)
			}
			if err := stored.Set(name, value); err != nil {
				return nil, Refusef("%s: its setting %s cannot be read: %w", path, name, err)
			}
		}
	}
	var missing []error
	for _, source := range settings.Sources {
		if source.Err == nil || !stored.Has(source.Flag) || (source.Flag == "prompt" && j.Has("lora-model-dir")) {
			continue
		}
		missing = append(missing, fmt.Errorf("%s was made from %w; %s", path, source.Err, howToGive(source, stored)))
	}
	if missing != nil {
		return nil, errors.Join(missing...)
	}
	return j.Over(stored), nil
}

// howToGive names the flag for a source that was not found.
func howToGive(source pipeline.Source, stored Job) string {
	if source.Flag == "prompt" {
		return "give its folder with --lora-model-dir"
	}
	if f, _ := Lookup(source.Flag); f.Kind == List {
		return fmt.Sprintf("give all with --%s, which had: %s", f.Name, strings.Join(stored[f.Name], " "))
	}
	return "give it with --" + source.Flag
}
