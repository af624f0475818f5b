package timeline

import (
	"testing"

	"github.com/reel/reel/models"
)

func TestWindowsCoverEveryLength(t *testing.T) {
	for _, stride := range []int{4, 8} {
		for longest := 1; longest < 12; longest++ {
			for overlap := range longest {
				for total := range 80 {
					frames, shared := total*stride+1, overlap*stride+1
					firsts, length := Windows(models.Timing{FrameStride: stride}, frames, longest*stride+1, shared)
					ok := firsts[0] == 0 && firsts[len(firsts)-1]+length == frames && length <= longest*stride+1
					for i, first := range firsts[1:] {
						ok = ok && first%stride == 0 && first > firsts[i] && first+shared <= firsts[i]+length
					}
					if !ok {
						t.Fatalf("%d frames that share %d are windows of %d at %v", frames, shared, length, firsts)
					}
				}
			}
		}
	}
}

func TestWindowsOfClipsStartWithAClip(t *testing.T) {
	timing := models.Timing{FrameStride: 4, ClipFrames: 17, TailFrames: 5}
	for frames := 22; frames < 600; frames += 17 {
		if latents := timing.LatentFrame(frames-1) + 1; latents != frames/17*5+2 || timing.FramesOf(latents) != frames {
			t.Fatalf("%d frames have %d latent frames, and those %d frames", frames, latents, timing.FramesOf(latents))
		}
		for _, shared := range []int{1, 5, 22} {
			firsts, length := Windows(timing, frames, 73, shared)
			ok := firsts[0] == 0 && firsts[len(firsts)-1]+length == frames && length <= 73
			for i, first := range firsts[1:] {
				ok = ok && first%17 == 0 && first > firsts[i] && first+shared <= firsts[i]+length
			}
			if !ok {
				t.Fatalf("%d frames that share %d are windows of %d at %v", frames, shared, length, firsts)
			}
		}
	}
}

func TestSegmentsKeepEachRowOnceAndFarFromACut(t *testing.T) {
	for rows := 1; rows < 100; rows++ {
		for reach := 1; reach < 6; reach++ {
			segments, length := Segments(rows, 12, reach)
			next := 0
			for _, s := range segments {
				end := s.First + length
				if s.From != next || s.To <= s.From || s.First > 0 && s.From < s.First+reach || end > rows || end < rows && s.To > end-reach || length > 12 {
					t.Fatalf("%d rows with a reach of %d are segments of %d: %v", rows, reach, length, segments)
				}
				next = s.To
			}
			if next != rows {
				t.Fatalf("%v keep %d of %d rows", segments, next, rows)
			}
		}
	}
}
