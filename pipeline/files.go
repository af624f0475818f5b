package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/weights"
	"github.com/reel/reel/weights/hub"
)

// files is the open files of a model, sorted into its parts.
type files struct {
	demo   bool
	family models.Family
	sets   []*weights.Set
	parts  map[models.Part]*weights.Set
	source map[string]string // the path that each tensor's name came from
	// find looks for a file beyond the parts, where the model came from. It is nil if there is no such place.
	find func(context.Context, models.Part) (path string, err error)
}

type namedPath struct {
	part models.Part // "" for all that the file holds
	path string
	item hub.Item // that path is yet to be found for
}

func pathOf(part models.Part, paths []namedPath) string {
	if at := slices.IndexFunc(paths, func(named namedPath) bool { return named.part == part }); at >= 0 {
		return paths[at].path
	}
	return ""
}

func (c Config) paths() []namedPath {
	paths := []namedPath{
		{path: c.Model}, {part: models.Diffusion, path: c.DiffusionModel},
		{part: models.TextEncoder, path: c.TextEncoder}, {part: models.TextEncoder2, path: c.TextEncoder2},
		{part: models.TextProjection, path: c.TextProjection},
		{part: models.VAE, path: c.VAE}, {part: models.TinyVAE, path: c.TinyVAE}, {part: models.AudioVAE, path: c.AudioVAE},
	}
	for _, part := range slices.Sorted(maps.Keys(c.OtherParts)) {
		paths = append(paths, namedPath{part: models.Part(part), path: c.OtherParts[part]})
	}
	return slices.DeleteFunc(paths, func(p namedPath) bool { return p.path == "" })
}

var demoFiles = Config{
	DiffusionModel: "demo/demo-distilled.gguf", TextEncoder: "demo/gemma.gguf", TextProjection: "demo/projections.safetensors",
	VAE: "demo/video_vae.safetensors", AudioVAE: "demo/audio_vae.safetensors",
}

func openEmbedded(path string) (*weights.Set, error) {
	data, err := assets.Demo.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return weights.Parse(path, data)
}

func newFiles() *files {
	return &files{parts: map[models.Part]*weights.Set{}, source: map[string]string{}}
}

func openFiles(ctx context.Context, config Config) (*files, error) {
	f, open := newFiles(), weights.Open
	paths, err := f.locate(ctx, config)
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		f.demo, paths, open = true, demoFiles.paths(), openEmbedded
	}
	for _, named := range paths {
		if err := f.add(named, open); err != nil {
			return nil, errors.Join(err, f.close())
		}
	}
	if err := f.checkParts(); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

func (f *files) checkParts() error {
	for _, own := range f.family.Spec.Parts {
		if own.Required && f.parts[own.Part] == nil {
			return &PartError{Part: Part(own.Part)}
		}
	}
	return nil
}

func (f *files) add(named namedPath, open func(string) (*weights.Set, error)) error {
	at := slices.IndexFunc(f.sets, func(set *weights.Set) bool { return set.Path == named.path })
	if at < 0 {
		set, err := open(named.path)
		if err != nil {
			return fault.Errorf(ErrModel, "%w", err)
		}
		at, f.sets = len(f.sets), append(f.sets, set)
	}
	set := f.sets[at]
	if err := set.Unfinished(); err != nil {
		return fault.Errorf(ErrModel, "%w", err)
	}
	for _, t := range set.Tensors {
		f.source[t.Name] = set.Path
	}
	wanted := cmp.Or(named.part, models.Diffusion)
	if f.family.Detect == nil { // the first file decides
		f.family = familyOf(set, wanted)
	}
	holds := f.family.Detect(set)
	if !slices.Contains(holds, wanted) {
		if err := cmp.Or(errOther(set), set.Undecodable()); err != nil {
			return fault.Errorf(ErrModel, "%w", err)
		}
		if other := familyOf(set, wanted); slices.Contains(other.Detect(set), wanted) {
			return fault.Errorf(ErrModel, "%s holds the %s of %s; use that of %s", set.Path, wanted, other.Name, f.family.Name)
		}
		mistake := &PartError{Part: Part(wanted), Path: set.Path}
		for _, part := range holds {
			mistake.Holds = append(mistake.Holds, Part(part))
		}
		return mistake
	}
	for _, part := range holds {
		if named.part == "" || named.part == part {
			f.parts[part] = set
		}
	}
	return nil
}

// errOther is the refusal of a model that reel lacks, or nil.
func errOther(set *weights.Set) error {
	if name := families.Other(set); name != "" {
		return fmt.Errorf("%s: this is %s, which reel does not run; `reel models` lists what it does", set.Path, name)
	}
	return nil
}

// familyOf is the family for which a file holds a part, or else any other part. Families share some networks.
func familyOf(set *weights.Set, part models.Part) models.Family {
	best := families.All()[0]
	for _, family := range families.All() {
		holds := family.Detect(set)
		if slices.Contains(holds, part) {
			return family
		}
		if len(holds) > 0 {
			best = family
		}
	}
	return best
}

// blame names the true cause of a family's failure to load.
func (f *files) blame(err error) error {
	if missing, ok := errors.AsType[models.MissingPart](err); ok {
		return &PartError{Part: Part(missing.Part)}
	}
	if inFile, ok := errors.AsType[*models.FileError](err); ok {
		err = cmp.Or(f.setAt(inFile.Path).Undecodable(), err)
	}
	return fault.Errorf(ErrModel, "%w", err)
}

// checkSizes makes sure that the model's files, and any others, can still be read.
func (f *files) checkSizes(others ...*weights.Set) error {
	for _, set := range slices.Concat(f.sets, others) {
		if err := set.Resized(); err != nil {
			return fault.Errorf(ErrModel, "%w", err)
		}
	}
	return nil
}

func (f *files) close() (err error) {
	for _, set := range f.sets {
		err = errors.Join(err, set.Close())
	}
	return err
}

// build makes tensors from the model's weights, and blames a shape that does not fit on their file.
func (f *files) build(describe func()) error {
	if err := f.checkSizes(); err != nil { // planning reads the prompt's rows of the embedding
		return err
	}
	err := ggml.Build(describe)
	if shape, ok := errors.AsType[*ggml.ShapeError](err); ok {
		return fault.Errorf(ErrModel, "%s does not fit the other files or is damaged (%w); use files of one and the same %s model",
			cmp.Or(f.source[shape.Layer], f.parts[models.Diffusion].Path), err, f.family.Name)
	}
	return err
}

func (p *Pipeline) loadModel() (err error) {
	var unused map[*weights.Set][]string
	p.model, unused, err = p.files.family.Load(p.files.parts)
	if err != nil {
		return p.files.blame(err)
	}
	p.animator, _ = p.model.(models.Animator)
	// The graphs of a small job reach every weight, so a mismatch shows now and not after sampling.
	err = p.files.build(func() {
		size := p.model.Fit(models.Size{Width: 1, Height: 1, Frames: 1, FPS: 24})
		latents, preset := latentInputs(p.model.Streams(size)), p.model.Presets()[0]
		p.model.Denoise(models.Step{
			Size: size, Preset: preset.Name, Embedded: preset.Embedded, Latents: latents, Level: p.levelInput(preset.Name),
			Passes: []models.Pass{{Context: p.model.Encode(p.model.Tokenize(""), 0)}},
		})
		p.model.DecodeVideo(size, latents[videoStream], largestPiece)
		if p.sampleRate() != 0 {
			p.animator.DecodeAudio(latents[audioStream])
		}
	})
	if err != nil {
		return err
	}
	for _, set := range p.files.sets {
		p.reportUnused(set.Path, unused[set])
	}
	if p.files.demo {
		p.config.noticef("no model is named, so this is the small built-in demo. It knows only: %s", assets.DemoPrompts)
	}
	return nil
}

func (p *Pipeline) reportUnused(path string, unused []string) {
	if len(unused) > 0 {
		p.config.noticef("%s: %d of its tensors are not used, such as %q", path, len(unused), unused[0])
	}
}
