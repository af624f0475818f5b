// Package ggml is the graph that models build: types, tensors and ops.
//
// A model describes a computation by calling methods on a [Tensor], which checks shapes and records the op. Package
// compiler turns the result into a plan for a back end, and package blocks reads and writes the quantized formats.
// Models import neither.
//
// Tensors are row-major, outermost first, with up to [MaxRank] dimensions.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package ggml
