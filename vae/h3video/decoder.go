package h3video

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// decoder is a vision transformer with a token for each latent, which becomes a block of pixels.
type decoder struct {
	In        nn.Linear    `weight:"x_embedder"`
	Registers *ggml.Tensor `weight:"register_tokens"` // [1, tokens, width]
	Blocks    []block      `weight:"transformer_blocks"`
	Norm      nn.LayerNorm `weight:"norm_out"`
	Out       nn.Linear    `weight:"proj_out"`

	// headRows has, for q, k and v, the rows of their weight in the order that attention takes them. All tiles share
	// these tensors, so that a plan reorders each weight once.
	headRows [3]*ggml.Tensor
}

// block has either the original's fused projection, or diffusers' three.
type block struct {
	Norm1  *ggml.Tensor `weight:"norm1.weight"`
	QKV    *nn.Linear   `weight:"attn.to_qkv"` // q, k and v of one head after those of another
	Query  *nn.Linear   `weight:"attn.to_q"`
	Key    *nn.Linear   `weight:"attn.to_k"`
	Value  *nn.Linear   `weight:"attn.to_v"`
	Out    nn.Linear    `weight:"attn.to_out"`
	Scale1 *ggml.Tensor `weight:"scale1"`
	Norm2  *ggml.Tensor `weight:"norm2.weight"`
	Up     nn.Linear    `weight:"ff.w1"` // the gate is first in the original, and last in diffusers
	Down   nn.Linear    `weight:"ff.w2"`
	Scale2 *ggml.Tensor `weight:"scale2"`
}

// forward decodes tiles of one shape, each [frames, rows, columns, channels]. The state is [tokens, tiles, width], so
// that they share each matmul, and attention sees them as more heads.
func (d *decoder) forward(tiles []*ggml.Tensor, c *config) (decoded []*ggml.Tensor) {
	frames, rows, columns := tiles[0].Dim(0), tiles[0].Dim(1), tiles[0].Dim(2)
	patches := frames * rows * columns
	latents := make([]*ggml.Tensor, len(tiles))
	for i, tile := range tiles {
		latents[i] = tile.Reshape(patches, 1, -1)
	}
	x := d.In.Forward(ggml.Concat(1, latents...))
	width := x.Dim(2)
	extra := d.Registers.Reshape(-1, 1, width).Pad(0, 0, 1) // the registers, and a class token of zeros
	x = ggml.Concat(0, x, extra.Broadcast(extra.Dim(0), len(tiles), width))
	r := newRoPE([3]int{frames, rows, columns}, x.Dim(0), c)
	for i := range d.Blocks {
		x = d.Blocks[i].forward(x, r, d.headRows, c)
	}
	x = x.Slice(0, 0, patches).LayerNorm(c.DecoderEps).Mul(nn.PerChannel(d.Norm.Weight, x)).Add(nn.PerChannel(d.Norm.Bias, x))
	x = d.Out.Forward(x)
	scale := product(c.SpatialStrides)
	for i := range tiles {
		blocks := x.Slice(1, i, i+1).Reshape(frames, rows, columns, 3, frameStride, scale*scale).Permute(0, 4, 1, 2, 5, 3)
		blocks = blocks.Reshape(frames*frameStride, rows, columns, scale, scale*3).Permute(0, 1, 3, 2, 4)
		decoded = append(decoded, blocks.Reshape(frames*frameStride, rows*scale, columns*scale, 3))
	}
	return decoded
}

func (d *decoder) setHeadRows(c *config) {
	size, heads := c.HeadSize, d.In.Bias.Len()/c.HeadSize
	for i, pairs := range [3]int{c.rotaryChannels() / 2, c.rotaryChannels() / 2, size / 2} { // which leaves v's as they are
		first, stride := 0, size
		if d.Blocks[0].QKV != nil {
			first, stride = i*size, 3*size
		}
		d.headRows[i] = nn.HeadRows(nn.PartialRoPEOrder(size, pairs), heads, first, stride)
	}
}

func (b *block) forward(x *ggml.Tensor, r rope, headRows [3]*ggml.Tensor, c *config) *ggml.Tensor {
	qkv := b.project(x.RMSNorm(c.DecoderEps).Mul(nn.PerChannel(b.Norm1, x)), headRows, c.HeadSize)
	rotated := func(x *ggml.Tensor) *ggml.Tensor { return x.RMSNorm(c.DecoderEps).Autocast().RoPE(r.cos, r.sin) }
	h := ggml.Attention(rotated(qkv[0]), rotated(qkv[1]), qkv[2], ggml.AttentionOptions{})
	x = b.Out.Forward(h.Reshape(x.Shape...)).Mul(nn.PerChannel(b.Scale1, x)).RequireShape(x.Shape...).Add(x)

	h = x.RMSNorm(c.DecoderEps).Mul(nn.PerChannel(b.Norm2, x))
	size, gateAt := b.Down.Weight.Dim(1), 0
	weight := b.Up.Weight.RequireShape(2*size, x.Dim(2)).Autocast()
	if b.QKV == nil {
		gateAt = 1
	}
	half := func(i int) *ggml.Tensor {
		return h.MatMul(weight.Slice(0, i*size, (i+1)*size)).Add(b.Up.Bias.RequireShape(2*size).Slice(0, i*size, (i+1)*size))
	}
	gate := half(gateAt).SiLU().Autocast()
	return b.Down.Forward(half(1 - gateAt).Mul(gate)).Mul(nn.PerChannel(b.Scale2, x)).RequireShape(x.Shape...).Add(x)
}

// project gives q, k and v as [tokens, tiles·heads, head size].
func (b *block) project(x *ggml.Tensor, headRows [3]*ggml.Tensor, size int) (qkv [3]*ggml.Tensor) {
	layers, rows := [3]*nn.Linear{b.Query, b.Key, b.Value}, x.Dim(2)
	if b.QKV != nil {
		layers, rows = [3]*nn.Linear{b.QKV, b.QKV, b.QKV}, 3*rows
	}
	var weight *ggml.Tensor
	for i, l := range layers {
		if i == 0 || b.QKV == nil {
			weight = l.Weight.RequireShape(rows, x.Dim(2)).Autocast()
		}
		bias := l.Bias.RequireShape(rows).Reshape(rows, 1).Rows(headRows[i]).Reshape(-1)
		qkv[i] = x.MatMul(weight.Rows(headRows[i])).Add(bias).Autocast().Reshape(x.Dim(0), -1, size)
	}
	return qkv
}

// rope has the tables, [tokens, 1, head size/2]. Only the first channels of each head rotate.
type rope struct{ cos, sin *ggml.Tensor }

// newRoPE places the patches between -1 and 1 on each axis, and the tokens after them at 0.
func newRoPE(sizes [3]int, tokens int, c *config) rope {
	half, perAxis := c.HeadSize/2, c.rotaryChannels()/6
	angles := make([]float32, tokens*half)
	for i := range perAxis {
		frequency := 2 * math.Pi * math.Pow(c.Theta, -float64(i)/float64(perAxis))
		for token := range sizes[0] * sizes[1] * sizes[2] {
			for axis, index := range [3]int{token / (sizes[1] * sizes[2]), token / sizes[2] % sizes[1], token % sizes[2]} {
				position := float64(2*index+1)/float64(sizes[axis]) - 1
				angles[token*half+axis*perAxis+i] = float32(position * frequency)
			}
		}
	}
	table := ggml.Const(angles, tokens, 1, half)
	return rope{table.Cos().Autocast(), table.Sin().Autocast()}
}
