package pipeline

import (
	"cmp"
	"context"
	"image"
	"math"
	"slices"
	"strconv"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/denoise"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/noise"
	"github.com/reel/reel/pipeline/internal/output"
	"github.com/reel/reel/pipeline/internal/settings"
	"github.com/reel/reel/pipeline/internal/timeline"
)

// Latents is a finished result before decoding. It can be decoded any number of times, by any pipeline that has
// the same model, and kept in a file.
type Latents struct {
	family     string
	size       models.Size
	parameters string
	layout     []models.Stream  // of which a file keeps only Name and Grid
	streams    [][]float32      // the audio's is NaN if sampling lost it
	sound      *Sound           // unless nil, the input audio, which the result has in place of decoded audio
	inputs     output.Protected // that they were made or read from
	framing    frames.Framing
	overlay    *image.RGBA      // unless nil, the pixels that inpainting keeps
	frames     int              // of the result
	splice     *timeline.Splice // unless nil, how they go into the init video
	source     *Video           // that video; nil if they were read from a file
}

// Settings tells how the latents were made.
func (l *Latents) Settings() *Settings {
	if l == nil {
		return &Settings{}
	}
	return parseSettings(l.parameters)
}

// Tensor is an array of up to four axes, of which the last varies fastest.
type Tensor struct {
	Shape  []int
	Values []float32
}

func (t Tensor) check() error {
	const mostAxes = 4
	length := 1.0 // which cannot overflow
	for _, side := range t.Shape {
		length *= float64(max(side, 0))
	}
	switch {
	case len(t.Shape) == 0 || len(t.Shape) > mostAxes || length == 0 || length != float64(len(t.Values)):
		return fault.Errorf(ErrRequest, "%d values are no tensor of the shape %v", len(t.Values), t.Shape)
	case !denoise.Finite(t.Values):
		return fault.Errorf(ErrRequest, "a tensor of the shape %v has a NaN or an infinity", t.Shape)
	}
	return nil
}

// tensorsOf shares the values.
func tensorsOf(layout []models.Stream, streams [][]float32) (tensors []Tensor) {
	for s, values := range streams {
		tensors = append(tensors, Tensor{slices.Clone(layout[s].Grid), values})
	}
	return tensors
}

// Streams gives copies of the latents as the diffusion model sees them: the video's or the image's, as
// [frames, rows, columns, channels], and then the audio's if the model has audio.
func (l *Latents) Streams() []Tensor {
	if l == nil {
		return nil
	}
	tensors := tensorsOf(l.layout, l.streams)
	for i := range tensors {
		tensors[i].Values = slices.Clone(tensors[i].Values)
	}
	return tensors
}

// WithStreams gives latents that have other values of the same shapes, which it copies. What the originals keep of a
// source, outside a mask or a retake, is still kept.
func (l *Latents) WithStreams(streams []Tensor) (*Latents, error) {
	if l == nil || l.streams == nil {
		return nil, errNoLatents
	}
	if len(streams) != len(l.streams) {
		return nil, fault.Errorf(ErrRequest, "%d streams are given, and the latents have %d", len(streams), len(l.streams))
	}
	changed := *l
	changed.streams = slices.Clone(l.streams)
	for s, t := range streams {
		if !slices.Equal(t.Shape, l.layout[s].Grid) {
			return nil, fault.Errorf(ErrRequest, "the %s latent is %v, not %v; NewLatents makes other sizes", l.layout[s].Name, l.layout[s].Grid, t.Shape)
		}
		if denoise.Identical(t.Values, l.streams[s]) {
			continue
		}
		if err := t.check(); err != nil {
			return nil, err
		}
		changed.streams[s], changed.parameters = slices.Clone(t.Values), settings.WithCustom(l.parameters, settings.CustomLatents)
		if s == models.AudioStream && l.splice == nil {
			changed.sound = nil // or the input audio would take its place
		}
	}
	return &changed, nil
}

var errNoLatents = fault.Errorf(ErrRequest, "the latents are empty; call Denoise")

// NewLatents gives latents of zeros, for WithStreams to fill. Of the request it uses Width, Height, Frames, Duration, FPS
// and ExactSize.
func (p *Pipeline) NewLatents(request Request) (*Latents, error) {
	j, err := p.resolveOnlySize(request)
	if err != nil {
		return nil, err
	}
	return p.zeroLatents(j), nil
}

func (p *Pipeline) resolveOnlySize(r Request) (*job, error) {
	if !p.opened() {
		return nil, ErrClosed
	}
	j := &job{Request: Request{
		Width: r.Width, Height: r.Height, Frames: r.Frames, Duration: r.Duration, FPS: r.FPS, ExactSize: r.ExactSize, sizing: r.sizing,
		Steps: 1, Progress: r.Progress, Profile: r.Profile, // with steps, even a preset that is guessed will do
	}}
	if err := p.resolvePreset(j); err != nil {
		return nil, err
	}
	if err := p.resolveSize(j); err != nil {
		return nil, err
	}
	return j, checkPixels(j.lastSize)
}

func (p *Pipeline) zeroLatents(j *job) *Latents {
	l := &Latents{
		family: p.files.Family.Name, size: j.lastSize, parameters: p.describeModel().Unsampled(j.Frames),
		layout: p.model.Streams(j.lastSize), inputs: p.inputsOf(j), framing: j.framing, frames: j.Frames,
	}
	for _, stream := range l.layout {
		l.streams = append(l.streams, make([]float32, stream.Tokens*stream.Channels))
	}
	return l
}

// Encode is the inverse of Decode: it runs the VAEs on a video and its audio. An image is a Clip.Video of one frame.
// Of the request it uses Progress and Profile, and Width, Height, Frames and FPS, which are by default the video's own.
// The video is scaled to cover that size, and padded to the next that the model can make; Decode crops the padding.
// All frames are held at once, in 12 bytes a pixel.
func (p *Pipeline) Encode(ctx context.Context, request Request, video *Video) (*Latents, error) {
	j, err := p.resolveEncoding(request, video)
	if err != nil {
		return nil, err
	}
	if err := p.acquire(ctx); err != nil {
		return nil, err
	}
	defer p.release()
	l := p.zeroLatents(j)
	l.inputs = slices.Concat(l.inputs, output.Protect(append(video.source.Files(), video.source.Origin.Path)...))
	j.inputs = []conditioningInput{{Input: models.Input{Role: models.RoleInitVideo}, video: video.source}}
	if p.spec.Has(models.Image) { // as img2img takes it, with any alpha
		for frame, err := range video.source.ReadFrames(ctx, j.FPS, 0, 1) {
			if err != nil {
				return nil, err
			}
			j.inputs[0] = conditioningInput{Input: models.Input{Role: models.RoleInit}, frames: []image.Image{frame}}
		}
	}
	whole := models.Excerpt{Size: l.size, Antialias: true, Alpha: p.model.Codec(models.VideoStream).Alpha}
	conditions := []encoded{{Excerpt: whole, tokens: l.layout[models.VideoStream].Tokens}}
	if p.spec.Has(models.Audio) && j.Frames > 1 {
		audio, err := p.audioOfVideo(ctx, j, video.source)
		if err != nil {
			return nil, err
		}
		if codec := p.audioCodec(); codec.Encode != nil {
			j.inputs[0].audio = soundOf(audio.forMedia().Stereo().Resampled(codec.EncodeRate))
			conditions = append(conditions, p.wholeAudio(l))
		} else if video.source.HasAudio || codec.Decode != nil { // the result then has it as it is
			l.sound = audio.during(0, j.Frames, j.FPS)
		}
	}
	j.windows = []window{{conditions: [][]encoded{conditions}}}
	encoders, err := p.compileEncoders(j)
	if err != nil {
		return nil, err
	}
	latents, err := p.encodeConditions(ctx, j, encoders, frames.Inpainting{})
	if err != nil {
		return nil, err
	}
	for _, c := range conditions {
		l.streams[c.stream] = latents[c]
	}
	return l, nil
}

// resolveEncoding sizes the job of Encode.
func (p *Pipeline) resolveEncoding(r Request, video *Video) (*job, error) {
	switch {
	case !p.opened():
		return nil, ErrClosed
	case video == nil || video.source == nil:
		return nil, fault.Errorf(ErrRequest, "the Video is empty; get it from ReadVideo or Clip.Video")
	}
	source := video.source
	if r.Width == 0 || r.Height == 0 {
		sides := shapedLike(source.Size, sidesOf(r.size()), source.Size)
		if source.Frames > 1 {
			sides = frames.Even(sides)
		}
		r.Width, r.Height = cmp.Or(r.Width, sides.X), cmp.Or(r.Height, sides.Y)
	}
	if p.spec.Has(models.Video) {
		r.FPS = cmp.Or(r.FPS, p.spec.Timing.OnlyFPS, source.FPS, p.model.Presets()[0].Size.FPS)
		if err := checkRange("the frame rate", &r.FPS, minFPS, maxFPS); err != nil {
			return nil, err
		}
		r.Frames = cmp.Or(r.Frames, source.FramesAt(r.FPS))
	} else {
		r.Frames = cmp.Or(r.Frames, source.Frames)
	}
	if r.Frames > maxFrames {
		return nil, fault.Errorf(ErrRequest, "%d frames are too many to encode at once; use up to %d", r.Frames, maxFrames)
	}
	r.ExactSize, r.Duration = true, 0
	return p.resolveOnlySize(r)
}

// wholeAudio is the condition that fills the audio latent. It takes a whole number of tokens, each as a frame.
func (p *Pipeline) wholeAudio(l *Latents) encoded {
	rate := p.spec.Timing.AudioRate
	length := models.Size{Frames: max(int(math.Round(float64(l.size.Frames)/l.size.FPS*rate)), 1), FPS: rate}
	return encoded{Excerpt: models.Excerpt{Size: length}, stream: models.AudioStream, tokens: l.layout[models.AudioStream].Tokens}
}

// initRole is what InitLatents are to the family.
func (p *Pipeline) initRole() models.Role {
	if p.spec.Has(models.Video) {
		return models.RoleInitVideo
	}
	return models.RoleInit
}

// content is the part of the latents that a result shows.
func (l *Latents) content() models.Size {
	size := l.size
	if !l.framing.IsZero() {
		size.Width, size.Height = l.framing.Content.X, l.framing.Content.Y
	}
	if l.splice == nil {
		size.Frames = l.frames
	}
	return size
}

// adoptInitLatents gives a request the size of its InitLatents, and refuses what does not go with them.
func (p *Pipeline) adoptInitLatents(j *job) error {
	l := j.InitLatents
	switch {
	case l == nil:
		return nil
	case !p.canDecode(l):
		return fault.Errorf(ErrRequest, "the init latents are not of this model; call Denoise, Encode or NewLatents")
	case !p.spec.Has(p.initRole()):
		return fault.Errorf(ErrRequest, "this %s model takes no %s, and so no init latents; OnStep can replace its latents", p.files.Family.Name, p.initRole())
	case j.InitVideo != nil || j.Continue != nil || j.Image != nil && p.initRole() == models.RoleInit:
		return fault.Errorf(ErrRequest, "init latents are given beside an init image, an init video or a video to continue; leave one out")
	case j.Duration != 0 || j.AutoDuration || j.TemporalUpscale:
		return fault.Errorf(ErrRequest, "init latents decide the length and the rate; leave out the duration and the temporal upscaling")
	}
	size, content := l.size, l.content()
	agrees := func(asked, whole, shown int) bool { return asked == 0 || asked == whole || asked == shown }
	if !agrees(j.Width, size.Width, content.Width) || !agrees(j.Height, size.Height, content.Height) ||
		!agrees(j.Frames, size.Frames, content.Frames) || cmp.Or(j.FPS, size.FPS) != size.FPS {
		return fault.Errorf(ErrRequest, "the init latents are of %dx%dx%d (width, height, frames) at %v frames a second; ask for that, or for no size",
			content.Width, content.Height, content.Frames, content.FPS)
	}
	j.Width, j.Height, j.Frames, j.FPS, j.sizing = size.Width, size.Height, size.Frames, size.FPS, sizing{}
	j.Strength = cmp.Or(j.Strength, new(defaultInitStrength))
	return nil
}

// frameLikeInitLatents crops and trims the result as Decode would the InitLatents.
func frameLikeInitLatents(j *job) error {
	l := j.InitLatents
	if l == nil {
		return nil
	}
	if j.params.Size != l.size {
		return fault.Errorf(ErrRequest, "this job works at %dx%d, and the init latents are of %dx%d; make them at that size",
			j.Width, j.Height, l.size.Width, l.size.Height)
	}
	j.Frames = l.content().Frames
	if !l.framing.IsZero() {
		content := l.framing.ContentIn(sidesOf(j.lastSize), sidesOf(l.size))
		j.framing = frames.Framing{Content: content, Output: content}
	}
	return nil
}

// latentsInput leaves out an audio latent that sampling has lost, so that the audio is made anew.
func (p *Pipeline) latentsInput(j *job) conditioningInput {
	l := j.InitLatents
	hasAudio := len(l.streams) > models.AudioStream && denoise.Finite(l.streams[models.AudioStream])
	return conditioningInput{Input: models.Input{Role: p.initRole(), IsLatent: true, Size: l.size, Strength: *j.Strength, HasAudio: hasAudio}, latents: l}
}

// givenConditions has each window's part of the InitLatents.
func (p *Pipeline) givenConditions(j *job) map[encoded][]float32 {
	latents := map[encoded][]float32{}
	for _, w := range j.windows {
		for _, c := range slices.Concat(w.conditions...) {
			if c.Input == overlapInput || j.inputs[c.Input].latents == nil {
				continue
			}
			streams := j.inputs[c.Input].latents.streams
			if len(j.windows) > 1 {
				streams = p.cut(streams, c.Size, c.FirstFrame, func(s models.Stream) int { return s.Channels })
			}
			latents[c] = streams[c.stream]
		}
	}
	return latents
}

// decoderNoise takes the seed from the settings, so that saved latents decode as they would have at once.
func (l *Latents) decoderNoise(g *executor.Graph) ([][]float32, error) {
	flags := settings.Parse(l.parameters).Flags
	seed, _ := strconv.ParseInt(flags.First("seed"), 10, 64) // 0 if a noise file took its place
	return drawDecoderNoise(g, flags.First("rng"), seed)
}

// drawDecoderNoise gives the inputs of a video decoder that follow the latent. Most have none.
func drawDecoderNoise(g *executor.Graph, rng string, seed int64) (inputs [][]float32, err error) {
	for _, input := range g.Inputs[1:] {
		source, err := noise.New(cmp.Or(rng, "cuda"), seed)
		if err != nil {
			return nil, fault.Errorf(ErrRequest, "%w", err)
		}
		inputs = append(inputs, source.Normal(input.Len()))
	}
	return inputs, nil
}

// Save writes a safetensors file, which ReadLatents of this and every later release can read.
func (l *Latents) Save(path string) error {
	if l == nil || l.streams == nil {
		return errNoLatents
	}
	file := output.Latents{
		Family: l.family, Size: l.size, Parameters: l.parameters,
		Audio: l.sound.forMedia(), Content: l.framing.Content, Overlay: l.overlay,
		Frames: l.frames, Splice: l.splice,
	}
	if l.splice != nil {
		file.Output = l.framing.Output
	}
	for i, stream := range l.layout {
		file.Streams = append(file.Streams, output.LatentStream{Name: stream.Name, Grid: stream.Grid, Values: l.streams[i]})
	}
	return file.Save(path, l.inputs)
}

// ReadLatents reads what Latents.Save wrote.
func ReadLatents(path string) (*Latents, error) {
	file, err := output.ReadLatents(path)
	if err != nil {
		return nil, err
	}
	l := &Latents{
		family: file.Family, size: file.Size, parameters: file.Parameters, inputs: output.Protect(path),
		sound: soundOf(file.Audio), framing: frames.Framing{Content: file.Content, Output: file.OutputSize()}, overlay: file.Overlay,
		frames: file.Frames, splice: file.Splice,
	}
	for _, stream := range file.Streams {
		l.layout = append(l.layout, models.Stream{Name: stream.Name, Grid: stream.Grid})
		l.streams = append(l.streams, stream.Values)
	}
	if l.sound.check() != nil {
		return nil, fault.Errorf(ErrRequest, "%s: %w", path, output.ErrDamagedLatents)
	}
	return l, nil
}

// findSource gives the init video that the latents keep a part of. given, which may be nil, is the request's.
func (l *Latents) findSource(ctx context.Context, given *Video) (*Video, error) {
	if l.source != nil {
		return l.source, nil
	}
	var wanted Source
	for _, source := range l.Settings().Sources {
		if source.Flag == "init-video" {
			wanted = source
		}
	}
	switch {
	case given != nil && given.source != nil && (wanted.Hash == "" || wanted.Hash == "sha256:"+given.source.Origin.SHA256):
		return given, nil
	case wanted.Path != "":
		return ReadVideo(ctx, wanted.Path)
	case wanted.Err != nil:
		return nil, fault.Errorf(ErrRequest, "the latents keep a part of their init video, %w; put it back", wanted.Err)
	}
	return nil, fault.Errorf(ErrRequest, "the latents keep a part of an init video that was no file; give it as the request's InitVideo")
}
