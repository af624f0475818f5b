package modelfiles

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline/internal/paths"
	"github.com/reel/reel/weights"
)

// pick completes the paths that the user has named with the other parts from the folder. It also returns the diffusion
// model, which those were chosen to match.
func (f *modelFolder) pick(named []Path) (all []Path, diffusion candidate, err error) {
	all = named
	if path := pathOf(models.Diffusion, named); path != "" {
		diffusion, _ = peekAt(path) // opening it will say what is wrong
	} else {
		diffusion, err = f.pickDiffusion(named)
		if err != nil {
			return nil, diffusion, err
		}
		all = slices.Insert(all, 0, Path{models.Diffusion, diffusion.path})
	}
	for _, family := range families.All() {
		if diffusion.has(family, models.Diffusion) {
			all, err = f.pickOthers(family, diffusion, all)
			break
		}
	}
	return all, diffusion, err
}

// resolve replaces the name of a file in the folder, as ComfyUI shows it, with its path. What exists as a path wins.
func (f *modelFolder) resolve(named Path) (Path, error) {
	ending := string(filepath.Separator) + filepath.FromSlash(strings.ReplaceAll(named.Path, `\`, "/"))
	found := filtered(f.found, func(c candidate) bool { return strings.HasSuffix(c.path, ending) })
	if len(found) == 0 || !paths.Absent(named.Path) {
		return named, nil
	}
	picked, err := f.onlyOne(named.Part, found)
	return Path{named.Part, picked.path}, err
}

// pickOthers adds the parts of a family that the list lacks.
func (f *modelFolder) pickOthers(family models.Family, diffusion candidate, list []Path) ([]Path, error) {
	for _, spec := range searchedParts(family.Spec) {
		part := spec.Part
		if pathOf(part, list) != "" {
			continue
		}
		if diffusion.has(family, part) && !isOwnPart(family, part) {
			list = append(list, Path{part, diffusion.path})
			continue
		}
		// An audio VAE only adds an output. Any other optional part may be meant for another checkpoint of the family.
		needed := spec.Required || part == models.AudioVAE
		if !needed && len(f.candidatesFor(family, part)) > 0 {
			model, err := tryLoading(family, list)
			if incomplete, ok := model.(models.Incomplete); ok && incomplete.Lacks(part) {
				list = f.addIfClear(family, part, list)
			}
			needed = errors.Is(err, models.MissingPart{Part: part})
		}
		if !needed {
			continue
		}
		path, err := f.pickPart(family, part, diffusion)
		switch {
		case err != nil:
			return nil, err
		case path != "":
			list = append(list, Path{part, path})
		case spec.Required:
			return nil, f.errLacks(part)
		}
	}
	return list, nil
}

// searchedParts lists the parts to look for when a model is opened, the required ones first. A tiny VAE changes the
// result, so it is used only when the user names it.
func searchedParts(spec models.Spec) []models.PartSpec {
	parts := filtered(spec.Parts, func(p models.PartSpec) bool { return !p.OnDemand && p.Part != models.TinyVAE })
	required := filtered(parts, func(p models.PartSpec) bool { return p.Required })
	optional := filtered(parts, func(p models.PartSpec) bool { return !p.Required })
	return append(required, optional...)
}

// tryLoading binds some files. Only that tells whether they fit, or need a part that is optional in their family.
func tryLoading(family models.Family, list []Path) (models.Model, error) {
	f := newFiles(Config{})
	f.Family = family
	defer func() { _ = f.Close() }() // they were only read
	for _, named := range list {
		if err := f.add(named, weights.Open); err != nil {
			return nil, err
		}
	}
	model, _, err := family.Load(f.Parts)
	return model, err
}

// fitting keeps the candidates for a part that load beside some files.
func fitting(family models.Family, part models.Part, found []candidate, beside ...Path) []candidate {
	return filtered(found, func(c candidate) bool {
		_, err := tryLoading(family, slices.Concat(beside, []Path{{part, c.path}}))
		return err == nil
	})
}

// addIfClear adds a part that only some requests need, if just one file fits. Otherwise those requests ask for it.
func (f *modelFolder) addIfClear(family models.Family, part models.Part, list []Path) []Path {
	found := fitting(family, part, f.candidatesFor(family, part), list...)
	if len(found) != 1 {
		return list
	}
	picked, _ := f.onlyOne(part, found)
	return append(list, Path{part, picked.path})
}

// pickDiffusion returns the folder's only diffusion model among the families that the named parts belong to.
func (f *modelFolder) pickDiffusion(named []Path) (candidate, error) {
	possible := families.All()
	for _, other := range named {
		c, _ := peekAt(other.Path) // opening it will say what is wrong
		own := filtered(possible, func(family models.Family) bool {
			return c.has(family, other.Part) || isOwnPart(family, other.Part)
		})
		if len(own) > 0 {
			possible = own
		}
	}
	found := filtered(f.found, func(c candidate) bool {
		return slices.ContainsFunc(possible, func(family models.Family) bool {
			return c.has(family, models.Diffusion) && !isNamedAsOwnPart(family, c, named)
		})
	})
	if len(found) == 0 {
		return candidate{}, f.errLacks(models.Diffusion)
	}
	return f.onlyOne(models.Diffusion, found)
}

// isNamedAsOwnPart reports whether the user has named a file as, say, the second expert, so that it cannot be the first.
func isNamedAsOwnPart(family models.Family, c candidate, named []Path) bool {
	info, _ := os.Stat(c.path)
	return slices.ContainsFunc(named, func(other Path) bool {
		otherInfo, _ := os.Stat(other.Path)
		return isOwnPart(family, other.Part) && os.SameFile(info, otherInfo)
	})
}

// candidatesFor lists the files that have a part. It leaves out tiny VAEs, the VAEs of models that reel lacks, whose
// latents may be other ones, and for a family's own part the files that could as well be the diffusion model.
func (f *modelFolder) candidatesFor(family models.Family, part models.Part) []candidate {
	return filtered(f.found, func(c candidate) bool {
		ambiguous := isOwnPart(family, part) && c.has(family, models.Diffusion) || part == models.VAE && c.unsupported
		return c.has(family, part) && !c.has(family, models.TinyVAE) && !ambiguous
	})
}

// pickPart returns "" if no file has the part for this model. Among several it prefers one that fits, one that is not
// another model's checkpoint, one that is meant, and then the one whose name has the most words of the diffusion model's.
func (f *modelFolder) pickPart(family models.Family, part models.Part, diffusion candidate) (string, error) {
	found := f.candidatesFor(family, part)
	matches := matchesOf(family, diffusion, part, found)
	found = filtered(found, func(c candidate) bool {
		if matches[c.path] == models.Wrong {
			f.skipped = slices.Insert(f.skipped, 0, errOtherModels(c.path, part))
		}
		return matches[c.path] != models.Wrong
	})
	if len(found) == 0 {
		return "", nil
	}
	prefer := func(better []candidate) {
		if len(better) > 0 {
			found = better
		}
	}
	if len(found) > 1 && family.BindsInPart && diffusion.path != "" {
		prefer(fitting(family, part, found, Path{models.Diffusion, diffusion.path}))
	}
	prefer(filtered(found, func(c candidate) bool { return !c.isCheckpoint() }))
	prefer(filtered(found, func(c candidate) bool { return matches[c.path] == models.Meant }))
	words := nameWords(diffusion.name)
	inCommon := func(c candidate) int {
		return len(filtered(nameWords(c.name), func(word string) bool { return slices.Contains(words, word) }))
	}
	best := slices.MaxFunc(found, func(a, b candidate) int { return inCommon(a) - inCommon(b) })
	tied := filtered(found, func(c candidate) bool { return inCommon(c) == inCommon(best) })
	if len(tied) == 1 {
		found = tied
	}
	picked, err := f.onlyOne(part, found)
	return picked.path, err
}

// matchesOf has the family's Match of each file, by its path. Opening one that cannot be read will say what is wrong.
func matchesOf(family models.Family, diffusion candidate, part models.Part, found []candidate) map[string]models.Match {
	if family.Match == nil {
		return nil
	}
	model, err := weights.Peek(diffusion.path)
	if err != nil {
		return nil
	}
	defer func() { _ = model.Close() }() // it was only read
	matches := map[string]models.Match{}
	for _, c := range found {
		if file, err := weights.Peek(c.path); err == nil {
			matches[c.path] = family.Match(model, part, file)
			_ = file.Close()
		}
	}
	return matches
}

func errOtherModels(path string, part models.Part) error {
	return fmt.Errorf("%s: it seems to be the %s of another model, which has the same shapes", path, part)
}

var (
	nameWord     = regexp.MustCompile(`([a-z]{3,}|[a-z]2[a-z])(?:[-_]?(\d+)(?:\.(\d))?)?`)
	genericWords = []string{"safetensors", "sft", "gguf", "model", "models", "scaled", "mixed"}
)

// nameWords are the words of a file's name that may tell which model it belongs to. A word that is followed by a version
// counts a second time with that version, however it is spelled: "abc-2.3" and "abc23" both have "abc" and "abc23".
func nameWords(name string) (words []string) {
	for _, match := range nameWord.FindAllStringSubmatch(name, -1) {
		word, version := match[1], match[2]+match[3]
		if !slices.Contains(genericWords, word) {
			words = append(words, word, word+version)
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// onlyOne announces the file that was picked, or refuses to choose among several.
func (f *modelFolder) onlyOne(part models.Part, found []candidate) (candidate, error) {
	if len(found) == 1 {
		f.notice.Printf("the %s is %s", part, found[0].path)
		return found[0], nil
	}
	ambiguous := &PartError{Part: part, Path: f.root}
	for _, c := range found {
		ambiguous.Candidates = append(ambiguous.Candidates, c.path)
	}
	return candidate{}, ambiguous
}

// errLacks first reports the files that were skipped, since the part may be in one of them.
func (f *modelFolder) errLacks(part models.Part) error {
	const maxReported = 5
	for _, err := range f.skipped[:min(len(f.skipped), maxReported)] {
		f.notice.Printf("skipped %v", err)
	}
	if len(f.skipped) > maxReported {
		f.notice.Printf("skipped %d more", len(f.skipped)-maxReported)
	}
	return &PartError{Part: part, Path: f.root}
}
