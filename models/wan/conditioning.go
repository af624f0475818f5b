package wan

import (
	"errors"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
)

// timingOf starts a window from one frame, as the models that take frames were trained. The others see earlier frames only
// under the step's noise, and need more of them.
func timingOf(k kind) models.Timing {
	t := models.Timing{FrameStride: frameRatio, MaxSeconds: 7.5, WindowFrames: usualSize.Frames, OverlapFrames: 1, EncodesOverlap: true}
	switch k {
	case heldFrame:
		t.WindowFrames = usualSize5B.Frames
	case textOnly:
		t.OverlapFrames = 17
	case joined:
	}
	return t
}

// addInit has a phase start from the init video, if there is one, and hold what its mask leaves out.
func (m *model) addInit(phase *models.Phase, inputs []models.Input) {
	i := models.IndexOf(inputs, models.RoleInitVideo)
	if i < 0 {
		return
	}
	excerpt, stream := models.Excerpt{Input: i, Size: phase.Size, Antialias: true}, phase.Streams[0]
	phase.Start, phase.Conditions = models.FromInit, []models.Condition{{Excerpt: excerpt, Use: models.Init, Tokens: stream.Tokens}}
	if mask := models.IndexOf(inputs, models.RoleTokenMask); mask >= 0 {
		phase.Masks = inputs[mask].Masks
		if m.kind == heldFrame {
			phase.Masks = [][]float32{models.WholePatches(phase.Masks[0], stream.Grid, patch)}
		}
	}
}

// givenFrames counts those at the start and at the end of the video that the user's inputs decide.
type givenFrames struct{ first, last int }

// addFrames adds the condition for the frames that the video starts with, and for a last frame. An I2V model that has no
// others starts with the init video's first frame.
func (m *model) addFrames(phase *models.Phase, inputs []models.Input) (given givenFrames, err error) {
	find := func(role models.Role) int { return models.IndexOf(inputs, role) }
	first, last := max(find(models.RoleFirstFrame), find(models.RoleContinue), find(models.RoleOverlap)), find(models.RoleLastFrame)
	c := models.Condition{Excerpt: models.Excerpt{Input: last, Size: phase.Size, Antialias: true}}
	c.Size.Frames = 1
	switch source := find(models.RoleInitVideo); {
	case first >= 0:
		given.first = m.Fit(models.Size{Frames: min(inputs[first].Size.Frames, phase.Size.Frames)}).Frames
		c.Input, c.Size.Frames, c.FirstFrame = first, given.first, inputs[first].Size.Frames-given.first
	case source >= 0 && m.kind == joined && inputs[source].IsLatent:
		return given, errors.New("an image-to-video model needs a first frame beside init latents; give one")
	case source >= 0 && m.kind == joined:
		c.Input, given.first = source, 1
	case last < 0:
		return given, nil
	}
	if last >= 0 {
		given.last = 1
	}
	if given.first+given.last > phase.Size.Frames {
		return given, errors.New("the first frames leave no room for a last one; ask for a longer video")
	}
	if m.kind == joined {
		c.Use, c.Tokens = models.Attend, phase.Streams[0].Tokens
		c.Gap = models.Gap{Frames: phase.Size.Frames - given.first - given.last, Before: given.first == 0}
		if given.first > 0 && last >= 0 {
			c.Gap.Closed, c.Gap.Last = true, last
		}
	} else {
		c.Use, c.Tokens = models.Hold, m.Streams(c.Size)[0].Tokens
	}
	phase.Conditions = append(phase.Conditions, c)
	return given, nil
}

// mask has a channel for each of a latent frame's video frames, which is 1 if that is given. The first latent frame has
// only one video frame, which fills all its channels.
func (g givenFrames) mask(latentFrames int) *ggml.Tensor {
	values := make([]float32, latentFrames*frameRatio)
	frames := len(values) - (frameRatio - 1)
	for i := range values {
		if frame := max(i-(frameRatio-1), 0); frame < g.first || frame >= frames-g.last {
			values[i] = 1
		}
	}
	return ggml.Const(values, latentFrames, 1, 1, frameRatio)
}
