package h3

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// A token's modulation depends on its modality and on one of four timesteps.
const (
	videoModality = iota
	textModality
	audioModality
	modalities
)

const (
	videoTime = iota // the text's too
	audioTime
	conditionTime // of input images and video, which are nearly clean
	cleanTime     // of input audio
	timesteps
)

// Positions count time in audio tokens.
const frameTime = float64(audioRate) / fps

// grid is the size of a latent frame, in latent pixels.
type grid struct{ rows, columns int }

// segment is a run of video or audio in the sequence.
type segment struct {
	grid                 // of audio: that of the video whose edges its stereo sides lie at
	latentFrames int     // 0 for audio
	audioTokens  int     // of each stereo side
	start        float64 // in time, from the prompt's end
	held         []bool  // for each token, whether it is clean; nil if none is
}

// layout is what a sequence holds beside the prompt's text. Its order is: prompt, conditions, audio, video.
type layout struct {
	// imageSpans are the runs of prompt tokens, from and to, that stand for images, and so count as video.
	imageSpans   [][2]int
	conditions   []segment
	audio, video segment
}

// sequence has an entry for each token.
type sequence struct {
	positions  [][3]float64 // time, row, column
	modulation []int32      // timestep·modalities + modality
}

func (s *sequence) add(position [3]float64, timestep, modality int) {
	s.positions = append(s.positions, position)
	s.modulation = append(s.modulation, int32(timestep*modalities+modality))
}

// coordinate places a latent pixel along a side of a frame. Frames of all sizes have the area 32x32, and one center.
func (g grid) coordinate(pixel, side int) float64 {
	return 16 + 32*(float64(pixel)-float64(side)/2)/math.Sqrt(float64(g.rows*g.columns))
}

func (s *sequence) addSegment(g segment, promptTokens, timestep int) {
	start := float64(promptTokens) + g.start
	first := len(s.positions)
	own := func(ifHeld int) int {
		if g.held != nil && g.held[len(s.positions)-first] {
			return ifHeld
		}
		return timestep
	}
	for token := range g.audioTokens {
		for _, column := range []int{0, g.columns - patch} {
			s.add([3]float64{start + float64(token), 0, g.coordinate(column, g.columns)}, own(cleanTime), audioModality)
		}
	}
	for i := range g.latentFrames {
		// The first latent frame of a clip has one frame, and the others four.
		frame := i/clipLatents*clipFrames + max(frameStride*(i%clipLatents)-3, 0)
		time := start + float64(frame)*frameTime
		for row := 0; row < g.rows; row += patch {
			for column := 0; column < g.columns; column += patch {
				s.add([3]float64{time, g.coordinate(row, g.rows), g.coordinate(column, g.columns)}, own(conditionTime), videoModality)
			}
		}
	}
}

// sequence starts the media where the prompt ends, which is why a prompt is never padded.
func (l *layout) sequence(promptTokens int) (s sequence) {
	for token := range promptTokens {
		modality := textModality
		for _, span := range l.imageSpans {
			if token >= span[0] && token < span[1] {
				modality = videoModality
			}
		}
		s.add([3]float64{float64(token)}, videoTime, modality)
	}
	for _, c := range l.conditions {
		timestep := conditionTime
		if c.audioTokens > 0 {
			timestep = cleanTime
		}
		s.addSegment(c, promptTokens, timestep)
	}
	s.addSegment(l.audio, promptTokens, audioTime)
	s.addSegment(l.video, promptTokens, videoTime)
	return s
}

// rope rotates only some channels of each head.
type rope struct {
	cos, sin          *ggml.Tensor // [tokens, 1, head size/2]
	oneHead, allHeads *ggml.Tensor // the channels in the order of the tables, for Rows
}

// newRoPE gives each of the three axes the same frequencies. The other channels get the angle 0.
func newRoPE(positions [][3]float64, frequencies int, theta float64, heads, headSize int) *rope {
	half := headSize / 2
	angles := make([]float32, len(positions)*half)
	for i := range frequencies {
		frequency := float32(math.Pow(theta, -float64(i)/float64(frequencies)))
		for token, position := range positions {
			for axis, at := range position {
				angles[token*half+axis*frequencies+i] = float32(at) * frequency
			}
		}
	}
	table := ggml.Const(angles, len(positions), 1, half)
	order := nn.PartialRoPEOrder(headSize, 3*frequencies)
	return &rope{table.Cos().Autocast(), table.Sin().Autocast(), nn.HeadRows(order, 1, 0, 0), nn.HeadRows(order, heads, 0, headSize)}
}
