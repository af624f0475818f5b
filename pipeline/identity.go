package pipeline

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
)

// ModelID is the same for the same model wherever its files lie. It is a hash of their settings, and of each tensor's
// name, type, shape and middle bytes, so it tells fine-tunes and quantisations apart but does not find damage.
func (p *Pipeline) ModelID(ctx context.Context) (string, error) {
	if err := p.acquire(ctx); err != nil {
		return "", err
	}
	defer p.release()
	if err := p.files.checkSizes(); err != nil {
		return "", err
	}
	const sampled = 256 // bytes to each side
	hash := sha256.New()
	add := func(values ...any) { _, _ = fmt.Fprintln(hash, values...) }
	add(p.model.IDLabel()) // which a file's name may decide
	for _, part := range slices.Sorted(maps.Keys(p.files.parts)) {
		set := p.files.parts[part]
		tensors := set.Stored()
		add(part, set.Meta)
		for _, name := range slices.Sorted(maps.Keys(tensors)) {
			if err := ctx.Err(); err != nil {
				return "", err
			}
			t := tensors[name]
			middle := len(t.Data) / 2
			add(name, t.Type, t.Shape)
			hash.Write(t.Data[max(middle-sampled, 0):min(middle+sampled, len(t.Data))])
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16]), nil
}
