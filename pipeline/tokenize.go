package pipeline

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/weights"
)

// Tokenize gives the ids that a text encoder would get for a prompt. The path is the encoder's GGUF or folder, or
// its tokenizer.json; "" is the demo's.
func Tokenize(path, prompt string) (ids []int32, err error) {
	if err := checkPrompt(prompt); err != nil {
		return nil, err
	}
	set, err := openVocabulary(path)
	if err != nil {
		return nil, fault.Errorf(ErrModel, "%w", err)
	}
	defer func() { err = errors.Join(err, set.Close()) }()
	for _, family := range families.All() {
		if ids, err = family.Tokenize(set, prompt); err == nil {
			return ids, nil
		}
	}
	return nil, fault.Errorf(ErrModel, "%s: %w", path, err)
}

func openVocabulary(path string) (*weights.Set, error) {
	switch {
	case path == "":
		return openEmbedded(demoFiles.TextEncoder)
	case strings.EqualFold(filepath.Ext(path), ".json"):
		text, err := weights.ReadText(path)
		return &weights.Set{Path: path, Meta: map[string]any{"tokenizer.json": string(text)}}, err
	}
	return weights.Open(path)
}
