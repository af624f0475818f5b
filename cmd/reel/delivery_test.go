package main

import (
	"bytes"
	"image"
	"image/png"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func readPNG(t *testing.T, path string) image.Image {
	return testenv.Must(png.Decode(bytes.NewReader(contentOf(t, path))))(t)
}

func TestSixteenBitFramesHaveTheDecodersValues(t *testing.T) {
	inNewFolder(t)
	writeText(t, "jobs.csv", "prompt,bit-depth,output", "a red ball,16,deep%d.png", "a red ball,,plain%d.png")
	mustRun(t, "batch|jobs.csv|--out-dir|out|--backend|cpu|-W|32|-H|32|--steps|1|--video-frames|9")
	deep, plain := readPNG(t, "out/deep8.png").(*image.RGBA64), readPNG(t, "out/plain8.png").(*image.RGBA)
	finer := 0
	for i, want := range plain.Pix {
		level := int(deep.Pix[2*i])<<8 | int(deep.Pix[2*i+1])
		if difference := level - 257*int(want); max(difference, -difference) > 129 {
			t.Fatalf("value %d is %d in 16 bits and %d in 8", i, level, want)
		} else if difference != 0 {
			finer++
		}
	}
	if finer < len(plain.Pix)/2 {
		t.Errorf("only %d values lie between those of 8 bits", finer)
	}
	wantFailure(t, quickJob+"|--model|absent|--bit-depth|16|-o|a.mp4", 4, "h264 is not written with 16 bits")
}

func TestExactSizeIsACornerOfTheNextLegalSize(t *testing.T) {
	inNewFolder(t)
	mustRun(t, quickJob+"|-W|64|--video-frames|17|-o|whole%d.png")
	_, log := mustRun(t, quickJob+"|-W|50|-H|21|--video-frames|12|--exact-size|-o|exact%d.png")
	if names, _ := filepath.Glob("exact*.png"); len(names) != 12 || !strings.Contains(log, "output: 50x21, 12 frames") {
		t.Fatalf("%q:\n%s", names, log)
	}
	whole, exact := readPNG(t, "whole11.png"), readPNG(t, "exact11.png")
	if exact.Bounds() != image.Rect(0, 0, 50, 21) {
		t.Fatal(exact.Bounds())
	}
	for i := range 50 * 21 {
		if exact.At(i%50, i/50) != whole.At(i%50, i/50) {
			t.Fatalf("pixel %d differs", i)
		}
	}
	if audio := testenv.Must(pipeline.ReadSound(t.Context(), "exact.wav"))(t); len(audio.Samples) != 2*48000*12/24 {
		t.Errorf("the audio has %d samples", len(audio.Samples))
	}

	// The stored settings, and latents that were kept in a file, give the same frames.
	job := testenv.Must(jobs.Job{"from": {"exact0.png"}}.WithStored())(t)
	p := testenv.Must(pipeline.Open(t.Context(), pipeline.Config{Backend: "cpu"}))(t)
	defer func() { _ = p.Close() }()
	request := testenv.Must(p.Resolve(testenv.Must(job.Request(t.Context(), jobs.InFolder("")))(t)))(t)
	latents := testenv.Must(p.Denoise(t.Context(), request, testenv.Must(p.EncodePrompt(t.Context(), request))(t)))(t)
	if err := latents.Save("kept.latents"); err != nil {
		t.Fatal(err)
	}
	mustRun(t, "decode|kept.latents|--backend|cpu|-o|again%d.png")
	if names, _ := filepath.Glob("again*.png"); len(names) != 12 || largestDifference(t, "again11.png", "exact11.png") != 0 {
		t.Errorf("%q are not the same frames", names)
	}
	wantFailure(t, quickJob+"|--video-frames|12|--exact-size|--keyframe|whole0.png:12", 2, "frames 0 to 11")
}
