package models

import (
	"math"
	"regexp"

	"github.com/reel/reel/weights"
)

// Part is one of the networks of a model. A file holds one or several. A family may declare others; see PartSpec.
type Part string

// The parts that many families have, named as messages speak of them.
const (
	Diffusion      Part = "diffusion model"
	TextEncoder    Part = "text encoder"
	TextEncoder2   Part = "second text encoder"
	TextProjection Part = "text projection"
	VAE            Part = "VAE"
	TinyVAE        Part = "tiny VAE"
	AudioVAE       Part = "audio VAE"
	Upscaler       Part = "upscaler"
	HiresLoRA      Part = "hires-lora"
)

// Family detects and loads one kind of model.
type Family struct {
	Name string
	Spec Spec
	// Detect lists the parts of this family that are among the weights, judging by their names.
	Detect func(*weights.Set) []Part
	// Bind makes a model of the sets that Load has copied for it. It takes out of them the tensors that it uses, or
	// knows that it can do without. An error about one file is a FileError.
	Bind func(map[Part]*weights.Set) (Model, error)
	// BindsInPart says that Bind takes the diffusion model with any one other part, and a vision tower with the text
	// encoder too. That settles which of a folder's files fit.
	BindsInPart bool
	// Match, unless nil, judges a file with a part where the tensors cannot, as between VAEs of the same shapes.
	Match func(diffusion *weights.Set, part Part, file *weights.Set) Match
	// Tokenize gives the ids of Model.Tokenize with nothing but the text encoder's vocabulary.
	Tokenize   func(vocabulary *weights.Set, prompt string) ([]int32, error)
	Benchmarks []Benchmark
	// PresetFlags has the preset that one of sd-cli's flags stands for with a certain value, under "flag=value".
	PresetFlags map[string]string
}

// Match is how well a file suits a diffusion model.
type Match int

// The matches, the worst first.
const (
	Wrong    Match = iota - 1 // it would load, and ruin the result
	Possible                  // nothing speaks against it
	Meant                     // it is better than one that is only possible
)

// MatchByName is a Family.Match that finds a part's file wrong if its name has the pattern.
func MatchByName(wrong map[Part]string) func(*weights.Set, Part, *weights.Set) Match {
	return func(_ *weights.Set, part Part, file *weights.Set) Match {
		if wrong[part] != "" && regexp.MustCompile(wrong[part]).MatchString(file.Name()) {
			return Wrong
		}
		return Possible
	}
}

// Incomplete is a Model that can lack a part which some of its inputs need. A folder's is then taken, if one fits.
type Incomplete interface{ Lacks(Part) bool }

// Load makes a model, and leaves the sets as they are. unused has the names of each set's weights that it has not taken.
func (f Family) Load(parts map[Part]*weights.Set) (model Model, unused map[*weights.Set][]string, err error) {
	copies, own := map[*weights.Set]*weights.Set{}, map[Part]*weights.Set{}
	for part, set := range parts {
		if copies[set] == nil {
			copies[set] = set.Copy()
		}
		own[part] = copies[set]
	}
	model, err = f.Bind(own)
	if err != nil {
		return nil, nil, err
	}
	unused = map[*weights.Set][]string{}
	for set, copied := range copies {
		unused[set] = copied.Unused()
	}
	return model, unused, nil
}

// FileError is a failure to load a part from a file.
type FileError struct {
	Path string
	Err  error
}

func (e *FileError) Error() string { return e.Path + ": " + e.Err.Error() }

// Unwrap gives Err.
func (e *FileError) Unwrap() error { return e.Err }

// MissingPart is the error for a part that this checkpoint or request needs, though the family does not always.
type MissingPart struct{ Part Part }

func (e MissingPart) Error() string { return "the " + string(e.Part) + " is missing" }

// Benchmark is a real model's files without their values.
type Benchmark struct {
	// Case is the benchmark that times one pass of it. The model with "step" also serves those of the other stages.
	Case string
	// Decodes makes it time the video decoder, and not the diffusion model.
	Decodes bool
	Files   func(oneBlock bool) ([]*weights.Set, error)
	// SizeFor gives a size whose first stream has that many tokens, or the usual size for 0.
	SizeFor func(tokens int) Size
}

// Squarest is the size of an image of that many tokens, as square as their number allows. side is a token's, in pixels.
func Squarest(tokens, side int) Size {
	rows := int(math.Sqrt(float64(tokens)))
	for tokens%rows != 0 {
		rows--
	}
	return Size{Width: tokens / rows * side, Height: rows * side, Frames: 1}
}

// SquarestVideo is Squarest for a video of up to maxLatentFrames, each of which but the first stands for frameRatio frames.
func SquarestVideo(tokens, side, maxLatentFrames, frameRatio int) Size {
	frames := maxLatentFrames
	for tokens%frames != 0 {
		frames--
	}
	size := Squarest(tokens/frames, side)
	size.Frames = (frames-1)*frameRatio + 1
	return size
}
