package pipeline

import (
	"context"
	"encoding/json"
	"image"
	"strconv"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/settings"
)

// Settings is what an image, a video or an audio file tells of how it was made.
type Settings struct {
	// Parameters is the text as it is stored, also by other programs; "" if there is none.
	Parameters string `json:"parameters"`
	// Flags has the values that make the file again, by the long flags of reel generate; nil unless reel wrote it.
	// Only a flag that may be repeated has several. An input that a program passed in memory is "". The key
	// "custom", which is no flag, says that they do not make it again: a program brought its own "embeddings",
	// "latents" or "sampler".
	//
	// A result stores no paths. Those here come from this machine's index of the files that it has used, so do not
	// pass them on to others. A source that is not found keeps its stored name or hash, and has an Err.
	Flags map[string][]string `json:"flags,omitempty"`
	// Sources are the files that the flags name.
	Sources []Source `json:"sources,omitempty"`
}

// Source is a file that a result was made from.
type Source struct {
	// Flag and Index say which of the Flags' values names it. For the flag "prompt", Index counts the LoRA tags.
	Flag  string `json:"flag"`
	Index int    `json:"index,omitempty"`
	// Name is the base name of a model, a LoRA or an upscaler. Input media have none.
	Name string `json:"name,omitempty"`
	// Hash is "sha256:" and the file's SHA-256, or for large weights "sampled:" and a hash of parts of them.
	Hash string `json:"hash"`
	// Searched is set if reel found the file in the folder of Config.Model or Request.LoRAFolder.
	Searched bool `json:"searched,omitempty"`
	// Path is where this machine has the file, or "".
	Path string `json:"-"`
	// Err is nil if this machine has the file, and otherwise says which one is needed, or that it has changed.
	Err error `json:"-"`
}

// ErrNotMedia is wrapped, beside ErrRequest, by the error of ReadSettings for a file of another kind.
var ErrNotMedia = media.ErrNotMedia

// ReadSettings reads a file's settings, and looks for their sources on this machine. It needs no ffmpeg.
func ReadSettings(path string) (*Settings, error) {
	text, err := settings.Read(path)
	if err != nil {
		return nil, err
	}
	return parseSettings(text), nil
}

// ReadStoredSettings returns just what the file holds, as anyone who gets it can see. It opens no other file.
func ReadStoredSettings(path string) (*Settings, error) {
	text, err := settings.Read(path)
	if err != nil {
		return nil, err
	}
	return publicSettings(text, settings.Parse(text)), nil
}

// ModelSettings has the Flags and Sources by which this pipeline's results name its model, as ReadStoredSettings gives
// them. It does not wait for a running call.
func (p *Pipeline) ModelSettings() *Settings {
	if !p.opened() {
		return &Settings{}
	}
	return publicSettings("", p.storedModel())
}

func (p *Pipeline) storedModel() (stored settings.Stored) {
	if text, hasOnlyHeaders := p.files.SettingsInHeaders(); hasOnlyHeaders {
		_ = json.Unmarshal(text, &stored) // if they are damaged, they match no result
		return stored
	}
	return p.describeModel().Stored()
}

// parseSettings is ReadSettings for a text.
func parseSettings(text string) *Settings {
	stored := settings.Parse(text)
	stored.Locate()
	return publicSettings(text, stored)
}

func publicSettings(text string, stored settings.Stored) *Settings {
	s := &Settings{Parameters: text, Flags: stored.Flags}
	for _, source := range stored.Sources {
		s.Sources = append(s.Sources, Source(source))
	}
	return s
}

// IndexInputs notes where this machine has the files of a request and of the model, so that ReadSettings finds them
// for a result that another machine makes. Generating a result does so by itself.
func (p *Pipeline) IndexInputs(ctx context.Context, request Request) error {
	j, err := p.resolve(request)
	if err != nil {
		return err
	}
	if err := p.acquire(ctx); err != nil {
		return err
	}
	defer p.release()
	if err := p.describe(j).Index(); err != nil {
		return fault.Errorf(ErrOutput, "cannot write the index of input files: %w", err)
	}
	return nil
}

// parameters is the stored text of a job's batch item, counted from 0.
func (p *Pipeline) parameters(j *job, item int) string {
	text, err := p.describe(j).Text(j.Seed + int64(item))
	if err != nil {
		j.noticef("--from will need this job's files named again, because the cache cannot be written: %v", err)
	}
	return text
}

// decodedParameters is the stored text of a result that this pipeline decodes from latents.
func (p *Pipeline) decodedParameters(l *Latents) string {
	return p.describeModel().Decoded(l.parameters)
}

func (p *Pipeline) describeModel() settings.Model {
	return settings.Model{Files: p.files, TinyVAEForPreviews: p.config.TinyVAEForPreviews}
}

// describeFiles gives package settings the files that a job reads.
func (p *Pipeline) describeFiles(j *job) *settings.Job {
	d := &settings.Job{
		Model: p.describeModel(), Prompt: j.Prompt, LoRAFolder: j.LoRAFolder, LoRAs: asLoRAs[settings.LoRA](j.LoRAs),
		Embeddings: j.Embeddings, Inputs: j.mediaInputs(), NoiseFile: j.NoiseFile, Opened: j.opened, StoredName: j.StoredName,
	}
	if j.Hires != nil {
		d.Hires = &settings.Hires{Upscaler: j.Hires.Upscaler, LoRAs: asLoRAs[settings.LoRA](j.Hires.LoRAs)}
	}
	return d
}

// describe adds the options of a resolved job to its files.
func (p *Pipeline) describe(j *job) *settings.Job {
	stored := j.Request
	sides := j.storedSides()
	stored.Width, stored.Height = sides.X, sides.Y
	if j.Duration != 0 { // which gives them again
		stored.Frames = 0
	}
	d := p.describeFiles(j)
	d.Flags, d.Infotext = options.Stored(p.spec, &stored, &p.config), p.infotextOf(j)
	if j.Continue != nil {
		d.Flags.Set("continue-frames", strconv.Itoa(p.continuedFrames(j)))
	}
	return d
}

// infotextOf has what other programs are told of a job beyond its options.
func (p *Pipeline) infotextOf(j *job) settings.Infotext {
	spec, preset := p.spec, j.params.Preset
	info := settings.Infotext{PromptWeights: spec.Has(models.ClipSkip)} // only CLIP's tokenizer reads weights

	// A preset's own negative prompt has no effect without CFG, so it is not worth showing.
	if *j.Guidance.CFG != 1 || *j.NegativePrompt != preset.NegativePrompt {
		info.NegativePrompt = *j.NegativePrompt
	}
	if !j.params.UsesDistilledSigmas() {
		info.Schedule = j.params.ScheduleName()
	}
	if preset.Embedded != 0 {
		info.EmbeddedGuidance = j.EmbeddedGuidance
	}
	if j.Hires == nil {
		size := j.outputSize()
		info.Size = image.Pt(size.Width, size.Height)
		if j.InitVideo != nil || j.Image != nil && spec.Has(models.RoleInit) {
			info.DenoisingStrength = j.Strength
		}
		return info
	}
	info.Size = image.Pt(j.Width, j.Height)
	info.DenoisingStrength = j.Hires.Strength
	if j.Hires.Strength == nil && len(j.Hires.Sigmas) == 0 && !spec.Has(models.Upscaler) {
		info.DenoisingStrength = new(models.DefaultHiresStrength)
	}
	return info
}

// mediaInputs lists a request's images, audio and video, in the order of the option table.
func (r *Request) mediaInputs() (inputs []settings.Input) {
	for _, option := range options.All() {
		if !option.File.IsMedia() {
			continue
		}
		values := option.Values(r)
		if option.Name == "mask" && r.MaskVideo != nil {
			values = append(values, r.MaskVideo)
		}
		for _, value := range values {
			in := settings.Input{Flag: option.Name}
			switch value := value.(type) {
			case image.Image:
				_, in.Origin = input.Unwrap(value)
			case Keyframe:
				_, in.Origin = input.Unwrap(value.Image)
				in.Suffix = ":" + strconv.Itoa(value.Frame)
				if value.Strength != nil {
					in.Suffix += settings.NumberSuffix(*value.Strength)
				}
			case *Sound:
				in.Origin = input.Origin{Path: value.path, SHA256: value.sha256}
			case *Video:
				in.Origin, in.Files = value.source.Origin, value.source.Files()
			case *Clip:
				in.Origin = value.origin
			}
			inputs = append(inputs, in)
		}
	}
	return inputs
}
