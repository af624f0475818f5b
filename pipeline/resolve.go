package pipeline

import (
	"cmp"
	"image"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/settings"
)

// Limits on a request, far above what any device can make in reasonable time.
const (
	maxSide        = 8192
	maxFrames      = 4097
	maxPixels      = 1 << 33 // in all frames together
	minFPS, maxFPS = 1, 240
	maxPromptBytes = 1 << 20
)

// The demo draws whole shapes at sides in this range; assets/demo/README.md has the measurements.
const demoSmallestSide, demoLargestSide = 192, 384

// Resolve fills in what the request leaves open and rounds its size, as Generate would. NoSound is then set if
// the clip will have none. Of the request's files it reads only the LoRAs' headers.
func (p *Pipeline) Resolve(request Request) (Request, error) {
	j, err := p.resolve(request)
	if err != nil {
		return Request{}, err
	}
	return j.Request, nil
}

func (p *Pipeline) resolve(r Request) (*job, error) {
	if !p.opened() {
		return nil, ErrClosed
	}
	j := &job{Request: r, notice: p.config.Notice, rounds: []*round{{stage: StageDenoise}}}
	for _, resolve := range []func(*job) error{
		p.findLoRAs, p.adoptEncoding, p.resolvePreset, resolvePrompts, p.dropStaleEncoding, p.checkGiven, p.resolveSize, p.resolveGiven,
		p.resolveGuidance, p.resolveSampling, p.resolveHires, p.settleFraming,
	} {
		if err := resolve(j); err != nil {
			return nil, err
		}
	}
	j.rounds[0].layout = p.layOut(j, j.size(), true)
	return j, nil
}

func (r *Request) size() models.Size {
	return models.Size{Width: r.Width, Height: r.Height, Frames: r.Frames, FPS: r.FPS}
}

// choice finds a name among the known ones, in any letter case.
func choice(kind, name string, known []string) (string, error) {
	for _, other := range known {
		if strings.EqualFold(other, strings.TrimSpace(name)) {
			return other, nil
		}
	}
	return "", fault.Errorf(ErrRequest, "the %s %q is not one that reel has; use one of: %s", kind, name, strings.Join(known, ", "))
}

func resolvePrompts(j *job) (err error) {
	j.NegativePrompt = cmp.Or(j.NegativePrompt, new(j.preset.NegativePrompt))
	if err := cmp.Or(checkPrompt(j.Prompt), checkPrompt(*j.NegativePrompt)); err != nil {
		return err
	}
	if len(settings.Tags(*j.NegativePrompt)) > 0 {
		return fault.Errorf(ErrRequest, "the negative prompt has a LoRA tag; put it in the prompt, with a negative weight if that is meant")
	}
	j.text, j.tagged, err = cutLoRATags(j.Prompt, j.LoRAFolder)
	return err
}

func checkPrompt(prompt string) error {
	switch {
	case len(prompt) > maxPromptBytes:
		return fault.Errorf(ErrRequest, "a prompt has %d bytes; shorten it to under 1 MiB", len(prompt))
	case !utf8.ValidString(prompt):
		return fault.Errorf(ErrRequest, "a prompt is not valid UTF-8; save or type it in that encoding")
	}
	return nil
}

func (p *Pipeline) resolveSize(j *job) error {
	if j.framing != (framing{}) && j.sizing.resolved == image.Pt(j.Width, j.Height) {
		j.Width, j.Height = j.sizing.asked.X, j.sizing.asked.Y
	}
	usual, asked := j.preset.Size, j.size()
	if j.Continue != nil {
		usual.FPS = cmp.Or(j.Continue.FPS, usual.FPS)
	}
	asked.FPS = cmp.Or(asked.FPS, usual.FPS, 1)
	if j.Audio != nil { // the clip ends soon after a short sound
		for frames := usual.Frames; frames > 1 && float64(frames) >= j.Audio.seconds()*asked.FPS; {
			usual.Frames, frames = frames, p.model.Fit(models.Size{Frames: frames - 1}).Frames
		}
	}
	sides, f, keepsSource := framingFor(j, asked, usual)
	j.framing = framing{}
	if keepsSource {
		j.framing, asked.Width, asked.Height = f, sides.X, sides.Y
	} else if pictures := j.pictures(); len(pictures) > 0 {
		usual.Width, usual.Height = shapedLike(pictures[0].Bounds().Size(), asked, usual)
	}
	asked.Width, asked.Height = cmp.Or(asked.Width, usual.Width), cmp.Or(asked.Height, usual.Height)
	asked.Frames = cmp.Or(asked.Frames, usual.Frames)
	if err := checkSize(asked); err != nil {
		return err
	}
	if p.animator == nil && asked.Frames > 1 {
		return fault.Errorf(ErrRequest, "%s makes pictures, not clips of %d frames; ask for one frame, or use a video model",
			p.files.Family.Name, asked.Frames)
	}
	size := p.model.Fit(asked)
	made := size
	if keepsSource {
		made.Width, made.Height = asked.Width, asked.Height
	}
	if made != asked && (j.Width != 0 || j.Height != 0 || made.Frames != asked.Frames) {
		j.noticef("the model cannot make %dx%dx%d (width, height, frames); using %dx%dx%d",
			asked.Width, asked.Height, asked.Frames, made.Width, made.Height, made.Frames)
	}
	if p.files.Demo && (size.Width != assets.DemoSide || size.Height != assets.DemoSide) {
		j.noticef("the demo was trained only at %dx%d, not at %dx%d. With a side under %d or over %d it draws broken shapes, or nothing",
			assets.DemoSide, assets.DemoSide, size.Width, size.Height, demoSmallestSide, demoLargestSide)
	}
	j.sizing = sizing{asked: image.Pt(j.Width, j.Height), resolved: image.Pt(size.Width, size.Height)}
	j.Width, j.Height, j.Frames, j.FPS = size.Width, size.Height, size.Frames, size.FPS
	silent := j.Audio == nil && p.sampleRate() == 0
	if silent && !j.NoSound && j.Frames > 1 {
		j.noticef("no audio VAE is given, so the clip has no sound")
	}
	j.NoSound = j.NoSound || j.Frames == 1 || silent
	return nil
}

// shapedLike gives sides in the proportions of a picture: by the side that was asked for, or else the picture's
// own, or the usual area if that is over twice or under half the picture's.
func shapedLike(picture image.Point, asked, usual models.Size) (width, height int) {
	scale := math.Sqrt(float64(usual.Width*usual.Height) / float64(picture.X*picture.Y))
	switch {
	case asked.Width > 0:
		scale = float64(asked.Width) / float64(picture.X)
	case asked.Height > 0:
		scale = float64(asked.Height) / float64(picture.Y)
	case scale*scale >= 0.5 && scale*scale <= 2:
		scale = 1
	}
	side := func(n int) int { return int(min(max(math.Round(float64(n)*scale), 1), maxSide)) }
	return side(picture.X), side(picture.Y)
}

func checkSize(s models.Size) error {
	switch {
	case min(s.Width, s.Height) < 1 || max(s.Width, s.Height) > maxSide:
		return fault.Errorf(ErrRequest, "the size is %dx%d; use sides from 1 to %d", s.Width, s.Height, maxSide)
	case s.Frames < 1 || s.Frames > maxFrames:
		return fault.Errorf(ErrRequest, "the number of frames is %d; use 1 to %d", s.Frames, maxFrames)
	case s.Width*s.Height*s.Frames > maxPixels:
		return fault.Errorf(ErrRequest, "%d frames of %dx%d are over 2^33 pixels; make the clip smaller or shorter", s.Frames, s.Width, s.Height)
	case !(s.FPS >= minFPS && s.FPS <= maxFPS):
		return fault.Errorf(ErrRequest, "the frame rate is %v; use %d to %d", s.FPS, minFPS, maxFPS)
	}
	return nil
}

// checkRange lets a value pass that is not given.
func checkRange(name string, value *float64, low, high float64) error {
	if value != nil && !(*value >= low && *value <= high) {
		return fault.Errorf(ErrRequest, "%s is %v; use %v to %v", name, *value, low, high)
	}
	return nil
}
