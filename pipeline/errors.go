package pipeline

import (
	"context"
	"errors"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
)

// The kinds of error, for errors.Is.
var (
	ErrRequest     = fault.ErrRequest
	ErrModel       = fault.ErrModel // missing, cut off, of another kind, mismatched, or not downloaded
	ErrOutput      = fault.ErrOutput
	ErrDevice      = fault.ErrDevice
	ErrOutOfMemory = compiler.ErrOutOfMemory
	ErrNotFinite   = fault.ErrNotFinite                // a NaN or an infinity
	ErrSoundLost   = errors.New("sound is not finite") // and the frames were returned or saved without it
	ErrClosed      = errors.New("pipeline is closed")  // or is not from Open
)

// ended is why no work can be done under a context, if there is a reason.
func ended(ctx context.Context) error {
	if ctx == nil {
		return fault.Errorf(ErrRequest, "the context is nil; use context.Background()")
	}
	return ctx.Err()
}

// UnfinishedError holds finished sampling of a call that then failed or was canceled. Decode or DecodeFile can finish
// the results. Of several results it has those whose sampling had ended. If a request with Hires is canceled between
// the ends of its two stages, it has the first stage's latents, at that stage's size, and its message says so.
type UnfinishedError struct {
	Err     error
	Latents []*Latents // of the results that are missing
	Paths   []string   // that those were to be saved at, if any
}

func (e *UnfinishedError) Error() string { return e.Err.Error() }

// Unwrap gives Err.
func (e *UnfinishedError) Unwrap() error { return e.Err }

// Part is one of the networks of a model.
type Part string

// The parts, one for each path in Config, and then the files of a second stage.
const (
	PartDiffusionModel Part = "diffusion model"
	PartTextEncoder    Part = "text encoder"
	PartTextEncoder2   Part = "second text encoder"
	PartTextProjection Part = "text projection"
	PartVAE            Part = "VAE"
	PartTinyVAE        Part = "tiny VAE"
	PartAudioVAE       Part = "audio VAE"
	PartUpscaler       Part = "upscaler"
	PartHiresLoRA      Part = "hires-lora"
)

// PartError is an ErrModel that says a part is missing: no file was given for it, the file is something else, or a
// folder has no such file or several.
type PartError struct {
	Part  Part
	Path  string // "" if no file was given
	Holds []Part // what the file has instead
	// Candidates are the files in the folder at Path among which reel could not choose.
	Candidates []string
}

func (e *PartError) Error() string { return e.internal().Error() }

// Unwrap gives ErrModel.
func (*PartError) Unwrap() error { return ErrModel }
