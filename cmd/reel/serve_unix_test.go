//go:build unix

package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestAStoppedServerKeepsItsSamplingInTheDataFolder(t *testing.T) {
	inNewFolder(t)
	data := t.TempDir()
	t.Setenv("XDG_DATA_HOME", data)
	t.Setenv("REEL_API_KEY", "")
	path := os.Getenv("PATH")
	awaitEncoder := useStuckFFmpeg(t)
	server := startReel(t, "serve|--backend|cpu|--listen-port|0|-W|32|-H|32|--video-frames|9|--steps|1")
	t.Setenv("PATH", path)
	url := server.await(t, "listening on ", 1)
	answer := testenv.Must(http.Post(url+"/v1/videos", "application/json", strings.NewReader(`{"prompt": "a ball", "seed": 7}`)))(t)
	_ = answer.Body.Close()
	awaitEncoder()
	_ = server.Process.Signal(syscall.SIGTERM)
	folder, command, _ := strings.Cut(server.await(t, "to finish it, run in ", 1), ": reel ")
	if server.wait() != 0 || filepath.Dir(folder) != filepath.Join(data, "reel", "results") || !strings.Contains(server.log, "preset: distilled") {
		t.Fatal(server.log)
	}
	t.Chdir(folder)
	mustRun(t, strings.ReplaceAll(command, " ", "|")+"|--backend|cpu")
}
