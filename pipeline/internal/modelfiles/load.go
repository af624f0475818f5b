package modelfiles

import (
	"cmp"
	"errors"
	"slices"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// Load binds the weights to their family's networks, and refuses files that do not fit together.
func (f *Files) Load() (models.Model, error) {
	model, unused, err := f.Family.Load(f.Parts)
	if err != nil {
		return nil, f.loadError(err)
	}
	var unplanned error
	if err := f.Build(func() { unplanned = models.Probe(model) }); err != nil {
		return nil, err
	}
	if unplanned != nil {
		return nil, modelError(unplanned)
	}
	for _, set := range f.Sets {
		f.ReportUnused(set.Path, unused[set])
	}
	for _, spec := range f.Family.Spec.Parts {
		diffusion, set := f.Parts[models.Diffusion], f.Parts[spec.Part]
		if set != nil && set != diffusion && f.Family.Match != nil && f.Family.Match(diffusion, spec.Part, set) == models.Wrong {
			f.config.Notice.Printf("%v; if so, the result will be wrong", errOtherModels(set.Path, spec.Part))
		}
	}
	if f.Demo {
		f.config.Notice.Printf("no model is named, so this is the small built-in demo. It knows only: %s", assets.DemoPrompts)
	}
	return model, nil
}

// loadError names the cause of a family's failure to load. A tensor of an unsupported type looks to it like a missing one.
func (f *Files) loadError(err error) error {
	if missing, ok := errors.AsType[models.MissingPart](err); ok {
		return &PartError{Part: missing.Part}
	}
	if inFile, ok := errors.AsType[*models.FileError](err); ok {
		err = cmp.Or(f.SetAt(inFile.Path).Undecodable(), err)
	}
	return modelError(err)
}

// Build runs a function that builds a graph on the model's weights, and turns a shape mismatch into an error that names
// the file at fault.
func (f *Files) Build(buildGraph func()) error {
	if f.sealed {
		return errNoWeights
	}
	// Building a text encoder's graph reads the prompt's rows of the embedding table from the mapped file.
	if err := f.CheckSizes(); err != nil {
		return err
	}
	err := ggml.Build(buildGraph)
	if mismatch, ok := errors.AsType[*ggml.ShapeError](err); ok {
		path := cmp.Or(f.fileOf[mismatch.Layer], f.Parts[models.Diffusion].Path)
		return fault.Errorf(fault.ErrModel, "%s does not fit the other files or is damaged (%w); use files of one and the same %s model",
			path, err, f.Family.Name)
	}
	return err
}

// NoteTensors lets Build name a set's file when one of its tensors has the wrong shape.
func (f *Files) NoteTensors(set *weights.Set) {
	for _, t := range set.Tensors {
		f.fileOf[t.Name] = set.Path
	}
}

// CheckSizes fails if one of the model's files, or of the others, has changed its size since it was mapped.
func (f *Files) CheckSizes(others ...*weights.Set) error {
	for _, set := range slices.Concat(f.Sets, others) {
		if err := set.Resized(); err != nil {
			return modelError(err)
		}
	}
	return nil
}

// ReportUnused sends a notice if a file has tensors that no layer uses.
func (f *Files) ReportUnused(path string, unused []string) {
	if len(unused) > 0 {
		f.config.Notice.Printf("%s: %d of its tensors are not used, such as %q", path, len(unused), unused[0])
	}
}
