package ltxvideo

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// This file runs the diffusion decoder in bounded memory, with the result of one pass over the whole video.
//
// The video goes through in chunks of frames. Each block of the last stage keeps ten frames for its windows, so where
// frames are large, the last two stages also run in tiles. A tile computes the margin that its windows reach into again,
// and so has no seams.

const (
	chunkFrames   = 4   // a chunk has a multiple of this many, as the attention kernels' tiles do
	segmentFrames = 136 // the most frames that a tile runs through while the others wait
)

// stage holds what the layers of one resolution share.
type stage struct {
	grid, window [3]int
	width        int
	chunkValues  int
	rope         ropeTables
}

func newStage(grid, window [3]int, width, chunkValues int) *stage {
	for axis, size := range grid {
		window[axis] = min(window[axis], size)
	}
	return &stage{grid: grid, window: window, width: width, chunkValues: chunkValues}
}

// volume has chunks of about chunkValues in a whole frame, so that all layers of a stage have the same step.
func (s *stage) volume(region box, lead int, compute func(box) *ggml.Tensor) *volume {
	least := chunkFrames * s.grid[1] * s.grid[2] * s.width
	return newVolume(region, max((s.chunkValues+least*3/4)/least, 1)*chunkFrames, lead, compute)
}

func (s *stage) block(input layer, b *preparedBlock) layer {
	return func(region box, lead int) *volume {
		x := input(region.windows(s.window, s.grid), lead+(s.window[0]-1)/2)
		return s.volume(region, lead, func(queries box) *ggml.Tensor {
			keys := queries.windows(s.window, s.grid)
			return b.forward(x.read(keys), queries, keys, s.window, &s.rope)
		})
	}
}

// upsampled is a linear layer and a pixel shuffle that lead to this stage. Doubling time drops the first frame.
func (s *stage) upsampled(input layer, linear *nn.Linear, strides [3]int) layer {
	offsets := strides[0] * strides[1] * strides[2]
	channelsLast := func(w *ggml.Tensor) *ggml.Tensor { // so that the shuffle moves whole tokens
		return w.Reshape(s.width, offsets, -1).Permute(1, 0, 2).Reshape(w.Shape...)
	}
	var l nn.Linear
	l.Weight, l.Bias = channelsLast(linear.Weight), channelsLast(linear.Bias)
	dropped := [3]int{strides[0] - 1}
	// source gives the box of the input that a box comes from, and all that this becomes.
	source := func(b box) (from, becomes box) {
		for axis, stride := range strides {
			from.from[axis], from.to[axis] = (b.from[axis]+dropped[axis])/stride, (b.to[axis]+dropped[axis]+stride-1)/stride
			becomes.from[axis], becomes.to[axis] = from.from[axis]*stride-dropped[axis], from.to[axis]*stride-dropped[axis]
		}
		return from, becomes
	}
	return func(region box, lead int) *volume {
		needed, _ := source(region)
		x := input(needed, 0)
		return s.volume(region, lead, func(b box) *ggml.Tensor {
			from, becomes := source(b)
			in, out := from.size(), becomes.size()
			y := l.Forward(x.read(from)).Autocast().Reshape(in[0], in[1], in[2], strides[0], strides[1], -1)
			return becomes.crop(y.Permute(0, 3, 1, 4, 2, 5).Reshape(out[0], out[1], out[2], s.width), b)
		})
	}
}

// context gives the last stage, and the layer of its context tokens.
func (d *diffusionDecoder) context(latent *ggml.Tensor, chunkValues int) (*stage, layer) {
	// Windows shift inward at the end of the video. Copies of the last frame move that end past the frames that are kept.
	ghosts := d.settings.Windows[0][0] / 2 * 2
	latent = latent.PadEdge(0, 0, ghosts)
	grid := [3]int(latent.Shape)
	s := newStage(grid, d.settings.Windows[0], d.In.Weight.Dim(0), chunkValues)
	first := s
	x := layer(func(region box, lead int) *volume {
		return first.volume(region, lead, func(b box) *ggml.Tensor { return d.In.Forward(box{to: first.grid}.crop(latent, b)).Autocast() })
	})
	last := len(d.Stages) - 1
	for i, strides := range diffusionStrides {
		for j := range d.Stages[i] {
			x = s.block(x, d.Stages[i][j].prepare(nil))
		}
		if i == last-1 { // so far the layers are small and reach far, and all tiles share them
			whole := x(box{to: grid}, 0)
			x = func(box, int) *volume { return whole }
		}
		grid = [3]int{(grid[0]-1)*strides[0] + 1, grid[1] * strides[1], grid[2] * strides[2]}
		ghosts *= strides[0]
		window := d.settings.LastWindow
		if i < last {
			window = d.settings.Windows[i+1]
		} else {
			grid[0] -= ghosts
		}
		linear := &d.Upsamplers[i].Linear
		s = newStage(grid, window, max(linear.Weight.Dim(0)/(strides[0]*strides[1]*strides[2]), 1), chunkValues)
		x = s.upsampled(x, linear, strides)
	}
	return s, x
}

// patches gives the last stage, and the layer of the predicted patches.
func (d *diffusionDecoder) patches(latent *ggml.Tensor, newNoise func(int) *ggml.Tensor, chunkValues int) (*stage, layer) {
	s, context := d.context(latent, chunkValues)
	noise, modulation := noiseReader(s.grid, newNoise), d.modulation()
	blocks := make([]*preparedBlock, len(d.Blocks))
	for i := range blocks {
		b := &d.Blocks[i]
		blocks[i] = b.Block.prepare(modulation.Add(b.Table.RequireShape(modulation.Shape...)))
	}
	return s, func(region box, lead int) *volume {
		var tokens *volume // of the context, for all blocks. The first block's input is the last layer to be asked, and needs the most
		x := layer(func(region box, lead int) *volume {
			tokens = context(region, lead)
			return s.volume(region, lead, func(b box) *ggml.Tensor { return d.NoiseIn.Forward(noise(b)).Autocast() })
		})
		for i := range d.Blocks {
			block, before := &d.Blocks[i], x
			x = s.block(func(region box, lead int) *volume {
				input := before(region, lead)
				return s.volume(region, lead, func(b box) *ggml.Tensor {
					return addGated(input.read(b), block.Context.Forward(tokens.read(b)), block.ContextGate)
				})
			}, blocks[i])
		}
		hidden := x(region, lead)
		return s.volume(region, lead, func(b box) *ggml.Tensor {
			return d.Out.Forward(affineNorm{gain: d.OutNorm}.forward(hidden.read(b)))
		})
	}
}

// decode maps a latent that is not normalized to chunks of frames.
func (d *diffusionDecoder) decode(latent *ggml.Tensor, newNoise func(int) *ggml.Tensor, chunkValues int) (chunks []*ggml.Tensor) {
	frames := (latent.Dim(0)-1)*frameRatio + 1
	// The network knows only whole windows, so a shorter video, such as an image, is the start of one that stands still.
	enough := (d.settings.LastWindow[0]+frameRatio-2)/frameRatio + 1
	s, patches := d.patches(latent.PadEdge(0, 0, max(enough-latent.Dim(0), 0)), newNoise, chunkValues)

	video := box{to: [3]int{frames, s.grid[1], s.grid[2]}}
	margin := len(d.Blocks) * (max(s.window[1], s.window[2]) - 1) / 2
	side := max(int(math.Sqrt(float64(chunkValues/s.width))), margin, 8)
	if s.grid[1]*s.grid[2]*s.width <= chunkValues || max(s.grid[1], s.grid[2]) <= side {
		v := patches(video, 0)
		for frame := 0; frame < frames; frame = v.chunkAt(frame).to[0] {
			chunks = append(chunks, unpatchify(v.read(v.chunkAt(frame))))
		}
		return chunks
	}
	for _, segment := range video.divide(0, segmentFrames) {
		chunks = append(chunks, decodeTiles(patches, segment, side)...)
	}
	return chunks
}

// decodeTiles finishes each tile of a segment before it starts the next, and then joins them.
func decodeTiles(patches layer, segment box, side int) (chunks []*ggml.Tensor) {
	var tiles [][][]*ggml.Tensor // by row, column and chunk
	for _, band := range segment.divide(1, side) {
		var row [][]*ggml.Tensor
		for _, tile := range band.divide(2, side) {
			var own []*ggml.Tensor
			v := patches(tile, 0)
			for frame := tile.from[0]; frame < tile.to[0]; frame = v.chunkAt(frame).to[0] {
				own = append(own, v.read(v.chunkAt(frame)).Autocast())
			}
			row = append(row, own)
		}
		tiles = append(tiles, row)
	}
	for i := range tiles[0][0] {
		var bands []*ggml.Tensor
		for _, row := range tiles {
			var parts []*ggml.Tensor
			for _, tile := range row {
				parts = append(parts, tile[i])
			}
			bands = append(bands, ggml.Concat(2, parts...))
		}
		chunks = append(chunks, unpatchify(ggml.Concat(1, bands...)))
	}
	return chunks
}
