package main

import (
	"bytes"
	"image"
	"image/color"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/batch"
	"github.com/reel/reel/pipeline"
)

// smallestBatch is quickBatch for a test that needs the callbacks.
func smallestBatch(progress func(output string, at pipeline.Progress)) batch.Batch {
	defaults := jobs.Job{"width": {"32"}, "height": {"32"}, "video-frames": {"1"}, "steps": {"1"}, "image-crf": {"0"}}
	return batch.Batch{
		File: "jobs.csv", Folder: "out", Defaults: defaults, Config: pipeline.Config{Backend: "cpu", Notice: func(string) {}},
		Presets: func(map[string]int) {}, Report: func(batch.Record, batch.Count) {}, Progress: progress,
	}
}

func writeRedAndBlue(t *testing.T, red, blue string) {
	_, _ = os.MkdirAll(filepath.Dir(red), 0o777), os.MkdirAll(filepath.Dir(blue), 0o777)
	writeSquare(t, red, image.Rect(0, 0, 99, 99), color.RGBA{255, 0, 0, 255})
	writeSquare(t, blue, image.Rect(0, 0, 99, 99), color.RGBA{0, 0, 255, 255})
}

func TestInputsThatAreEditedMidwayChangeNothing(t *testing.T) {
	inNewFolder(t)
	writeRedAndBlue(t, "still.png", "other.png")
	for _, path := range []string{"style.safetensors", "tagged.safetensors", "peft/adapter_model.safetensors", "other.safetensors"} {
		writeLoRA(t, path, false)
	}
	writeText(t, "peft/adapter_config.json", `{"lora_alpha": 12}`)
	writeText(t, "prompt.txt", "a red ball")
	rows := []string{"prompt,prompt-file,init-img,lora,keyframe"}
	for range 16 { // so that the rest are read in a later group
		rows = append(rows, "a ball")
	}
	rows = append(rows, ",prompt.txt", "a,,still.png", "a,,,style:2", "a <lora:tagged:2>", "a,,,peft/adapter_model", "a,,,,still.png:0:0.9")
	writeText(t, "jobs.csv", rows...)
	mustRun(t, quickBatch+"|--image-crf|0|--out-dir|unbroken")

	edited := false
	b := smallestBatch(func(string, pipeline.Progress) {
		if edited {
			return
		}
		edited = true
		for path, from := range map[string]string{
			"still.png": "other.png", "style.safetensors": "other.safetensors", "tagged.safetensors": "other.safetensors",
		} {
			writeFile(t, path, testenv.Must(os.ReadFile(from))(t))
		}
		writeText(t, "peft/adapter_config.json", `{"lora_alpha": 1}`)
		_ = os.Remove("prompt.txt")
	})
	testenv.Must(b.Run(t.Context()))(t)
	wantSameOutputs(t, "out", "unbroken", 22)
}

func TestAnInputThatChangesAfterItIsHashedFailsItsJob(t *testing.T) {
	inNewFolder(t)
	writeRedAndBlue(t, "still.png", "other.png")
	writeText(t, "jobs.csv", "prompt,init-img", "one,still.png", "two")
	b := smallestBatch(func(string, pipeline.Progress) {})
	b.Presets = func(map[string]int) { _ = os.Rename("other.png", "still.png") }
	count, _ := b.Run(t.Context())
	if r := recordsIn(t, "out"); count.Done != 1 || !strings.Contains(r[0].Error, "still.png has changed since the batch began") {
		t.Errorf("the records are %+v", r)
	}
	wantMade(t, quickBatch+"|--image-crf|0", "one")
}

// twoOfOneName is a batch whose row and whose flag both say a.png, in different folders.
const twoOfOneName = "batch|in/jobs.csv|--out-dir|out|--end-img|a.png|--image-crf|0" + smallest + "|--video-frames|9"

func writeTwoOfOneName(t *testing.T) {
	writeRedAndBlue(t, "in/a.png", "a.png")
	writeText(t, "in/jobs.csv", "prompt,init-img,output", "a ball,a.png,b.avi")
	mustRun(t, "generate"+smallest+"|--video-frames|9|--image-crf|0|-p|a ball|-i|in/a.png|--end-img|a.png|-o|one/b.avi")
}

func TestTwoInputsOfOneNameAreToldApart(t *testing.T) {
	inNewFolder(t)
	writeTwoOfOneName(t)
	wantMade(t, twoOfOneName, "b.avi")
	wantSameOutputs(t, "out", "one", 1)
	for _, path := range []string{"in/a.png", "a.png"} {
		writeSquare(t, path, image.Rect(0, 0, 50, 99), color.RGBA{0, 255, 0, 255})
		wantMade(t, twoOfOneName, "b.avi")
	}
	wantMade(t, twoOfOneName)
}

func TestABatchFindsALoRAInTheModelsFolder(t *testing.T) {
	inNewFolder(t)
	if err := os.CopyFS("models", os.DirFS(demoFolder)); err != nil {
		t.Fatal(err)
	}
	writeLoRA(t, "models/loras/ltx/style.safetensors", false)
	writeText(t, "jobs.csv", "prompt,lora,output", "a,style:0.5,a.png")
	mustRun(t, quickBatch+"|--model|models")
	mustRun(t, "generate"+smallest+"|--model|models|-p|a|--lora|style:0.5|-o|one/a.png")
	wantSameOutputs(t, "out", "one", 1)
}

func TestABatchKeepsWhatItReads(t *testing.T) {
	inNewFolder(t)
	const line = quickBatch + "|--image-crf|0|--overwrite"
	writeText(t, "jobs.csv", "prompt,output,video-frames", "a,f_%d.png,9", "a,a.png")
	mustRun(t, line)
	wantRefusal(t, line+"|--from|out/a.png|-s|1", 2, "line 3: its output would replace out/a.png, which the batch reads")

	if err := os.Chmod("out/a.png", 0o600); err != nil {
		t.Fatal(err)
	}
	writeText(t, "jobs.csv", "prompt,output,init-img", "a,f_%d.png", "a,a.png,out/f_8.png")
	wantMade(t, line, "a.png", "f_")
	if frames, _ := filepath.Glob("out/f*"); len(frames) != 2 || filepath.Base(frames[1]) != "f_8.png" {
		t.Errorf("of the frames there are %q", frames)
	}
	if mode := testenv.Must(os.Stat("out/a.png"))(t).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the replaced file has the mode %v", mode)
	}

	writeText(t, "out/jobs.png", "prompt,output", "a,jobs.png")
	wantRefusal(t, "batch|out/jobs.png|--out-dir|out|--overwrite"+smallest, 2, "which the batch reads")
}

func TestABatchsOutputsNameNoFolderOrInput(t *testing.T) {
	inNewFolder(t)
	writeRedAndBlue(t, "secret/secret.png", "other.png")
	writeLoRA(t, "secret/style.safetensors", false)
	writeText(t, "jobs.csv", "prompt,init-img,lora,output", "a <lora:secret/style:0.5>,secret/secret.png,secret/style,a.png")
	mustRun(t, quickBatch+"|--image-crf|0")
	wantNoSecret(t, "out/a.png")
}

// wantNoSecret also checks that --from finds the files all the same.
func wantNoSecret(t *testing.T, path string) {
	t.Helper()
	text := testenv.Must(pipeline.ReadStoredSettings(path))(t).Parameters
	if !strings.Contains(text, "style") || strings.Contains(text, "secret") || strings.Contains(text, "/") {
		t.Errorf("the settings are %s", text)
	}
	mustRun(t, "generate|--backend|cpu|-o|again.png|--from|"+path)
	if !bytes.Equal(pixelsIn(t, "again.png"), pixelsIn(t, path)) {
		t.Error("--from gives another image")
	}
}

func pixelsIn(t *testing.T, path string) []byte {
	decoded, _, err := image.Decode(bytes.NewReader(testenv.Must(os.ReadFile(path))(t)))
	return testenv.Must(decoded, err)(t).(*image.RGBA).Pix
}
