package pipeline

import (
	"cmp"
	"image"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/suggest"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/settings"
)

// Limits on a request, far above what any device can make in reasonable time.
const (
	maxSide          = 8192
	maxFrames        = 4097 // that the model sees at once
	maxChainedFrames = 1<<20 + 1
	maxPixels        = 1 << 33 // in all the frames that it sees at once
	minFPS, maxFPS   = 1, 240
	maxPromptBytes   = 1 << 20
)

// The demo draws whole shapes at sides in this range; assets/demo/README.md has the measurements.
const demoSmallestSide, demoLargestSide = 192, 384

// Resolve fills in what the request leaves open and rounds its size, as Generate would. NoSound is then set if
// the result will have no audio. Of the request's files it reads only the LoRAs' headers.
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
	j := &job{Request: r, notice: p.noticeFor(r)}
	for _, resolve := range []func(*job) error{
		p.findLoRAs, p.adoptEncoding, p.resolvePreset, resolvePrompts, p.adoptInitLatents, p.checkEdit, p.checkInputs, p.resolveHires, p.resolveControl,
		p.checkTiming, p.resolveSize, frameLikeInitLatents, p.resolveWindows, p.resolveInputs,
		p.resolveExperts, p.resolveGuidance, p.resolveSampler, p.resolveSchedule, p.checkRecipe,
	} {
		if err := resolve(j); err != nil {
			return nil, err
		}
	}
	return j, nil
}

// refuse is the error for a request with a feature that the model lacks. It names the families that have it.
func (p *Pipeline) refuse(feature models.Feature) error {
	var others []string
	for _, family := range families.All() {
		if family.Spec.Has(feature) && family.Name != p.files.Family.Name {
			others = append(others, family.Name)
		}
	}
	advice := "leave that out"
	if len(others) > 0 {
		advice += ", or use a model that does, such as " + strings.Join(others, " or ")
	}
	return fault.Errorf(ErrRequest, "this %s model takes no %s; %s", p.files.Family.Name, feature, cmp.Or(p.spec.Instead[feature], advice))
}

var separators = strings.NewReplacer(" ", "_", "-", "_")

// choice finds a name among the known ones, in any letter case and with any separator.
func choice(kind, name string, known []string) (string, error) {
	for _, other := range known {
		if strings.EqualFold(separators.Replace(other), separators.Replace(strings.TrimSpace(name))) {
			return other, nil
		}
	}
	return "", fault.Errorf(ErrRequest, "the %s %q is not one that reel has%s; use one of: %s",
		kind, name, suggest.Hint(name, known), strings.Join(known, ", "))
}

// checkRange lets a value pass that is not given.
func checkRange(name string, value *float64, low, high float64) error {
	if value != nil && !(*value >= low && *value <= high) {
		return fault.Errorf(ErrRequest, "%s is %v; use %v to %v", name, *value, low, high)
	}
	return nil
}

func resolvePrompts(j *job) (err error) {
	j.NegativePrompt = cmp.Or(j.NegativePrompt, new(j.params.Preset.NegativePrompt))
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

func (r *Request) size() models.Size {
	return models.Size{Width: r.Width, Height: r.Height, Frames: r.Frames, FPS: r.FPS}
}

// sizing has the sides of a framed request before and after Resolve, so that resolving it again gives the same framing.
type sizing struct{ asked, resolved image.Point }

// storedSides are the Width and Height that make a resolved request's result again. Either may be 0.
func (r *Request) storedSides() image.Point {
	if sides := sidesOf(r.size()); sides != r.sizing.resolved {
		return sides
	}
	return r.sizing.asked
}

// outputSize is the size of the job's result.
func (j *job) outputSize() models.Size {
	size := j.lastSize
	size.Frames = j.Frames
	if !j.framing.IsZero() {
		size.Width, size.Height = j.framing.Output.X, j.framing.Output.Y
	}
	return size
}

func (p *Pipeline) resolveSize(j *job) error {
	sides := j.storedSides()
	j.Width, j.Height = sides.X, sides.Y
	asked, keepsSource, err := p.askedSize(j)
	if err := cmp.Or(err, p.checkSize(asked)); err != nil {
		return err
	}
	if p.spec.Has(models.Image) && asked.Frames > 1 {
		return fault.Errorf(ErrRequest, "%s makes images, not videos of %d frames; ask for one frame, or use a video model",
			p.files.Family.Name, asked.Frames)
	}

	size := p.fit(j, asked)
	made := size
	if j.trims() {
		worked, err := p.resolveSplice(j, asked)
		if err != nil {
			return err
		}
		made.Frames, size.Frames = asked.Frames, p.framesUp(worked)
	}
	if keepsSource {
		made.Width, made.Height = asked.Width, asked.Height
	}
	if made != asked && (sides != image.Point{} || made.Frames != asked.Frames) {
		j.noticef("the model cannot make %dx%dx%d (width, height, frames); using %dx%dx%d, unless --exact-size is set",
			asked.Width, asked.Height, asked.Frames, made.Width, made.Height, made.Frames)
	}
	if p.files.Demo && sidesOf(size) != image.Pt(assets.DemoSide, assets.DemoSide) {
		j.noticef("the demo was trained only at %dx%d, not at %dx%d. With a side under %d or over %d it draws broken shapes, or nothing",
			assets.DemoSide, assets.DemoSide, size.Width, size.Height, demoSmallestSide, demoLargestSide)
	}
	p.setSize(j, size)
	j.Frames = made.Frames
	if err := p.checkSize(j.lastSize); j.Hires != nil && err != nil {
		return err
	}

	j.sizing = sizing{}
	if last := sidesOf(j.lastSize); j.framing == (frames.Framing{Content: last, Output: last}) {
		j.framing = frames.Framing{}
	} else if !j.framing.IsZero() {
		j.sizing = sizing{asked: sides, resolved: sidesOf(size)}
		j.noticef("the result is %dx%d; the model works at %dx%d", j.framing.Output.X, j.framing.Output.Y, last.X, last.Y)
	}

	j.noticeFitting()

	silent, cause := !j.keepsAudio() && p.audioCodec().Decode == nil, "no audio VAE is given, so the video has no sound"
	if j.keepsAudio() && j.Audio == nil && !j.InitVideo.source.HasAudio {
		silent, cause = true, "the init video has no audio, so the result has none; a run with --regenerate audio makes some"
	}
	if silent && p.spec.Has(models.Audio) && !j.NoSound && j.Frames > 1 {
		j.noticef("%s", cause)
	}
	j.NoSound = j.NoSound || j.Frames == 1 || silent
	return nil
}

// fit rounds a size to one that the model can make, and also encode at the scale of the control video.
func (p *Pipeline) fit(j *job, size models.Size) models.Size {
	factor := 1
	if j.control != nil {
		factor = j.control.Downscale
	}
	size.Width, size.Height = (size.Width+factor-1)/factor, (size.Height+factor-1)/factor
	size = p.model.Fit(size)
	size.Width, size.Height = size.Width*factor, size.Height*factor
	return size
}

// setSize gives a job its first stage's size, and what follows from that.
func (p *Pipeline) setSize(j *job, size models.Size) {
	j.Width, j.Height, j.Frames, j.FPS = size.Width, size.Height, size.Frames, size.FPS
	j.params.Size = size
	if j.Hires != nil {
		sides := scaled(sidesOf(size), j.Hires.Scale)
		size.Width, size.Height = sides.X, sides.Y
		size = p.model.Fit(size)
		j.params.Hires = new(*j.params.Hires)
		j.params.Hires.Size = size
	}
	j.lastSize = size
}

func scaled(sides image.Point, factor float64) image.Point {
	return image.Pt(int(math.Round(float64(sides.X)*factor)), int(math.Round(float64(sides.Y)*factor)))
}

// askedSize fills in a request's size from its inputs and its preset, and sets the framing if the result is to keep
// its source's size.
func (p *Pipeline) askedSize(j *job) (asked models.Size, keepsSource bool, err error) {
	usual, asked := j.params.Preset.Size, j.size()
	if j.TemporalUpscale {
		usual.FPS *= 2
	}
	if j.Continue != nil {
		usual.FPS = cmp.Or(j.Continue.FPS, usual.FPS)
	}
	if v := cmp.Or(j.InitVideo, j.ControlVideo); v != nil {
		usual.FPS = cmp.Or(v.source.FPS, usual.FPS)
	}
	asked.FPS = cmp.Or(asked.FPS, p.spec.Timing.OnlyFPS, usual.FPS, 1)
	if !(asked.FPS >= minFPS && asked.FPS <= maxFPS) {
		return asked, false, fault.Errorf(ErrRequest, "the frame rate is %v; use %d to %d", asked.FPS, minFPS, maxFPS)
	}
	if asked.Frames, err = p.askedFrames(j, asked.FPS); err != nil {
		return asked, false, err
	}

	sides, framing := j.sourceFraming(sidesOf(usual))
	editor, edits := p.model.(models.Editor)
	referenceSides := func(own image.Point) image.Point {
		return sidesOf(editor.ReferenceSize(models.Size{Width: own.X, Height: own.Y, Frames: 1}, j.params.ReferenceResolution))
	}
	isSource := func(reference image.Image) bool { return reference.Bounds().Size() == framing.Output }
	if edits && j.Mask != nil && j.Image != nil && sidesOf(asked) == (image.Point{}) && slices.ContainsFunc(j.References, isSource) {
		// At another size than its reference's, what the model copies from that would not line up with the kept pixels.
		sides = referenceSides(framing.Output)
		framing.Content = sides
	}
	j.framing = framing
	if own, ok := j.inputShape(); ok && framing.IsZero() {
		shaped := shapedLike(own, sidesOf(asked), sidesOf(usual))
		if edits && j.Image == nil && sidesOf(asked) == (image.Point{}) {
			shaped = referenceSides(own)
		}
		usual.Width, usual.Height = shaped.X, shaped.Y
	}
	asked.Width, asked.Height = cmp.Or(sides.X, usual.Width), cmp.Or(sides.Y, usual.Height)
	if j.ExactSize && framing.IsZero() {
		output := sidesOf(asked)
		if j.Hires != nil {
			output = scaled(output, j.Hires.Scale)
		}
		if sides.X == 0 || sides.Y == 0 { // a side that follows an image must suit video encoders
			output = frames.Even(output)
		}
		j.framing = frames.Framing{Content: output, Output: output}
	}
	return asked, !j.framing.IsZero(), nil
}

// sourceFraming picks the sides that the model is asked for, and the framing, of inpainting, an init video and a continued one.
// For any other request, and one that asks for another size, it gives the request's sides and no framing.
func (j *job) sourceFraming(usual image.Point) (image.Point, frames.Framing) {
	sides := sidesOf(j.size())
	agrees := func(own image.Point) bool {
		return cmp.Or(sides.X, own.X) == own.X && cmp.Or(sides.Y, own.Y) == own.Y
	}
	switch {
	case j.InitVideo != nil:
		return j.editFraming(usual)
	case j.Mask != nil && agrees(j.Image.Bounds().Size()):
		source := j.Image.Bounds().Size()
		sides = shapedLike(source, sides, usual)
		return sides, frames.Framing{Content: sides, Output: source}
	case j.Continue != nil:
		scale := 1.0
		if j.Hires != nil {
			scale = j.Hires.Scale
		}
		if own := scaled(frames.Even(j.Continue.Frames[0].Bounds().Size()), 1/scale); agrees(own) {
			sides = own
		}
		if output := frames.Even(scaled(sides, scale)); sides.X > 0 && sides.Y > 0 {
			return sides, frames.Framing{Content: output, Output: output}
		}
	}
	return sides, frames.Framing{}
}

// shapedLike gives sides in the proportions of an image: by the side that was asked for, or else the image's own, or
// the usual area if that is over twice or under half the image's.
func shapedLike(own, asked, usual image.Point) image.Point {
	scale := math.Sqrt(float64(usual.X*usual.Y) / float64(own.X*own.Y))
	switch {
	case asked.X > 0:
		scale = float64(asked.X) / float64(own.X)
	case asked.Y > 0:
		scale = float64(asked.Y) / float64(own.Y)
	case scale*scale >= 0.5 && scale*scale <= 2:
		scale = 1
	}
	side := func(n int) int { return int(min(max(math.Round(float64(n)*scale), 1), maxSide)) }
	return image.Pt(side(own.X), side(own.Y))
}

func (p *Pipeline) checkSize(s models.Size) error {
	switch {
	case min(s.Width, s.Height) < 1 || max(s.Width, s.Height) > maxSide:
		return fault.Errorf(ErrRequest, "the size is %dx%d; use sides from 1 to %d", s.Width, s.Height, maxSide)
	case s.Frames < 1 || s.Frames > p.longestVideo():
		return fault.Errorf(ErrRequest, "the number of frames is %d; use 1 to %d", s.Frames, p.longestVideo())
	case !(s.FPS >= minFPS && s.FPS <= maxFPS):
		return fault.Errorf(ErrRequest, "the frame rate is %v; use %d to %d", s.FPS, minFPS, maxFPS)
	}
	return nil
}

func checkPixels(s models.Size) error {
	if s.Width*s.Height*s.Frames > maxPixels {
		return fault.Errorf(ErrRequest, "%d frames of %dx%d are over 2^33 pixels; make the video smaller or shorter", s.Frames, s.Width, s.Height)
	}
	return nil
}
