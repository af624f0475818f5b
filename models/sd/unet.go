package sd

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// unet halves its picture level by level and doubles it again. The slimmed models lack blocks, or the middle.
// Pictures are [1, rows, columns, channels], and there is one for each guidance pass.
type unet struct {
	Time     embedder       `weight:"time_embedding"`
	Guidance *nn.Projection `weight:"time_embedding.cond_proj"` // of an LCM
	Added    *embedder      `weight:"add_embedding"`            // of SDXL: the pooled prompt and the picture's size

	In      nn.Conv      `weight:"conv_in"`
	Down    []level      `weight:"down_blocks"`
	Middle  *level       `weight:"mid_block"`
	Up      []level      `weight:"up_blocks"`
	OutNorm nn.GroupNorm `weight:"conv_norm_out"`
	Out     nn.Conv      `weight:"conv_out"`

	groups int
	eps    float32
}

type embedder struct {
	First  nn.Linear `weight:"linear_1"`
	Second nn.Linear `weight:"linear_2"`
}

func (e *embedder) forward(x *ggml.Tensor) *ggml.Tensor {
	return e.Second.Forward(e.First.Forward(x).SiLU())
}

// level is the blocks of one resolution. Each residual block may be followed by a transformer.
type level struct {
	Residuals    []residual    `weight:"resnets"`
	Transformers []transformer `weight:"attentions,optional"`
	Halve        *nn.Conv      `weight:"downsamplers.0.conv"`
	Double       *nn.Conv      `weight:"upsamplers.0.conv"`
}

type residual struct {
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

// convolve applies a 3x3 kernel.
func convolve(c *nn.Conv, x *ggml.Tensor, stride int) *ggml.Tensor {
	c.Weight.RequireShape(c.Bias.Len(), x.Dim(-1), 3, 3)
	return c.Forward(x, ggml.Window{Stride: [3]int{1, stride, stride}, Before: [3]int{0, 1, 1}, After: [3]int{0, 1, 1}})
}

type pictures []*ggml.Tensor

func (p pictures) each(f func(pass int, x *ggml.Tensor) *ggml.Tensor) pictures {
	result := make(pictures, len(p))
	for pass, x := range p {
		result[pass] = f(pass, x).Autocast()
	}
	return result
}

// forward predicts noise or velocity for each pass. time is [passes or 1, width].
func (u *unet) forward(latent, time *ggml.Tensor, prompts *prompts) pictures {
	time = time.SiLU()
	block := func(l *level, i int, x pictures) pictures {
		x = u.residual(&l.Residuals[i], x, time)
		if i < len(l.Transformers) {
			x = l.Transformers[i].forward(x, u.groups, prompts)
		}
		return x
	}

	x := slices.Repeat(pictures{convolve(&u.In, latent, 1).Autocast()}, prompts.passes)
	skips := []pictures{x}
	for _, l := range u.Down {
		for i := range l.Residuals {
			x = block(&l, i, x)
			skips = append(skips, x)
		}
		if l.Halve != nil {
			x = x.each(func(_ int, x *ggml.Tensor) *ggml.Tensor { return convolve(l.Halve, x, 2) })
			skips = append(skips, x)
		}
	}
	if u.Middle != nil {
		for i := range u.Middle.Residuals {
			x = block(u.Middle, i, x)
		}
	}
	for _, l := range u.Up {
		for i := range l.Residuals {
			skip := skips[len(skips)-1]
			skips = skips[:len(skips)-1]
			x = block(&l, i, x.each(func(pass int, x *ggml.Tensor) *ggml.Tensor { return ggml.Concat(-1, x, skip[pass]) }))
		}
		if l.Double != nil {
			next := skips[len(skips)-1][0] // whose sides may be odd
			x = x.each(func(_ int, x *ggml.Tensor) *ggml.Tensor { return double(l.Double, x, next.Dim(1), next.Dim(2)) })
		}
	}
	for pass := range x {
		x[pass] = convolve(&u.Out, u.OutNorm.Forward(x[pass], u.groups, u.eps).SiLU(), 1).RequireShape(latent.Shape...)
	}
	return x
}

func (u *unet) residual(r *residual, x pictures, time *ggml.Tensor) pictures {
	shifts := r.Time.Forward(time)
	h := x.each(func(pass int, x *ggml.Tensor) *ggml.Tensor {
		h := convolve(&r.Conv1, r.Norm1.Forward(x, u.groups, u.eps).SiLU(), 1)
		row := min(pass, shifts.Dim(0)-1)
		return h.Add(nn.PerChannel(shifts.Slice(0, row, row+1).Reshape(-1), h))
	})
	return x.each(func(pass int, x *ggml.Tensor) *ggml.Tensor {
		if r.Shortcut != nil {
			x = r.Shortcut.Forward(x).Autocast()
		}
		return convolve(&r.Conv2, r.Norm2.Forward(h[pass], u.groups, u.eps).SiLU(), 1).Add(x)
	})
}

// double repeats each cell twice down and across, up to the given sides, and convolves.
func double(c *nn.Conv, x *ggml.Tensor, rows, columns int) *ggml.Tensor {
	r, w, n := x.Dim(1), x.Dim(2), x.Dim(3)
	x = x.Reshape(r, 1, w, 1, n).Broadcast(r, 2, w, 2, n).Reshape(1, 2*r, 2*w, n)
	return convolve(c, x.Slice(1, 0, rows).Slice(2, 0, columns), 1)
}
