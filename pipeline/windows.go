package pipeline

import (
	"cmp"
	"context"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/denoise"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/timeline"
)

// This file decides a video's length, and makes a long one in overlapping windows. To its family each window is a short
// video, one of whose inputs is the overlap.

// window is a run of a video's frames that the model sees at once. Most jobs have one.
type window struct {
	first  int // frame
	inputs []models.Input
	recipe models.Recipe
	// like is the first window with the same inputs, and so the same recipe and graphs.
	like int
	// conditions has what each condition of each phase stands for among the job's inputs.
	conditions [][]encoded
}

// overlapInput is the index that an overlap has in place of one in job.inputs.
const overlapInput = -1

// trims reports whether the result has just the frames that are asked for, though the model may have to make more.
func (r *Request) trims() bool { return r.ExactSize || r.InitVideo != nil || r.ControlVideo != nil }

// framesUp is the shortest length that the model can make of at least that many frames.
func (p *Pipeline) framesUp(frames int) int {
	const widestGap = 64 // between two such lengths, of any model
	for n := frames; n < frames+widestGap; n++ {
		if p.model.Fit(models.Size{Frames: n}).Frames == n {
			return n
		}
	}
	return frames
}

// continuedFrames is the number of the result's frames that are the end of the video to continue.
func (p *Pipeline) continuedFrames(j *job) int {
	if j.Continue == nil {
		return 0
	}
	if t := p.spec.Timing; t.FrameStride > 0 {
		return t.RoundDown(len(j.Continue.Frames))
	}
	return p.model.Fit(models.Size{Frames: len(j.Continue.Frames)}).Frames
}

// askedFrames takes a video's length from the request, or else from its inputs and its preset.
func (p *Pipeline) askedFrames(j *job, fps float64) (int, error) {
	asked := j.Frames
	if j.Duration != 0 {
		if !p.spec.Has(models.Video) {
			return 0, p.refuse(models.Video)
		}
		if err := checkRange("the duration", &j.Duration, 0, math.Floor(float64(p.longestVideo()-1)/fps)); err != nil {
			return 0, err
		}
		asked = max(int(math.Round(j.Duration*fps)), 1)
		if !j.trims() {
			asked = p.framesUp(asked)
		}
	}
	if j.InitVideo != nil {
		have := j.InitVideo.source.FramesAt(fps)
		if asked > have {
			j.noticef("the init video has only %d frames, and so has the result", have)
		}
		asked = min(cmp.Or(asked, have), have)
	}
	switch {
	case j.Duration != 0 && j.Frames != 0 && j.Frames != asked:
		return 0, fault.Errorf(ErrRequest, "%v s are %d frames, and %d are asked for too; leave one out", j.Duration, asked, j.Frames)
	case asked != 0:
		return asked, nil
	case j.ControlVideo != nil:
		return j.ControlVideo.source.FramesAt(fps), nil
	}
	usual := j.params.Preset.Size.Frames
	if j.AutoDuration {
		usual = p.framesUp(int(math.Round(p.spec.Timing.MaxSeconds * fps)))
	} else if j.TemporalUpscale {
		usual = 2*usual - 1
	}
	if j.Audio != nil { // the video ends soon after short audio
		needed := j.Audio.seconds()*fps + float64(p.continuedFrames(j))
		for n := usual; n > 1 && float64(n) >= needed; n = p.model.Fit(models.Size{Frames: n - 1}).Frames {
			usual = n
		}
	}
	return usual, nil
}

func (p *Pipeline) checkTiming(j *job) error {
	j.params.TemporalUpscale = j.TemporalUpscale
	switch {
	case j.TemporalUpscale && !p.spec.Has(models.TemporalUpscale):
		return p.refuse(models.TemporalUpscale)
	case !j.AutoDuration:
		return nil
	case !p.spec.Has(models.AutoDuration):
		return p.refuse(models.AutoDuration)
	case j.Audio != nil || j.InitVideo != nil || j.ControlVideo != nil || j.Continue != nil:
		return fault.Errorf(ErrRequest, "the prompt cannot choose the length of a video that follows input audio or video; leave out --auto-duration")
	}
	_, err := p.model.(models.Timer).DurationHead()
	return familyError(err)
}

// ResolveDuration replaces a request's AutoDuration with the Frames that the model chooses, and gives it the Encoding
// that this takes. Any other request comes back as it is. The methods that sample or plan call it themselves.
func (p *Pipeline) ResolveDuration(ctx context.Context, request Request) (Request, error) {
	if !request.AutoDuration {
		return request, nil
	}
	j, err := p.resolve(request)
	if err != nil {
		return Request{}, err
	}
	return withResolved(ctx, p, []*job{j}, func() (Request, error) {
		frames, err := p.predictFrames(ctx, j)
		if err != nil {
			return Request{}, err
		}
		if frames > j.Frames {
			j.noticef("the prompt suggests %d frames, and is cut to %d", frames, j.Frames)
		} else {
			j.noticef("the prompt suggests %d frames, which is %.1f s", frames, float64(frames)/j.FPS)
		}
		request.AutoDuration, request.Duration, request.Frames = false, 0, min(frames, j.Frames)
		request.Encoding, request.told = j.Encoding, j.told
		return request, nil
	})
}

func (p *Pipeline) predictFrames(ctx context.Context, j *job) (int, error) {
	head, err := p.model.(models.Timer).DurationHead()
	if err != nil {
		return 0, familyError(err)
	}
	graphs := &jobGraphs{}
	if _, err := p.compilePrompts(j, graphs, noPreloading); err != nil {
		return 0, err
	}
	if err := p.encodePrompts(ctx, j, graphs); err != nil {
		return 0, err
	}
	g, err := p.compile(j, StageText, executor.Spec{NeedsF32: true}, func() (inputs, outputs []*ggml.Tensor) {
		return nil, []*ggml.Tensor{head.LogSeconds(j.Encoding.embeddings[0])}
	})
	if err != nil {
		return 0, err
	}
	silent := p.executorJob(j)
	silent.Progress = func(string, bool, float64) {} // the stage has reported its end
	outputs, err := p.computePart(ctx, silent, g, nil)
	if err != nil {
		return 0, err
	}
	return head.Frames(math.Exp(float64(outputs[0][0])), j.FPS), nil
}

func (p *Pipeline) longestVideo() int {
	if p.spec.Has(models.RoleOverlap) {
		return maxChainedFrames
	}
	return maxFrames
}

// resolveWindows divides the frames that the model works on.
func (p *Pipeline) resolveWindows(j *job) error {
	t, size := p.spec.Timing, j.params.Size
	j.windowFirsts, j.windowFrames = []int{0}, size.Frames
	if !p.spec.Has(models.RoleOverlap) {
		if j.WindowFrames != 0 || j.WindowOverlap != 0 {
			return p.refuse(models.RoleOverlap)
		}
		return checkPixels(j.lastSize)
	}
	longest := cmp.Or(j.WindowFrames, t.WindowFrames)
	if err := checkRange("the length of a window", new(float64(longest)), float64(t.Period()+t.Tail()), maxFrames); err != nil {
		return err
	}
	longest = t.RoundDown(longest)
	half := (longest + 1) / 2 // a larger overlap would multiply the work
	overlap := cmp.Or(j.WindowOverlap, min(t.OverlapFrames, half))
	if err := checkRange("the overlap of windows", new(float64(overlap)), 1, float64(half)); err != nil {
		return err
	}
	j.overlap = t.RoundDown(overlap)
	// The pixels of an input video are held for a whole window, so a job with one always gets the shorter windows.
	hasVideo := j.InitVideo != nil || j.ControlVideo != nil
	if j.WindowFrames != 0 || hasVideo || size.Frames > min(p.framesUp(int(math.Round(t.MaxSeconds*size.FPS))), maxFrames) {
		j.windowFirsts, j.windowFrames = timeline.Windows(t, size.Frames, longest, j.overlap)
	}
	if count := len(j.windowFirsts); count > 1 {
		switch {
		case j.TemporalUpscale:
			return fault.Errorf(ErrRequest, "--temporal-upscale works in one window, and this video takes %d; make it shorter, or the window longer", count)
		case j.NoiseFile != "":
			return fault.Errorf(ErrRequest, "a file of noise serves one window, and this video takes %d; use a seed, or a longer window", count)
		case p.continuedFrames(j) >= j.windowFrames:
			return fault.Errorf(ErrRequest, "the frames to continue from fill a whole window of %d; give fewer, or a longer window", j.windowFrames)
		}
		j.noticef("the video is made in %d windows of %d frames, each starting with %d of the one before", count, j.windowFrames, j.overlap)
	}
	last := j.lastSize
	last.Frames = j.windowFrames
	return checkPixels(last)
}

// offset is the frame of the result, and of its input videos and audio, at which the model's frames begin.
func (j *job) offset() int {
	if j.splice == nil {
		return 0
	}
	return j.splice.Offset
}

// windowInputs gives a job's inputs as the window at a frame sees them, and the index of each in job.inputs.
// masks are those of the whole video.
func (p *Pipeline) windowInputs(j *job, first int, masks [][]float32) (inputs []models.Input, indices []int) {
	size, held := j.params.Size, 0
	size.Frames = j.windowFrames
	for i, whole := range j.inputs {
		in := whole.Input
		if first > 0 {
			held = j.overlap
		}
		switch in.Role {
		case models.RoleFirstFrame, models.RoleKeyframe, models.RoleLastFrame, models.RoleContinue:
			if in.Frame -= j.offset() + first; in.Frame < held || in.Frame >= size.Frames {
				continue
			}
		case models.RoleInitVideo, models.RoleControl:
			in.Size.Frames = size.Frames
		case models.RoleTokenMask:
			in.Masks = p.cut(masks, size, first, func(models.Stream) int { return 1 })
		default:
		}
		inputs, indices = append(inputs, in), append(indices, i)
	}
	if first > 0 {
		size.Frames = j.overlap
		inputs, indices = append(inputs, models.Input{Role: models.RoleOverlap, Size: size, Strength: 1}), append(indices, overlapInput)
	}
	return inputs, indices
}

// placeOf says where a window of that size lies in the whole video's values of a stream, of which a token has width.
func (p *Pipeline) placeOf(stream int, size models.Size, first, width int) (at, length, row int) {
	own := p.model.Streams(size)[stream]
	row = own.Tokens / own.Grid[0] * width
	return timeline.Start(p.spec.Timing, stream, first, size.FPS) * row, own.Tokens * width, row
}

// cut gives a window's part of each stream that is not nil. width gives the number of values of a token.
func (p *Pipeline) cut(whole [][]float32, size models.Size, first int, width func(models.Stream) int) [][]float32 {
	parts := slices.Clone(whole)
	for s := range whole {
		if whole[s] != nil {
			at, length, row := p.placeOf(s, size, first, width(p.model.Streams(size)[s]))
			parts[s] = timeline.Cut(whole[s], at, length, row)
		}
	}
	return parts
}

// planWindows asks the family for the recipe of each window at one of those frames.
func (p *Pipeline) planWindows(j *job, params models.Params, firsts []int) ([]window, error) {
	var masks [][]float32
	if j.splice != nil {
		masks = j.splice.Masks(p.spec.Timing, p.model.Streams(params.Size), j.Frames, j.FPS)
	}
	params.Size.Frames = j.windowFrames
	if params.Hires != nil {
		params.Hires = new(*params.Hires)
		params.Hires.Size.Frames = j.windowFrames
	}
	windows := make([]window, len(firsts))
	for i, first := range firsts {
		w := &windows[i]
		inputs, indices := p.windowInputs(j, first, masks)
		w.first, w.inputs = first, inputs
		w.like = slices.IndexFunc(windows[:i+1], func(other window) bool { return reflect.DeepEqual(other.inputs, inputs) })
		w.recipe = windows[w.like].recipe
		if w.like == i {
			var err error
			if w.recipe, err = p.planRecipe(params, inputs); err != nil {
				return nil, err
			}
		}
		for _, phase := range w.recipe.Phases {
			var conditions []encoded
			for _, c := range phase.Conditions {
				if c.Input = indices[c.Input]; c.Input != overlapInput && j.inputs[c.Input].runsThroughout() && !j.inputs[c.Input].isReference() {
					c.FirstFrame += j.offset() + first
				}
				if c.Gap.Closed {
					c.Gap.Last = indices[c.Gap.Last]
				}
				conditions = append(conditions, encodedOf(c))
			}
			w.conditions = append(w.conditions, conditions)
		}
	}
	return windows, nil
}

// runWindows takes a batch item through the phases from one index up to another, window after window. Before and after,
// the item has the latents of the whole video.
func (p *Pipeline) runWindows(ctx context.Context, j *job, graphs *jobGraphs, from, to int, c conditioning, item *denoise.Item) error {
	channels := func(s models.Stream) int { return s.Channels }
	before, size := item.Latents, j.recipe.Phases[to-1].Size
	wholeSize := size
	wholeSize.Frames = j.params.Size.Frames
	var whole [][]float32
	for _, stream := range p.model.Streams(wholeSize) {
		whole = append(whole, make([]float32, stream.Tokens*stream.Channels))
	}
	for i, w := range j.windows {
		if from > 0 {
			item.Latents = p.cut(before, j.recipe.Phases[from-1].Size, w.first, channels)
		}
		c.window, c.overlap = i, p.cut(whole, size, w.first, channels)
		var err error
		if c.latents, err = p.encodeOverlap(ctx, j, graphs.overlaps, w, whole[models.VideoStream], c.latents); err != nil {
			return err
		}
		for _, phase := range graphs.phases[w.like][from:to] {
			if err := p.upscale(ctx, j, phase, []*denoise.Item{item}); err != nil {
				return err
			}
			if err := p.runPhase(ctx, j, phase, c, item); err != nil {
				return err
			}
		}
		for s, stream := range p.model.Streams(size) {
			at, _, row := p.placeOf(s, size, w.first, stream.Channels)
			kept := 0 // values
			if i > 0 && s == models.VideoStream && p.spec.Timing.EncodesOverlap {
				kept = p.overlapLatents(j) * row
			}
			timeline.Paste(whole[s], item.Latents[s][kept:], at+kept, row)
		}
	}
	item.Latents = whole
	return nil
}

// overlapContext is the most latent frames before an overlap that are decoded with it. Earlier ones hardly change it.
const overlapContext = 16

func (p *Pipeline) overlapLatents(j *job) int { return p.spec.Timing.LatentFrame(j.overlap-1) + 1 }

// compileOverlaps gives, for a model that EncodesOverlap, a graph for each condition that its windows make of one. Its
// inputs are the latent frames that end with the overlap, and any image that closes the condition's gap.
func (p *Pipeline) compileOverlaps(j *job) (encoders []encoderGraph, err error) {
	t, codec := p.spec.Timing, p.model.Codec(models.VideoStream)
	if !t.EncodesOverlap {
		return nil, nil
	}
	for _, w := range j.windows[1:] {
		c := w.conditions[0][slices.IndexFunc(w.conditions[0], func(c encoded) bool { return c.Input == overlapInput })]
		if at := slices.IndexFunc(encoders, func(e encoderGraph) bool { return e.runs[0][0] == c }); at >= 0 {
			encoders[at].runs = append(encoders[at].runs, []encoded{c})
			continue
		}
		if codec.Encode == nil {
			return nil, fault.Errorf(ErrModel, "the VAE's file has no encoder, which a video in windows needs; use the whole VAE")
		}
		size := c.Size
		size.Frames = t.FramesOf(min(t.LatentFrame(j.windows[1].first), overlapContext) + p.overlapLatents(j))
		stream := p.model.Streams(size)[models.VideoStream]
		g, err := p.compileChunked(j, StageEncode, executor.Spec{Slot: slotOf("overlap", len(encoders))}, func(chunkValues int) (inputs, outputs []*ggml.Tensor) {
			inputs = []*ggml.Tensor{newInput(stream.Tokens, stream.Channels)}
			pixels := lastFrames(codec.Decode(size, inputs[0], chunkValues), j.overlap)
			if c.gap.Closed {
				inputs = append(inputs, newInput(1, size.Height, size.Width, 3))
				pixels = ggml.Concat(0, pixels, inputs[1])
			}
			return inputs, []*ggml.Tensor{c.encode(codec, c.gap.Fill(pixels), chunkValues)}
		})
		if err != nil {
			return nil, err
		}
		encoders = append(encoders, encoderGraph{g, [][]encoded{{c}}})
	}
	return encoders, nil
}

// lastFrames leaves out the chunks before them, so that a plan computes of those only what later ones need.
func lastFrames(chunks []*ggml.Tensor, count int) *ggml.Tensor {
	first, have := len(chunks), 0
	for have < count {
		first--
		have += chunks[first].Dim(0)
	}
	return ggml.Concat(0, chunks[first:]...).Slice(0, have-count, have)
}

// encodeOverlap adds to the conditions' latents that of a window's overlap, if it has to be encoded. whole is the video's
// latent so far.
func (p *Pipeline) encodeOverlap(
	ctx context.Context, j *job, encoders []encoderGraph, w window, whole []float32, latents map[encoded][]float32,
) (map[encoded][]float32, error) {
	at := slices.IndexFunc(encoders, func(e encoderGraph) bool { return slices.Contains(w.conditions[0], e.runs[0][0]) })
	if at < 0 {
		return latents, nil
	}
	g, c := encoders[at].graph, encoders[at].runs[0][0]
	start, length, _ := p.placeOf(models.VideoStream, c.Size, w.first, g.Inputs[0].Dim(1))
	inputs := [][]float32{whole[start+length-g.Inputs[0].Len() : start+length]}
	if c.gap.Closed {
		last, err := j.closingPixels(ctx, c)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, last)
	}
	silent := p.executorJob(j)
	silent.Progress = func(string, bool, float64) {} // it is a part of the denoising stage
	outputs, err := p.computePart(ctx, silent, g, inputs)
	if err != nil {
		return nil, err
	}
	with := map[encoded][]float32{}
	maps.Copy(with, latents)
	with[c] = outputs[0]
	return with, nil
}
