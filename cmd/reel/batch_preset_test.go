package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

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
