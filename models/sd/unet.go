package sd

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// unet is diffusers' UNet2DConditionModel. The slimmed models lack some blocks, or the mid block.
type unet struct {
	Time     timestepEmbedding  `weight:"time_embedding"`
	Guidance *nn.Projection     `weight:"time_embedding.cond_proj"` // embeds an LCM's guidance scale
	Added    *timestepEmbedding `weight:"add_embedding"`            // embeds SDXL's pooled prompt and image size

	In      nn.Conv      `weight:"conv_in"`
	Down    []level      `weight:"down_blocks"`
	Middle  *level       `weight:"mid_block"`
	Up      []level      `weight:"up_blocks"`
	OutNorm nn.GroupNorm `weight:"conv_norm_out"`
	Out     nn.Conv      `weight:"conv_out"`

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
func (u *unet) levels() []level {
	if u.Middle == nil {
		return slices.Concat(u.Down, u.Up)
	}
	return slices.Concat(u.Down, []level{*u.Middle}, u.Up)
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

// forward returns the model's prediction for each guidance pass. time is the timestep embedding, [passes or 1, width].
func (u *unet) forward(latent, time *ggml.Tensor, prompts *crossAttentionCache) batch {
	time = time.SiLU()
	block := func(l *level, i int, x batch) batch {
		x = u.resnet(&l.Resnets[i], x, time)
		if i < len(l.Transformers) {
			x = l.Transformers[i].forward(x, u.groups, prompts)
		}
		return x
	}

	x := slices.Repeat(batch{conv3x3(&u.In, latent, 1).Autocast()}, prompts.passes)
	skips := []batch{x}
	for _, l := range u.Down {
		for i := range l.Resnets {
			x = block(&l, i, x)
			skips = append(skips, x)
		}
		if l.Downsample != nil {
			x = x.each(func(_ int, x *ggml.Tensor) *ggml.Tensor { return conv3x3(l.Downsample, x, 2) })
			skips = append(skips, x)
		}
	}
	if u.Middle != nil {
		for i := range u.Middle.Resnets {
			x = block(u.Middle, i, x)
		}
	}
	for _, l := range u.Up {
		for i := range l.Resnets {
			skip := skips[len(skips)-1]
			skips = skips[:len(skips)-1]
			x = x.each(func(pass int, x *ggml.Tensor) *ggml.Tensor { return ggml.Concat(-1, x, skip[pass]) })
			x = block(&l, i, x)
		}
		if l.Upsample != nil {
			next := skips[len(skips)-1][0] // the next skip connection sets the size, which may be odd
			x = x.each(func(_ int, x *ggml.Tensor) *ggml.Tensor { return upsample(l.Upsample, x, next.Dim(1), next.Dim(2)) })
		}
	}
	for pass := range x {
		h := u.OutNorm.Forward(x[pass], u.groups, u.eps).SiLU()
		x[pass] = conv3x3(&u.Out, h, 1).RequireShape(latent.Shape...)
	}
	return x
}

func (u *unet) resnet(r *resnetBlock, x batch, time *ggml.Tensor) batch {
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
