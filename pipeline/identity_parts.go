package pipeline

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/reel/reel/models"
)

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
	if err := p.files.checkSizes(); err != nil {
		return nil, err
	}
	ids := map[Part]PartID{}
	for part, set := range p.files.parts {
		hash := sha256.New()
		if err := p.files.samplePart(ctx, hash, part); err != nil {
			return nil, err
		}
		ids[Part(part)] = PartID{File: filepath.Base(set.Path), Hash: hex.EncodeToString(hash.Sum(nil)[:16])}
	}
	return ids, nil
}

// samplePart writes a part's settings, and each tensor's name, type, shape and middle bytes, to a hash.
func (f *files) samplePart(ctx context.Context, hash io.Writer, part models.Part) error {
	const sampled = 256 // bytes to each side
	set := f.parts[part]
	tensors := set.Stored()
	_, _ = fmt.Fprintln(hash, part, set.Meta)
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		t := tensors[name]
		middle := len(t.Data) / 2
		_, _ = fmt.Fprintln(hash, name, t.Type, t.Shape)
		_, _ = hash.Write(t.Data[max(middle-sampled, 0):min(middle+sampled, len(t.Data))])
	}
	return nil
}
