package qwenvl

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/nn"
)

// The settings of Qwen2.5-VL's processor, and of its tower's norms.
var (
	limits25            = areaLimits{Min: 56 * 56, Max: 3584 * 3584}
	colorMean, colorStd = []float32{0.48145466, 0.4578275, 0.40821073}, []float32{0.26862954, 0.26130258, 0.27577711}
	towerNorm           = llm.NormConfig{Eps: 1e-6}
)

// tower25 is Qwen2.5-VL's vision transformer, under Hugging Face's names. Most of its blocks attend within windows.
type tower25 struct {
	patchEmbedding
	Blocks    []visionBlock25 `weight:"blocks"`
	MergeNorm llm.RMSNorm     `weight:"merger.ln_q"`
	MergeUp   nn.Linear       `weight:"merger.mlp.0"`
	MergeDown nn.Linear       `weight:"merger.mlp.2"`

	settings towerSettings
}

type towerSettings struct {
	Heads      int   `json:"num_heads"`
	WindowSide int   `json:"window_size"`           // in pixels
	Global     []int `json:"fullatt_block_indexes"` // the blocks without windows
}

// forward maps [1, height, width, 3] in 0..1, of whole tokens, to [tokens, the language model's width].
func (t *tower25) forward(pixels *ggml.Tensor) *ggml.Tensor {
	side, width := t.tokenSide(), t.MergeNorm.Weight.Len()
	rows, columns := pixels.Dim(1)/side, pixels.Dim(2)/side
	g := grid{rows: rows * merge, columns: columns * merge}
	order, ends := windows(rows, columns, max(t.settings.WindowSide/side, 1))
	x := t.embedPatches(pixels.Sub(ggml.Const(colorMean, 3)).Div(ggml.Const(colorStd, 3)), g, width)
	x, angles := reordered(x, order), reordered(g.angles(width/t.settings.Heads), order)
	cos, sin := angles.Cos(), angles.Sin()
	for i := range t.Blocks {
		if slices.Contains(t.settings.Global, i) {
			x = t.Blocks[i].forward(x, cos, sin, []int{g.len()})
		} else {
			x = t.Blocks[i].forward(x, cos, sin, ends)
		}
	}
	x = t.MergeNorm.Forward(x, towerNorm).Reshape(len(order), -1)
	inverse := make([]int32, len(order))
	for i, token := range order {
		inverse[token] = int32(i)
	}
	return reordered(t.MergeDown.Forward(t.MergeUp.Forward(x).ExactGELU()), inverse)
}

// windows lists an image's tokens window by window, and says at which patch each window then ends. side is in tokens.
func windows(rows, columns, side int) (order []int32, ends []int) {
	for top := 0; top < rows; top += side {
		for left := 0; left < columns; left += side {
			for row := top; row < min(top+side, rows); row++ {
				for column := left; column < min(left+side, columns); column++ {
					order = append(order, int32(row*columns+column))
				}
			}
			ends = append(ends, len(order)*merge*merge)
		}
	}
	return order, ends
}

// reordered picks the rows of x, of which each token may have several, in an order of the tokens.
func reordered(x *ggml.Tensor, order []int32) *ggml.Tensor {
	return x.Reshape(len(order), -1).Rows(ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](order), len(order))).Reshape(x.Shape...)
}

type visionBlock25 struct {
	Norm1 llm.RMSNorm `weight:"norm1"`
	Query nn.Linear   `weight:"attn_q"`
	Key   nn.Linear   `weight:"attn_k"`
	Value nn.Linear   `weight:"attn_v"`
	Out   nn.Linear   `weight:"attn.proj"`
	Norm2 llm.RMSNorm `weight:"norm2"`
	Gate  nn.Linear   `weight:"mlp.gate_proj"`
	Up    nn.Linear   `weight:"mlp.up_proj"`
	Down  nn.Linear   `weight:"mlp.down_proj"`
}

// forward lets the patches up to each of the ends attend among themselves.
func (b *visionBlock25) forward(x, cos, sin *ggml.Tensor, ends []int) *ggml.Tensor {
	h := b.Norm1.Forward(x, towerNorm)
	heads := func(p *nn.Linear) *ggml.Tensor { return p.Forward(h).Reshape(x.Dim(0), -1, 2*cos.Dim(2)) }
	q, k, v := heads(&b.Query).RoPE(cos, sin).Autocast(), heads(&b.Key).RoPE(cos, sin).Autocast(), heads(&b.Value).Autocast()
	var attended []*ggml.Tensor
	start := 0
	for _, end := range ends {
		window := ggml.Attention(q.Slice(0, start, end), k.Slice(0, start, end), v.Slice(0, start, end), ggml.AttentionOptions{})
		attended, start = append(attended, window), end
	}
	x = x.Add(b.Out.Forward(ggml.Concat(0, attended...).Reshape(x.Shape...)).RequireShape(x.Shape...))
	h = b.Norm2.Forward(x, towerNorm)
	return x.Add(b.Down.Forward(b.Gate.Forward(h).SiLU().Mul(b.Up.Forward(h))).RequireShape(x.Shape...))
}

// resizeBicubic scales pixels [1, height, width, 3] as Pillow does: along the rows, and then down the columns.
func resizeBicubic(pixels *ggml.Tensor, width, height int) *ggml.Tensor {
	x := resizeRows(pixels.Permute(0, 3, 1, 2), width)
	return resizeRows(x.Permute(0, 1, 3, 2), height).Permute(0, 3, 2, 1)
}

// resizeRows scales the innermost axis with an anti-aliased Catmull-Rom filter.
func resizeRows(x *ggml.Tensor, size int) *ggml.Tensor {
	from := x.Dim(-1)
	step := float64(from) / float64(size)
	taps := make([]float32, size*from)
	for i := range size {
		row, sum := taps[i*from:][:from], float32(0)
		for j := range row {
			switch d := math.Abs(float64(j)+0.5-(float64(i)+0.5)*step) / max(step, 1); {
			case d < 1:
				row[j] = float32((1.5*d-2.5)*d*d + 1)
			case d < 2:
				row[j] = float32(((-0.5*d+2.5)*d-4)*d + 2)
			}
			sum += row[j]
		}
		for j := range row {
			row[j] /= sum
		}
	}
	return x.MatMul(ggml.Const(taps, size, from)).Clamp(0, 1)
}
