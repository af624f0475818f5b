package sd

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
)

// controlNet is diffusers' ControlNetModel: a copy of the UNet's first half that also sees a control image. What it
// has at each skip connection, and at its end, is added to the UNet's.
type controlNet struct {
	unetEncoder
	Hint struct {
		In     nn.Conv   `weight:"conv_in"`
		Blocks []nn.Conv `weight:"blocks"` // every second one halves the sides
		Out    nn.Conv   `weight:"conv_out"`
	} `weight:"controlnet_cond_embedding"`
	SkipOuts  []nn.Conv `weight:"controlnet_down_blocks"` // the "zero convolutions"
	MiddleOut nn.Conv   `weight:"controlnet_mid_block"`
}

// hintEncoder embeds a control image at the latent's resolution. That is the same in every step, so the encode stage does it.
func (c *controlNet) hintEncoder() *models.Encoder {
	channels := c.In.Bias.Len()
	return &models.Encoder{Channels: channels, Encode: func(pixels *ggml.Tensor) *ggml.Tensor {
		x := conv3x3(&c.Hint.In, pixels, 1).SiLU()
		for i := range c.Hint.Blocks {
			x = conv3x3(&c.Hint.Blocks[i], x, 1+i%2).SiLU()
		}
		c.Hint.Out.Bias.RequireShape(channels)
		return conv3x3(&c.Hint.Out, x, 1).Reshape(-1, channels)
	}}
}

// steering changes one of the UNet's feature maps: a skip connection's by its index, or the mid block's after those.
type steering func(index int, x batch) batch

// forward takes the latent as the UNet does, and the hint in the shape of its first feature map.
func (c *controlNet) forward(latent, hint, time *ggml.Tensor, prompts *crossAttentionCache, strength float32) steering {
	x := conv3x3(&c.In, latent, 1)
	last, maps := c.encode(x.Add(hint.Reshape(x.Shape...)), time.SiLU(), prompts)
	maps = append(maps, last)
	return func(index int, x batch) batch {
		out := &c.MiddleOut
		if index < len(c.SkipOuts) {
			out = &c.SkipOuts[index]
		}
		return x.each(func(pass int, x *ggml.Tensor) *ggml.Tensor {
			return out.Forward2D(maps[index][pass]).RequireShape(x.Shape...).Scale(strength).Add(x)
		})
	}
}

// addControl gives each phase the control image at its own size, as its last condition.
func (m *model) addControl(recipe *models.Recipe, input int) {
	encoder := m.control.hintEncoder()
	for i := range recipe.Phases {
		phase := &recipe.Phases[i]
		phase.Conditions = append(phase.Conditions, models.Condition{
			Excerpt: models.Excerpt{Input: input, Size: phase.Size, Antialias: true},
			Use:     models.Attend, Tokens: phase.Streams[models.VideoStream].Tokens, Encoder: encoder,
		})
	}
}
