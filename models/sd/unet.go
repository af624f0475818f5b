package sd

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// unet is diffusers' UNet2DConditionModel. The slimmed models lack some blocks, or the mid block.
type unet struct {
	unetEncoder
	Up      []level      `weight:"up_blocks"`
	OutNorm nn.GroupNorm `weight:"conv_norm_out"`
	Out     nn.Conv      `weight:"conv_out"`
}

// unetEncoder is the first half of a UNet, which a ControlNet has too.
type unetEncoder struct {
	Time     timestepEmbedding  `weight:"time_embedding"`
	Guidance *nn.Projection     `weight:"time_embedding.cond_proj"` // embeds an LCM's guidance scale
	Added    *timestepEmbedding `weight:"add_embedding"`            // embeds SDXL's pooled prompt and image size

	In     nn.Conv `weight:"conv_in"`
	Down   []level `weight:"down_blocks"`
	Middle *level  `weight:"mid_block"`

	groups int
	eps    float32
}

// timestepEmbedding is diffusers' TimestepEmbedding: an MLP over sinusoids.
type timestepEmbedding struct {
	First  nn.Linear `weight:"linear_1"`
	Second nn.Linear `weight:"linear_2"`
}

func (e *timestepEmbedding) forward(x *ggml.Tensor) *ggml.Tensor {
	return e.Second.Forward(e.First.Forward(x).SiLU())
}

// level holds the blocks of one resolution. Each resnet may be followed by a transformer.
type level struct {
	Resnets      []resnetBlock `weight:"resnets"`
	Transformers []transformer `weight:"attentions,optional"`
	Downsample   *nn.Conv      `weight:"downsamplers.0.conv"`
	Upsample     *nn.Conv      `weight:"upsamplers.0.conv"`
}

type resnetBlock struct {
	Norm1    nn.GroupNorm `weight:"norm1"`
	Conv1    nn.Conv      `weight:"conv1"`
	Time     nn.Linear    `weight:"time_emb_proj"`
	Norm2    nn.GroupNorm `weight:"norm2"`
	Conv2    nn.Conv      `weight:"conv2"`
	Shortcut *nn.Linear   `weight:"conv_shortcut"`
}

// levels lists the levels in the order in which they run.
func (u *unetEncoder) levels() []level {
	if u.Middle == nil {
		return u.Down
	}
	return slices.Concat(u.Down, []level{*u.Middle})
}

func (u *unet) levels() []level { return slices.Concat(u.unetEncoder.levels(), u.Up) }

// skips counts the skip connections.
func (u *unetEncoder) skips() int {
	count := 1
	for _, l := range u.Down {
		count += len(l.Resnets)
		if l.Downsample != nil {
			count++
		}
	}
	return count
}

// conv3x3 applies a 3x3 kernel with a padding of 1.
func conv3x3(c *nn.Conv, x *ggml.Tensor, stride int) *ggml.Tensor {
	c.Weight.RequireShape(c.Bias.Len(), x.Dim(-1), 3, 3)
	return c.Forward(x, ggml.Window{Stride: [3]int{1, stride, stride}, Before: [3]int{0, 1, 1}, After: [3]int{0, 1, 1}})
}

// batch has one feature map [1, rows, columns, channels] for each guidance pass.
type batch []*ggml.Tensor

// each applies f to every pass, and autocasts the results.
func (p batch) each(f func(pass int, x *ggml.Tensor) *ggml.Tensor) batch {
	result := make(batch, len(p))
	for pass, x := range p {
		result[pass] = f(pass, x).Autocast()
	}
	return result
}

// encode takes the result of In, and returns that of the mid block and the skip connections. time has had its SiLU.
func (u *unetEncoder) encode(first, time *ggml.Tensor, prompts *crossAttentionCache) (x batch, skips []batch) {
	x = slices.Repeat(batch{first.Autocast()}, prompts.passes)
	skips = []batch{x}
	for _, l := range u.Down {
		for i := range l.Resnets {
			x = u.block(&l, i, x, time, prompts)
			skips = append(skips, x)
		}
		if l.Downsample != nil {
			x = x.each(func(_ int, x *ggml.Tensor) *ggml.Tensor { return conv3x3(l.Downsample, x, 2) })
			skips = append(skips, x)
		}
	}
	if u.Middle != nil {
		for i := range u.Middle.Resnets {
			x = u.block(u.Middle, i, x, time, prompts)
		}
	}
	return x, skips
}

func (u *unetEncoder) block(l *level, i int, x batch, time *ggml.Tensor, prompts *crossAttentionCache) batch {
	x = u.resnet(&l.Resnets[i], x, time)
	if i < len(l.Transformers) {
		x = l.Transformers[i].forward(x, u.groups, prompts)
	}
	return x
}

// forward returns the model's prediction for each guidance pass. time is the timestep embedding, [passes or 1, width].
// steer is nil without a ControlNet.
func (u *unet) forward(input, time *ggml.Tensor, prompts *crossAttentionCache, steer steering) batch {
	time = time.SiLU()
	x, skips := u.encode(conv3x3(&u.In, input, 1), time, prompts)
	if steer != nil {
		x = steer(len(skips), x)
	}
	for _, l := range u.Up {
		for i := range l.Resnets {
			skip := skips[len(skips)-1]
			skips = skips[:len(skips)-1]
			if steer != nil {
				skip = steer(len(skips), skip)
			}
			x = x.each(func(pass int, x *ggml.Tensor) *ggml.Tensor { return ggml.Concat(-1, x, skip[pass]) })
			x = u.block(&l, i, x, time, prompts)
		}
		if l.Upsample != nil {
			next := skips[len(skips)-1][0] // the next skip connection sets the size, which may be odd
			x = x.each(func(_ int, x *ggml.Tensor) *ggml.Tensor { return upsample(l.Upsample, x, next.Dim(1), next.Dim(2)) })
		}
	}
	for pass := range x {
		h := u.OutNorm.Forward(x[pass], u.groups, u.eps).SiLU()
		x[pass] = conv3x3(&u.Out, h, 1).RequireShape(1, input.Dim(1), input.Dim(2), latentChannels)
	}
	return x
}

func (u *unetEncoder) resnet(r *resnetBlock, x batch, time *ggml.Tensor) batch {
	shifts := r.Time.Forward(time)
	h := x.each(func(pass int, x *ggml.Tensor) *ggml.Tensor {
		h := conv3x3(&r.Conv1, r.Norm1.Forward(x, u.groups, u.eps).SiLU(), 1)
		row := min(pass, shifts.Dim(0)-1)
		return h.Add(nn.PerChannel(shifts.Slice(0, row, row+1).Reshape(-1), h))
	})
	return x.each(func(pass int, x *ggml.Tensor) *ggml.Tensor {
		if r.Shortcut != nil {
			x = r.Shortcut.Forward(x).Autocast()
		}
		return conv3x3(&r.Conv2, r.Norm2.Forward(h[pass], u.groups, u.eps).SiLU(), 1).Add(x)
	})
}

// upsample doubles x by nearest neighbor, crops it to rows and columns, and convolves it.
func upsample(c *nn.Conv, x *ggml.Tensor, rows, columns int) *ggml.Tensor {
	r, w, n := x.Dim(1), x.Dim(2), x.Dim(3)
	x = x.Reshape(r, 1, w, 1, n).Broadcast(r, 2, w, 2, n).Reshape(1, 2*r, 2*w, n)
	return conv3x3(c, x.Slice(1, 0, rows).Slice(2, 0, columns), 1)
}
