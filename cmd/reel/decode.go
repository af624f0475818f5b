package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func decodeCommand() *cli.Command {
	return &cli.Command{
		Name:      "decode",
		Usage:     "finish a job whose latents were kept because decoding or saving failed",
		UsageText: "reel decode reel-abcd2345.latents -o fox.mp4   (with the job's model, unless flags name another)",
		Flags:     append(processFlags(), optionFlags(false, isDecodeOutput)...),
		Args:      true,
		Action:    withOperands(decode),
	}
}

func isDecodeOutput(f options.Option) bool {
	return f.Scope == options.Output && f.Name != "batch-count"
}

func decode(c *cli.Context, operands []string) (err error) {
	path, err := onePath(c, operands)
	if err != nil {
		return err
	}
	latents, err := pipeline.ReadLatents(path)
	if err != nil {
		return err
	}
	settings := latents.Settings()
	job, err := jobFrom(c).OverModelSettings(path, settings)
	if err != nil {
		return err
	}
	files := job.Files(c.String("output"))
	if !c.IsSet("output") {
		defer reserveDefaultName(&files, jobs.Job(settings.Flags).Int("video-frames") == 1)()
	}
	if err := pipeline.CheckOutput(c.Context, files.Path); err != nil {
		return err
	}
	p, err := pipeline.Open(c.Context, configOf(c, job))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	display := newProgress(c.App.ErrWriter)
	request := pipeline.Request{Progress: display.show}
	for _, source := range settings.Sources { // the job's inputs are still its inputs
		request.OtherInputs = append(request.OtherInputs, source.Path)
	}
	err = p.DecodeFiles(c.Context, request, latents, files)
	if display.clear(); err == nil {
		say(c.App.ErrWriter, "wrote %s; %s is no longer needed", files.Path, path)
	}
	return err
}

// keptError is a job's failure with the commands that finish it.
type keptError struct {
	error
	advice string
}

func (e keptError) Unwrap() error { return e.error }

// keepLatents saves what a failed or interrupted job had sampled, and adds the commands that finish it to the error.
func keepLatents(err error, files pipeline.Files) error {
	unfinished, ok := errors.AsType[*pipeline.UnfinishedError](err)
	if !ok {
		return err
	}
	lead := "The sampling is kept. When that is mended, run:"
	if errors.Is(err, context.Canceled) {
		lead = "The sampling is kept. To decode it, run:"
	}
	var advice strings.Builder
	for i, latents := range unfinished.Latents {
		output := unfinished.Paths[i]
		path, failure := saveSomewhere(latents, output)
		if failure != nil {
			fmt.Fprintf(&advice, "\nThe latents of %s could not be kept: %v", output, failure)
			continue
		}
		fmt.Fprintf(&advice, "\n%s\n  %s", lead, decodeCommandLine(path, output, files))
	}
	return keptError{err, advice.String()}
}

// decodeCommandLine writes a result as the job would have. A default name is left out: by then it may be another run's.
func decodeCommandLine(latents, output string, files pipeline.Files) string {
	words := []string{"reel", "decode"}
	if files.NoParameters {
		words = append(words, "--disable-image-metadata")
	}
	if files.First != 0 {
		words = append(words, "--output-begin-idx", strconv.Itoa(files.First))
	}
	if !files.NoReplace {
		words = append(words, "-o", forShell(output))
	}
	if strings.HasPrefix(latents, "-") {
		latents = "./" + latents
	}
	return strings.Join(append(words, forShell(latents)), " ")
}

// saveSomewhere tries beside the output, and then where temporary files go, which may be another disk.
func saveSomewhere(latents *pipeline.Latents, output string) (string, error) {
	name := "reel-" + strings.ToLower(rand.Text()[:8]) + ".latents"
	path := filepath.Join(filepath.Dir(output), name)
	if latents.Save(path) == nil {
		return path, nil
	}
	// That folder is shared with other users. Saving keeps the permissions of the file that it replaces.
	path = filepath.Join(os.TempDir(), name)
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return "", err
	}
	if err := latents.Save(path); err != nil {
		return "", errors.Join(err, os.Remove(path))
	}
	return path, nil
}

var plainWord = regexp.MustCompile(`^[\w./:@+=-]+$`)

func forShell(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case runtime.GOOS == "windows": // where no name has a double quote
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
