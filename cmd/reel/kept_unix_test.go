//go:build unix

package main

import (
	"bufio"
	"errors"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

func TestRunsAtOnceTakeDifferentDefaultNames(t *testing.T) {
	t.Chdir(t.TempDir())
	var runs sync.WaitGroup
	for range 3 {
		runs.Go(func() {
			said, err := asProcess(t, ":", quickJob+"|--video-frames|1").CombinedOutput()
			if err != nil {
				t.Errorf("%v: %s", err, said)
			}
		})
	}
	runs.Wait()
	if filesHere() != "output-2.png output-3.png output.png" {
		t.Errorf("the files are %s", filesHere())
	}
}

func TestThePrintedDecodeCommandHasTheOutputFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	// The latents are smaller than this limit on a file, and the WAV is larger.
	said, _ := asProcess(t, "trap '' XFSZ; ulimit -f 40", videoJob+"f%03d.png|--disable-image-metadata|--output-begin-idx|100").CombinedOutput()
	match := regexp.MustCompile(`reel (decode .*)`).FindSubmatch(said)
	if match == nil {
		t.Fatalf("%s", said)
	}
	mustRun(t, strings.NewReplacer(" ", "|", "'", "").Replace(string(match[1]))+"|--backend|cpu")
	for _, name := range []string{"f100.png", "f108.png", "f.wav"} {
		if text := testenv.Must(pipeline.ReadSettings(name))(t).Parameters; text != "" {
			t.Errorf("%s has %s", name, text)
		}
	}
}

func TestTheNextRunClearsWhatAKilledOneLeft(t *testing.T) {
	t.Chdir(t.TempDir())
	alive, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	mockFFmpeg(t, "libx264 aac", "echo >&3; while kill -0 $PPID; do sleep 0.05; done")
	command := asProcess(t, ":", quickJob+"|--video-frames|9")
	command.ExtraFiles = []*os.File{writer}
	if err := errors.Join(command.Start(), writer.Close()); err != nil {
		t.Fatal(err)
	}
	if !bufio.NewScanner(alive).Scan() {
		t.Fatal("ffmpeg did not start")
	}
	live := filesHere()
	mustRun(t, quickJob+"|-o|a.png")
	if !strings.Contains(live, ".tmp") || filesHere() != live+" a.png" {
		t.Errorf("a live run had %s, and now there are %s", live, filesHere())
	}
	if err := command.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = command.Wait()
	t.Setenv("PATH", "")
	mustRun(t, quickJob+"|--video-frames|9")
	if filesHere() != "a.png output.mp4" {
		t.Errorf("the files are %s", filesHere())
	}
}
