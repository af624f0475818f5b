package qwenvl

import "github.com/reel/reel/ggml"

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
