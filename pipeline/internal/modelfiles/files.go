package modelfiles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline/internal/paths"
	"github.com/reel/reel/weights"
)

// Files is the open files of a model, sorted into its parts.
type Files struct {
	Family models.Family
	Demo   bool           // it is the embedded model
	Sets   []*weights.Set // one for each file, which may hold several parts
	Parts  map[models.Part]*weights.Set
	// LoRAs are the paths of those that come with a catalogue entry, and distill its model for few steps.
	LoRAs []string

	config Config
	fileOf map[string]string // the path that each tensor's name came from, for messages
	// findOnDemand looks in the model's catalogue entry or folder. It is nil if the model has neither.
	findOnDemand func(context.Context, models.Part) (path string, err error)

	headers *headers // nil unless the sets come from those, and have no weights
	sealed  bool
}

// demoPaths are the demo model's files in assets.Demo.
func demoPaths() []Path {
	return []Path{
		{models.Diffusion, "demo/demo-distilled.gguf"},
		{models.TextEncoder, "demo/gemma.gguf"},
		{models.TextProjection, "demo/projections.safetensors"},
		{models.VAE, "demo/video_vae.safetensors"},
		{models.AudioVAE, "demo/audio_vae.safetensors"},
	}
}

// OpenDemo opens one part of the demo model.
func OpenDemo(part models.Part) (*weights.Set, error) { return openEmbedded(pathOf(part, demoPaths())) }

func openEmbedded(path string) (*weights.Set, error) {
	data, err := assets.Demo.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return weights.Parse(path, data)
}

func newFiles(config Config) *Files {
	return &Files{config: config, Parts: map[models.Part]*weights.Set{}, fileOf: map[string]string{}}
}

// Open maps a model's files, after any download and any search of a folder, and checks that no required part is missing.
func Open(ctx context.Context, config Config) (*Files, error) {
	f := newFiles(config)
	if len(config.Paths) == 0 {
		f.Demo = true
		return f.open(demoPaths(), openEmbedded)
	}
	local, err := f.locate(ctx)
	if err != nil {
		return nil, err
	}
	return f.open(local, weights.Open)
}

// OpenWith is Open for weights that do not come from disk. It calls open once for each distinct path.
func OpenWith(list []Path, open func(path string) (*weights.Set, error)) (*Files, error) {
	return newFiles(Config{}).open(list, open)
}

func (f *Files) open(list []Path, open func(string) (*weights.Set, error)) (*Files, error) {
	for _, named := range list {
		if named.Part == entryLoRA {
			f.LoRAs = append(f.LoRAs, named.Path)
		} else if err := f.add(named, open); err != nil {
			return nil, errors.Join(err, f.Close())
		}
	}
	for _, spec := range f.Family.Spec.Parts {
		if spec.Required && f.Parts[spec.Part] == nil {
			return nil, errors.Join(&PartError{Part: spec.Part}, f.Close())
		}
	}
	return f, nil
}

// locate returns the local paths of the model's files, and notes where its on-demand parts are to be found.
func (f *Files) locate(ctx context.Context) ([]Path, error) {
	model := f.Named(Whole)
	if needsSearch(model) {
		return f.locateInFolder(ctx, model)
	}
	d := download{Config: f.config}
	local, err := d.localPaths(ctx)
	if err != nil {
		return nil, err
	}
	if entry := Lookup(model); entry != nil {
		f.findOnDemand = func(ctx context.Context, part models.Part) (string, error) {
			return f.fetchEntry(ctx, entry.Optional[part], part)
		}
		return local, nil
	}
	if pipeline := pathOf(Whole, local); isPipeline(pipeline) {
		f.findOnDemand = func(ctx context.Context, part models.Part) (string, error) {
			return f.findBesidePipeline(ctx, pipeline, part)
		}
	}
	return local, nil
}

// locateInFolder is locate for a folder that is searched, such as ComfyUI's.
func (f *Files) locateInFolder(ctx context.Context, root string) ([]Path, error) {
	folder, err := searchFolder(ctx, root, f.config.Notice)
	if err != nil {
		return nil, err
	}
	f.config.Paths = slices.Clone(f.config.Paths)
	for i, named := range f.config.Paths {
		if f.config.Paths[i], err = folder.resolve(named); err != nil {
			return nil, err
		}
	}
	d := download{Config: f.config}
	local, err := d.localPaths(ctx)
	if err != nil {
		return nil, err
	}
	local, diffusion, err := folder.pick(local[1:]) // the first is the folder itself
	f.findOnDemand = func(_ context.Context, part models.Part) (string, error) {
		return folder.pickPart(f.Family, part, diffusion)
	}
	return local, err
}

// findBesidePipeline looks in a diffusers folder for what its index does not list, such as a latent upscaler.
func (f *Files) findBesidePipeline(ctx context.Context, root string, part models.Part) (string, error) {
	folder := newModelFolder(root, f.config.Notice)
	if err := folder.search(ctx, folder.list(root)); err != nil {
		return "", err
	}
	return folder.pickPart(f.Family, part, candidate{})
}

// fetchEntry returns the path of a catalogue entry that is a single file, or "" for the name "".
func (f *Files) fetchEntry(ctx context.Context, name string, part models.Part) (string, error) {
	if name == "" {
		return "", nil
	}
	d := download{Config: f.config}
	local, err := d.fetch(ctx, []wantedFile{{HubFile: HubFile{part, entryNamed(name).Files[0].Item}}})
	if err != nil {
		return "", err
	}
	return local[0].Path, nil
}

// OnDemand returns the path of a part that only some requests need, such as an upscaler, from the model's catalogue
// entry or folder. It may download the file. The path is "" if there is none.
func (f *Files) OnDemand(ctx context.Context, part models.Part) (string, error) {
	if f.findOnDemand == nil {
		return "", nil
	}
	return f.findOnDemand(ctx, part)
}

// add opens a file, unless it is open already, and assigns it to the parts that it is to supply.
func (f *Files) add(named Path, open func(string) (*weights.Set, error)) error {
	set := f.SetAt(named.Path)
	if set == nil {
		var err error
		set, err = open(named.Path)
		if err != nil {
			return modelError(err)
		}
		f.Sets = append(f.Sets, set)
	}
	if err := set.Unfinished(); err != nil {
		return modelError(err)
	}
	f.NoteTensors(set)
	wanted := cmp.Or(named.Part, models.Diffusion)
	if f.Family.Detect == nil { // the first file decides the family
		f.Family = familyOf(set, wanted)
	}
	detected := f.Family.Detect(set)
	// A second expert has the same tensors as the first, so only the user can say which is which.
	maybeExpert := isOwnPart(f.Family, wanted) && slices.Contains(detected, models.Diffusion)
	if !slices.Contains(detected, wanted) && !maybeExpert {
		return f.errWrongFile(set, wanted, detected)
	}
	f.Parts[wanted] = set
	if named.Part == Whole {
		for _, part := range detected {
			if !isOwnPart(f.Family, part) {
				f.Parts[part] = set
			}
		}
	}
	return nil
}

// isOwnPart reports whether a part is one that the family declares for itself, with a flag of its own.
func isOwnPart(family models.Family, part models.Part) bool {
	return slices.ContainsFunc(family.Spec.Parts, func(spec models.PartSpec) bool { return spec.Part == part && spec.Flag != "" })
}

// errWrongFile says what a file is, when it is not the part that it was named for.
func (f *Files) errWrongFile(set *weights.Set, wanted models.Part, detected []models.Part) error {
	if err := Unusable(set); err != nil {
		return modelError(err)
	}
	other := familyOf(set, wanted)
	if slices.Contains(other.Detect(set), wanted) && other.Name != f.Family.Name {
		return fault.Errorf(fault.ErrModel, "%s holds the %s of %s; use that of %s", set.Path, wanted, other.Name, f.Family.Name)
	}
	return &PartError{Part: wanted, Path: set.Path, Holds: detected}
}

// Unusable returns the reason, if the header shows one, why reel cannot run a file: its architecture or its quantization.
func Unusable(set *weights.Set) error { return cmp.Or(errUnsupported(set), set.Undecodable()) }

// errUnsupported names an architecture that reel recognizes and does not run. It is nil for any other file.
func errUnsupported(set *weights.Set) error {
	if name := families.Other(set); name != "" {
		return fmt.Errorf("%s: this is %s, which reel does not run; `reel models` lists what it does", set.Path, name)
	}
	return nil
}

// familyOf returns the first family that detects the part in a file, or else the last that detects any part.
// Families share some networks, so several may know a file.
func familyOf(set *weights.Set, part models.Part) models.Family {
	best := families.All()[0]
	for _, family := range families.All() {
		detected := family.Detect(set)
		if slices.Contains(detected, part) {
			return family
		}
		if len(detected) > 0 {
			best = family
		}
	}
	return best
}

// Named is what the config has for a part, as the user wrote it, or "".
func (f *Files) Named(part models.Part) string { return pathOf(part, f.config.Paths) }

// SetAt returns the set that was opened by that path, or nil.
func (f *Files) SetAt(path string) *weights.Set {
	for _, set := range f.Sets {
		if set.Path == path {
			return set
		}
	}
	return nil
}

// IsHubName tells a name from the catalogue or the hub, which is public, from a local path.
func (f *Files) IsHubName(value string) bool {
	for _, set := range f.Sets {
		relative, err := filepath.Rel(value, set.Path)
		if err == nil && filepath.IsLocal(relative) {
			return false
		}
	}
	return Lookup(value) != nil || repoNamed(value) != ""
}

// SearchedFolder is the absolute path of the folder in which the parts were looked for, or "".
func (f *Files) SearchedFolder() string {
	model := f.Named(Whole)
	if model == "" || f.SetAt(model) != nil || f.IsHubName(model) {
		return ""
	}
	return paths.Absolute(model)
}

// Close unmaps the files.
func (f *Files) Close() (err error) {
	for _, set := range f.Sets {
		err = errors.Join(err, set.Close())
	}
	return err
}
