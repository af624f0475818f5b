package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/internal/suggest"
	"github.com/reel/reel/pipeline"
)

// This file reads the settings file and the REEL_ variables, which give values to the flags that a command line leaves out.

const (
	settingsVersion = 1
	modelsTable     = "models"
)

// tableCommands may each have a table of their own in the file.
var tableCommands = []string{"generate", "batch", "worker", "serve"}

// perRun are the flags, beside prompts and inputs, that belong to one run and so are no settings.
var perRun = strings.Fields("config output from sweep join dry-run overwrite trace profile noise retake regenerate")

// setting is the value of one flag.
type setting struct {
	values []string
	origin string // for messages: the file and the line, or the variable
	source string // the file, or the variable
}

// layer has settings by their flags' long names.
type layer map[string]setting

type settings struct {
	path     string                // of the file, or ""
	known    map[string]cli.Flag   // all flags that can be set, by their normalized names
	commands map[string][]cli.Flag // those of each of tableCommands

	variables, top layer
	byCommand      map[string]layer
	models         map[string]layer // by name

	chosen   string // the name of the model whose table applies, or ""
	applied  layer  // those that have become flags
	encoding layer  // those that apply only to an output whose format has them

	folders, unfound []string // those of --model-dir, and the names of weights that none of them has
}

// settingsOf is empty for a command that reads none.
func settingsOf(c *cli.Context) *settings {
	s, _ := c.App.Metadata["settings"].(*settings)
	return cmp.Or(s, &settings{})
}

func isSetting(flag cli.Flag) bool {
	o := options.Named(flag.Names()[0])
	isInput := o.File.IsMedia() || o.Name == "prompt" || o.Name == "prompt-file"
	return flag.(cli.VisibleFlag).IsVisible() && !isInput && !slices.Contains(perRun, flag.Names()[0])
}

func loadSettings(c *cli.Context) (*settings, error) {
	s := &settings{
		known: map[string]cli.Flag{}, commands: map[string][]cli.Flag{}, variables: layer{}, top: layer{}, byCommand: map[string]layer{},
		models: map[string]layer{}, applied: layer{}, encoding: layer{},
	}
	for _, name := range tableCommands {
		s.byCommand[name] = layer{}
		for _, flag := range c.App.Command(name).Flags {
			if isSetting(flag) && flag.Names()[0] != "help" {
				s.commands[name] = append(s.commands[name], flag)
				s.known[options.Normalize(flag.Names()[0])] = flag
			}
		}
	}
	if err := s.readFile(c); err != nil {
		return nil, err
	}
	return s, s.readVariables()
}

// readFile never looks in the working folder, which may be a stranger's.
func (s *settings) readFile(c *cli.Context) error {
	if c.IsSet("config") && c.String("config") == "" {
		return usagef("--config is empty; give it a value or leave the flag out")
	}
	named := cmp.Or(c.String("config"), os.Getenv("REEL_CONFIG"))
	folder, noFolder := os.UserConfigDir()
	if named == "none" || named == "" && noFolder != nil {
		return nil
	}
	path := cmp.Or(named, filepath.Join(folder, "reel", "config.toml"))
	file, err := os.Open(path)
	if _, noText := os.Stat(path + ".txt"); errors.Is(err, fs.ErrNotExist) && noText == nil { // Notepad adds that, and Explorer hides it
		return usagef("the settings are saved as %s.txt; rename that file to %s", path, filepath.Base(path))
	}
	if named == "" && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return usagef("the settings cannot be read: %w; name a file with --config, or none", err)
	}
	defer func() { _ = file.Close() }() // it was only read
	s.path = path
	entries, err := readEntries(path, file)
	if err != nil {
		return err
	}
	return s.addEntries(entries)
}

func (s *settings) addEntries(entries []entry) error {
	for _, e := range entries {
		origin := fmt.Sprintf("%s, line %d", s.path, e.line)
		if err := s.addEntry(e, setting{values: e.values, origin: origin, source: s.path}); err != nil {
			return usagef("%s: %w", origin, err)
		}
	}
	return nil
}

func (s *settings) addEntry(e entry, value setting) (err error) {
	tables, key := e.path[:len(e.path)-1], e.path[len(e.path)-1]
	if e.isTable {
		tables = e.path
	}
	into, flags, err := s.tableAt(tables)
	switch name := options.Normalize(key); {
	case err != nil || e.isTable:
		return err
	case into == nil:
		return fmt.Errorf("%s must be in a model's own table, as in [%s.NAME]", key, modelsTable)
	case name == "version" && len(tables) == 0:
		if !slices.Equal(e.values, []string{fmt.Sprint(settingsVersion)}) {
			return fmt.Errorf("the version is %s, and this reel reads %d; update reel", strings.Join(e.values, ","), settingsVersion)
		}
		return nil
	}
	at := slices.IndexFunc(flags, func(flag cli.Flag) bool { return options.Normalize(flag.Names()[0]) == options.Normalize(key) })
	if at < 0 {
		return s.errUnknownKey(key, tables, flags)
	}
	name := flags[at].Names()[0]
	if earlier, twice := into[name]; twice {
		return fmt.Errorf("%s is also set in %s; take one out", name, earlier.origin)
	}
	if value.values, err = s.valuesFor(flags[at], e); err != nil {
		return err
	}
	into[name] = value
	return nil
}

// tableAt returns a table's settings and the flags that it may have. Those of [models] itself are nil.
func (s *settings) tableAt(path []string) (layer, []cli.Flag, error) {
	if len(path) == 0 {
		return s.top, slices.Collect(maps.Values(s.known)), nil
	}
	first := strings.ToLower(path[0])
	switch {
	case len(path) == 1 && s.byCommand[first] != nil:
		return s.byCommand[first], s.commands[first], nil
	case first != modelsTable:
		return nil, nil, fmt.Errorf("[%s] is no table of reel's%s; there are [%s.NAME] and [%s]", strings.Join(path, "."),
			suggest.Hint(first, append([]string{modelsTable}, tableCommands...)), modelsTable, strings.Join(tableCommands, "], ["))
	case len(path) == 1:
		return nil, nil, nil
	}
	name := strings.Join(path[1:], ".") // [models.ltx-2.3] is meant as one name
	name = cmp.Or(s.tableNamed(name), name)
	if s.models[name] == nil {
		s.models[name] = layer{}
	}
	isOption := func(flag cli.Flag) bool { return options.Named(flag.Names()[0]).Name != "" }
	return s.models[name], slices.DeleteFunc(slices.Clone(s.commands["generate"]), func(flag cli.Flag) bool { return !isOption(flag) }), nil
}

func (s *settings) errUnknownKey(key string, tables []string, flags []cli.Flag) error {
	name := options.Normalize(key)
	if s.known[name] != nil {
		return fmt.Errorf("%s cannot be set in [%s]; move it above the first table", key, strings.Join(tables, "."))
	}
	if o, isOption := options.Lookup(key); isOption && o.Supported() || slices.Contains(perRun, key) {
		return fmt.Errorf("%s belongs to one run, and is no setting; give it as a flag", key)
	}
	var names []string
	for _, flag := range flags {
		names = append(names, flag.Names()[0])
	}
	slices.Sort(names)
	meant := cmp.Or(options.Meant(key), strings.ReplaceAll(key, "_", "-"))
	return fmt.Errorf("%.60q is no setting%s; the keys are the long flags, without their dashes", key, suggest.Hint(meant, names))
}

// valuesFor checks an entry's values, and makes its paths count from the file's folder.
func (s *settings) valuesFor(flag cli.Flag, e entry) (values []string, err error) {
	name := flag.Names()[0]
	_, repeats := flag.(*cli.StringSliceFlag)
	switch {
	case e.isArray && options.Named(name).IsNumberList():
		e.values = []string{strings.Join(e.values, ",")}
	case e.isArray && !repeats:
		return nil, fmt.Errorf("%s takes one value, and not a list", name)
	}
	for _, text := range e.values {
		if text, err = parseSetting(flag, text); err != nil {
			return nil, err
		}
		if text, err = s.locate(flag, text); err != nil {
			return nil, err
		}
		values = append(values, text)
	}
	return values, nil
}

func parseSetting(flag cli.Flag, text string) (string, error) {
	name := flag.Names()[0]
	o := options.Named(name)
	switch flag.(type) {
	case *cli.BoolFlag:
		o.Kind = options.Bool
	case *cli.IntFlag:
		o.Kind = options.Int
	}
	if text == "" && name != "negative-prompt" {
		return "", fmt.Errorf("%s is empty; give it a value or take it out", name)
	}
	parsed, err := o.Parse(text)
	if err != nil {
		return "", fmt.Errorf("%s is %.60q; %w", name, text, err)
	}
	return parsed, nil
}

// locate leaves a name of weights as it is unless it is a file's, since it may be in a model folder or the catalogue.
func (s *settings) locate(flag cli.Flag, text string) (string, error) {
	o := options.Named(flag.Names()[0])
	usage := strings.ToLower(flag.(cli.DocGenerationFlag).GetUsage())
	if !o.IsFile() && !strings.Contains(usage, "`file`") && !strings.Contains(usage, "`folder`") {
		return text, nil
	}
	name, weight := text, ""
	if o.File == options.LoRAFile {
		name, weight = cutWeight(text)
	}
	path, err := s.pathFrom(name)
	if namesWeights(o) && !strings.HasPrefix(name, "~") && !strings.HasPrefix(name, ".") && weightsAt(path) == "" {
		return text, err
	}
	return path + weight, err
}

// cutWeight splits FILE:WEIGHT before the colon.
func cutWeight(text string) (name, weight string) {
	lora, err := pipeline.ParseLoRA(text)
	if weight, ok := strings.CutPrefix(text, lora.Path); ok && err == nil {
		return lora.Path, weight
	}
	return text, ""
}

func (s *settings) pathFrom(text string) (string, error) {
	if strings.ContainsAny(text, "\b\t\n\f\r\x1b") { // as in "C:\temp\new"
		return "", fmt.Errorf("the path %q has a control character; put a path with backslashes in single quotes", text)
	}
	if text == "~" || strings.HasPrefix(filepath.ToSlash(text), "~/") {
		home, err := os.UserHomeDir()
		return filepath.Join(home, text[1:]), err
	}
	if filepath.IsAbs(text) {
		return text, nil
	}
	return filepath.Abs(filepath.Join(filepath.Dir(s.path), text))
}

func variableOf(name string) string {
	return "REEL_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// readVariables takes an empty variable for one that is not set.
func (s *settings) readVariables() error {
	for _, key := range slices.Sorted(maps.Keys(s.known)) {
		flag := s.known[key]
		name := flag.Names()[0]
		variable := variableOf(name)
		if name == "nats" && os.Getenv(variable) == "" {
			variable = "REEL_NATS_URL"
		}
		if os.Getenv(variable) == "" {
			continue
		}
		text, err := parseSetting(flag, os.Getenv(variable))
		if err != nil {
			return usagef("%s: %w", variable, err)
		}
		values := []string{text}
		if name == "model-dir" {
			values = filepath.SplitList(text)
		}
		s.variables[name] = setting{values: values, origin: variable, source: variable}
	}
	return nil
}

// mistypedVariables describes those that are nearly a setting's. Others are not refused, since scripts have their own.
func (s *settings) mistypedVariables() (notes []string) {
	known := []string{"CONFIG", "CACHE_DIR", "NATS_URL"}
	for _, flag := range s.known {
		known = append(known, strings.TrimPrefix(variableOf(flag.Names()[0]), "REEL_"))
	}
	slices.Sort(known)
	for _, pair := range os.Environ() {
		variable, _, _ := strings.Cut(pair, "=")
		name, ours := strings.CutPrefix(variable, "REEL_")
		if !ours || slices.Contains(known, name) {
			continue
		}
		if meant := suggest.Closest(name, known); meant != "" {
			notes = append(notes, fmt.Sprintf("%s has no effect (did you mean REEL_%s?)", variable, meant))
		}
	}
	return notes
}
