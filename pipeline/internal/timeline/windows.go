// Package timeline lays latents out in time: the overlapping windows in which a long video is sampled, the segments in
// which it is decoded, and the part of a source that an edit replaces.
package timeline

import (
	"math"

	"github.com/reel/reel/models"
)

// Windows covers a video with as few windows of up to longest frames as overlap by at least overlap frames. All three
// are lengths that the model can make. The windows have one length, so that they can share a graph, and the first
// frame of each is a multiple of the timing's period.
func Windows(t models.Timing, frames, longest, overlap int) (firsts []int, length int) {
	if frames <= longest {
		return []int{0}, frames
	}
	periods := func(frames int) int { return (frames - t.Tail()) / t.Period() }
	total, shared := periods(frames), periods(overlap)
	count := ceilDiv(total-shared, periods(longest)-shared)
	own := ceilDiv(total-shared, count) + shared
	for i := range count {
		firsts = append(firsts, i*(total-own)/(count-1)*t.Period())
	}
	return firsts, own*t.Period() + t.Tail()
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// Start is the index, along the first axis of a stream's grid, at which a window with that first frame begins. The
// audio's is rounded, so it may be off by half a token, but never drifts.
func Start(t models.Timing, stream, frame int, fps float64) int {
	if stream == models.VideoStream {
		return t.LatentFrame(frame)
	}
	return int(math.Round(float64(frame) / fps * t.AudioRate))
}

// Cut copies n values from an index on. A window's audio may end one row past the video's, and repeats the last there.
func Cut(whole []float32, at, n, row int) []float32 {
	part := make([]float32, n)
	for done := copy(part, whole[min(at, len(whole)):]); done < n; done += row {
		copy(part[done:], whole[len(whole)-row:])
	}
	return part
}

// Paste is the inverse of Cut. The window's audio may also end a row early, so its last row fills the next one too.
func Paste(whole, part []float32, at, row int) {
	at += copy(whole[min(at, len(whole)):], part)
	copy(whole[min(at, len(whole)):], part[len(part)-row:])
}

// Segment is a run of a latent's rows that is decoded by itself. Of the result only that of the rows from From up to To
// is kept. All count from the latent's start.
type Segment struct{ First, From, To int }

// Keeps takes a row that counts from the segment's start.
func (s Segment) Keeps(row int) bool { return s.First+row >= s.From && s.First+row < s.To }

// VideoSegments is Segments for latent frames. It cuts between clips if the VAE has those, and since its decoder then has a
// graph for each, it takes as many as longest frames would fill.
func VideoSegments(t models.Timing, rows, longest, reach int) (segments []Segment, length int) {
	if t.ClipFrames == 0 {
		return Segments(rows, longest, reach)
	}
	clip := t.ClipLatents()
	segments, length = Segments(rows/clip+1, longest/t.ClipFrames, ceilDiv(reach, clip)) // the tail counts as one
	for i, s := range segments {
		segments[i] = Segment{s.First * clip, s.From * clip, min(s.To*clip, rows)}
	}
	return segments, (length-1)*clip + rows%clip
}

// Segments covers a latent with runs of one length, of up to longest rows, whose kept parts have reach rows around them
// or end where the latent does. The decoder then gives what it would for the whole. A reach of 0 leaves the latent whole.
func Segments(rows, longest, reach int) (segments []Segment, length int) {
	longest = max(longest, 2*reach+1)
	if rows <= longest || reach == 0 {
		return []Segment{{To: rows}}, rows
	}
	count := ceilDiv(rows-2*reach, longest-2*reach)
	length = ceilDiv(rows-2*reach, count) + 2*reach
	from := 0
	for i := range count {
		first := i * (rows - length) / (count - 1)
		segments = append(segments, Segment{first, from, first + length - reach})
		from = first + length - reach
	}
	segments[count-1].To = rows
	return segments, length
}
