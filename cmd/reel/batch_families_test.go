package main

import (
	"os"
	"testing"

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
