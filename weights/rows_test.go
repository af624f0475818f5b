package weights

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testgraph"
)

func TestRowRangeHasTheValuesOfThoseRows(t *testing.T) {
	const rows, columns = 384, 64
	random := rand.New(rand.NewPCG(1, 2))
	weight := func(kind ggml.Type, q *ggml.Quant, scales int) *ggml.Tensor {
		data := make([]byte, kind.Bytes(rows*columns))
		for i := range data {
			data[i] = byte(random.IntN(64)) // finite in every type
		}
		w := ggml.Weight("w", kind, data, rows, columns)
		if q != nil {
			values := make([]float32, scales)
			for i := range values {
				values[i] = 1 + random.Float32()
			}
			q.Scales, w.Quant = ggml.Const(values, scales), q
		}
		return w
	}
	for name, w := range map[string]*ggml.Tensor{
		"blocks":      weight(ggml.Q8_0, nil, 0),
		"one scale":   weight(ggml.F8E4M3, &ggml.Quant{BlockRows: rows, BlockCols: columns}, 1),
		"convrot":     weight(ggml.I8, &ggml.Quant{BlockRows: 1, BlockCols: columns, Rotation: 64}, rows),
		"scale grid":  weight(ggml.F8E4M3, &ggml.Quant{BlockRows: 128, BlockCols: 32}, 6),
		"tiled scale": weight(ggml.F8E4M3, &ggml.Quant{BlockRows: 1, BlockCols: 32, Tiled: true}, rows*4),
	} {
		whole := testgraph.Run(t, w.Cast(ggml.F32))
		for first, end := range map[int]int{0: 100, 128: 256, 256: rows, 100: 300} {
			part := RowRange(w, first, end)
			if !slices.Equal(testgraph.Run(t, part.Cast(ggml.F32)), whole[first*columns:end*columns]) {
				t.Errorf("%s: the rows %d to %d differ", name, first, end)
			}
			if first%128 == 0 && (part.Op != ggml.OpWeight || part.Type != w.Type) {
				t.Errorf("%s: the rows from %d on are no longer a stored weight", name, first)
			}
		}
	}
}
