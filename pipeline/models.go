package pipeline

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/pipeline/internal/tools"
)

// NamedModel describes a name that Config takes in place of a path.
type NamedModel struct {
	Name        string
	Description string
	Size        int64 // roughly, in bytes; 0 if it is not known
	Present     bool  // all of its files are in the cache
}

// Models lists the catalogue, and then the other diffusers repositories in the cache that reel can run. It works offline.
func Models() ([]NamedModel, error) {
	listed, err := modelfiles.List()
	var list []NamedModel
	for _, model := range listed {
		list = append(list, NamedModel(model))
	}
	return list, err
}

// LocalModel is a model that opens without a download.
type LocalModel struct {
	Name        string              // in the catalogue or on the hub, or that of its diffusion model's file
	Description string              // the catalogue's, or its family
	Flags       map[string][]string // the long flags of reel generate that open it
}

// LocalModels lists the whole models in the cache, and then the diffusion models under some folders. It reads only
// headers. With an error it still returns those that it has found.
func LocalModels(ctx context.Context, folders ...string) (list []LocalModel, err error) {
	if err := ended(ctx); err != nil {
		return nil, err
	}
	found, err := modelfiles.Cached()
	for _, folder := range folders {
		inFolder, failure := modelfiles.InFolder(ctx, folder)
		found = append(found, inFolder...)
		err = errors.Join(err, failure)
	}
	for _, model := range found {
		list = append(list, LocalModel(model))
	}
	return list, err
}

// Download is the progress of downloading a model's files.
type Download struct {
	File        string // the one that is being fetched
	Done, Total int64  // bytes of all the files, including what an interrupted download left
}

// Pull downloads the models that the config names, as Open would, and returns the paths of their files or folders.
// It loads nothing. Notice is told the size and the licenses before the download starts.
func Pull(ctx context.Context, config Config) (paths []string, err error) {
	if err := ended(ctx); err != nil {
		return nil, err
	}
	local, err := modelfiles.Pull(ctx, config.modelFiles())
	for _, file := range local {
		paths = append(paths, file.Path)
	}
	return paths, publicError(err)
}

// modelFiles is the part of a config that names the model.
func (c Config) modelFiles() modelfiles.Config {
	files := modelfiles.Config{Notice: c.Notice}
	add := func(part models.Part, path string) {
		if path != "" {
			files.Paths = append(files.Paths, modelfiles.Path{Part: part, Path: path})
		}
	}
	add(modelfiles.Whole, c.Model)
	add(models.Diffusion, c.DiffusionModel)
	add(models.TextEncoder, c.TextEncoder)
	add(models.TextEncoder2, c.TextEncoder2)
	add(models.TextProjection, c.TextProjection)
	add(models.VAE, c.VAE)
	add(models.TinyVAE, c.TinyVAE)
	add(models.AudioVAE, c.AudioVAE)
	for _, part := range slices.Sorted(maps.Keys(c.OtherParts)) {
		add(models.Part(part), c.OtherParts[part])
	}
	if c.Download != nil {
		files.Download = func(file string, done, total int64) { c.Download(Download{file, done, total}) }
	}
	return files
}

// openModel opens the model's files and loads it. After an error none of them is open.
func (p *Pipeline) openModel(ctx context.Context, files modelfiles.Config, open openFunc) (err error) {
	p.files, err = open(ctx, files)
	if err != nil {
		return publicError(err)
	}
	p.model, err = p.files.Load()
	if err != nil {
		return errors.Join(publicError(err), p.files.Close())
	}
	p.spec = p.model.Spec()
	return nil
}

// onDemand returns the path of a part that only some requests need, or "" if the model comes with none.
func (p *Pipeline) onDemand(ctx context.Context, part models.Part) (string, error) {
	path, err := p.files.OnDemand(ctx, part)
	return path, publicError(err)
}

// publicError turns a modelfiles.PartError into the PartError that programs look for, and passes other errors on.
func publicError(err error) error {
	internal, ok := errors.AsType[*modelfiles.PartError](err)
	if !ok {
		return err
	}
	return &PartError{Part: Part(internal.Part), Path: internal.Path, Holds: asParts[Part](internal.Holds), Candidates: internal.Candidates}
}

func (e *PartError) internal() *modelfiles.PartError {
	return &modelfiles.PartError{Part: models.Part(e.Part), Path: e.Path, Holds: asParts[models.Part](e.Holds), Candidates: e.Candidates}
}

func asParts[To, From ~string](from []From) (to []To) {
	for _, part := range from {
		to = append(to, To(part))
	}
	return to
}

// ModelID is the same for the same model wherever its files are. It is a hash of their metadata, and of each tensor's
// name, type, shape and middle bytes, so it tells fine-tunes and quantizations apart but does not find damage.
func (p *Pipeline) ModelID(ctx context.Context) (string, error) {
	if err := p.acquire(ctx); err != nil {
		return "", err
	}
	defer p.release()
	return p.files.ModelID(ctx, p.model.IDLabel())
}

// PartID tells one part of a model from others of its kind.
type PartID struct {
	File string `json:"file"` // its base name, which is not in the hash
	Hash string `json:"hash"`
}

// PartIDs is ModelID for each part, and so shows where two models differ.
func (p *Pipeline) PartIDs(ctx context.Context) (map[Part]PartID, error) {
	if err := p.acquire(ctx); err != nil {
		return nil, err
	}
	defer p.release()
	ids := map[Part]PartID{}
	for part, set := range p.files.Parts {
		hash, err := p.files.PartID(ctx, part)
		if err != nil {
			return nil, err
		}
		ids[Part(part)] = PartID{File: filepath.Base(set.Path), Hash: hash}
	}
	return ids, nil
}

// Capabilities is what a model makes and accepts, for a program that offers only what will work. Later releases may
// add names to each list.
type Capabilities struct {
	Family  string   `json:"family"`
	Outputs []string `json:"outputs"` // "image" or "video", and then perhaps "audio"
	// Inputs has "init image", "mask", "first frame", "last frame", "keyframe", "input audio", "video to continue" and
	// "reference image", or some of them.
	Inputs   []string `json:"inputs"`
	Guidance []string `json:"guidance"` // of "CFG", "STG", "modality guidance" and "embedded guidance"
	Settings []string `json:"settings"` // of "CLIP skip", "flow shift", "image CRF" and "hires stage"
	Presets  []string `json:"presets"`  // the checkpoint's own first
}

// Capabilities is the zero value for a pipeline that is not from Open.
func (p *Pipeline) Capabilities() Capabilities {
	if !p.opened() {
		return Capabilities{}
	}
	c := Capabilities{
		Family: p.files.Family.Name, Outputs: namesOf(p.spec.Streams), Inputs: namesOf(p.spec.Inputs),
		Guidance: namesOf(p.spec.Guidance), Settings: namesOf(p.spec.Settings),
	}
	for _, preset := range p.model.Presets() {
		c.Presets = append(c.Presets, preset.Name)
	}
	return c
}

func namesOf[T ~string](features []T) []string {
	names := make([]string, len(features))
	for i, feature := range features {
		names[i] = string(feature)
	}
	return names
}

// StageConvert is the one stage of Convert.
const StageConvert Stage = "convert"

// Conversion describes a GGUF file to make from a model.
type Conversion struct {
	Input  string // a safetensors or GGUF file, or a Hugging Face or diffusers folder
	Output string // ends in .gguf
	// Type is f32, f16, bf16, q8_0, q6_K, q5_K, q4_K or q4_0, in any letter case. It applies to the matrices inside the
	// network's blocks. All other tensors keep their values.
	Type string

	Progress func(Progress) // may be nil
	Notice   func(string)   // may be nil; is told what the user may not expect
}

// Convert writes a model as GGUF, on all cores and in little memory. The output appears only when it is whole.
func Convert(ctx context.Context, c Conversion) error {
	if err := ended(ctx); err != nil {
		return err
	}
	report := c.Progress
	if report == nil {
		report = func(Progress) {}
	}
	return tools.Conversion{
		Input: c.Input, Output: c.Output, Type: c.Type, Notice: c.Notice,
		Started:  func() { report(Progress{Stage: StageConvert, Loading: true}) },
		Progress: func(fraction float64) { report(Progress{Stage: StageConvert, Fraction: fraction}) },
	}.Run(ctx)
}

// ModelInfo is what a model's file or folder holds, going by its header.
type ModelInfo struct {
	Format string    `json:"format"` // "GGUF", "safetensors", "Hugging Face folder" or "diffusers folder"
	Roles  []Role    `json:"roles"`  // none if no family knows the tensors
	LoRA   *LoRAInfo `json:"lora,omitempty"`
	Amount
	Types   []TypeAmount `json:"types"`             // the one with the most bytes first
	Problem string       `json:"problem,omitempty"` // why reel could not use it, if the header shows that
}

// Role is a part of a model, and the families that could use the file as that.
type Role struct {
	Part     Part     `json:"part"`
	Families []string `json:"families"`
}

// LoRAInfo is the low-rank updates in a file.
type LoRAInfo struct {
	Layers  int `json:"layers"`
	MinRank int `json:"min_rank"`
	MaxRank int `json:"max_rank"`
	Others  int `json:"other_tensors"` // belong to no update, and would not be applied
}

// Amount counts tensors, their values, and their bytes without the header.
type Amount struct {
	Tensors    int   `json:"tensors"`
	Parameters int64 `json:"parameters"`
	Bytes      int64 `json:"bytes"`
}

// TypeAmount is the tensors of one stored type, such as "BF16" or "Q4_K".
type TypeAmount struct {
	Type string `json:"type"`
	Amount
}

// Inspect describes a model's file or folder without reading its weights.
func Inspect(path string) (*ModelInfo, error) {
	report, err := tools.Inspect(path)
	if err != nil {
		return nil, err
	}
	info := &ModelInfo{
		Format: report.Format, LoRA: (*LoRAInfo)(report.LoRA), Amount: Amount(report.Total), Problem: report.Problem,
		Roles: []Role{}, Types: []TypeAmount{}, // so that JSON has [] and not null
	}
	for _, role := range report.Roles {
		info.Roles = append(info.Roles, Role{Part(role.Part), role.Families})
	}
	for _, t := range report.Types {
		info.Types = append(info.Types, TypeAmount{t.Type, Amount(t.Amount)})
	}
	return info, nil
}

// Tokenize returns the token ids that a text encoder would get for a prompt. The path is the encoder's GGUF or folder,
// or its tokenizer.json; "" is the demo's.
func Tokenize(path, prompt string) ([]int32, error) {
	if err := checkPrompt(prompt); err != nil {
		return nil, err
	}
	return tools.Tokenize(path, prompt)
}
