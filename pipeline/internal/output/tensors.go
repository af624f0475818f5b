package output

import (
	"context"
	"io"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/weights"
)

// SaveTensors writes a safetensors file, which appears only when it is whole. meta may be nil.
func SaveTensors(path string, tensors []*ggml.Tensor, meta map[string]string, protected Protected) error {
	if err := protected.Check(path); err != nil {
		return err
	}
	var file atomicfile.Batch
	defer file.Abandon()
	err := file.Write(path, func(w io.Writer) error { return weights.WriteSafetensors(w, tensors, meta) })
	if err == nil {
		err = file.Commit()
	}
	return writeError(context.Background(), path, err)
}
