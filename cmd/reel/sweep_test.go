package main

import (
	"bytes"
	"image"
	"image/color"
	"os"
	"strings"
	"testing"
)

// placeIn is the corner at which a sheet has exactly the pixels of an image.
func placeIn(t *testing.T, sheet image.Image, path string) image.Point {
	cell := readPNG(t, path)
	size := cell.Bounds().Size()
	for y := range sheet.Bounds().Dy() - size.Y {
		for x := range sheet.Bounds().Dx() - size.X {
			i := 0
			for i < size.X*size.Y && sheet.At(x+i%size.X, y+i/size.X) == cell.At(i%size.X, i/size.X) {
				i++
			}
			if i == size.X*size.Y {
				return image.Pt(x, y)
			}
		}
	}
	t.Fatalf("%s is not on the sheet", path)
	return image.Point{}
}

func TestASweepMakesAGridOfWhatGenerateMakes(t *testing.T) {
	inNewFolder(t)
	writeLoRA(t, "style.safetensors", false)
	const job, sweep = "generate" + smallest + "|-p|a red ball", "|--sweep|seed=1, 2|--sweep|lora=,./style:0.5"
	mustRun(t, job+sweep+"|-o|direct/x.png")
	mustRun(t, job+"|-s|2|--lora|style:0.5|-o|one.png")
	if !bytes.Equal(contentOf(t, "one.png"), contentOf(t, "direct/x_seed-2_lora-style-0.5.png")) {
		t.Error("the last result is not what generate makes")
	}
	sheet := readPNG(t, "direct/x.png")
	first, right := placeIn(t, sheet, "direct/x_seed-1_lora-default.png"), placeIn(t, sheet, "direct/x_seed-2_lora-default.png")
	if last := placeIn(t, sheet, "one.png"); right.X <= first.X || right.Y != first.Y || last.X != right.X || last.Y <= first.Y {
		t.Errorf("the cells are at %v, %v and %v", first, right, last)
	}
	lit := 0
	for i := range first.Y * right.X {
		if color.GrayModel.Convert(sheet.At(i%right.X, i/right.X)).(color.Gray).Y > 128 {
			lit++
		}
	}
	if lit < 100 {
		t.Errorf("the first label has %d pixels", lit)
	}

	writeText(t, "jobs.csv", "prompt,seed,output", "a red ball,9,x.png")
	wantMade(t, quickBatch+sweep, "x.png", "x_seed-1", "x_seed-1", "x_seed-2", "x_seed-2")
	wantSameOutputs(t, "direct", "out", 5)
	if err := os.Remove("out/x.png"); err != nil {
		t.Fatal(err)
	}
	wantMade(t, quickBatch+sweep, "x.png")
	wantMade(t, quickBatch+sweep)

	mustRun(t, job+sweep+"|-o|direct/x.png") // it may replace its own results, and no others
	mustRun(t, job+"|-o|y_seed-2.png")
	wantFailure(t, job+"|--sweep|seed=1,2|-o|y.png", 4, "y_seed-2.png exists")
	if _, err := os.Stat("y_seed-1.png"); err == nil {
		t.Error("a job ran before the refusal")
	}
}

func TestWrongSweepsAreRefused(t *testing.T) {
	inNewFolder(t)
	for flags, says := range map[string]string{
		"steps":                               "write it as in",
		"cfg=1,2":                             "did you mean cfg-scale?",
		"precision=f32,bf16":                  "cannot be swept",
		"steps=1,two":                         `steps is "two"`,
		"sampling-method=euler,eular":         "with sampling-method: eular: ",
		"seed=1,2|--sweep|SEED=3":             "swept twice",
		"seed=1,2|-b|2":                       "no --batch-count",
		"seed=1,2|-o|a.wav":                   "an image or a video",
		"seed=1,2|--video-frames|9":           "ffmpeg is not on PATH",
		"seed=1" + strings.Repeat(",1", 100):  "101 combinations",
		"seed=1|--sweep|eta=1|--sweep|fps=24": "given 3 times",
	} {
		t.Setenv("PATH", "")
		wantFailure(t, "generate"+smallest+"|-p|a|--sweep|"+flags, 2, says)
	}
}
