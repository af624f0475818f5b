package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/pipeline"
)

func inspectCommand() *cli.Command {
	return &cli.Command{
		Name:      "inspect",
		Usage:     "show what a model file or folder holds, or the prompt and settings in an image or video",
		UsageText: "reel inspect FILE [--json]",
		Flags: []cli.Flag{
			group("").toggle("json", "print JSON"),
			group("").text("image", "`file` to inspect, in place of the operand, as in sd-cli"),
			group("").text("metadata-format", "output `format`, as in sd-cli: text (the default) or json"),
		},
		Args:   true,
		Action: withOperands(inspect),
	}
}

func inspect(c *cli.Context, operands []string) error {
	path, err := onePath(c, operands, "image")
	if err != nil {
		return err
	}
	format := strings.ToLower(strings.TrimSpace(c.String("metadata-format")))
	if format != "" && format != "text" && format != "json" {
		return usagef("--metadata-format is %q; use text or json", format)
	}
	info, text, err := contentsOf(path)
	if err != nil {
		return err
	}
	if c.Bool("json") || format == "json" {
		data, err := json.MarshalIndent(info, "", "  ")
		if err != nil {
			return err
		}
		text = string(data)
	}
	_, err = io.WriteString(c.App.Writer, harmless(strings.TrimRight(text, "\n"))+"\n")
	return err
}

// contentsOf tells an image, a video or audio from a model by its content. It tries the model first, because a
// safetensors file starts with a length, which may look like any signature.
func contentsOf(path string) (info any, text string, err error) {
	model, modelErr := pipeline.Inspect(path)
	if modelErr == nil {
		return model, describeModel(model), nil
	}
	file, err := os.Stat(path)
	if err != nil || file.IsDir() {
		return nil, "", modelErr
	}
	settings, err := pipeline.ReadStoredSettings(path)
	switch {
	case errors.Is(err, pipeline.ErrNotMedia):
		return nil, "", modelErr
	case err != nil:
		return nil, "", err
	}
	return settings, describeSettings(settings), nil
}

func describeModel(m *pipeline.ModelInfo) string {
	var b strings.Builder
	say(&b, "format: %s", m.Format)
	for _, role := range m.Roles {
		say(&b, "role:   %s (%s)", role.Part, strings.Join(role.Families, ", "))
	}
	if l := m.LoRA; l != nil {
		rank := strconv.Itoa(l.MinRank)
		if l.MaxRank != l.MinRank {
			rank += " to " + strconv.Itoa(l.MaxRank)
		}
		say(&b, "role:   LoRA of %d layers, rank %s, with %d other tensors", l.Layers, rank, l.Others)
	} else if len(m.Roles) == 0 {
		say(&b, "role:   none that reel knows")
	}
	say(&b, "\n%-8s %8s %14s %14s", "type", "tensors", "parameters", "bytes")
	for _, t := range append(m.Types, pipeline.TypeAmount{Type: "all", Amount: m.Amount}) {
		say(&b, "%-8s %8d %14d %14d", t.Type, t.Tensors, t.Parameters, t.Bytes)
	}
	if m.Problem != "" {
		say(&b, "\n%s", m.Problem)
	}
	return b.String()
}

func describeSettings(s *pipeline.Settings) string {
	if s.Flags == nil {
		return cmp.Or(s.Parameters, "no settings are stored in this file")
	}
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s.Flags)) {
		for _, value := range s.Flags[name] {
			fmt.Fprintf(&b, "%-25s %s\n", name, value)
		}
	}
	for _, source := range s.Sources {
		if source.Name != "" {
			fmt.Fprintf(&b, "%-25s %s %s\n", "hash", source.Name, source.Hash)
		}
	}
	return b.String()
}
