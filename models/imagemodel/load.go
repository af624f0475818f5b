package imagemodel

import (
	"fmt"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// Loader binds one part of a model.
type Loader struct {
	Part models.Part
	Load func(*weights.Set) error
	// Bundled has the part's prefixes in a whole checkpoint, whose own copy is passed over if another file replaces it.
	Bundled []string
}

// LoadParts runs the loaders of the parts that are given, in order.
func LoadParts(family string, parts map[models.Part]*weights.Set, loaders ...Loader) error {
	for _, loader := range loaders {
		set := parts[loader.Part]
		if set == nil {
			continue
		}
		if err := loader.Load(set); err != nil {
			return &models.FileError{Path: set.Path, Err: fmt.Errorf("%w; use the %s of %s", err, loader.Part, family)}
		}
		if whole := parts[models.Diffusion]; whole != set {
			nn.Discard(whole.Tensors, loader.Bundled...)
		}
	}
	return nil
}
