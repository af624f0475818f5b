// Package modelfiles finds, downloads, opens and identifies the files of a model, and its LoRAs and upscalers.
package modelfiles

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
)

// Config names the files of a model.
type Config struct {
	// Paths is empty for the demo model. The one for the whole model comes first, and otherwise the diffusion model's.
	Paths []Path

	Notice   Notice
	Download func(file string, done, total int64) // may be nil; counts the bytes of all files
}

// Path is a file, a folder, a name from the catalogue or a Hugging Face repository, and the part that it is to supply.
type Path struct {
	Part models.Part // Whole for every part that it holds
	Path string
}

// Whole stands for all the parts of a checkpoint, a folder or a catalogue entry.
const Whole models.Part = ""

// pathOf is "" if the list has no path for the part.
func pathOf(part models.Part, list []Path) string {
	for _, named := range list {
		if named.Part == part {
			return named.Path
		}
	}
	return ""
}

// Notice receives what reel decides on the user's behalf. It may be nil.
type Notice func(string)

// Printf formats a notice and sends it.
func (n Notice) Printf(format string, args ...any) {
	if n != nil {
		n(fmt.Sprintf(format, args...))
	}
}

// PartError says that a part is missing. Package pipeline exports a copy of it, and describes the fields.
type PartError struct {
	Part       models.Part
	Path       string
	Holds      []models.Part
	Candidates []string
}

func (e *PartError) Error() string {
	switch {
	case e.Path == "":
		return fmt.Sprintf("the model's %s was not given", e.Part)
	case len(e.Candidates) > 0:
		return fmt.Sprintf("%s has several files that could be the %s:\n  %s\nTheir names do not tell which is meant",
			e.Path, e.Part, strings.Join(e.Candidates, "\n  "))
	case len(e.Holds) == 0:
		return fmt.Sprintf("%s holds no %s that reel knows", e.Path, e.Part)
	}
	return fmt.Sprintf("%s holds the %s, not the %s", e.Path, e.Holds[0], e.Part)
}

// Unwrap gives ErrModel.
func (*PartError) Unwrap() error { return fault.ErrModel }

func modelError(err error) error { return fault.Errorf(fault.ErrModel, "%w", err) }

func filtered[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}
