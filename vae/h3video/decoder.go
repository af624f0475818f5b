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
		x = d.Blocks[i].forward(x, r, c)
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

func (b *block) forward(x *ggml.Tensor, r rope, c *config) *ggml.Tensor {
	q, k, v := b.project(x.RMSNorm(c.DecoderEps).Mul(nn.PerChannel(b.Norm1, x)), c.HeadSize)
	h := ggml.Attention(r.apply(q, c.DecoderEps), r.apply(k, c.DecoderEps), v, ggml.AttentionOptions{})
	x = b.Out.Forward(h.Reshape(x.Shape...)).Mul(nn.PerChannel(b.Scale1, x)).RequireShape(x.Shape...).Add(x)

	h = b.Up.Forward(x.RMSNorm(c.DecoderEps).Mul(nn.PerChannel(b.Norm2, x))).Autocast()
	half := h.Dim(2) / 2
	gate, value := h.Slice(2, 0, half), h.Slice(2, half, h.Dim(2))
	if b.QKV == nil {
		gate, value = value, gate
	}
	return b.Down.Forward(gate.SiLU().Mul(value)).Mul(nn.PerChannel(b.Scale2, x)).RequireShape(x.Shape...).Add(x)
}

// project gives [tokens, tiles·heads, head size] three times.
func (b *block) project(x *ggml.Tensor, size int) (q, k, v *ggml.Tensor) {
	heads := func(projection *nn.Linear, size int) *ggml.Tensor {
		return projection.Forward(x).Autocast().Reshape(x.Dim(0), -1, size)
	}
	if b.QKV == nil {
		return heads(b.Query, size), heads(b.Key, size), heads(b.Value, size)
	}
	qkv := heads(b.QKV, 3*size)
	return qkv.Slice(2, 0, size), qkv.Slice(2, size, 2*size), qkv.Slice(2, 2*size, 3*size)
}

// rope rotates only the first channels of each head.
type rope struct {
	cos, sin *ggml.Tensor // [tokens, 1, head size/2]
	pairs    int          // that rotate
}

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
	return rope{table.Cos(), table.Sin(), 3 * perAxis}
}

// apply is the QKNorm, which has no weight, and RoPE. The op pairs channels half a head apart, so half of those that
// stay still move to the middle. Queries and keys get the same order, which leaves their scores as they were.
func (r rope) apply(x *ggml.Tensor, eps float32) *ggml.Tensor {
	if size := x.Dim(2); 2*r.pairs < size {
		split := size/2 + r.pairs
		x = ggml.Concat(2, x.Slice(2, 0, r.pairs), x.Slice(2, 2*r.pairs, split), x.Slice(2, r.pairs, 2*r.pairs), x.Slice(2, split, size))
	}
	return x.RMSNorm(eps).RoPE(r.cos, r.sin)
}
