package modelfiles

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
)

// Local is a model that opens without a download. It has the fields of pipeline.LocalModel.
type Local struct {
	Name, Description string
	Flags             map[string][]string
}

// Cached lists the whole models in the cache.
func Cached() ([]Local, error) {
	listed, err := List()
	var found []Local
	for _, model := range listed {
		entry := entryNamed(model.Name)
		if model.Present && (entry == nil || entry.supplies(models.Diffusion)) {
			found = append(found, Local{model.Name, model.Description, map[string][]string{"model": {model.Name}}})
		}
	}
	return found, err
}

// InFolder lists the diffusion models under a folder. Their other parts are looked for there when they are opened.
func InFolder(ctx context.Context, root string) ([]Local, error) {
	folder, err := searchFolder(ctx, root, nil)
	if err != nil {
		return nil, err
	}
	var found []Local
	for _, c := range folder.found {
		at := slices.IndexFunc(families.All(), func(family models.Family) bool { return c.has(family, models.Diffusion) })
		if at < 0 {
			continue
		}
		family := families.All()[at]
		flags := map[string][]string{"model": {root}, options.ForPart(models.Diffusion).Name: {c.path}}
		if isPipeline(c.path) {
			flags = map[string][]string{"model": {c.path}}
		}
		if family.Spec.Has(models.Experts) {
			if slices.ContainsFunc(folder.found, func(low candidate) bool { return areExperts(c, low) }) {
				continue
			}
			addHighNoise(flags, family, c, folder.found)
		}
		found = append(found, Local{filepath.Base(c.path), family.Name, flags})
	}
	return found, nil
}

// areExperts reports whether two files are named alike, but for "high" in the first where the second has "low".
func areExperts(high, low candidate) bool {
	asLow := func(c candidate) string {
		return strings.ReplaceAll(strings.ToLower(filepath.Base(c.path)), "high", "low")
	}
	highs := func(c candidate) int { return strings.Count(strings.ToLower(filepath.Base(c.path)), "high") }
	return asLow(high) == asLow(low) && highs(high) == highs(low)+1
}

// addHighNoise adds the flag for the expert that goes with a low-noise one, if the folder has it.
func addHighNoise(flags map[string][]string, family models.Family, low candidate, found []candidate) {
	high := slices.IndexFunc(found, func(c candidate) bool { return areExperts(c, low) })
	part := slices.IndexFunc(family.Spec.Parts, func(spec models.PartSpec) bool { return strings.HasPrefix(spec.Flag, "high-noise-") })
	if high >= 0 && part >= 0 {
		flags[family.Spec.Parts[part].Flag] = []string{found[high].path}
	}
}
