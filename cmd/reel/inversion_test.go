package main

import (
	"bytes"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
)

func TestABatchFollowsTheTextualInversionsOfAFolder(t *testing.T) {
	line := sdLine(t) + "-W|32|-H|32|--embd-dir|embeddings|"
	write := func(path, seed string) {
		seeded.Write(t, path, map[string]*ggml.Tensor{"emb_params": seeded.Tensor(seed, 2, 64)}, "")
	}
	write("embeddings/styles/Cat.safetensors", "first")
	writeFile(t, "embeddings/cat.pt", nil)
	writeFile(t, "embeddings/dog.safetensors", []byte("no prompt has it, so it is never opened"))
	writeFile(t, "jobs.csv", []byte("output\nrow.png\n"))
	pixels := func(path string) []byte {
		mustRun(t, "generate|"+line+"--disable-image-metadata|-o|"+path)
		mustRun(t, "batch|jobs.csv|"+line+"--disable-image-metadata|--out-dir|out")
		if !bytes.Equal(contentOf(t, "out/row.png"), contentOf(t, path)) {
			t.Errorf("the row differs from %s", path)
		}
		return contentOf(t, path)
	}
	first := pixels("first.png")
	write("embeddings/styles/Cat.safetensors", "second")
	if bytes.Equal(pixels("second.png"), first) {
		t.Error("the inversion has no effect")
	}
}
