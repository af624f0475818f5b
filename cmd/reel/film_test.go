package main

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/color"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs/batch"
	"github.com/reel/reel/pipeline"
)

// writeChain lists its rows before those that they read. c.png reads b.png by its path, and e.png one of two results.
func writeChain(t *testing.T, seedOfB int) {
	writeText(t, "jobs.csv", "prompt,output,init-img,seed,batch-count,strength",
		"a red ball,c.png,out/sub/b.png,,,0.5", fmt.Sprintf("a red ball,sub/b.png,a.png,%d,,0.5", seedOfB), "a blue ball,a.png",
		"a red ball,e.png,D_1.PNG,,,0.5", "a green ball,d.png,,,2")
}

func TestRowsReadOtherRowsOutputs(t *testing.T) {
	inNewFolder(t)
	const line = quickBatch + "|--image-crf|0"
	writeChain(t, 1)
	mustRun(t, line+"|--dry-run")
	wantMade(t, line, "a.png", "c.png", "d.png", "e.png", "sub/b.png")
	mustRun(t, "generate"+smallest+"|--image-crf|0|-p|a red ball|-i|out/sub/b.png|--strength|0.5|-o|c.png")
	if !bytes.Equal(contentOf(t, "c.png"), contentOf(t, "out/c.png")) {
		t.Error("the last of the chain is not what generate makes")
	}
	wantMade(t, line)

	writeChain(t, 2)
	wantMade(t, line, "c.png", "sub/b.png")
	if err := os.Remove("out/a.png"); err != nil {
		t.Fatal(err)
	}
	wantMade(t, line, "a.png") // which comes out the same
	wantMade(t, line)

	writeSquare(t, "a.png", image.Rect(0, 0, 99, 99), color.RGBA{255, 0, 0, 255})
	if _, log := mustRun(t, line); !strings.Contains(log, "line 3 reads the file a.png, and not the output of line 4") || !strings.Contains(log, "2 done in") {
		t.Error(log)
	}
}

func TestRowsReadOtherRowsOutputsOnNATS(t *testing.T) {
	testenv.Long(t)
	server := newNATS(t)
	const line = quickBatch + "|--image-crf|0"
	server.worker(t, "")
	for seed, made := range [][]string{{"a.png", "c.png", "d.png", "e.png", "sub/b.png"}, {"c.png", "sub/b.png"}} {
		writeChain(t, seed)
		wantMade(t, line+server.flag(), made...)
	}
	if err := os.Rename("out", "remote"); err != nil {
		t.Fatal(err)
	}
	mustRun(t, line)
	wantSameOutputs(t, "remote", "out", 6)
}

func TestCyclesAndUnknownNamesAreRefusedBeforeAnyJob(t *testing.T) {
	inNewFolder(t)
	writeText(t, "jobs.csv", "prompt,output,init-img,video-frames", "a,first.png", "a,b.png,c.png", "a,c.png,d.png", "a,d.png,out/b.png",
		"a,after.png,b.png", "a,own.png,own.png", "a,e.png,frist.png", "a,video.avi,,9", "a,f.png,video.avi")
	wantRefusal(t, quickBatch, 2,
		"line 3: 3 rows need each other's outputs in a cycle (line 3 needs c.png, line 4 needs d.png, line 5 needs out/b.png)",
		"line 7: own.png: file does not exist, and a row cannot read its own output",
		"line 8: frist.png: file does not exist; check the path, or name another row's output (did you mean first.png?)",
		"line 10: video.avi: ")
	if files := outputsIn(t, "out"); len(files) > 0 {
		t.Errorf("%d files were written", len(files))
	}
}

func TestAFailedRowFailsThoseThatNeedIt(t *testing.T) {
	inNewFolder(t)
	writeLoRA(t, "broken.safetensors", true)
	writeText(t, "jobs.csv", "prompt,output,init-img,lora", "a,a.png,,broken", "a,b.png,a.png", "a,c.png,b.png", "a,d.png")
	wantRefusal(t, quickBatch, 1, "line 4 failed: it needs b.png, which line 3 failed to make", "1 done in", "3 failed, 0 left")
}

func TestAnInterruptedChainResumes(t *testing.T) {
	inNewFolder(t)
	writeChain(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	b := smallestBatch(func(output string, _ pipeline.Progress) {
		if output == "sub/b.png" {
			cancel()
		}
	})
	if _, err := b.Run(ctx); err == nil {
		t.Fatal("it was not interrupted")
	}
	if records := recordsIn(t, "out"); records[0].Status != batch.Pending || records[2].Status != batch.Done {
		t.Errorf("%+v", records)
	}
	if count, err := smallestBatch(func(string, pipeline.Progress) {}).Run(t.Context()); err != nil || count.Done+count.Earlier != 5 {
		t.Errorf("%+v, %v", count, err)
	}
}

// decoded has a video's frames of 32x32 as ffmpeg gives them.
func decoded(t *testing.T, path string) [][]byte {
	pixels := testenv.Must(exec.Command("ffmpeg", "-v", "error", "-i", path, "-pix_fmt", "yuv444p", "-f", "rawvideo", "-").Output())(t)
	return slices.Collect(slices.Chunk(pixels, 3*32*32))
}

func distance(a, b []byte) (sum int) {
	for i := range a {
		sum += (int(a[i]) - int(b[i])) * (int(a[i]) - int(b[i]))
	}
	return sum
}

func TestAFilmHasEachFrameOnce(t *testing.T) {
	testenv.Long(t)
	testenv.Program(t, "ffmpeg")
	path := os.Getenv("PATH")
	inNewFolder(t)
	t.Setenv("PATH", path)
	const line = quickBatch + "|--video-frames|17|--quality|100|--disable-image-metadata|--join|"
	writeText(t, "jobs.csv", "prompt,output,continue,continue-frames,init-img,video-frames",
		"a red ball,still.png,,,,1", "a red ball,a.mov,,,still.png,9", "a blue ball,b.mov,a.mov,12")
	wantRefusal(t, line+"out/b.mov", 2, "the film would replace the output of line 4")
	_, log := mustRun(t, line+"film.mov")
	got, want := decoded(t, "film.mov"), slices.Concat(decoded(t, "out/a.mov"), decoded(t, "out/b.mov")[9:])
	if len(got) != 17 || !strings.Contains(log, "the film leaves out stills") {
		t.Fatalf("%d frames:\n%s", len(got), log)
	}
	for i, frame := range got {
		for other := range want {
			if distance(frame, want[other]) < distance(frame, want[i]) {
				t.Errorf("frame %d of the film is frame %d of the shots", i, other)
			}
		}
	}
	if audio := testenv.Must(pipeline.ReadSound(t.Context(), "film.mov"))(t); len(audio.Samples) != 2*17*2000 {
		t.Errorf("the audio has %d samples", len(audio.Samples))
	}
}

func TestBatchFlagsThatSuitNoOutputAreRefused(t *testing.T) {
	inNewFolder(t)
	writeText(t, "jobs.csv", "prompt,output", "a,a.png", "a,b.jpg")
	wantRefusal(t, quickBatch+"|--video-codec|h265", 2, "--video-codec suits no output")
	wantRefusal(t, quickBatch+"|--join|film.avi", 2, "no row of jobs.csv makes a video")
	wantMade(t, quickBatch+"|--quality|50|--bit-depth|16", "a.png", "b.jpg")
}

// The shots are frames, which need no ffmpeg. The last row retakes the first, and the second follows a folder of the user's.
func checkRetakeInAFilm(t *testing.T, flags string) {
	t.Helper()
	mustRun(t, "generate"+smallest+"|--video-frames|9|-p|a green ball|-o|mine/%d.png")
	writeText(t, "jobs.csv", "prompt,output,init-video,retake,video-frames",
		"a red ball,a/%d.png,,,17", "a blue ball,b/%d.png,mine", "a yellow ball,c/%d.png,a,0.4:")
	line := "batch|jobs.csv|--out-dir|out|--backend|cpu|-W|32|-H|32|--steps|1|--join|film.avi" + flags
	wantMade(t, line, "a/", "b/", "c/")
	if largestDifference(t, "out/a/0.png", "out/c/0.png") != 0 || largestDifference(t, "out/a/16.png", "out/c/16.png") == 0 {
		t.Error("the retake does not change just its window")
	}
	want := pipeline.Film{Shots: []pipeline.Shot{{Path: "out/c"}, {Path: "out/b"}}}
	if err := want.Save(t.Context(), pipeline.Files{Path: "want.avi"}); err != nil || !bytes.Equal(contentOf(t, "film.avi"), contentOf(t, "want.avi")) {
		t.Errorf("the film is not the retake and then the second row (%v)", err)
	}
	writeFile(t, "mine/3.png", contentOf(t, "out/a/3.png"))
	wantMade(t, line, "b/")
	mustRun(t, "generate|--backend|cpu|--from|out/c/0.png|--dry-run")
}

func TestARetakeTakesItsSourcesPlace(t *testing.T) {
	inNewFolder(t)
	checkRetakeInAFilm(t, "")
}

func TestFoldersOfFramesTravelThroughNATS(t *testing.T) {
	testenv.Long(t)
	server := newNATS(t)
	server.worker(t, "")
	checkRetakeInAFilm(t, server.flag())
}
