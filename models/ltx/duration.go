package ltx

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// durationHead predicts how long the shot is that a prompt describes.
type durationHead struct {
	VideoIn  nn.Linear    `weight:"video_input_proj"`
	VideoTag *ggml.Tensor `weight:"video_modality_emb"`
	AudioIn  nn.Linear    `weight:"audio_input_proj"`
	AudioTag *ggml.Tensor `weight:"audio_modality_emb"`

	Queries *ggml.Tensor `weight:"attention_pooler.query_tokens"`
	// The original has one projection, and diffusers three.
	QKV    *nn.Linear `weight:"attention_pooler.qkv"`
	Q      *nn.Linear `weight:"attention_pooler.to_q"`
	K      *nn.Linear `weight:"attention_pooler.to_k"`
	V      *nn.Linear `weight:"attention_pooler.to_v"`
	Pooled nn.Linear  `weight:"attention_pooler.to_out"`

	Hidden nn.Linear `weight:"mlp_hidden"`
	Out    nn.Linear `weight:"mlp_out"`

	settings struct {
		Heads int `json:"num_pooler_heads"`
	}
}

var poolerNames = strings.NewReplacer("cross_attn.in_proj_", "qkv.", "cross_attn.out_proj", "to_out")

func durationPrefix(set *weights.Set) (string, bool) {
	return nn.Prefix(set.Tensors, "attention_pooler.query_tokens", "duration_head.", "model.diffusion_model.duration_head.", "")
}

// DurationHead implements models.Timer.
func (m *model) DurationHead() (models.DurationHead, error) {
	if m.durationFile == nil {
		return nil, models.MissingPart{Part: durationPart}
	}
	file, head := m.durationFile.Copy(), &durationHead{}
	prefix, _ := durationPrefix(file)
	nn.Rename(file.Tensors, prefix, poolerNames)
	head.settings.Heads = 4
	err := cmp.Or(nn.Bind(file.Tensors, prefix, head), readComponent(file, "duration_head", &head.settings))
	if err := cmp.Or(err, nn.CheckRange("number of heads", 1, 256, head.settings.Heads)); err != nil {
		return nil, m.wrongFile(file, durationPart, err)
	}
	if head.QKV == nil && (head.Q == nil || head.K == nil || head.V == nil) {
		return nil, m.wrongFile(file, durationPart, fmt.Errorf("the tensor %sattention_pooler.cross_attn.in_proj_weight is missing", prefix))
	}
	return head, nil
}

// LogSeconds implements models.DurationHead.
func (h *durationHead) LogSeconds(embeddings []*ggml.Tensor) *ggml.Tensor {
	tokens := ggml.Concat(0, h.VideoIn.Forward(embeddings[video]).Add(h.VideoTag), h.AudioIn.Forward(embeddings[audio]).Add(h.AudioTag))
	heads, width := h.settings.Heads, tokens.Dim(1)
	project := func(own *nn.Linear, i int, x *ggml.Tensor) *ggml.Tensor {
		if h.QKV != nil {
			return h.QKV.Forward(x).Reshape(-1, 3, width).Slice(1, i, i+1).Reshape(-1, heads, width/heads)
		}
		return own.Forward(x).Reshape(-1, heads, width/heads)
	}
	pooled := ggml.Attention(project(h.Q, 0, h.Queries), project(h.K, 1, tokens), project(h.V, 2, tokens), ggml.AttentionOptions{})
	pooled = h.Pooled.Forward(pooled.Reshape(-1, width)).Reshape(1, -1)
	return h.Out.Forward(h.Hidden.Forward(pooled).GELU()).RequireShape(1, 1)
}

// Frames implements models.DurationHead. It rounds down, but not to less than a second.
func (*durationHead) Frames(seconds, fps float64) int {
	least := int(math.RoundToEven(fps))
	frames := max(int(math.RoundToEven(min(seconds, timing.MaxSeconds)*fps)), least)
	if frames = (frames-1)/frameRatio*frameRatio + 1; frames < least {
		frames += frameRatio
	}
	return frames
}
