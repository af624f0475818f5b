package nn_test

import (
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/nn"
)

func TestSplitRowsKeepsTheValues(t *testing.T) {
	const rows, columns = 256, 64
	for name, c := range map[string]struct {
		quant  *ggml.Quant
		stored bool
	}{
		"plain":             {nil, true},
		"one scale":         {&ggml.Quant{Scales: seeded.Tensor("s", 1), BlockRows: rows, BlockCols: columns}, true},
		"rotated rows":      {&ggml.Quant{Scales: seeded.Tensor("s", rows, 1), BlockRows: 1, BlockCols: columns, Rotation: 16}, true},
		"tiles":             {&ggml.Quant{Scales: seeded.Tensor("s", rows, 4), BlockRows: 1, BlockCols: 16, Tiled: true}, true},
		"a block in both":   {&ggml.Quant{Scales: seeded.Tensor("s", 3, 2), BlockRows: 96, BlockCols: 32}, false},
		"a tile under both": {&ggml.Quant{Scales: seeded.Tensor("s", 128, 4), BlockRows: 2, BlockCols: 16, Tiled: true}, false},
	} {
		w := seeded.Tensor("w", rows, columns)
		w.Quant = c.quant
		parts := nn.SplitRows(w, 2)
		testgraph.Near(t, name, testgraph.Run(t, ggml.Concat(0, parts...)), testgraph.Run(t, w.Scale(1)), 1e-6)
		if stored := parts[1].Op == ggml.OpWeight; stored != c.stored {
			t.Errorf("%s: a part is a stored weight: %v", name, stored)
		}
	}
}
