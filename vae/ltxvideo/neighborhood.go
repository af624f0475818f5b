package ltxvideo

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const blockEps = 1e-6

// neighborhoodBlock is a pre-norm transformer block with neighborhood attention and SwiGLU.
type neighborhoodBlock struct {
	AttentionNorm *ggml.Tensor `weight:"norm1.weight"`
	QKV           *nn.Linear   `weight:"attn.qkv"` // diffusers has the next three in its place
	Query         *nn.Linear   `weight:"attn.to_q"`
	Key           *nn.Linear   `weight:"attn.to_k"`
	Value         *nn.Linear   `weight:"attn.to_v"`
	QueryNorm     *ggml.Tensor `weight:"attn.q_norm.weight"`
	KeyNorm       *ggml.Tensor `weight:"attn.k_norm.weight"`
	Out           nn.Linear    `weight:"attn.proj"`

	MLPNorm *ggml.Tensor  `weight:"norm2.weight"`
	Gate    nn.Projection `weight:"mlp.w_gate"`
	Up      nn.Projection `weight:"mlp.w_up"`
	Down    nn.Projection `weight:"mlp.w_down"`

	// Some checkpoints have a constant factor for each channel of the two updates.
	AttentionGate *ggml.Tensor `weight:"gate_msa,optional"`
	MLPGate       *ggml.Tensor `weight:"gate_mlp,optional"`
}

// affineNorm is an RMS norm over the innermost axis. shift may be nil.
type affineNorm struct{ gain, shift *ggml.Tensor }

func (n affineNorm) forward(x *ggml.Tensor) *ggml.Tensor {
	x = x.RMSNorm(blockEps).Mul(nn.PerChannel(n.gain, x))
	if n.shift != nil {
		x = x.Add(n.shift)
	}
	return x.Autocast()
}

// preparedBlock has the weights in the form that all chunks of a video use.
type preparedBlock struct {
	*neighborhoodBlock
	attentionNorm, mlpNorm, queryNorm, keyNorm affineNorm
	query, key, value                          nn.Linear
}

// prepare takes the block's adaLN vectors [modulationVectors, width], or nil. The model's RoPE turns neighboring
// channels. With the queries' and keys' channels reordered, the even ones first, it is the rotate-half form.
func (b *neighborhoodBlock) prepare(modulation *ggml.Tensor) *preparedBlock {
	width, size := b.AttentionNorm.Len(), b.QueryNorm.Len()
	b.QueryNorm.Require(size%8 == 0 && width%size == 0, "a width of %d has no heads of %d", width, size)
	reorder := func(w *ggml.Tensor) *ggml.Tensor {
		return w.Reshape(w.Dim(0)/size, size/2, 2, -1).Permute(0, 2, 1, 3).Reshape(w.Shape...)
	}
	p := &preparedBlock{
		neighborhoodBlock: b, attentionNorm: affineNorm{gain: b.AttentionNorm}, mlpNorm: affineNorm{gain: b.MLPNorm},
		queryNorm: affineNorm{gain: reorder(b.QueryNorm)}, keyNorm: affineNorm{gain: reorder(b.KeyNorm.RequireShape(size))},
		query: b.projection(0), key: b.projection(1), value: b.projection(2),
	}
	for _, l := range []*nn.Linear{&p.query, &p.key} {
		l.Weight, l.Bias = reorder(l.Weight), reorder(l.Bias)
	}
	if modulation != nil {
		vector := func(i int) *ggml.Tensor { return modulation.Slice(0, i, i+1).Reshape(width) }
		p.attentionNorm = affineNorm{vector(attentionScale).Shift(1).Mul(b.AttentionNorm.RequireShape(width)), vector(attentionShift)}
		p.mlpNorm = affineNorm{vector(mlpScale).Shift(1).Mul(b.MLPNorm.RequireShape(width)), vector(mlpShift)}
	}
	return p
}

// projection is that of the queries, the keys or the values, for i from 0 to 2.
func (b *neighborhoodBlock) projection(i int) (l nn.Linear) {
	width := b.AttentionNorm.Len()
	if b.QKV != nil {
		l.Weight = b.QKV.Weight.RequireShape(3*width, width).Slice(0, i*width, (i+1)*width)
		l.Bias = b.QKV.Bias.RequireShape(3*width).Slice(0, i*width, (i+1)*width)
		return l
	}
	own := []*nn.Linear{b.Query, b.Key, b.Value}[i]
	b.Out.Weight.Require(own != nil, "the attention's projections are missing")
	l.Weight, l.Bias = own.Weight.RequireShape(width, width), own.Bias.RequireShape(width)
	return l
}

// forward maps x, which covers the box of the keys, to the block's output in the box of the queries.
func (b *preparedBlock) forward(x *ggml.Tensor, queries, keys box, window [3]int, rope *ropeTables) *ggml.Tensor {
	size := b.QueryNorm.Len()
	heads := func(l *nn.Linear, h *ggml.Tensor) *ggml.Tensor {
		return l.Forward(h).Autocast().Reshape(h.Dim(0), h.Dim(1), h.Dim(2), -1, size)
	}
	cos, sin := rope.forBox(keys.size(), size)
	rotated := func(h *ggml.Tensor, norm affineNorm, own box) *ggml.Tensor {
		table := func(t *ggml.Tensor) *ggml.Tensor { return keys.crop(t, own).Reshape(-1, 1, size/2) }
		return norm.forward(h.Reshape(-1, h.Dim(3), size)).RoPE(table(cos), table(sin)).Autocast().Reshape(h.Shape...)
	}
	n := ggml.Neighborhood{Window: window}
	for axis := range n.Origin {
		n.Origin[axis] = queries.from[axis] - keys.from[axis]
	}

	h := b.attentionNorm.forward(x)
	q := rotated(heads(&b.query, keys.crop(h, queries)), b.queryNorm, queries)
	k := rotated(heads(&b.key, h), b.keyNorm, keys)
	x = keys.crop(x, queries)
	h = ggml.NeighborhoodAttention(q, k, heads(&b.value, h), n).Reshape(x.Shape...)
	x = addGated(x, b.Out.Forward(h), b.AttentionGate)

	h = b.mlpNorm.forward(x)
	h = b.Gate.Forward(h).SiLU().Autocast().Mul(b.Up.Forward(h))
	return addGated(x, b.Down.Forward(h), b.MLPGate)
}

// addGated adds an update to the residual stream, times a gate for each channel unless that is nil.
func addGated(x, update, gate *ggml.Tensor) *ggml.Tensor {
	if gate != nil {
		update = update.Mul(nn.PerChannel(gate, update))
	}
	return update.RequireShape(x.Shape...).Add(x).Autocast()
}

// ropeTables keeps a stage's last tables. Scores depend only on the distance of query and key, so positions count from
// the corner of each box of keys, and all boxes with the same rows and columns can share their tables.
type ropeTables struct{ cos, sin *ggml.Tensor }

// forBox gives tables [at least frames, rows, columns, head size/2]. About a quarter of a head is for time, and the
// rest for rows and columns.
func (r *ropeTables) forBox(size [3]int, headSize int) (cos, sin *ggml.Tensor) {
	if t := r.cos; t != nil && t.Dim(0) >= size[0] && t.Dim(1) == size[1] && t.Dim(2) == size[2] && t.Dim(3) == headSize/2 {
		return r.cos, r.sin
	}
	spatial := (headSize/2 - headSize/8 + 1) / 2
	var cosines, sines []*ggml.Tensor
	for axis, pairs := range [3]int{headSize/2 - 2*spatial, spatial, spatial} {
		if pairs == 0 {
			continue
		}
		angles := make([]float32, size[axis]*pairs)
		for i := range angles {
			angles[i] = float32(float64(i/pairs) * math.Pow(10000, -float64(i%pairs)/float64(pairs)))
		}
		shape := []int{1, 1, 1, pairs}
		shape[axis] = size[axis]
		table := ggml.Const(angles, shape...)
		cosines = append(cosines, table.Cos().Autocast().Broadcast(size[0], size[1], size[2], pairs))
		sines = append(sines, table.Sin().Autocast().Broadcast(size[0], size[1], size[2], pairs))
	}
	r.cos, r.sin = ggml.Concat(3, cosines...), ggml.Concat(3, sines...)
	return r.cos, r.sin
}
