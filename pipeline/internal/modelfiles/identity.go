package modelfiles

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/reel/reel/models"
)

// ModelID hashes all parts, and the model's label, which may come from a file's name.
func (f *Files) ModelID(ctx context.Context, label string) (string, error) {
	if f.headers != nil {
		return f.headers.ModelID, nil
	}
	return f.hash(ctx, label+"\n", slices.Sorted(maps.Keys(f.Parts))...)
}

// PartID hashes one of Parts.
func (f *Files) PartID(ctx context.Context, part models.Part) (string, error) {
	if f.headers != nil {
		return f.headers.PartIDs[part], nil
	}
	return f.hash(ctx, "", part)
}

// hash covers each part's metadata, and each tensor's name, type, shape and middle bytes. Batch folders store the
// result, so what goes into it must not change.
func (f *Files) hash(ctx context.Context, prefix string, parts ...models.Part) (string, error) {
	const sampled = 256 // bytes on each side of a tensor's middle
	if err := f.CheckSizes(); err != nil {
		return "", err
	}
	hash := sha256.New()
	hash.Write([]byte(prefix))
	for _, part := range parts {
		set := f.Parts[part]
		tensors := set.Stored()
		_, _ = fmt.Fprintln(hash, part, set.Meta)
		for _, name := range slices.Sorted(maps.Keys(tensors)) {
			if err := ctx.Err(); err != nil {
				return "", err
			}
			t := tensors[name]
			middle := len(t.Data) / 2
			_, _ = fmt.Fprintln(hash, name, t.Type, t.Shape)
			hash.Write(t.Data[max(middle-sampled, 0):min(middle+sampled, len(t.Data))])
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16]), nil
}
