package pipeline

import (
	"cmp"
	"context"
	"image"
	"strconv"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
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
		return fault.Errorf(ErrRequest, "the latents are empty; call Denoise")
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
