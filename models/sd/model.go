// Package sd is the family of Stable Diffusion 1, 2 and XL: one or two CLIP text encoders, a UNet and a VAE. Widths
// and depths come from the shapes of the weights.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package sd

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/clip"
	"github.com/reel/reel/models/imagemodel"
)

type version int

const (
	v1 version = iota + 1
	v2
	xl
)

func (v version) String() string { return [...]string{"SD 1, SD 2 or SDXL", "SD 1", "SD 2", "SDXL"}[v] }

type model struct {
	imagemodel.VAEs
	version       version
	training      training
	latentSide    int // that its config names, or 0
	vocabulary    clip.Vocabulary
	first, second *clip.Encoder // only SDXL has the second
	unet          unet
	settings      unetSettings
	control       *controlNet // or nil
	layers        []models.Layer
}

func (m *model) Layers() []models.Layer { return m.layers }

// Fit rounds the sides up to whole latent cells.
func (m *model) Fit(size models.Size) models.Size {
	n := m.Ratio()
	size.Width, size.Height, size.Frames = (size.Width+n-1)/n*n, (size.Height+n-1)/n*n, 1
	return size
}

// conditioning is what a step needs to know of its request.
type conditioning struct {
	embedded        float64
	masked          bool     // the first two conditions are those of addInpainting
	controlStrength *float64 // unless nil, the last is that of addControl
}

func (m *model) Plan(params models.Params, inputs []models.Input) (models.Recipe, error) {
	mask, control := models.IndexOf(inputs, models.RoleMask), models.IndexOf(inputs, models.RoleControlImage)
	c := conditioning{embedded: params.Embedded, masked: mask >= 0 && m.unet.inpaints()}
	if control >= 0 {
		c.controlStrength = new(inputs[control].Strength)
	}
	prediction := m.prediction(params.Preset.Name)
	recipe, err := imagemodel.Plan(m, params, inputs, models.Phase{
		Timestep: func(sigmas []float64) []float32 { return m.timestep(prediction, sigmas[0]) },
		Denoise:  func(step models.Step) [][]*ggml.Tensor { return m.denoise(step, c) },
		LatentFactor: func(sigma float64) float32 { // diffusers rescales the UNet's output, whichever kind that is
			_, ofLatent, _ := scalings(prediction, sigma)
			return float32(ofLatent)
		},
	})
	if err != nil {
		return recipe, err
	}
	if c.masked {
		addInpainting(&recipe.Phases[0], models.IndexOf(inputs, models.RoleInit), mask)
	}
	if control >= 0 {
		m.addControl(&recipe, control)
	} else if m.control != nil {
		recipe.Notices = append(recipe.Notices, "no control image is given, so the ControlNet has no effect")
	}
	return recipe, nil
}

// scalings gives the factor of the UNet's input, and those of the latent and of the prediction in x0.
func scalings(prediction string, sigma float64) (ofInput, ofLatent, ofPrediction float64) {
	ofInput = 1 / math.Sqrt(1+sigma*sigma)
	switch prediction {
	case velocity:
		return ofInput, ofInput * ofInput, -sigma * ofInput
	case x0:
		return ofInput, 0, 1
	}
	return ofInput, 1, -sigma
}

// timestep is the sinusoidal embedding of the timestep, and then the three scalings.
func (m *model) timestep(prediction string, sigma float64) []float32 {
	ofInput, ofLatent, ofPrediction := scalings(prediction, sigma)
	cos, sin := sinusoids(m.training.timestep(sigma), m.unet.In.Bias.Len()/2, 0)
	return slices.Concat(cos, sin, []float32{float32(ofInput), float32(ofLatent), float32(ofPrediction)})
}

// sinusoids embeds a number in n frequencies, which fall from 1 to 1/10000 in n - frequencyShift steps.
func sinusoids(value float64, n, frequencyShift int) (cos, sin []float32) {
	for i := range n {
		s, c := math.Sincos(value * math.Pow(10000, -float64(i)/float64(n-frequencyShift)))
		cos, sin = append(cos, float32(c)), append(sin, float32(s))
	}
	return cos, sin
}

func (m *model) denoise(step models.Step, c conditioning) (estimates [][]*ggml.Tensor) {
	n := step.Timestep.Len() - 3
	factor := func(i int) *ggml.Tensor { return step.Timestep.Slice(0, n+i, n+i+1) }
	latent, timestep, grid := step.Latents[0], step.Timestep.Slice(0, 0, n).Reshape(1, n), m.Grid(step.Size)
	input := latent.Mul(factor(0))
	prompts, controlPrompts := m.promptsOf(step.Passes)
	var steer steering
	if c.controlStrength != nil {
		hint, time := step.Conditions[len(step.Conditions)-1], m.control.embedTime(step, c.embedded, timestep)
		steer = m.control.forward(input.Reshape(grid...), hint, time, controlPrompts, float32(*c.controlStrength))
	}
	if c.masked {
		input = ggml.Concat(1, input, step.Conditions[0], step.Conditions[1])
	} else if m.unet.inpaints() { // only a probe comes without a mask; see models.Spec.NeedsMask
		input = input.Pad(1, 0, inpaintingChannels-latentChannels)
	}
	time := m.unet.embedTime(step, c.embedded, timestep)
	for _, prediction := range m.unet.forward(input.Reshape(1, grid[1], grid[2], -1), time, prompts, steer) {
		estimates = append(estimates, []*ggml.Tensor{prediction.Reshape(latent.Shape...).Mul(factor(2)).Add(latent.Mul(factor(1)))})
	}
	return estimates
}

// embedTime gives one row, or for SDXL one for each pass.
func (u *unetEncoder) embedTime(step models.Step, embedded float64, timestep *ggml.Tensor) *ggml.Tensor {
	if u.Guidance != nil {
		cos, sin := sinusoids((embedded-1)*1000, u.Guidance.Weight.Dim(-1)/2, 1)
		timestep = timestep.Add(u.Guidance.Forward(ggml.Const(slices.Concat(sin, cos), 1, 2*len(cos))).RequireShape(timestep.Shape...))
	}
	time := u.Time.forward(timestep)
	if u.Added == nil {
		return time
	}
	// SDXL's time ids present the image as an original of its own size, cropped at its corner.
	timeIDs := []int{step.Size.Height, step.Size.Width, 0, 0, step.Size.Height, step.Size.Width}
	var rows []*ggml.Tensor
	for _, pass := range step.Passes {
		pooled := pooledOf(pass.Embeddings)
		var sizes []float32
		for _, id := range timeIDs {
			cos, sin := sinusoids(float64(id), (u.Added.First.Weight.Dim(-1)-pooled.Len())/len(timeIDs)/2, 0)
			sizes = slices.Concat(sizes, cos, sin)
		}
		u.Added.First.Weight.Require(len(sizes) > 0, "it has no room for a pooled prompt of %d", pooled.Len())
		rows = append(rows, ggml.Concat(1, pooled, ggml.Const(sizes, 1, len(sizes))))
	}
	return u.Added.forward(ggml.Concat(0, rows...)).RequireShape(len(rows), time.Dim(1)).Add(time)
}
