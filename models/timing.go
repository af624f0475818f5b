package models

import "cmp"

// Timing says where a video model's latents lie in time, and how much of a video it can see at once.
type Timing struct {
	FrameStride int // frames in each latent frame but the first, which has one
	// ClipFrames, unless 0, says that the VAE starts anew after so many frames, again with a latent frame of one.
	// A video is then whole clips and TailFrames.
	ClipFrames, TailFrames int
	// AudioRate counts the positions along the first axis of the audio's Grid in a second. A model that encodes audio
	// must give it.
	AudioRate float64
	OnlyFPS   float64 // unless 0, the model's one frame rate, to which input videos are converted

	// With RoleOverlap, a video of over MaxSeconds is made in windows, by default of up to WindowFrames. Each starts
	// with OverlapFrames of the one before.
	MaxSeconds                  float64
	WindowFrames, OverlapFrames int
	// EncodesOverlap has those frames decoded, and encoded again as the start of a video. The result keeps the earlier
	// window's latents of them.
	EncodesOverlap bool
}

// LatentFrame is the one that holds a frame.
func (t Timing) LatentFrame(frame int) int {
	if t.ClipFrames > 0 && frame >= t.ClipFrames {
		return frame/t.ClipFrames*t.ClipLatents() + t.LatentFrame(frame%t.ClipFrames)
	}
	return (frame + t.FrameStride - 1) / t.FrameStride
}

// ClipLatents counts the latent frames of a clip.
func (t Timing) ClipLatents() int { return t.LatentFrame(t.ClipFrames-1) + 1 }

// FramesOf counts the frames of a video with that many latent frames.
func (t Timing) FramesOf(latentFrames int) int {
	clips := 0
	if t.ClipFrames > 0 {
		clips = (latentFrames - 1) / t.ClipLatents()
		latentFrames -= clips * t.ClipLatents()
	}
	return clips*t.ClipFrames + (latentFrames-1)*t.FrameStride + 1
}

// Period is the step between the lengths that the model can make, and between the frames at which a window can start.
func (t Timing) Period() int { return cmp.Or(t.ClipFrames, t.FrameStride) }

// Tail is what such a length has beside whole periods.
func (t Timing) Tail() int { return max(t.TailFrames, 1) }

// RoundDown gives the most frames, of that many, that the VAE can encode. That is at least one.
func (t Timing) RoundDown(frames int) int {
	if frames < t.Tail() {
		return 1
	}
	return frames - (frames-t.Tail())%t.Period()
}

// WholePatches grows a mask of a stream with that Grid to squares of cells, for a model whose tokens have that side and
// one timestep each. It gives nil for nil.
func WholePatches(mask []float32, grid []int, side int) []float32 {
	if mask == nil {
		return nil
	}
	columns := grid[2]
	corner := func(cell int) int { return cell - cell%side - cell/columns%side*columns }
	wide := make([]float32, len(mask))
	for cell, value := range mask {
		wide[corner(cell)] = max(wide[corner(cell)], value)
	}
	for cell := range wide {
		wide[cell] = wide[corner(cell)]
	}
	return wide
}

// HeldPatches says which of those tokens, in their order, have none of the sigma. It takes Step.NoiseFractions of the
// video, and gives nil for nil.
func HeldPatches(fractions []float32, grid []int, side int) (held []bool) {
	for cell, fraction := range fractions {
		if cell%side == 0 && cell/grid[2]%side == 0 {
			held = append(held, fraction == 0)
		}
	}
	return held
}
