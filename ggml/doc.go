// Package ggml is the graph layer that every model and back end shares.
//
// A model describes a computation by calling methods on a [Tensor], which checks shapes and records the op.
// [Compile] lowers the result to a [Plan]: a list of instructions over views of one arena, with element-wise
// work fused into the op before it. A [Backend] loads the plan, and a [Program] replays it with new inputs.
//
// Tensors are row-major, outermost first, with up to [MaxRank] dimensions.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package ggml
