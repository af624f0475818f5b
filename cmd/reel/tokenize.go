package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/pipeline"
)

func tokenizeCommand() *cli.Command {
	return &cli.Command{
		Name:  "tokenize",
		Usage: "print the token ids of a prompt",
		Flags: []cli.Flag{
			group("").text("llm", "text encoder's GGUF `file`, folder or tokenizer.json (default: the demo's)"),
			group("").text("prompt p", "`text` to tokenize"),
		},
		Action: func(c *cli.Context) error {
			if !c.IsSet("prompt") {
				return usagef("give the text with -p")
			}
			ids, err := pipeline.Tokenize(c.String("llm"), c.String("prompt"))
			if err == nil {
				_, err = fmt.Fprintln(c.App.Writer, strings.Trim(fmt.Sprint(ids), "[]"))
			}
			return err
		},
	}
}
