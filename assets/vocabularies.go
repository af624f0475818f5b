package assets

import "embed"

// Vocabularies holds the merge lists of CLIP and Qwen and the pieces of T5, in the folder vocabularies.
//
//go:embed vocabularies/*.bz2
var Vocabularies embed.FS
