//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reel/reel/internal/testenv"
)

func TestWorkersTellApartInputsOfOneNameAndNameNone(t *testing.T) {
	server := newNATS(t)
	own := os.Getenv("REEL_CACHE_DIR")
	t.Setenv("REEL_CACHE_DIR", t.TempDir()) // as on another machine
	server.worker(t, "")
	t.Setenv("REEL_CACHE_DIR", own)
	writeRedAndBlue(t, "secret/secret.png", "other.png")
	writeLoRA(t, "secret/style.safetensors", false)
	writeText(t, "jobs.csv", "prompt,init-img,lora,output", "a <lora:secret/style:0.5>,secret/secret.png,secret/style,a.png")
	mustRun(t, quickBatch+"|--image-crf|0|--out-dir|private"+server.flag())
	wantNoSecret(t, "private/a.png")

	writeTwoOfOneName(t)
	wantMade(t, twoOfOneName+server.flag(), "b.avi")
	wantSameOutputs(t, "out", "one", 1)
}

func TestAWorkerRefusesOtherBytesThanWereHashed(t *testing.T) {
	server := newNATS(t)
	writeText(t, "prompt.txt", "a red ball")
	writeText(t, "jobs.csv", "prompt-file", "prompt.txt")
	submitter, _ := server.submit(t, 1, time.Minute)
	objects := testenv.Must(server.client(t).ObjectStore(t.Context(), "reel"))(t)
	testenv.Must(objects.PutString(t.Context(), testenv.Must(objects.List(t.Context()))(t)[0].Name, "a blue ball"))(t)
	server.worker(t, "").await(t, "is not the file that the batch hashed", 1)
	submitter.kill()
}

func TestAWorkerTakesEachJobsPresetAndSaysIt(t *testing.T) {
	server := newNATS(t)
	model := writeUnnamedModel(t)
	writeLoRA(t, "distilled-lora.safetensors", false)
	writeText(t, "jobs.csv", "prompt,lora", "a ball,distilled-lora:0.5")
	line := "batch|jobs.csv|--out-dir|out|-W|32|-H|32|--video-frames|1" + model
	worker := server.worker(t, model)
	mustRun(t, line+server.flag())
	preset := worker.await(t, "with the preset ", 1)
	if preset != "distilled" || !strings.Contains(worker.log, "does not tell its preset") {
		t.Errorf("the worker says:\n%s", worker.log)
	}
	mustRun(t, line+"|--out-dir|here")
	wantSameOutputs(t, "out", "here", 1)
}

func TestAWorkerSendsAVideoWhoseAudioIsNotFinite(t *testing.T) {
	server := newNATS(t)
	model := writeAudioVAEWithNaN(t)
	server.worker(t, model)
	wantSilentVideos(t, model+server.flag())
}

// useStuckFFmpeg puts one on the PATH that never ends its encoding. The function waits until that has begun.
func useStuckFFmpeg(t *testing.T) func() {
	folder := t.TempDir()
	started := filepath.Join(folder, "started")
	script := "#!/bin/sh\ncase \"$*\" in *-encoders*) echo ' libx264 aac '; exit;; esac\n: >" + started + "\nexec /bin/sleep 600\n"
	if err := os.WriteFile(filepath.Join(folder, "ffmpeg"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", folder)
	return func() {
		for _, err := os.Stat(started); err != nil; _, err = os.Stat(started) {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func TestAStoppedWorkerHandsItsSamplingOn(t *testing.T) {
	server := newNATS(t)
	writeText(t, "jobs.csv", "prompt,output,video-frames,batch-count", "a ball,a.mp4,9,2")
	mustRun(t, quickBatch+"|--out-dir|unbroken")
	submitter, _ := server.submit(t, 1, time.Minute)
	path := os.Getenv("PATH")
	awaitEncoder := useStuckFFmpeg(t)
	first := server.worker(t, "")
	t.Setenv("PATH", path)
	first.await(t, "takes the jobs", 1)
	awaitEncoder()
	watcher := server.client(t).Conn()
	pulls := testenv.Must(watcher.SubscribeSync("$JS.API.CONSUMER.MSG.NEXT.>"))(t)
	roundTrip := func() {
		if err := watcher.FlushTimeout(time.Minute); err != nil {
			t.Fatal(err)
		}
	}
	roundTrip()
	_ = first.Process.Signal(syscall.SIGTERM)
	if first.wait() != 130 || !strings.Contains(first.log, "is kept on the server") {
		t.Fatalf("the worker ended with %v:\n%s", first.ProcessState, first.log)
	}
	roundTrip()
	if count, _, _ := pulls.Pending(); count > 0 {
		t.Error("the stopped worker asked for another job")
	}
	server.worker(t, "").await(t, "resumes from the sampling", 1)
	if submitter.wait() != 0 {
		t.Fatal(submitter.log)
	}
	if _, sampled := recordsIn(t, "out")[0].Seconds["denoise"]; sampled || server.objectsLeft(t) > 0 {
		t.Errorf("the record is %+v, and %d objects are left", recordsIn(t, "out")[0], server.objectsLeft(t))
	}
	wantSameOutputs(t, "out", "unbroken", 2)
}
