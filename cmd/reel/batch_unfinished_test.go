package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
	"github.com/reel/reel/weights"
)

func TestAnInterruptedBatchKeepsItsSampling(t *testing.T) {
	for name, c := range map[string]struct {
		row        string
		stage      pipeline.Stage
		ends       int // of that stage, before the interruption
		files      int
		samplesNow bool
	}{
		"before decoding":    {"a ball,a.avi,9", pipeline.StageAudio, 0, 1, false},
		"between results":    {"a ball,a.png,1,3", pipeline.StageVideo, 1, 3, false},
		"between samplings":  {"a ball,f_%d.png,9,2", pipeline.StageDenoise, 1, 20, true},
		"with no parameters": {"a ball,a.png,1,1,yes", pipeline.StageVideo, 0, 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			inNewFolder(t)
			writeText(t, "jobs.csv", "prompt,output,video-frames,batch-count,disable-image-metadata", c.row)
			mustRun(t, quickBatch+"|--image-crf|0|--out-dir|unbroken")
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			ends := 0
			count, _ := smallestBatch(func(_ string, at pipeline.Progress) {
				if at.Stage == c.stage && at.Fraction == 1 && !at.Loading {
					ends++
				} else if at.Stage == c.stage && ends >= c.ends {
					interrupt()
				}
			}).Run(ctx)
			if count.Done+count.Failed > 0 {
				t.Fatalf("the interrupted batch counts %+v", count)
			}
			_, log := mustRun(t, quickBatch+"|--image-crf|0")
			_, sampled := recordsIn(t, "out")[0].Seconds["denoise"]
			if sampled != c.samplesNow || !strings.Contains(log, "resumes from the sampling") {
				t.Errorf("the record is %+v, and the log:\n%s", recordsIn(t, "out")[0], log)
			}
			wantSameOutputs(t, "out", "unbroken", c.files)
		})
	}
}

func TestABatchThatCannotSaveKeepsItsSampling(t *testing.T) {
	for name, obstruct := range map[string]func(){
		"a stranger's file appears": func() { writeText(t, "out/a.png", "mine") },
		"the batch's disk takes no file": func() {
			drafts, _ := filepath.Glob("out/.reel/work/[0-9]*")
			_ = os.MkdirAll(filepath.Join(drafts[0], "a.png"), 0o777)
			writeText(t, "out/.reel/unfinished", "no folder")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inNewFolder(t)
			writeText(t, "jobs.csv", "prompt,output", "a ball,a.png")
			mustRun(t, quickBatch+"|--image-crf|0|--out-dir|unbroken")
			count, _ := smallestBatch(func(_ string, at pipeline.Progress) {
				if at.Stage == pipeline.StageVideo {
					obstruct()
				}
			}).Run(t.Context())
			if count.Failed != 1 {
				t.Fatalf("the batch counts %+v", count)
			}
			_ = os.Remove("out/a.png")
			wantMade(t, quickBatch+"|--image-crf|0", "a.png")
			if _, sampled := recordsIn(t, "out")[0].Seconds["denoise"]; sampled {
				t.Error("the job was sampled again")
			}
			wantSameOutputs(t, "out", "unbroken", 1)
			if left, _ := filepath.Glob(os.Getenv("REEL_CACHE_DIR") + "/unfinished/*"); len(left) > 0 {
				t.Errorf("the cache has %q", left)
			}
		})
	}
}

// writeAudioVAEWithNaN writes one that makes the demo's audio not finite, and gives the flags for that model.
func writeAudioVAEWithNaN(t *testing.T) string {
	set := testenv.Must(weights.Open(demoFolder + "/audio_vae.safetensors"))(t)
	defer func() { _ = set.Close() }()
	file := testenv.Must(os.ReadFile(set.Path))(t)
	copy(file[bytes.Index(file, set.Tensors["vocoder.vocoder.conv_pre.bias"].Data):], "\xff\xff\xff\xff") // a NaN of any width
	writeFile(t, "nan.safetensors", file)
	return "|--model|" + demoFolder + "|--audio-vae|" + testenv.Must(filepath.Abs("nan.safetensors"))(t)
}

func wantSilentVideos(t *testing.T, flags string) {
	t.Helper()
	writeText(t, "jobs.csv", "prompt,output", "a,a.avi", "b,f_%d.png")
	wantRefusal(t, quickBatch+"|--video-frames|9"+flags, 1, "line 2 failed: the audio has a NaN", "2 of 2 jobs failed")
	if r := recordsIn(t, "out"); len(outputsIn(t, "out")) != 10 || len(r[0].Files) != 1 || len(r[1].Files) != 9 {
		t.Errorf("the records are %+v", r)
	}
}

func TestABatchKeepsAVideoWhoseAudioIsNotFinite(t *testing.T) {
	inNewFolder(t)
	wantSilentVideos(t, writeAudioVAEWithNaN(t))
	wantMade(t, quickBatch+"|--video-frames|9", "a.avi", "f_")
}
