//go:build unix

package main

import (
	"bufio"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

// asProcess is this test binary as the program, after some shell commands. See TestMain.
func asProcess(t *testing.T, before, line string) *exec.Cmd {
	args := append([]string{"-c", before + `; exec "$0" "$@"`, testenv.Must(os.Executable())(t)}, strings.Split(line, "|")...)
	command := exec.CommandContext(t.Context(), "/bin/sh", args...)
	command.Env = append(os.Environ(), asProgram+"=1")
	return command
}

func filesHere() string {
	names, _ := filepath.Glob("*")
	return strings.Join(names, " ")
}

// mockFFmpeg lists some encoders, and otherwise runs a script.
func mockFFmpeg(t *testing.T, encoders, script string) {
	folder := t.TempDir()
	text := "#!/bin/sh\ncase \"$*\" in *-encoders*) echo ' " + encoders + " '; exit;; esac\n" + script + "\n"
	if err := os.WriteFile(filepath.Join(folder, "ffmpeg"), []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", folder+":/bin")
}

const videoJob = quickJob + "|--video-frames|9|-o|"

var keptLatents = regexp.MustCompile(`reel decode -o (.*) (\S+\.latents)`)

func TestAFailedSaveKeepsTheOldFileAndTheSampling(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "it's.mp4", []byte("old"))
	mockFFmpeg(t, "libx264 aac", "echo it died >&2; kill -9 $$")
	_, stderr, code := reel(t.Context(), videoJob+"it's.mp4")
	match := keptLatents.FindStringSubmatch(stderr)
	old := contentOf(t, "it's.mp4")
	if code != 4 || !strings.Contains(stderr, "it died") || match == nil || string(old) != "old" {
		t.Fatalf("exit code %d: %s", code, stderr)
	}
	if match[1] != `'it'\''s.mp4'` || filesHere() != "it's.mp4 "+match[2] {
		t.Errorf("%q, with the files %s", match[0], filesHere())
	}
	mustRun(t, "decode|"+match[2]+"|-o|kept.avi|--backend|cpu")
	mustRun(t, videoJob+"whole.avi")
	if !bytes.Equal(contentOf(t, "kept.avi"), contentOf(t, "whole.avi")) {
		t.Error("the finished video differs")
	}
}

func TestAMissingEncoderIsRefusedBeforeSampling(t *testing.T) {
	t.Chdir(t.TempDir())
	mockFFmpeg(t, "libx264 aac", "exit 1")
	_, stderr, code := reel(t.Context(), videoJob+"a.webm")
	if code != 4 || !strings.Contains(stderr, "libvpx") || strings.Contains(stderr, "text:") {
		t.Errorf("exit code %d: %s", code, stderr)
	}
}

// A limit on the size of files fails a write halfway, as a full disk does.
func TestAWriteThatFailsHalfwayLeavesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	command := asProcess(t, "trap '' XFSZ; ulimit -f 40", videoJob+"a.avi")
	stderr, _ := command.CombinedOutput()
	match := keptLatents.FindStringSubmatch(string(stderr))
	if command.ProcessState.ExitCode() != 4 || match == nil || filesHere() != match[2] {
		t.Errorf("%v, with the files %s: %s", command.ProcessState, filesHere(), stderr)
	}
}

func TestSignalsKeepTheSamplingAndLeaveNoProcess(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Chdir(t.TempDir())
		alive, writer, err := os.Pipe() // which the mock ffmpeg holds open for as long as it lives
		if err != nil {
			t.Fatal(err)
		}
		mockFFmpeg(t, "libx264 aac", "echo >&3; exec sleep 600")
		command := asProcess(t, ":", videoJob+"a.mp4")
		var stderr strings.Builder
		command.ExtraFiles = []*os.File{writer}
		command.Stderr = &stderr
		if err := errors.Join(command.Start(), writer.Close()); err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewScanner(alive)
		if !lines.Scan() {
			t.Fatal("ffmpeg did not start")
		}
		if err := command.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		if lines.Scan() { // which returns when ffmpeg has ended
			t.Fatal("ffmpeg was started again")
		}
		_ = command.Wait()
		match := keptLatents.FindStringSubmatch(stderr.String())
		if command.ProcessState.ExitCode() != 130 || match == nil || filesHere() != match[2] || !strings.Contains(stderr.String(), "reel: interrupted\n") {
			t.Fatalf("%v: %v, with the files %s: %s", signal, command.ProcessState, filesHere(), &stderr)
		}
		mustRun(t, "decode|--backend|cpu|-o|a.avi|"+match[2])
	}
}
