package wanvideo

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/chunked"
	"github.com/reel/reel/weights"
)

// ChannelsRGBA is the number of latent channels of Qwen-Image 2.1's VAE.
const ChannelsRGBA = 64

var imageStatistics = map[int]statistics{
	Channels21: usualStatistics[Channels21],
	ChannelsRGBA: {
		Mean: []float32{
			0.5126, 0.7721, -0.0631, 1.3506, -0.7855, -2.1025, -0.3458, 1.3722, 1.8873, -1.7177, -0.651, 0.2732, 0.7562, -0.6163, -1.0277, 3.8363,
			2.021, 0.0472, 0.932, 2.0087, 2.4954, -0.1391, -1.4249, 1.8464, -0.5236, 1.2826, 3.7046, -1.3035, 2.7286, -1.4518, -1.9036, -1.9955,
			-0.0342, -1.0265, -0.7636, 3.0555, 0.0746, -3.0751, -0.1076, 1.7376, -1.0914, -1.9435, -0.2784, -1.368, 0.4809, -0.4433, 0.3764, 0.5729,
			-2.0595, 1.096, -1.326, -2.0211, -5.0179, 0.5275, 4.0162, 1.8505, 0.3026, 1.9373, 1.4937, 0.2632, 0.5547, -1.7121, -0.1562, 0.0304,
		},
		Deviation: []float32{
			3.2001, 3.2936, 3.4321, 3.0091, 3.1061, 4.0379, 4.0705, 3.791, 3.0785, 3.65, 3.9308, 3.0904, 2.8778, 3.7675, 3.732, 5.0756,
			3.2864, 4.0397, 3.1317, 4.0443, 2.9249, 3.9454, 3.0988, 4.2489, 3.4896, 3.8513, 3.9323, 3.4719, 3.7498, 4.283, 3.5694, 4.2467,
			3.9037, 3.2947, 5.077, 3.5075, 3.27, 3.4767, 2.8063, 5.1125, 3.5327, 4.7833, 3.1286, 4.1819, 3.8527, 3.8312, 3.5605, 4.3875,
			3.9624, 4.0168, 3.5643, 4.055, 5.5614, 4.2963, 4.408, 3.4959, 3.8747, 3.7608, 3.5735, 3.149, 3.7662, 3.6746, 3.4563, 3.8161,
		},
	},
}

// Image is a VAE of this kind for still images. Qwen-Image's has Wan 2.1's layers. Qwen-Image 2.1's has Wan 2.2's
// shortcuts, 2-D kernels, one more level and an alpha channel.
//
// An image is the first frame of a video, so only the last tap in time of each kernel sees it, and no layer that
// resamples time does. Large images go through each level in strips of rows, with the same result.
type Image struct{ vae *VAE }

// DetectImage gives the latent channels of the VAE in a set, or 0. It takes Wan 2.1's too, whose latents are Qwen-Image's.
func DetectImage(set *weights.Set) int {
	if _, _, bias := layoutOf(set); bias != nil {
		return bias.Len()
	}
	return 0
}

// LoadImage binds the VAE's tensors and removes them from the set.
func LoadImage(set *weights.Set) (*Image, error) {
	v, err := bind(set, imageStatistics)
	if err != nil {
		return nil, err
	}
	m, decoder := &Image{v}, &v.Decoder
	for _, n := range []*network{decoder, cmp.Or(v.Encoder, decoder)} {
		if !n.isWhole() || n.halvings() != decoder.halvings() {
			return nil, errors.New("it lacks layers")
		}
	}
	return m, cmp.Or(nn.CheckRange("number of levels", 1, nn.MaxLevels, decoder.halvings()), nn.CheckRange("number of colors", 3, 4, m.colors()))
}

func (n *network) layers() (all []layer) {
	for _, level := range n.Levels {
		all = append(all, level.layers()...)
	}
	return all
}

func (n *network) isWhole() bool {
	isNeither := func(l layer) bool { return (l.Residual == nil) == (l.Space == nil) }
	return !slices.ContainsFunc(n.layers(), isNeither) && n.Middle1.Residual != nil && n.Middle2.Residual != nil
}

func (n *network) halvings() (count int) {
	for _, l := range n.layers() {
		if l.Space != nil {
			count++
		}
	}
	return count
}

// Channels is the number of the latent's.
func (m *Image) Channels() int { return m.vae.Channels() }

// Ratio is the side of a latent cell, in pixels.
func (m *Image) Ratio() int { return 1 << m.vae.Decoder.halvings() }

// CanEncode is false for a file that has only the decoder.
func (m *Image) CanEncode() bool { return m.vae.Encoder != nil }

// HasAlpha reports whether pixels have a fourth channel. Their colors are not premultiplied by it.
func (m *Image) HasAlpha() bool { return m.colors() == 4 }

func (m *Image) colors() int { return m.vae.Decoder.Out.Bias.Len() }

// Encode maps pixels [1, height, width, colors] in 0..1 to a normalized latent [1, rows, columns, channels].
func (m *Image) Encode(pixels *ggml.Tensor) *ggml.Tensor {
	return m.EncodeChunked(pixels, math.MaxInt/2)
}

// Decode is the inverse of Encode.
func (m *Image) Decode(latent *ggml.Tensor) *ggml.Tensor {
	return m.DecodeChunked(latent, math.MaxInt/2)
}

// EncodeChunked is Encode in which each level gets about chunkValues activations at a time.
func (m *Image) EncodeChunked(pixels *ggml.Tensor, chunkValues int) *ggml.Tensor {
	v, e, channels := m.vae, m.vae.Encoder, m.Channels()
	first := inStrips(1, func(x *ggml.Tensor) *ggml.Tensor { return conv2D(&e.In, x.Scale(2).Shift(-1)).Autocast() })
	stages := append([]chunked.Stage{narrow, first}, m.levels(e, downsample2D, averaged2D)...)
	// Strips are cut by their number of values. Until narrow, a view makes the pixels count as the first layer's result does.
	wide := pixels.Reshape(pixels.Dim(1), pixels.Dim(2), 1, pixels.Dim(3))
	wide = wide.Broadcast(wide.Dim(0), wide.Dim(1), max(e.In.Bias.Len()/wide.Dim(3), 1), wide.Dim(3))
	x := runStrips(wide, chunkValues, stages)
	x = v.Quant.Forward2D(e.head2D(e.middle2D(x))).Slice(-1, 0, channels) // the rest is the log-variance
	return x.Sub(ggml.Const(v.statistics.Mean, channels)).Div(ggml.Const(v.statistics.Deviation, channels))
}

// DecodeChunked is the inverse of EncodeChunked.
func (m *Image) DecodeChunked(latent *ggml.Tensor, chunkValues int) *ggml.Tensor {
	v, d, channels := m.vae, &m.vae.Decoder, m.Channels()
	latent = latent.Mul(ggml.Const(v.statistics.Deviation, channels)).Add(ggml.Const(v.statistics.Mean, channels))
	x := d.middle2D(conv2D(&d.In, v.PostQuant.Forward2D(latent)).Autocast())
	head := inStrips(1, func(x *ggml.Tensor) *ggml.Tensor { return d.head2D(x).Shift(1).Scale(0.5).Clamp(0, 1) })
	return runStrips(x.Reshape(x.Shape[1:]...), chunkValues, append(m.levels(d, upsample2D, repeated2D), head))
}

// levels gives a stage for each run of layers up to a resampling. around is the shortcut past one, for a result of a
// shape. inTime is the level's factor in time, which decides the channels that the shortcut takes.
func (m *Image) levels(
	n *network, resample func(*nn.Conv, *ggml.Tensor) *ggml.Tensor, around func(x *ggml.Tensor, shape []int, inTime int) *ggml.Tensor,
) (stages []chunked.Stage) {
	for rest := n.layers(); len(rest) > 0; {
		count := cmp.Or(1+slices.IndexFunc(rest, func(l layer) bool { return l.Space != nil }), len(rest))
		level := rest[:count]
		rest = rest[count:]
		stages = append(stages, inStrips(2*len(level), func(x *ggml.Tensor) *ggml.Tensor {
			y, inTime := x, 1
			for _, l := range level {
				if l.Residual != nil {
					y = l.residual2D(y)
					continue
				}
				y = resample(l.Space, y)
				if l.Time != nil {
					inTime = 2
				}
			}
			if !m.HasAlpha() || (n == &m.vae.Decoder && y.Dim(1) == x.Dim(1)) { // the decoder's last level has no shortcut
				return y
			}
			return y.Add(around(x, y.Shape, inTime)).Autocast()
		}))
	}
	return stages
}

// conv2D takes a kernel of 3x3, or of any depth in time before that.
func conv2D(conv *nn.Conv, x *ggml.Tensor) *ggml.Tensor {
	w := conv.Weight
	if len(w.Shape) == 5 {
		w = w.Slice(2, w.Dim(2)-1, w.Dim(2)).Reshape(w.Dim(0), w.Dim(1), w.Dim(3), w.Dim(4))
	}
	return (&nn.Conv{Weight: w, Bias: conv.Bias}).Forward2D(x)
}

func (l layer) residual2D(x *ggml.Tensor) *ggml.Tensor {
	r, skip := l.Residual, x
	if l.Shortcut != nil {
		skip = l.Shortcut.Forward2D(x).Autocast()
	}
	h := conv2D(&r.Conv1, norm(x, r.Norm1).SiLU()).Autocast()
	return conv2D(&r.Conv2, norm(h, r.Norm2).SiLU()).RequireShape(skip.Shape...).Add(skip).Autocast()
}

func (n *network) middle2D(x *ggml.Tensor) *ggml.Tensor {
	return n.Middle2.residual2D(n.Attention.forward(n.Middle1.residual2D(x)))
}

func (n *network) head2D(x *ggml.Tensor) *ggml.Tensor {
	return conv2D(&n.Out, norm(x, n.OutNorm).SiLU())
}

func downsample2D(conv *nn.Conv, x *ggml.Tensor) *ggml.Tensor {
	conv.Weight.RequireShape(x.Dim(3), x.Dim(3), 3, 3)
	return conv.Forward(x, ggml.Window{Stride: [3]int{1, 2, 2}, After: [3]int{0, 1, 1}}).Autocast()
}

func upsample2D(conv *nn.Conv, x *ggml.Tensor) *ggml.Tensor { return conv.Upsample2D(x) }

func averaged2D(x *ggml.Tensor, shape []int, inTime int) *ggml.Tensor {
	return averaged(shape[3], inTime, x.Dim(1)/shape[1])(x, true).RequireShape(shape...)
}

func repeated2D(x *ggml.Tensor, shape []int, inTime int) *ggml.Tensor {
	return repeated(shape[3], inTime, 2)(x, true).RequireShape(shape...)
}

// narrow takes one of the copies in [rows, columns, copies, colors].
var narrow = chunked.PerFrame(func(x *ggml.Tensor) *ggml.Tensor { return x.Slice(2, 0, 1).Reshape(x.Dim(0), x.Dim(1), x.Dim(3)) })

// runStrips sends an image's rows through stages that take them for frames, and gives [1, rows, columns, channels].
func runStrips(rows *ggml.Tensor, chunkValues int, stages []chunked.Stage) *ggml.Tensor {
	y := ggml.Concat(0, chunked.Run(rows, chunkValues, stages...)...)
	return y.Reshape(1, y.Dim(0), y.Dim(1), y.Dim(2))
}

// inStrips makes a stage over rows [rows, columns, channels] of layers that take a whole image. They may double or halve
// it, and read no further than reach rows of their input each way. Each strip comes with so many of its neighbors' rows.
func inStrips(reach int, layers func(*ggml.Tensor) *ggml.Tensor) chunked.Stage {
	reach += reach % 2 // strips start at even rows, as a stride of 2 needs
	var held []*ggml.Tensor
	rows, done := 0, 0 // of those held: all, and the first ones, whose output has been given
	return func(x *ggml.Tensor, last bool) *ggml.Tensor {
		if x != nil {
			held, rows = append(held, x), rows+x.Dim(0)
		}
		end, ready := rows, rows
		if !last {
			end = rows - rows%2
			ready = end - reach
			if ready-done < 2*reach { // most of the work would be on the neighbors' rows
				return nil
			}
		}
		x = ggml.Concat(0, held...)
		y := layers(x.Slice(0, 0, end).Reshape(1, end, x.Dim(1), x.Dim(2)))
		y = y.Reshape(y.Shape[1:]...).Slice(0, done*y.Dim(1)/end, ready*y.Dim(1)/end)
		if !last {
			held = []*ggml.Tensor{x.Slice(0, ready-reach, rows).Copy()}
			rows, done = held[0].Dim(0), reach
		}
		return y
	}
}
