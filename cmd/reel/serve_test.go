package main

import (
	"strings"
	"testing"
)

func TestServeRefusesBadSettingsBeforeItAnswers(t *testing.T) {
	t.Chdir(t.TempDir())
	writeText(t, "file", "")
	unnamed := writeUnnamedModel(t)[1:]
	t.Setenv("REEL_API_KEY", "")
	for flags, says := range map[string]string{
		"--keep|0": "1 or more", "--api-key|": "is empty", "--steps|101": "--max-steps", "--sampling-method|none": "euler",
		"--lora-model-dir|missing": "name a folder", "--lora|missing.safetensors": "missing.safetensors", "-o|a.mp4": "not a flag",
		"--allow-origin|*": "needs an API key", "--model-dir|missing": "name a folder",
		"--out-dir|file": "name another folder with --out-dir", unnamed: "--preset",
	} {
		_, stderr, code := reel(t.Context(), "serve|--backend|cpu|--listen-port|0|--out-dir|results|"+flags)
		if code == 0 || !strings.Contains(stderr, says) || strings.Contains(stderr, "listening") {
			t.Errorf("%s: exit code %d:\n%s", flags, code, stderr)
		}
	}
}
