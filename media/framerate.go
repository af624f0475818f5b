package media

import (
	"math"
	"slices"
)

// constantRate puts the end of a video on a constant rate, as a player shows it: a frame is repeated during a pause,
// and frames of a burst are dropped. times are those of the last frames, in seconds and in order, and stated is the
// rate that the file claims. shown has up to count indices of times, and ends with the last.
func constantRate(times []float64, stated float64, count int) (fps float64, shown []int) {
	fps = usualRate(times, stated)
	last := len(times) - 1
	if times[last] == times[0] { // there is one frame, or no time is known
		for i := max(last+1-count, 0); i <= last; i++ {
			shown = append(shown, i)
		}
		return fps, shown
	}
	for back := range count {
		// A frame counts from half a period before its time, which absorbs jitter and rounded timestamps.
		next, _ := slices.BinarySearch(times, times[last]-(float64(back)-0.5)/fps)
		if next == 0 {
			break
		}
		shown = append(shown, next-1)
	}
	slices.Reverse(shown)
	return fps, shown
}

// usualRate estimates the frame rate from the intervals near the median, which leaves out pauses and bursts.
func usualRate(times []float64, stated float64) float64 {
	// Outside this range, an uneven rate tells how often a screen changed and not how fast the video plays.
	const slowest, fastest, otherwise = 5, 120, 24
	var gaps []float64
	for i := 1; i < len(times); i++ {
		if gap := times[i] - times[i-1]; gap > 0 {
			gaps = append(gaps, gap)
		}
	}
	if len(gaps) == 0 {
		return stated
	}
	slices.Sort(gaps)
	median := gaps[(len(gaps)-1)/2]
	regular, seconds := 0.0, 0.0
	for _, gap := range gaps {
		if math.Abs(gap-median) < 0.5*median {
			regular++
			seconds += gap
		}
	}
	fps := regular / seconds
	if math.Abs(fps-stated) < 0.02*stated {
		fps = stated
	}
	plausible := func(rate float64) bool { return rate >= slowest && rate <= fastest }
	switch {
	case plausible(fps) || int(regular) == len(gaps) && fps >= 1:
		return fps
	case plausible(stated):
		return stated
	}
	return otherwise
}
