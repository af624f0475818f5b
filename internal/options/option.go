// Package options is the one table of everything that a user can say about a job. Flags, job files, the server, the C
// library and stored settings all read it.
//
// Package pipeline writes stored settings from the table, so the table cannot import it. An option therefore names the
// field that it fills by a path, such as "Request.FlowShift", which is followed by reflection.
package options

import (
	"slices"

	"github.com/reel/reel/models"
)

// Option is one entry of the table. Its Name is the long flag of reel generate, the column of a job file, the JSON key
// of the C library and the key in stored settings.
type Option struct {
	Name    string
	Aliases []string // other flags for it, on the command line only
	// KnownAs has its names in ComfyUI, diffusers or AUTOMATIC1111. They are not accepted, but get it as their suggestion.
	KnownAs []string

	Kind  Kind
	Scope Scope
	File  FileKind

	// Field is the path of the field that the option fills. It starts with Request, Config or Files, which are structs
	// of package pipeline. An option without one is read by its name.
	Field string
	// Part is the part of a model whose file the option names. It is also the key if Field is a map.
	Part models.Part

	// A model takes the option if it has all of Needs, and one of NeedsOneOf unless that is empty.
	Needs, NeedsOneOf []models.Feature

	// With names the option without which this one has no effect, and is refused. OrWith names one that serves as well.
	With, OrWith string
	// Fallback names the option whose value this one takes if it has none of its own.
	Fallback string
	// ReplacedBy names the options that cancel a default or a stored value of this one, as --steps cancels stored sigmas.
	ReplacedBy []string
	// NonZero refuses a 0, which the field would take for "not set".
	NonZero bool
	Storage Storage

	// Help is a plain phrase. Its word in backticks also names the value, as in --height PIXELS.
	Help    string
	Default string // as the help states it; the value itself comes from the preset or the code that uses the field
	Section string // the heading that the help lists the option under

	unit float64 // the bytes in a Size that is given as a bare number
}

// Kind is the type of an option's value.
type Kind int

// The kinds.
const (
	Text   Kind = iota
	List        // text that may be repeated
	Int         // a decimal integer
	Number      // a decimal fraction
	Size        // bytes, such as 512MiB
	Bool
	Ints    // integers in one value, such as 0,2
	Numbers // fractions in one value, such as 1,0.5,0
	Span    // a start and an end in seconds, such as 1.5:3
)

// Scope is what an option decides.
type Scope int

// The first two scopes belong to a job, and the others to the process that runs it.
const (
	Result  Scope = iota // what is generated
	Output               // how it is saved
	Model                // which model generates it
	Device               // where the model runs
	Command              // how one run of reel generate behaves
)

// FileKind is what the file that an option names holds, and so how it is read and stored.
type FileKind int

// The kinds of file. Results store input media by hash, and weights by base name and hash.
const (
	NoFile       FileKind = iota
	ImageFile             // fills an image.Image, or a slice of them
	KeyframeFile          // an image, followed by its frame and perhaps a strength
	AudioFile
	FootageFile // a whole video, or a folder or pattern of frames
	VideoFile   // of which only the end is read
	PromptFile  // text that stands in for the option that ReplacedBy names
	TensorFile  // fills a path
	ModelFile   // fills a path, or a name from the catalogue
	LoRAFile    // a path, perhaps followed by a weight
	Folder      // fills a path, and is not stored
	OtherFile   // an output, or a file that only the command reads
)

// IsMedia reports whether the file is an input image, audio or video.
func (k FileKind) IsMedia() bool { return k >= ImageFile && k <= VideoFile }

// Storage is how a result stores an option that names no file and has the scope Result or Model.
type Storage int

// The ways of storing. Changing an option's way changes the stored format.
const (
	// UnlessZero stores the field of the resolved request, unless that is zero or nil.
	UnlessZero Storage = iota
	// IfTaken is for a field that resolving fills with a neutral value even where the model does not take the option.
	IfTaken
	// ByPipeline is for a value that is more than a copy of its field, such as the seed of one result in a batch.
	ByPipeline
)

// PerJob reports whether the option may differ between the jobs of one process.
func (o Option) PerJob() bool { return o.Scope == Result || o.Scope == Output }

// IsStorable reports whether a result's settings may have the option. A stranger's file must not choose what is
// written, or which text file is read.
func (o Option) IsStorable() bool {
	return (o.Scope == Result || o.Scope == Model) && o.File != PromptFile
}

// IsFile reports whether the value names a file or a folder.
func (o Option) IsFile() bool { return o.File != NoFile }

// IsNumberList reports whether one value holds several numbers.
func (o Option) IsNumberList() bool { return o.Kind == Ints || o.Kind == Numbers }

// TakenBy reports whether a model or a family with that spec takes the option.
func (o Option) TakenBy(spec models.Spec) bool {
	for _, feature := range o.Needs {
		if !spec.Has(feature) {
			return false
		}
	}
	return len(o.NeedsOneOf) == 0 || slices.ContainsFunc(o.NeedsOneOf, spec.Has)
}
