package h3

import (
	"slices"

	"github.com/reel/reel/models"
)

// timing has the 15 s that the model was trained on. A window starts with a clip and its tail, about a second.
var timing = models.Timing{
	FrameStride: frameStride, ClipFrames: clipFrames, TailFrames: tailFrames, AudioRate: audioRate, OnlyFPS: fps,
	MaxSeconds: 15, WindowFrames: 14*clipFrames + tailFrames, OverlapFrames: clipFrames + tailFrames,
}

// heldRoles lie in the video's and the audio's own latents. Each token has its timestep, so those that are held get
// that of an input image, or of input audio.
var heldRoles = []models.Role{models.RoleAudio, models.RoleContinue, models.RoleInitVideo, models.RoleTokenMask, models.RoleOverlap}

// addHeld adds the conditions and the masks of those roles, after any that the network attends to.
func (m *model) addHeld(phase *models.Phase, inputs []models.Input) {
	const video, audio = models.VideoStream, models.AudioStream
	add := func(use models.Use, input, stream, frames int) *models.Condition {
		size := phase.Size
		size.Frames = frames
		phase.Conditions = append(phase.Conditions, models.Condition{
			Excerpt: models.Excerpt{Input: input, Size: size, Antialias: true}, Stream: stream, Use: use, Tokens: m.Streams(size)[stream].Tokens,
		})
		return &phase.Conditions[len(phase.Conditions)-1]
	}
	if i := models.IndexOf(inputs, models.RoleInitVideo); i >= 0 {
		phase.Start = models.FromInit
		add(models.Init, i, video, phase.Size.Frames)
		if inputs[i].HasAudio {
			add(models.Init, i, audio, phase.Size.Frames)
		}
	}
	makesAudio := models.IndexOf(inputs, models.RoleAudio) < 0
	for i, in := range inputs {
		frames := timing.RoundDown(min(in.Size.Frames, phase.Size.Frames))
		switch in.Role {
		case models.RoleAudio:
			add(models.Hold, i, audio, phase.Size.Frames)
		case models.RoleContinue:
			add(models.Hold, i, video, frames).FirstFrame = in.Size.Frames - frames
			if makesAudio && in.HasAudio && m.Codec(audio).Encode != nil {
				add(models.Hold, i, audio, frames).FirstFrame = in.Size.Frames - frames
			}
		case models.RoleOverlap:
			add(models.Hold, i, video, frames)
			if makesAudio {
				add(models.Hold, i, audio, frames).Tokens -= stereoSides // which the window before may lack, since both round their lengths
			}
		case models.RoleTokenMask:
			phase.Masks = slices.Clone(in.Masks)
			phase.Masks[video] = models.WholePatches(in.Masks[video], phase.Streams[video].Grid, patch)
		default:
		}
	}
}
