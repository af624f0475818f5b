package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

func TestABatchOfWanOrH3ContinuesARow(t *testing.T) {
	testenv.Long(t)
	testenv.Program(t, "ffmpeg")
	path := os.Getenv("PATH")
	const wan, h3 = "../../models/wan/testdata/", "../../models/h3/testdata/"
	for frames, folder := range map[int]string{
		21: seeded.Folder(t, seeded.Set(t, wan, "5b").Tensors, wan+"5b.json"),
		22: seeded.Folder(t, seeded.Set(t, h3, "miniature").Tensors, h3+"configs.json"),
	} {
		inNewFolder(t)
		t.Setenv("PATH", path)
		writeText(t, "jobs.csv", "output,prompt,continue", "1.mp4,a fox runs,", "2.mp4,it lies down,1.mp4")
		mustRun(t, "batch|jobs.csv|--out-dir|out|-W|32|-H|32|--video-frames|22|--steps|1|--backend|cpu|--model|"+folder)
		second := testenv.Must(pipeline.ReadClipEnd(t.Context(), "out/2.mp4", 100))(t)
		if len(second.Frames) != frames || (second.Sound != nil) != (frames == 22) {
			t.Errorf("the second video has %d frames of %d, and audio: %v", len(second.Frames), frames, second.Sound != nil)
		}
	}
}

// writeUnnamedModel gives the flags for the demo with a diffusion model that does not tell its preset.
func writeUnnamedModel(t *testing.T) string {
	file := testenv.Must(os.ReadFile(demoFolder + "/demo-distilled.gguf"))(t)
	writeFile(t, "mine.gguf", bytes.ReplaceAll(file, []byte("distilled"), []byte("something")))
	return "|--backend|cpu|--model|" + demoFolder + "|--diffusion-model|" + testenv.Must(filepath.Abs("mine.gguf"))(t)
}

func TestABatchSaysItsPresetsOrAsksForOne(t *testing.T) {
	inNewFolder(t)
	line := "batch|jobs.csv|--out-dir|out|-W|32|-H|32|--video-frames|1" + writeUnnamedModel(t)
	writeLoRA(t, "distilled-lora.safetensors", false)
	writeText(t, "jobs.csv", "prompt,preset,lora,steps", "one,dev,,1", "two,,distilled-lora:0.5", "three")
	wantRefusal(t, line+"|--dry-run", 2, "line 4: ", "--preset")
	wantRefusal(t, line, 2, "line 4: ", "--preset")
	if len(outputsIn(t, "out")) > 0 {
		t.Error("the refused batch has made something")
	}
	writeText(t, "jobs.csv", "prompt,preset,lora,steps", "one,dev,,1", "two,,distilled-lora:0.5")
	rows, _ := mustRun(t, line+"|--dry-run")
	if !strings.Contains(rows, `"preset":"distilled"`) {
		t.Errorf("a dry run says %s", rows)
	}
	_, log := mustRun(t, line)
	if r := recordsIn(t, "out"); r[0].Preset != "dev" || r[1].Preset != "distilled" || !strings.Contains(log, "preset: distilled, for 1 of the jobs") {
		t.Errorf("the records are %+v, and the log:\n%s", r, log)
	}
}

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
