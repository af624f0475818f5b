package h3

import (
	"errors"
	"fmt"
	"math"

	"github.com/reel/reel/models"
)

const (
	conditionSigma = 0.001 // the noise that the model was trained to see in its images

	maxAspect       = 4 // of a reference
	maxOfOneKind    = 3 // reference videos, or reference audio files
	maxReferences   = 12
	seenFrameStep   = fps / 2  // the text encoder sees two frames of each second
	maxSeenPixels   = 25165824 // in all those of one video
	visionTokenSide = 32
)

// scaling has the sizes that references are scaled to.
type scaling struct {
	ImageSide   int `json:"reference_image_short_edge"`
	VideoSide   int `json:"canvas_short_edge"`
	VideoPixels int `json:"canvas_max_pixels"` // at most, in a frame
}

// checkInputs refuses what the model was not trained for.
func (m *model) checkInputs(inputs []models.Input) error {
	count, hasAudio := map[models.Role]int{}, false
	for _, in := range inputs {
		count[in.Role]++
		hasAudio = hasAudio || in.HasAudio && in.Role == models.RoleReferenceVideo || in.Role == models.RoleReferenceAudio
		s, isVideo := in.Size, in.Role == models.RoleReferenceVideo
		if (isVideo || in.Role == models.RoleReference) && max(s.Width, s.Height) > maxAspect*min(s.Width, s.Height) {
			return fmt.Errorf("a %s is %dx%d; crop it so that one side is at most %d times the other", in.Role, s.Width, s.Height, maxAspect)
		}
		if isVideo && s.Frames < clipFrames+tailFrames {
			return fmt.Errorf("a reference video has %d frames at %d a second; use one of at least %d, or give a frame as a reference image",
				s.Frames, fps, clipFrames+tailFrames)
		}
	}
	shownFrames, audio := count[models.RoleFirstFrame]+count[models.RoleLastFrame], count[models.RoleReferenceAudio]
	references := count[models.RoleReference] + count[models.RoleReferenceVideo] + audio
	switch {
	case shownFrames+count[models.RoleKeyframe] > 0 && references > 0:
		return errors.New("MiniMax-H3 takes frames or references, but not both; leave one kind out")
	case audio > 0 && audio == references:
		return errors.New("MiniMax-H3 takes reference audio only beside a reference image or video; add one")
	case max(audio, count[models.RoleReferenceVideo]) > maxOfOneKind || references > maxReferences:
		return fmt.Errorf("MiniMax-H3 takes up to %d references, of which %d may be videos and %[2]d audio; leave some out", maxReferences, maxOfOneKind)
	case shownFrames+references > 0 && !m.qwen.HasVision():
		return models.MissingPart{Part: visionPart}
	case hasAudio && m.audioVAE == nil:
		return models.MissingPart{Part: models.AudioVAE}
	}
	return nil
}

// conditioning is what a request's inputs come to, for the text encoder, the VAEs and the transformer.
type conditioning struct {
	presentation presentation
	promptImages []models.Excerpt
	conditions   []models.Condition
	layout       layout

	// The prompt is encoded once for a video, with the first window's inputs. showsFrames says that this has a first or a
	// last frame, and later says that this is another window, whose frames the text encoder does not see.
	showsFrames, later bool

	model   *model
	labeled map[string]int
}

// conditioningOf puts frames at their times, and references one after the other before the video.
func (m *model) conditioningOf(size models.Size, inputs []models.Input) *conditioning {
	c := &conditioning{model: m, layout: m.layoutOf(size), labeled: map[string]int{}}
	c.later = models.IndexOf(inputs, models.RoleOverlap) >= 0
	time := 0.0
	for i, in := range inputs {
		switch in.Role {
		case models.RoleReference:
			c.addImage(i, m.scaled(in.Size, m.scaling.ImageSide, math.MaxInt), time)
			time++
		case models.RoleReferenceAudio:
			time += c.addAudio(i, in.Seconds, size, size, time)
		case models.RoleReferenceVideo:
			own, audioLength := m.scaled(in.Size, m.scaling.VideoSide, m.scaling.VideoPixels), 0.0
			own.Frames = min(own.Frames, size.Frames)
			if in.HasAudio {
				audioLength = c.addAudio(i, in.Seconds, size, own, time)
			}
			time += max(audioLength, c.addVideo(i, own, time))
		case models.RoleFirstFrame, models.RoleLastFrame, models.RoleKeyframe:
			frame := size
			frame.Frames = 1
			if in.Role == models.RoleKeyframe || c.later {
				c.addLatent(i, frame, float64(in.Frame)*frameTime)
			} else {
				c.addImage(i, frame, float64(in.Frame)*frameTime)
				c.showsFrames = true
			}
		default: // see addHeld
		}
	}
	c.layout.audio.start, c.layout.video.start, c.layout.imageSpans = time, time, c.presentation.spans
	return c
}

// scaled keeps a size's shape, in whole tokens.
func (m *model) scaled(size models.Size, shorterSide, mostPixels int) models.Size {
	width, height, side := float64(size.Width), float64(size.Height), m.tokenSide()
	scale := min(float64(shorterSide)/min(width, height), math.Sqrt(float64(mostPixels)/(width*height)))
	rounded := func(pixels float64) int { return max(int(math.RoundToEven(pixels*scale/float64(side))), 1) * side }
	return models.Size{Width: rounded(width), Height: rounded(height), Frames: size.Frames, FPS: fps}
}

func (c *conditioning) label(kind string) {
	c.labeled[kind]++
	c.model.addLabel(&c.presentation, fmt.Sprintf("<%s %d>: ", kind, c.labeled[kind]))
}

func (c *conditioning) addLatent(input int, size models.Size, time float64) {
	s := segment{grid: c.model.gridOf(size), latentFrames: latentFrames(size.Frames), start: time}
	c.layout.conditions = append(c.layout.conditions, s)
	c.conditions = append(c.conditions, models.Condition{
		Excerpt: models.Excerpt{Input: input, Size: size, Antialias: true},
		Use:     models.Attend, Tokens: s.latentFrames * s.rows * s.columns, Sigma: conditionSigma,
	})
}

// show gives the text encoder one vision block.
func (c *conditioning) show(input int, size models.Size, frames ...int) {
	size.Frames = 1
	for _, frame := range frames {
		c.promptImages = append(c.promptImages, models.Excerpt{Input: input, Size: size, FirstFrame: frame, Antialias: true})
	}
	c.model.addVisionBlock(&c.presentation, size, len(frames))
}

func (c *conditioning) addImage(input int, size models.Size, time float64) {
	size.Frames = 1
	c.addLatent(input, size, time)
	c.label("Picture")
	size.Width, size.Height = c.model.qwen.ImageSize(size.Width, size.Height)
	c.show(input, size, 0)
}

// addVideo returns the time that the video takes.
func (c *conditioning) addVideo(input int, size models.Size, time float64) float64 {
	encoded := size
	encoded.Frames = timing.RoundDown(size.Frames)
	c.addLatent(input, encoded, time)

	c.label("Video")
	seen := (size.Frames + seenFrameStep - 1) / seenFrameStep
	if pixels := size.Width * size.Height; 2*int(math.RoundToEven(float64(seen)/2))*pixels > maxSeenPixels {
		shrink := math.Sqrt(float64(seen*pixels) / maxSeenPixels)
		floor := func(side int) int { return max(int(float64(side)/shrink/visionTokenSide), 1) * visionTokenSide }
		size.Width, size.Height = floor(size.Width), floor(size.Height)
	}
	for i := 0; i < seen; i += 2 {
		first, second := i*seenFrameStep, min(i+1, seen-1)*seenFrameStep
		c.model.addLabel(&c.presentation, fmt.Sprintf("<%.1f seconds>", float64(first+second)/2/fps))
		c.show(input, size, first, second)
	}
	return float64(encoded.Frames) * frameTime
}

// addAudio cuts the audio to the result's length, places it at the edges of a video, and returns the time that it takes.
func (c *conditioning) addAudio(input int, seconds float64, result, video models.Size, time float64) float64 {
	vae := c.model.audioVAE
	rate := vae.SampleRate()
	samples := max(min(int(math.Round(seconds*float64(rate))), result.Frames*rate/fps), 1)
	tokens := (samples + vae.Hop() - 1) / vae.Hop()
	c.label("Audio")
	c.layout.conditions = append(c.layout.conditions, segment{grid: c.model.gridOf(video), audioTokens: tokens, start: time})
	c.conditions = append(c.conditions, models.Condition{
		Excerpt: models.Excerpt{Input: input, Size: models.Size{Frames: samples, FPS: float64(rate)}},
		Stream:  models.AudioStream, Use: models.Attend, Tokens: stereoSides * tokens,
	})
	return float64(tokens)
}
