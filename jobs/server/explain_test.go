package server

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs/server/internal/store"
)

func TestOnlyAClientsOwnFileMakesAModelErrorTheClients(t *testing.T) {
	s := &server{}
	j := &job{weights: map[string]store.Weights{"default": {Path: "default"}, "chosen": {Path: "chosen", Field: "lora"}}}
	failure := fault.Errorf(fault.ErrModel, "%s is damaged", filepath.Join("loras", "a")) // the text must not count
	for err, status := range map[error]int{
		fault.InFile("chosen", failure):  http.StatusBadRequest,
		fault.InFile("default", failure): http.StatusInternalServerError,
		fault.InFile("model", failure):   http.StatusInternalServerError,
		failure:                          http.StatusInternalServerError,
	} {
		if got := refusalOf(s.explain(err, j)).status; got != status {
			t.Errorf("%#v gives %d, not %d", err, got, status)
		}
	}
}

func TestAClientIsToldThatItsUpscalerIsDamaged(t *testing.T) {
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "bad.safetensors"), []byte("no weights"), 0o600); err != nil {
		t.Fatal(err)
	}
	c := start(t, func(config *Config) { config.Defaults["hires-upscalers-dir"] = []string{folder} })
	refused := c.want(http.StatusBadRequest, "POST /sdcpp/v1/vid_gen", `{"prompt": "a", "hires": {"enabled": true, "upscaler": "bad"}}`)
	if !strings.Contains(refused.at("error"), "bad.safetensors") {
		t.Error(refused.at("error"))
	}
}

func TestAClientIsNotToldWhereFFmpegIs(t *testing.T) {
	testenv.Program(t, "sh")
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "ffmpeg"), []byte("#!/bin/sh\necho ' libx264 aac '\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", folder) // want fails for a response that names it
	c := start(t, nil)
	c.check(c.want(http.StatusBadRequest, "POST /api/v1/jobs", `{"prompt": "a", "video-codec": "h265"}`), "error.field", "video-codec")
}
