// Package qwenvl is Qwen3-VL and Qwen2.5-VL as encoders of prompts that have text and images.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package qwenvl

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/models/encoders/qwen"
)

// Model is Qwen3-VL's language model, under the names that a GGUF gives it, and its vision tower if that was loaded.
type Model struct {
	Embedding llm.Embedding `weight:"token_embd"`
	Layers    []qwen.Layer  `weight:"blk"`
	FinalNorm *llm.RMSNorm  `weight:"output_norm"` // never used, and nil in files that keep only the first layers

	tower      *tower
	normConfig llm.NormConfig
	ropeTheta  float64
	sections   [3]int // of M-RoPE
}

// Image takes the place of a run of <|image_pad|> or <|video_pad|> tokens in a prompt.
type Image struct {
	At int // the index of the run's first token
	// Pixels is [1, height, width, 3] in 0..1, or [2, height, width, 3] for a pair of a video's frames. Its size is one
	// that ImageSize gives.
	Pixels *ggml.Tensor
}

// Width returns the hidden size.
func (m *Model) Width() int { return m.Embedding.Table.Dim(-1) }

// Depth returns the number of layers in the file.
func (m *Model) Depth() int { return len(m.Layers) }

// HasVision reports whether the vision tower is loaded. Everything about images needs it.
func (m *Model) HasVision() bool { return m.tower != nil }

// ImageSize is the processor's smart_resize: the nearest size of whole tokens whose area is within the tower's limits.
func (m *Model) ImageSize(width, height int) (w, h int) {
	return smartResize(width, height, m.tower.tokenSide(), m.tower.limits)
}

func smartResize(width, height, tokenSide int, limits areaLimits) (w, h int) {
	side := float64(tokenSide)
	fit := func(round func(float64) float64, divisor, factor float64) (int, int) {
		columns := round(float64(width) / divisor * factor / side)
		rows := round(float64(height) / divisor * factor / side)
		return int(columns * side), int(rows * side)
	}
	area := float64(width) * float64(height)
	w, h = fit(math.RoundToEven, 1, 1)
	switch {
	case w*h > limits.Max:
		w, h = fit(math.Floor, math.Sqrt(area/float64(limits.Max)), 1)
	case w*h < limits.Min:
		w, h = fit(math.Ceil, 1, math.Sqrt(float64(limits.Min)/area))
	}
	return max(w, int(side)), max(h, int(side))
}

// ImageTokens returns the length of the run that an image takes, at a size that ImageSize gave.
func (m *Model) ImageTokens(width, height int) int {
	return (width / m.tower.tokenSide()) * (height / m.tower.tokenSide())
}

// Hidden returns the hidden state [tokens, width] after that many layers, without the final norm. The images are in
// the order of their places. As in Qwen3, the state is never autocast.
func (m *Model) Hidden(ids []int32, images []Image, layers int) *ggml.Tensor {
	table := m.Embedding.Table
	table.Require(layers <= m.Depth(), "the text encoder has %d layers, and %d are needed", m.Depth(), layers)
	table.Require(len(images) == 0 || m.HasVision(), "images in a prompt need the text encoder's vision tower")
	rope := m.Layers[0].Attention.MRoPE(m.positions(len(ids), images), m.ropeTheta, m.sections)
	x := m.Embedding.Forward(ids)
	deepStack := make([][]*ggml.Tensor, len(images))
	for i, image := range images {
		var embeddings *ggml.Tensor
		embeddings, deepStack[i] = m.tower.forward(image.Pixels)
		x = withRows(x, image.At, embeddings)
	}
	for layer := range layers {
		// DeepStack adds features from inside the tower to the images' tokens, after each of the first layers.
		for i, features := range deepStack {
			if layer >= 1 && layer <= len(features) {
				at, added := images[i].At, features[layer-1]
				x = withRows(x, at, x.Slice(0, at, at+added.Dim(0)).Add(added))
			}
		}
		x = m.Layers[layer].Forward(x, rope, m.normConfig)
	}
	return x
}

// positions gives each token's time, row and column. Text counts up in all three. An image's tokens share one time,
// and the text after it goes on from its longer side.
func (m *Model) positions(tokens int, images []Image) [][3]int {
	if len(images) == 0 {
		return positionsOf(tokens, nil, 0)
	}
	return positionsOf(tokens, images, m.tower.tokenSide())
}

func positionsOf(tokens int, images []Image, tokenSide int) (positions [][3]int) {
	next := 0
	textUntil := func(end int) {
		for len(positions) < end {
			positions = append(positions, [3]int{next, next, next})
			next++
		}
	}
	for _, image := range images {
		rows, columns := image.Pixels.Dim(1)/tokenSide, image.Pixels.Dim(2)/tokenSide
		fits := image.At >= len(positions) && image.At+rows*columns <= tokens
		image.Pixels.Require(fits, "the prompt has no room for an image of %d tokens at token %d", rows*columns, image.At)
		textUntil(image.At)
		for i := range rows * columns {
			positions = append(positions, [3]int{next, next + i/columns, next + i%columns})
		}
		next += max(rows, columns)
	}
	textUntil(tokens)
	return positions
}

// withRows returns x with other rows from an index on.
func withRows(x *ggml.Tensor, at int, rows *ggml.Tensor) *ggml.Tensor {
	var parts []*ggml.Tensor
	if at > 0 {
		parts = append(parts, x.Slice(0, 0, at))
	}
	parts = append(parts, rows)
	if end := at + rows.Dim(0); end < x.Dim(0) {
		parts = append(parts, x.Slice(0, end, x.Dim(0)))
	}
	return ggml.Concat(0, parts...)
}

// TextStates is Hidden for text alone, after each of several numbers of layers.
func (m *Model) TextStates(ids []int32, after []int) (states []*ggml.Tensor) {
	rope := m.Layers[0].Attention.MRoPE(m.positions(len(ids), nil), m.ropeTheta, m.sections)
	all := []*ggml.Tensor{m.Embedding.Forward(ids)}
	for _, layers := range after {
		m.Embedding.Table.Require(layers >= 0 && layers <= m.Depth(), "the text encoder has %d layers, and %d are needed", m.Depth(), layers)
		for done := len(all) - 1; done < layers; done++ {
			all = append(all, m.Layers[done].Forward(all[done], rope, m.normConfig))
		}
		states = append(states, all[layers])
	}
	return states
}
