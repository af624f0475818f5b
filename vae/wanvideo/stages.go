package wanvideo

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/chunked"
)

var autocast = chunked.PerFrame((*ggml.Tensor).Autocast)

// Encode maps frames [4k+1, height, width, 3] in 0..1 to a normalized latent [k+1, rows, columns, channels]. Each layer
// gets about chunkValues activations at a time, and at least one frame. The VAE must have an Encoder.
func (v *VAE) Encode(pixels *ggml.Tensor, chunkValues int) *ggml.Tensor {
	e, channels := v.Encoder, v.Channels()
	normalize := func(x *ggml.Tensor) *ggml.Tensor {
		x = v.Quant.Forward2D(x).Slice(-1, 0, channels) // the rest is the log-variance
		return x.Sub(ggml.Const(v.statistics.Mean, channels)).Div(ggml.Const(v.statistics.Deviation, channels))
	}
	stages := []chunked.Stage{chunked.PerFrame(v.patchify), v.firstConv(), autocast}
	stages = append(stages, v.levels(e, downsample, averaged)...)
	stages = append(stages, e.middle(), chunked.Chain(e.head(), chunked.PerFrame(normalize)))
	// The first level's activations are the largest, so they decide how many frames go through at once.
	growth := max(e.In.Bias.Len()/(3*v.patch()*v.patch()), 1)
	return ggml.Concat(0, chunked.Run(pixels, chunkValues/growth, chunked.Chain(stages...))...)
}

// firstConv pads the colors to a multiple of 8 channels, which matrix hardware needs.
func (v *VAE) firstConv() chunked.Stage {
	in := v.Encoder.In
	missing := -in.Weight.Dim(1) & 7
	in.Weight = in.Weight.Pad(1, 0, missing)
	pad := func(x *ggml.Tensor) *ggml.Tensor { return x.Autocast().Pad(3, 0, missing) }
	return chunked.Chain(chunked.PerFrame(pad), causalConv(&in))
}

// Decode is the inverse of Encode, and gives consecutive chunks of frames.
func (v *VAE) Decode(latent *ggml.Tensor, chunkValues int) []*ggml.Tensor {
	d, channels := &v.Decoder, v.Channels()
	latent = latent.Mul(ggml.Const(v.statistics.Deviation, channels)).Add(ggml.Const(v.statistics.Mean, channels))
	stages := []chunked.Stage{chunked.Chain(causalConv(&d.In), autocast), d.middle()}
	stages = append(stages, v.levels(d, upsample, repeated)...)
	stages = append(stages, chunked.Chain(d.head(), chunked.PerFrame(v.unpatchify)))
	return chunked.Run(v.PostQuant.Forward2D(latent), chunkValues, stages...)
}

// shortcut makes the stage without weights that goes around a level with that many channels and factors, or nil.
type shortcut func(channels, inTime, inSpace int) chunked.Stage

func (v *VAE) levels(n *network, resample func(layer) chunked.Stage, around shortcut) (stages []chunked.Stage) {
	for _, level := range n.Levels {
		var own []chunked.Stage
		channels, inTime, inSpace := 0, 1, 1
		for _, l := range level.layers() {
			if l.Residual != nil {
				own, channels = append(own, l.residual()), l.Residual.Conv2.Bias.Len()
				continue
			}
			own, channels, inSpace = append(own, resample(l)), l.Space.Bias.Len(), 2
			if l.Time != nil {
				inTime = 2
			}
		}
		if skip := around(channels, inTime, inSpace); v.patch() > 1 && skip != nil {
			own = []chunked.Stage{chunked.Chain(chunked.Residual(chunked.Chain(own...), skip), autocast)}
		}
		stages = append(stages, own...)
	}
	return stages
}

// norm divides by the length of each pixel's channels, which PyTorch's normalize keeps above 1e-12.
func norm(x, gamma *ggml.Tensor) *ggml.Tensor {
	return x.RMSNorm(1e-24).Mul(nn.PerChannel(gamma.Reshape(-1), x))
}

func activation(gamma *ggml.Tensor) chunked.Stage {
	return chunked.PerFrame(func(x *ggml.Tensor) *ggml.Tensor { return norm(x, gamma).SiLU().Autocast() })
}

// causalConv is a 3x3x3 convolution that pads space, and the time before the video, with zeros.
func causalConv(conv *nn.Conv) chunked.Stage {
	conv.Weight.RequireShape(conv.Weight.Dim(0), conv.Weight.Dim(1), 3, 3, 3)
	return chunked.Conv(conv, ggml.Window{Before: [3]int{2, 1, 1}, After: [3]int{0, 1, 1}})
}

func (l layer) residual() chunked.Stage {
	r, skip := l.Residual, autocast
	if l.Shortcut != nil {
		skip = chunked.Chain(chunked.PerFrame(l.Shortcut.Forward2D), autocast)
	}
	branch := chunked.Chain(activation(r.Norm1), causalConv(&r.Conv1), autocast, activation(r.Norm2), causalConv(&r.Conv2))
	return chunked.Chain(chunked.Residual(branch, skip), autocast)
}

func (n *network) middle() chunked.Stage {
	return chunked.Chain(n.Middle1.residual(), frameByFrame(n.Attention.forward), n.Middle2.residual())
}

func (n *network) head() chunked.Stage {
	return chunked.Chain(activation(n.OutNorm), causalConv(&n.Out))
}

// frameByFrame makes a stage of a function that takes only one frame.
func frameByFrame(f func(*ggml.Tensor) *ggml.Tensor) chunked.Stage {
	return chunked.PerFrame(func(x *ggml.Tensor) *ggml.Tensor {
		frames := make([]*ggml.Tensor, x.Dim(0))
		for i := range frames {
			frames[i] = f(x.Slice(0, i, i+1))
		}
		return ggml.Concat(0, frames...)
	})
}

// forward has one head, over the pixels of one frame.
func (a *attention) forward(x *ggml.Tensor) *ggml.Tensor {
	channels := x.Dim(3)
	qkv := a.QKV.Forward2D(norm(x, a.Norm)).Autocast().Reshape(x.Len()/channels, 3, channels)
	h := ggml.Attention(qkv.Slice(1, 0, 1), qkv.Slice(1, 1, 2), qkv.Slice(1, 2, 3), ggml.AttentionOptions{})
	return a.Out.Forward2D(h.Reshape(x.Shape...)).RequireShape(x.Shape...).Add(x).Autocast()
}

// downsample halves the sides, and perhaps the time after the first frame.
func downsample(l layer) chunked.Stage {
	l.Space.Weight.RequireShape(l.Space.Bias.Len(), l.Space.Bias.Len(), 3, 3)
	inSpace := chunked.Chain(chunked.Conv(l.Space, ggml.Window{Stride: [3]int{1, 2, 2}, After: [3]int{0, 1, 1}}), autocast)
	if l.Time == nil {
		return inSpace
	}
	return chunked.Chain(inSpace, chunked.KeepFirst(chunked.Chain(chunked.Conv(l.Time, ggml.Window{Stride: [3]int{2, 1, 1}}), autocast)))
}

// upsample doubles the sides, and perhaps the time after the first frame, which that convolution never sees.
func upsample(l layer) chunked.Stage {
	inSpace := frameByFrame(l.Space.Upsample2D)
	if l.Time == nil {
		return inSpace
	}
	interleave := func(x *ggml.Tensor) *ggml.Tensor {
		frames, rows, columns := x.Dim(0), x.Dim(1), x.Dim(2)
		return x.Autocast().Reshape(frames, rows*columns, 2, -1).Permute(0, 2, 1, 3).Reshape(2*frames, rows, columns, -1)
	}
	inTime := chunked.Chain(chunked.DropFirst(1), chunked.Conv(l.Time, ggml.Window{Before: [3]int{2, 0, 0}}), chunked.PerFrame(interleave))
	return chunked.Chain(chunked.KeepFirst(inTime), inSpace)
}

// averaged moves time and space into the channels, and averages groups of those. A frame of zeros precedes the video.
func averaged(channels, t, s int) chunked.Stage {
	pad := func(x *ggml.Tensor) *ggml.Tensor { return x.Pad(0, t-1, 0) }
	return chunked.Chain(chunked.OnFirst(pad), chunked.PerGroup(t, func(x *ggml.Tensor) *ggml.Tensor {
		frames, rows, columns := x.Dim(0)/t, x.Dim(1)/s, x.Dim(2)/s
		x = x.Reshape(frames, t, rows, s, columns, -1).Permute(0, 2, 4, 1, 3, 5)
		x = x.Reshape(frames*rows*columns, t*s*s, -1).Permute(0, 2, 1)
		return x.Reshape(frames*rows*columns*channels, -1).Mean().Reshape(frames, rows, columns, channels)
	}))
}

// repeated repeats each channel, and spreads the result over time and space. The decoder's last level has no shortcut.
func repeated(channels, t, s int) chunked.Stage {
	if s == 1 {
		return nil
	}
	return chunked.Chain(chunked.PerFrame(func(x *ggml.Tensor) *ggml.Tensor {
		frames, rows, columns := x.Dim(0), x.Dim(1), x.Dim(2)
		x = x.Autocast().RepeatInterleave(3, max(channels*t*s*s/x.Dim(3), 1))
		x = x.Reshape(frames, rows, columns, channels, t, s*s).Permute(0, 4, 1, 2, 5, 3)
		x = x.Reshape(frames*t, rows, columns, s, s*channels).Permute(0, 1, 3, 2, 4)
		return x.Reshape(frames*t, rows*s, columns*s, channels)
	}), chunked.DropFirst(t-1))
}

// patchify maps pixels in 0..1 to patches in -1..1, whose channels are ordered as color, column, row.
func (v *VAE) patchify(pixels *ggml.Tensor) *ggml.Tensor {
	p := v.patch()
	frames, rows, columns := pixels.Dim(0), pixels.Dim(1)/p, pixels.Dim(2)/p
	return pixels.Scale(2).Shift(-1).Reshape(frames, rows, p, columns, p, 3).Permute(0, 1, 3, 5, 4, 2).Reshape(frames, rows, columns, -1)
}

func (v *VAE) unpatchify(x *ggml.Tensor) *ggml.Tensor {
	p, frames, rows, columns := v.patch(), x.Dim(0), x.Dim(1), x.Dim(2)
	x = x.Shift(1).Scale(0.5).Clamp(0, 1).Reshape(frames, rows, columns, 3, p, p).Permute(0, 1, 5, 2, 4, 3)
	return x.Reshape(frames, rows*p, columns*p, 3)
}
