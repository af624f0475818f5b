package settings

import (
	"image"
	"path/filepath"
	"slices"

	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/weights"
)

// Model describes a pipeline's model.
type Model struct {
	Files              *modelfiles.Files
	TinyVAEForPreviews bool
}

// Job describes a resolved job: all that decides its results, but for their seeds.
type Job struct {
	Model Model
	// Flags has the options that name no file, without the prompt and the seed.
	Flags Flags

	Prompt     string // with its LoRA tags
	LoRAFolder string
	LoRAs      []LoRA
	Embeddings []string
	Hires      *Hires // nil without a hires phase
	Inputs     []Input
	NoiseFile  string
	// Opened are the LoRAs and upscalers that the job has mapped, in that order, also those that the model supplied.
	Opened []*weights.Set
	// StoredName is pipeline.Request.StoredName, and may be nil.
	StoredName func(path string) string

	Infotext Infotext
}

// Hires has the files that the user has named for the hires phase.
type Hires struct {
	Upscaler string
	LoRAs    []LoRA
}

// Input is an image, audio or video that a job starts from.
type Input struct {
	Flag string
	input.Origin
	Files  []string // of a video, which may be a sequence
	Suffix string   // what follows the file's name in the flag's value, such as a keyframe's ":24:0.5"
}

// Infotext has the values for other programs that Job.Flags does not tell.
type Infotext struct {
	NegativePrompt string // "" leaves its line out
	// Schedule is the name of the schedule, or "" for the one that the model was distilled to. Custom sigmas override it.
	Schedule          string
	Size              image.Point // of the result, or with a hires phase that of the first phase
	EmbeddedGuidance  *float64    // nil unless the preset uses it
	DenoisingStrength *float64    // of the hires phase, or else of img2img; nil if there is none
	PromptWeights     bool        // the model reads (word:1.2) as a weight
}

// Reads lists the paths of all the files that a job reads, and those that StoredName says they stand for.
func (j *Job) Reads() []string {
	list := []string{j.NoiseFile}
	for _, in := range j.Inputs {
		list = append(append(list, in.Path), in.Files...)
	}
	_, tagged, _ := CutTags(j.Prompt, j.LoRAFolder) // resolving the job has checked the tags
	extras := slices.Concat(j.LoRAs, tagged)
	for _, path := range j.Embeddings {
		extras = append(extras, LoRA{Path: path})
	}
	if j.Hires != nil {
		extras = append(extras, j.Hires.LoRAs...)
		extras = append(extras, LoRA{Path: j.Hires.Upscaler})
	}
	for _, extra := range extras {
		path, info := modelfiles.FindExtra(extra.Path)
		if info != nil {
			list = append(list, path, filepath.Join(filepath.Dir(path), "adapter_config.json"))
		}
	}
	for _, path := range list {
		list = append(list, j.storedName(path))
	}
	for _, set := range slices.Concat(j.Model.Files.Sets, j.Opened) {
		list = append(list, set.Files()...)
	}
	return list
}

func (j *Job) storedName(path string) string {
	if j.StoredName == nil || path == "" {
		return path
	}
	return j.StoredName(path)
}
