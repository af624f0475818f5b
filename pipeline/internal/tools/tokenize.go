// Package tools has the work behind reel convert, inspect and tokenize, and the synthetic weights of reel bench.
package tools

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/weights"
)

// Tokenize returns a prompt's token ids by the first family that can use the vocabulary at a path; "" is the demo's.
func Tokenize(path, prompt string) (ids []int32, err error) {
	vocabulary, err := openVocabulary(path)
	if err != nil {
		return nil, fault.Errorf(fault.ErrModel, "%w", err)
	}
	defer func() { err = errors.Join(err, vocabulary.Close()) }()
	// A file without a vocabulary suits every family that has one built in, so those that know its weights come first.
	knowing := slices.DeleteFunc(slices.Clone(families.All()), func(family models.Family) bool {
		parts := family.Detect(vocabulary)
		return !slices.Contains(parts, models.TextEncoder) && !slices.Contains(parts, models.TextEncoder2)
	})
	// Several may know the text encoder of a whole checkpoint, which only one can run.
	if own := slices.IndexFunc(knowing, func(f models.Family) bool { return slices.Contains(f.Detect(vocabulary), models.Diffusion) }); own > 0 {
		knowing = knowing[own:]
	}
	for _, family := range append(knowing, families.All()...) {
		if family.Tokenize == nil {
			continue
		}
		ids, err = family.Tokenize(vocabulary, prompt)
		if err == nil {
			return ids, nil
		}
	}
	return nil, fault.Errorf(fault.ErrModel, "%s: %w", path, err)
}

func openVocabulary(path string) (*weights.Set, error) {
	switch {
	case path == "":
		return modelfiles.OpenDemo(models.TextEncoder)
	case strings.EqualFold(filepath.Ext(path), ".json"):
		text, err := weights.ReadText(path)
		return &weights.Set{Path: path, Meta: map[string]any{"tokenizer.json": string(text)}}, err
	}
	return weights.Open(path)
}
