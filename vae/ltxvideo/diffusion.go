package ltxvideo

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// diffusionDecoder is LTX-2.5's other decoder. Four stages of neighborhood attention upsample the latent to one context
// token for each patch of pixels, and a fifth predicts the patches from noise in one step.
type diffusionDecoder struct {
	In         nn.Linear             `weight:"conv_in"`
	Stages     [][]neighborhoodBlock `weight:"det_stages"`
	Upsamplers []struct {
		Linear nn.Linear `weight:"proj"`
	} `weight:"upsamples"`

	Time1      nn.Linear        `weight:"t_embedder.mlp.0"`
	Time2      nn.Linear        `weight:"t_embedder.mlp.2"`
	Modulation nn.Linear        `weight:"shared_adaln.proj"`
	NoiseIn    nn.Linear        `weight:"conv_in_x_t"`
	Blocks     []diffusionBlock `weight:"diff_blocks"`
	OutNorm    *ggml.Tensor     `weight:"norm_out.weight"`
	Out        nn.Linear        `weight:"conv_out"`

	settings DiffusionSettings
}

type diffusionBlock struct {
	Block       neighborhoodBlock `weight:""`
	Context     nn.Linear         `weight:"context_proj"`
	ContextGate *ggml.Tensor      `weight:"gate_ctx,optional"`
	Table       *ggml.Tensor      `weight:"scale_shift_table"`
}

// Indices of the adaLN vectors. The other three are unused.
const (
	attentionScale    = 0
	attentionShift    = 1
	mlpScale          = 3
	mlpShift          = 4
	modulationVectors = 7
)

// diffusionStrides are the factors by which each of the first four stages upsamples time, rows and columns.
var diffusionStrides = [][3]int{{1, 2, 2}, {2, 1, 1}, {2, 2, 2}, {2, 2, 2}}

// DiffusionSettings holds the diffusion decoder's config. Its zero values mean LTX-2.5's.
type DiffusionSettings struct {
	Windows       [][3]int `json:"stage_kernels"` // of the first four stages
	LastWindow    [3]int   `json:"stage5_kernel"`
	Upsamples     [][2]any `json:"upsamples"` // each stage's strides, and the divisor of its width
	TimestepScale float64  `json:"timestep_scale_multiplier"`
	Steps         int      `json:"default_num_inference_steps"`
}

// HasDiffusionDecoder reports whether the VAE under a prefix has that decoder, and not the convolutional one.
func HasDiffusionDecoder(tensors nn.Tensors, prefix string) bool {
	return tensors[prefix+"decoder.conv_in_x_t.weight"] != nil
}

var diffusionNames = strings.NewReplacer("timestep_embedder.linear_1", "mlp.0", "timestep_embedder.linear_2", "mlp.2",
	"to_out.0", "proj", "norm_q", "q_norm", "norm_k", "k_norm")

// loadDiffusionDecoder takes the original names or diffusers'.
func loadDiffusionDecoder(tensors nn.Tensors, prefix string, settings Settings) (*diffusionDecoder, error) {
	nn.Rename(tensors, prefix, diffusionNames)
	nn.Discard(tensors, prefix+"type_emb", prefix+"coarse_") // for decoding keyframes, and for previews
	d := &diffusionDecoder{settings: settings.Diffusion}
	if err := nn.Bind(tensors, prefix, d); err != nil {
		return nil, err
	}
	s, stages := &d.settings, len(diffusionStrides)
	if s.Windows == nil {
		s.Windows = [][3]int{{3, 7, 7}, {3, 7, 7}, {3, 5, 5}, {3, 5, 5}}
	}
	s.LastWindow, s.TimestepScale = cmp.Or(s.LastWindow, [3]int{11, 11, 11}), cmp.Or(s.TimestepScale, 1000)
	sameStrides := func(upsample [2]any, strides [3]int) bool { return fmt.Sprint(upsample[0]) == fmt.Sprint(strides) }
	switch {
	case len(d.Stages) != stages || len(d.Upsamplers) != stages || len(s.Windows) < stages,
		s.Upsamples != nil && !slices.EqualFunc(s.Upsamples, diffusionStrides, sameStrides):
		return nil, errors.New("its diffusion decoder has other stages than LTX-2.5's")
	case cmp.Or(s.Steps, 1) != 1 || cmp.Or(settings.Prediction, "x0") != "x0":
		return nil, errors.New("its diffusion decoder does not predict x0 in one step, as LTX-2.5's does")
	}
	err := nn.CheckRange("timestep scale", 1e-3, 1e6, s.TimestepScale)
	for _, window := range append(s.Windows[:stages:stages], s.LastWindow) {
		err = cmp.Or(err, nn.CheckRange("attention window", 1, 31, window[:]...))
	}
	return d, err
}

// reach adds up how far the blocks' windows go. The last frame of each doubling of time takes one more.
func (d *diffusionDecoder) reach() int {
	frames, rate := 1.0, 1 // the frames of a stage for each latent one
	for i, blocks := range d.Stages {
		frames += float64(len(blocks)*(d.settings.Windows[i][0]/2)) / float64(rate)
		rate *= diffusionStrides[i][0]
	}
	return int(math.Ceil(frames + float64(len(d.Blocks)*(d.settings.LastWindow[0]/2))/float64(rate)))
}

// modulation gives the adaLN vectors [modulationVectors, width] at the one timestep, that of pure noise.
func (d *diffusionDecoder) modulation() *ggml.Tensor {
	const half = 128
	sinusoids := nn.Sinusoids(d.settings.TimestepScale, half)
	embedding := d.Time2.Forward(d.Time1.Forward(ggml.Const(sinusoids, 1, 2*half)).SiLU())
	return d.Modulation.Forward(embedding.SiLU()).Reshape(modulationVectors, -1)
}

// patchValues is the number of values in a patch of pixels.
const patchValues = 3 * patchSize * patchSize

// ownNoise is the most noise values of a video whose every pixel has its own.
const ownNoise = 1 << 24

// noiseReader gives the patches [frames, rows, columns, patchValues] of any box of the last stage's grid.
//
// A small video's noise has PyTorch's layout, [3, frames, height, width]. A whole video of noise can be gigabytes, so in
// a larger one each frame reads a pool from a place of its own. The places are spread by the golden ratio.
func noiseReader(grid [3]int, newNoise func(values int) *ggml.Tensor) func(box) *ggml.Tensor {
	frames, rows, columns := grid[0], grid[1], grid[2]
	frameValues := rows * columns * patchValues
	if frames*frameValues <= ownNoise {
		noise := newNoise(frames*frameValues).Reshape(3, frames, rows, patchSize, columns, patchSize).Permute(1, 2, 4, 0, 5, 3)
		return func(b box) *ggml.Tensor {
			size := b.size()
			return box{to: grid}.crop(noise, b).Reshape(size[0], size[1], size[2], patchValues)
		}
	}
	pool := newNoise(max(ownNoise, 3*frameValues))
	return func(b box) *ggml.Tensor {
		var parts []*ggml.Tensor
		for frame := b.from[0]; frame < b.to[0]; frame++ {
			_, fraction := math.Modf(float64(frame) * math.Phi)
			start := int(fraction*float64(pool.Len()-frameValues)) / 4 * 4 // aligned for the copy
			patches := pool.Slice(0, start, start+frameValues).Reshape(1, rows, columns, patchValues)
			parts = append(parts, patches.Slice(1, b.from[1], b.to[1]).Slice(2, b.from[2], b.to[2]))
		}
		return ggml.Concat(0, parts...)
	}
}
