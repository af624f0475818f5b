package main

import (
	"bytes"
	"image"
	"image/png"
	"testing"

	"github.com/reel/reel/internal/testenv"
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
