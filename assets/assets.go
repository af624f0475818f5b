// Package assets holds what the program carries with it: the demo model, the catalogue, the real files' shapes and
// three vocabularies. Each folder has a README.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package assets

import "embed"

// Demo holds the demo model's files, in the folder demo.
//
//go:embed demo/*.gguf demo/*.safetensors
var Demo embed.FS

// Manifests lists the tensors of the real files, in the folder manifests.
//
//go:embed manifests/*.gz
var Manifests embed.FS

// What the demo was trained on.
const (
	DemoPrompts = "a {red|green|blue|yellow} {ball|square} {moving left|moving right|rising|falling} with a {low|high} tone"
	DemoSide    = 256
	DemoFrames  = 25
)

// Catalogue names models, and the files on the Hugging Face Hub that each is made of. A file without a path stands for
// a diffusers repository. "pipelines" lists the diffusers classes whose repositories reel can run.
//
// A name keeps its files in later releases, so that a download stays whole.
//
//go:embed catalogue.json
var Catalogue []byte

// Vocabularies holds the merge lists of CLIP and Qwen and the pieces of T5, in the folder vocabularies.
//
//go:embed vocabularies/*.bz2
var Vocabularies embed.FS
