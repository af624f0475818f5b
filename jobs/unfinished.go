package jobs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/pipeline"
)

// Unfinished is a result that was sampled but not saved.
type Unfinished struct {
	Latents *pipeline.Latents
	Path    string // that it was to be saved to; "" if it was to stay in memory
}

// KeepLatents saves each unfinished result as a latents file. It returns the lines to append to the failure's message,
// with the reel decode commands that finish the results, or "" if there are none.
func (r *Run) KeepLatents(failure error) string {
	lead := "The sampling is kept. When that is fixed, run:"
	if errors.Is(failure, context.Canceled) {
		lead = "The sampling is kept. To decode it, run:"
	}
	var advice strings.Builder
	for _, result := range r.Unfinished {
		path, err := result.saveSomewhere()
		if err != nil {
			fmt.Fprintf(&advice, "\nThe latents of %s could not be kept: %v", result.Path, err)
			continue
		}
		fmt.Fprintf(&advice, "\n%s\n  %s", lead, r.DecodeCommand(path, result.Path))
	}
	return advice.String()
}

// saveSomewhere tries the output's folder, and then the temporary folder, which may be on another disk.
func (u Unfinished) saveSomewhere() (string, error) {
	name := "reel-" + strings.ToLower(rand.Text()[:8]) + ".latents"
	path := filepath.Join(filepath.Dir(u.Path), name)
	if u.Path != "" && u.Latents.Save(path) == nil {
		return path, nil
	}
	// Other users can list that folder. Save keeps the permissions of the file that it replaces.
	path = filepath.Join(os.TempDir(), name)
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return "", err
	}
	if err := u.Latents.Save(path); err != nil {
		return "", errors.Join(err, os.Remove(path))
	}
	return path, nil
}

// DecodeCommand is the command line that turns a latents file into the output that the run would have written.
// It leaves out a default output name, which another run may have taken by then.
func (r *Run) DecodeCommand(latents, output string) string {
	words := []string{"reel", "decode"}
	if r.Files.NoParameters {
		words = append(words, "--disable-image-metadata")
	}
	for _, name := range []string{"output-begin-idx", "video-codec", "quality", "bit-depth"} {
		for _, value := range options.Named(name).Values(r.Files) {
			words = append(words, "--"+name, quoteForShell(options.Spell(value)))
		}
	}
	if output != "" && !r.Files.NoReplace {
		words = append(words, "-o", quoteForShell(output))
	}
	if strings.HasPrefix(latents, "-") {
		latents = "./" + latents
	}
	words = append(words, quoteForShell(latents))
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[\w./:@+=-]+$`)

func quoteForShell(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case runtime.GOOS == "windows": // where no file name has a double quote
		return `"` + word + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
