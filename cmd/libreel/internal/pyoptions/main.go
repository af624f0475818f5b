// Pyoptions writes the Python package's typed keywords from the table of options. Building the wheel runs it, so what it
// writes is not tracked and is never out of date.
package main

//go:generate go run . ../../../../python/reel/_options.py

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/reel/reel/internal/options"
)

const header = `"""The options as keywords. make generate writes this file from internal/options; do not edit it."""

from collections.abc import Sequence
from typing import TypedDict

from ._types import Image, Keyframe, LoRA, Path, Span
`

var (
	kindTypes = map[options.Kind]string{
		options.Int: "int", options.Number: "float", options.Size: "float | str", options.Bool: "bool",
		options.Ints: "Sequence[int]", options.Numbers: "Sequence[float]", options.Span: "Span",
	}
	fileTypes = map[options.FileKind]string{options.ImageFile: "Image", options.KeyframeFile: "Keyframe", options.LoRAFile: "LoRA"}
)

// classes are the TypedDicts. The model, the prompt and the output's path are parameters of their own.
var classes = []struct {
	name, bases string
	has         func(options.Option) bool
}{
	{"PipelineOptions", "TypedDict", func(o options.Option) bool { return o.Scope == options.Model || o.Scope == options.Device }},
	{"GenerateOptions", "TypedDict", func(o options.Option) bool { return o.Scope == options.Result }},
	{"SaveOptions", "TypedDict", func(o options.Option) bool { return o.Scope == options.Output && o.Name != "batch-count" }},
	{"FileOptions", "GenerateOptions, SaveOptions", func(o options.Option) bool { return o.Name == "batch-count" }},
}

var reserved = strings.Fields("and as async await break class continue def del for from global if import in is lambda not or pass try with yield")

func keyword(name string) string {
	if slices.Contains(reserved, name) {
		return name + "_"
	}
	return strings.ReplaceAll(name, "-", "_")
}

func typeOf(o options.Option) string {
	one := cmp.Or(kindTypes[o.Kind], "str")
	if o.IsFile() {
		one = cmp.Or(fileTypes[o.File], "Path")
	}
	if o.Kind == options.List {
		return fmt.Sprintf("%s | Sequence[%[1]s]", one)
	}
	return one
}

func helpOf(o options.Option) string {
	help := strings.ReplaceAll(o.Help, "`", "")
	if o.Default != "" {
		help += " (default: " + o.Default + ")"
	}
	return help
}

// module quotes texts as Go does, which Python reads alike.
func module() string {
	all := slices.DeleteFunc(slices.Clone(options.All()), func(o options.Option) bool { return !o.Supported() })
	lines := []string{header}
	for _, class := range classes {
		var help, fields []string
		for _, o := range all {
			if class.has(o) && o.Name != "model" && o.Name != "prompt" && o.Name != "output" {
				help = append(help, keyword(o.Name)+": "+helpOf(o))
				fields = append(fields, fmt.Sprintf("    %s: %s | None\n    %q", keyword(o.Name), typeOf(o), helpOf(o)))
			}
		}
		lines = append(lines, fmt.Sprintf("\nclass %s(%s, total=False):\n    %q\n", class.name, class.bases, strings.Join(help, "\n")))
		lines = append(append(lines, fields...), "")
	}

	var names, images, tuples, knownAs []string
	for _, o := range all {
		name := fmt.Sprintf("%q", keyword(o.Name))
		names = append(names, fmt.Sprintf("%q: %s", o.Name, name))
		if o.File == options.ImageFile || o.File == options.KeyframeFile {
			images = append(images, name)
		}
		if o.File == options.LoRAFile || o.File == options.KeyframeFile || o.Kind == options.Span {
			tuples = append(tuples, name)
		}
		for _, other := range slices.Concat(o.KnownAs, o.Aliases) {
			knownAs = append(knownAs, fmt.Sprintf("%q: %s", other, name))
		}
	}
	constant := func(name, comment string, items []string) {
		lines = append(lines, fmt.Sprintf("# %s\n%s = {%s}", comment, name, strings.Join(items, ", ")))
	}
	constant("KEYWORDS", "By flag.", names)
	constant("IMAGES", "These take images in memory.", images)
	constant("TUPLES", "These take a tuple for what the command joins with colons.", tuples)
	constant("KNOWN_AS", "By other programs' names.", knownAs)
	return strings.Join(lines, "\n") + "\n"
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: pyoptions FILE")
	}
	if err := os.WriteFile(os.Args[1], []byte(module()), 0o666); err != nil {
		log.Fatal(err)
	}
}
