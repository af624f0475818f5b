//go:build unix

package main

import (
	"fmt"
	"image"
	"image/color"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/internal/testenv"
)

// newLimitedNATS has one account, with those JetStream limits in the server's own notation.
func newLimitedNATS(t *testing.T, limits string) *natsServer {
	config := filepath.Join(t.TempDir(), "nats.conf")
	writeText(t, config, "accounts { farm { users: [{user: reel}], jetstream { "+limits+" } } }", "no_auth_user: reel")
	return newNATS(t, "--config", config)
}

func TestAnAccountThatRequiresMaxBytesTakesABatchLargerThanItsStreams(t *testing.T) {
	server := newLimitedNATS(t, "max_bytes_required: true, max_file: 256K, disk_max_stream_bytes: 64K, max_ack_pending: 10, max_consumers: 1")
	rows := []string{"prompt,init-img,output"}
	for i := range 7 { // 70 KB of inputs for a store of 64 KB, and 42 KB of jobs for a stream of 16 KB
		name := fmt.Sprintf("%d.png", i)
		writeSquare(t, name, image.Rect(0, 0, 9+i, 99), color.RGBA{255, 0, 0, 255})
		writeFile(t, name, append(testenv.Must(os.ReadFile(name))(t), make([]byte, 10_000)...))
		rows = append(rows, "a ball"+strings.Repeat(" ", 6000)+"rising,"+name+","+name)
	}
	writeFile(t, "large.png", append(testenv.Must(os.ReadFile("0.png"))(t), make([]byte, 70_000)...))
	writeText(t, "jobs.csv", rows...)
	const line = quickBatch + "|--image-crf|0|--disable-image-metadata"
	mustRun(t, line+"|--out-dir|here")
	server.worker(t, "")
	mustRun(t, line+server.flag())
	wantSameOutputs(t, "out", "here", 7)

	writeText(t, "jobs.csv", "prompt,init-img,output,video-frames", "a,large.png,a.png", "a,,b.avi,25")
	wantRefusal(t, line+server.flag(), 1, "line 2 failed: its inputs have", "line 3 failed: its result has", "raise max_bytes of the stream OBJ_reel")
	if store := testenv.Must(server.client(t).Stream(t.Context(), "OBJ_reel"))(t).CachedInfo(); store.State.Bytes > 0 {
		t.Errorf("the store still has %d bytes", store.State.Bytes)
	}
}

func TestWorkersWaitWhileTheStoreIsFull(t *testing.T) {
	server := newLimitedNATS(t, "max_bytes_required: true, max_file: 1M")
	// Another program has reserved most of the account, so reel's first sizes are refused.
	testenv.Must(server.client(t).CreateStream(t.Context(), jetstream.StreamConfig{Name: "OTHER", MaxBytes: 840_000}))(t)
	writeText(t, "jobs.csv", "prompt", "a", "b", "c", "d")
	const line = quickBatch
	submitter := startReel(t, line+server.flag())
	server.awaitMessages(t, "REEL_JOBS", 4)
	submitter.kill()
	objects := testenv.Must(server.client(t).ObjectStore(t.Context(), "reel"))(t)
	limit := testenv.Must(server.client(t).Stream(t.Context(), "OBJ_reel"))(t).CachedInfo().Config.MaxBytes
	testenv.Must(objects.PutBytes(t.Context(), "filler", make([]byte, limit-2000)))(t)
	server.worker(t, "").await(t, "NATS is full", 1)
	if err := objects.Delete(t.Context(), "filler"); err != nil {
		t.Fatal(err)
	}
	mustRun(t, line+server.flag())
	if r := recordsIn(t, "out"); r[0].Tries != 1 {
		t.Errorf("waiting has used up tries: %+v", r[0])
	}
}

func TestABatchAndAWorkerSayWhyTheyDoNotMatch(t *testing.T) {
	server := newNATS(t)
	writeText(t, "jobs.csv", "prompt", "a ball")
	submitter, _ := server.submit(t, 1, time.Minute)
	worker := server.worker(t, "|--precision|f32"+writeAudioVAEWithNaN(t))
	const batchSays = "--precision is f32 there and auto here, and the audio VAE is nan.safetensors there and audio_vae.safetensors here"
	got := submitter.await(t, "do not match: ", 1)
	if got != batchSays {
		t.Errorf("the batch says: %s", got)
	}
	got = worker.await(t, "does not match: ", 1)
	if !strings.HasPrefix(got, "--precision is auto there and f32 here") {
		t.Errorf("the worker says: %s", got)
	}
}
