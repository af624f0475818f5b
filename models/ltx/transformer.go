package ltx

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/nn"
)

// ends is one stream's layers outside the blocks. The two structs differ only in the names of their weights.
type ends struct {
	Connector connector    `weight:"video_embeddings_connector"`
	In        nn.Linear    `weight:"patchify_proj"`
	Own       timestep     `weight:"adaln_single"`
	Prompt    timestep     `weight:"prompt_adaln_single"`
	Cross     timestep     `weight:"av_ca_video_scale_shift_adaln_single"`
	CrossGate timestep     `weight:"av_ca_a2v_gate_adaln_single"`
	OutTable  *ggml.Tensor `weight:"scale_shift_table"`
	Out       nn.Linear    `weight:"proj_out"`
}

type audioEnds struct {
	Connector connector    `weight:"audio_embeddings_connector"`
	In        nn.Linear    `weight:"audio_patchify_proj"`
	Own       timestep     `weight:"audio_adaln_single"`
	Prompt    timestep     `weight:"audio_prompt_adaln_single"`
	Cross     timestep     `weight:"av_ca_audio_scale_shift_adaln_single"`
	CrossGate timestep     `weight:"av_ca_v2a_gate_adaln_single"`
	OutTable  *ggml.Tensor `weight:"audio_scale_shift_table"`
	Out       nn.Linear    `weight:"audio_proj_out"`
}

// transformer denoises video and audio tokens together.
type transformer struct {
	Video  ends      `weight:""`
	Audio  audioEnds `weight:""`
	Blocks []block   `weight:"transformer_blocks"`

	settings transformerSettings
}

func (t *transformer) ends() [2]*ends { return [2]*ends{&t.Video, (*ends)(&t.Audio)} }

// denoise gives each pass's estimates of the clean latents. The passes go through a block one after the other,
// so that its weights are needed only once in a step.
func (t *transformer) denoise(size models.Size, latents pair, sigma *ggml.Tensor, passes []models.Pass) [][]*ggml.Tensor {
	var shared [2]conditions
	var embedding, tokens pair
	level, gateLevel := sigma.Scale(t.settings.TimestepScale), sigma.Scale(t.settings.GateTimestepScale)
	for s, e := range t.ends() {
		c := &shared[s]
		embedding[s], c.own = e.Own.forward(level, ownVectors)
		_, c.prompt = e.Prompt.forward(level, promptVectors)
		_, c.cross = e.Cross.forward(level, crossVectors)
		_, c.crossGate = e.CrossGate.forward(gateLevel, 1)
		tokens[s] = e.In.Forward(latents[s])
	}
	t.rotations(size, &shared)
	shared[video].narrow = true // the audio has too few tokens to gain from it

	x := slices.Repeat([]pair{tokens}, len(passes))
	for i := range t.Blocks {
		b := t.Blocks[i].modulate(&shared)
		for p, pass := range passes {
			var bypass [2]bool
			for s, blocks := range pass.STGBlocks {
				bypass[s] = slices.Contains(blocks, i)
			}
			x[p] = b.forward(x[p], pair(pass.Context), bypass, pass.Isolated)
		}
	}

	clean := make([][]*ggml.Tensor, len(passes))
	for s, e := range t.ends() {
		out := nn.NewModulation(embedding[s].Add(e.OutTable.RequireShape(2, tokens[s].Dim(1))), shared[s].level)
		for p := range passes {
			velocity := e.Out.Forward(out.Apply(x[p][s].LayerNorm(normEps), 0, 1)).RequireShape(latents[s].Shape...)
			clean[p] = append(clean[p], velocity.Mul(sigma).Scale(-1).Add(latents[s]))
		}
	}
	return clean
}

// rotations places each token at the middle of the seconds and pixels that it covers.
func (t *transformer) rotations(size models.Size, shared *[2]conditions) {
	frames, rows, columns := latentGrid(size)
	var seconds, y, x, audioSeconds []float32
	for token := range frames * rows * columns {
		frame := token / (rows * columns) // the first stands for one picture, the others for eight
		start, end := float32(max(0, (frame-1)*frameRatio+1)), float32(frame*frameRatio+1)
		seconds = append(seconds, (start/float32(size.FPS)+end/float32(size.FPS))/2)
		y = append(y, float32(token/columns%rows*pixelRatio+pixelRatio/2))
		x = append(x, float32(token%columns*pixelRatio+pixelRatio/2))
	}
	for token := range audioTokens(size) { // likewise one mel frame of 10 ms, then four
		audioSeconds = append(audioSeconds, (float32(max(0, 4*token-3))/100+float32(4*token+1)/100)/2)
	}

	s, first := &t.settings, &t.Blocks[0]
	crossWidth, crossEnds := first.Video.Cross.QueryGain.Len(), []float32{max(s.VideoEnds[0], s.AudioEnds[0])}
	// A stream's rotations have its own number of heads, also where the streams meet.
	videoHeads, audioHeads := first.Video.Self.headCount(), first.Audio.Self.headCount()
	shared[video].selfRope = newRope(first.Video.Self.QueryGain.Len(), videoHeads, s.Theta, s.VideoEnds[:], seconds, y, x)
	shared[audio].selfRope = newRope(first.Audio.Self.QueryGain.Len(), audioHeads, s.Theta, s.AudioEnds[:], audioSeconds)
	shared[video].timeRope = newRope(crossWidth, videoHeads, s.Theta, crossEnds, seconds)
	shared[audio].timeRope = newRope(crossWidth, audioHeads, s.Theta, crossEnds, audioSeconds)
}
