package qwenvl

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// A token of the language model is a square of merge x merge patches.
const merge = 2

// patchEmbedding is the first layer of a tower.
type patchEmbedding struct {
	Patch  *ggml.Tensor `weight:"patch_embed.proj.weight"`            // [width, 3, 2 frames, patch, patch]
	Patch2 *ggml.Tensor `weight:"patch_embed.proj.weight.1,optional"` // the second frame's, where a GGUF has it apart
}

// tower is the vision transformer, under Hugging Face's names.
type tower struct {
	patchEmbedding
	PatchBias *ggml.Tensor  `weight:"patch_embed.proj.bias"`
	Positions *ggml.Tensor  `weight:"pos_embed.weight"` // a square grid, [side², width]
	Blocks    []visionBlock `weight:"blocks"`
	Merger    merger        `weight:"merger"`
	DeepStack []merger      `weight:"deepstack_merger_list,optional"`

	heads  int
	taps   []int // the block that each of DeepStack reads
	limits areaLimits
}

// areaLimits holds the processor's bounds on an image's pixels.
type areaLimits struct {
	Min int `json:"shortest_edge"`
	Max int `json:"longest_edge"`
}

// tokenSide is in pixels.
func (t *patchEmbedding) tokenSide() int { return merge * t.Patch.Dim(-1) }

// forward maps [1 or 2, height, width, 3] to the image's embeddings and its DeepStack features, each [tokens, the
// language model's width].
func (t *tower) forward(pixels *ggml.Tensor) (embeddings *ggml.Tensor, deepStack []*ggml.Tensor) {
	side := t.tokenSide()
	whole := pixels.Dim(0) <= 2 && pixels.Dim(1)%side == 0 && pixels.Dim(2)%side == 0
	pixels.Require(whole, "%v is not one or two frames with sides that are multiples of %d", pixels.Shape, side)
	g := grid{rows: pixels.Dim(1) / side * merge, columns: pixels.Dim(2) / side * merge}
	x := t.embedPatches(pixels.Scale(2).Shift(-1), g, t.PatchBias.Len()).Add(t.PatchBias.RequireShape(t.PatchBias.Len()))
	x = x.Add(t.embedPositions(g).RequireShape(x.Shape...))
	angles := g.angles(x.Dim(1) / t.heads)
	cos, sin := angles.Cos(), angles.Sin()
	for i := range t.Blocks {
		x = t.Blocks[i].forward(x, cos, sin, t.heads)
		if tap := slices.Index(t.taps, i); tap >= 0 {
			deepStack = append(deepStack, t.DeepStack[tap].forward(x))
		}
	}
	return t.Merger.forward(x), deepStack
}

// embedPatches gives [patches, width]. An image counts as two equal frames.
func (t *patchEmbedding) embedPatches(pixels *ggml.Tensor, g grid, width int) *ggml.Tensor {
	size := t.Patch.Dim(-1)
	patches := func(frame int) *ggml.Tensor {
		x := pixels.Slice(0, frame, frame+1).Reshape(g.rows/merge, merge, size, g.columns/merge, merge, size*3)
		return x.Permute(0, 3, 1, 4, 2, 5).Reshape(g.len(), size*size, 3).Permute(0, 2, 1)
	}
	kernel := t.Patch.Reshape(width, 3, -1)
	if t.Patch2 != nil {
		kernel = ggml.Concat(2, kernel, t.Patch2.Reshape(width, 3, -1))
	}
	x := ggml.Concat(2, patches(0), patches(pixels.Dim(0)-1)).Reshape(g.len(), -1)
	return x.MatMul(kernel.Reshape(width, -1))
}

// embedPositions resizes the learned grid to the image's, bilinearly with aligned corners.
func (t *tower) embedPositions(g grid) (sum *ggml.Tensor) {
	side := int(math.Sqrt(float64(t.Positions.Dim(0))))
	neighbor := func(position, length, which int) (index int, weight float64) {
		at := float64(position*(side-1)) / float64(max(length-1, 1))
		index = int(at) + which
		return min(index, side-1), 1 - math.Abs(at-float64(index))
	}
	for corner := range 4 {
		indices, weights := make([]int32, g.len()), make([]float32, g.len())
		for i := range indices {
			row, column := g.at(i)
			y, yWeight := neighbor(row, g.rows, corner/2)
			x, xWeight := neighbor(column, g.columns, corner%2)
			indices[i], weights[i] = int32(y*side+x), float32(yWeight*xWeight)
		}
		term := t.Positions.Rows(ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](indices), g.len()))
		term = term.Mul(ggml.Const(weights, g.len(), 1))
		if sum != nil {
			term = term.Add(sum)
		}
		sum = term
	}
	return sum
}

// grid is an image's patches. They are listed token by token, so that merging them is a reshape.
type grid struct{ rows, columns int }

func (g grid) len() int { return g.rows * g.columns }

func (g grid) at(index int) (row, column int) {
	token, within := index/(merge*merge), index%(merge*merge)
	across := g.columns / merge
	return token/across*merge + within/merge, token%across*merge + within%merge
}

// angles gives RoPE's [patches, 1, head size/2]: the first half by the row, and the second by the column.
func (g grid) angles(headSize int) *ggml.Tensor {
	quarter := headSize / 4
	angles := make([]float32, g.len()*2*quarter)
	for j := range quarter {
		frequency := float32(math.Pow(10000, -float64(j)/float64(quarter)))
		for i := range g.len() {
			row, column := g.at(i)
			angles[2*i*quarter+j] = float32(row) * frequency
			angles[(2*i+1)*quarter+j] = float32(column) * frequency
		}
	}
	return ggml.Const(angles, g.len(), 1, 2*quarter)
}

type visionBlock struct {
	Norm1 nn.LayerNorm `weight:"norm1"`
	QKV   nn.Linear    `weight:"attn.qkv"`
	Out   nn.Linear    `weight:"attn.proj"`
	Norm2 nn.LayerNorm `weight:"norm2"`
	Up    nn.Linear    `weight:"mlp.linear_fc1"`
	Down  nn.Linear    `weight:"mlp.linear_fc2"`
}

func (b *visionBlock) forward(x, cos, sin *ggml.Tensor, heads int) *ggml.Tensor {
	qkv := b.QKV.Forward(normalize(&b.Norm1, x)).Reshape(x.Dim(0), 3*heads, -1)
	q := qkv.Slice(1, 0, heads).RoPE(cos, sin)
	k := qkv.Slice(1, heads, 2*heads).RoPE(cos, sin)
	h := ggml.Attention(q, k, qkv.Slice(1, 2*heads, 3*heads), ggml.AttentionOptions{})
	x = x.Add(b.Out.Forward(h.Reshape(x.Shape...)).RequireShape(x.Shape...))
	h = b.Up.Forward(normalize(&b.Norm2, x)).GELU()
	return x.Add(b.Down.Forward(h).RequireShape(x.Shape...))
}

// merger turns each token's patches into one row of the language model's width.
type merger struct {
	Norm nn.LayerNorm `weight:"norm"` // spans a patch in the last merger, and a whole token in DeepStack's
	Up   nn.Linear    `weight:"linear_fc1"`
	Down nn.Linear    `weight:"linear_fc2"`
}

func (m *merger) forward(x *ggml.Tensor) *ggml.Tensor {
	h := normalize(&m.Norm, x.Reshape(-1, m.Norm.Weight.Len())).Reshape(-1, merge*merge*x.Dim(1))
	return m.Down.Forward(m.Up.Forward(h).ExactGELU())
}

// normalize is LayerNorm with the tower's epsilon.
func normalize(n *nn.LayerNorm, x *ggml.Tensor) *ggml.Tensor {
	return x.LayerNorm(1e-6).Mul(nn.PerChannel(n.Weight, x)).Add(nn.PerChannel(n.Bias, x))
}
