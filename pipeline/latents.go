package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"image"
	"io"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// Latents is a finished clip before decoding. It can be decoded any number of times, by any pipeline that has
// the same model, and kept in a file.
type Latents struct {
	family     string
	size       models.Size
	parameters string
	layout     []models.Stream // of which only Name and Grid are kept in a file
	streams    [][]float32     // the audio's is NaN if sampling lost it
	sound      *Sound          // unless nil, was given, and stands for the second stream
	inputs     inputFiles      // that they were made or read from
	framing    framing
	overlay    *image.RGBA // unless nil, the pixels that inpainting keeps
}

func (l *Latents) fits(layout []models.Stream) bool {
	return slices.EqualFunc(l.layout, layout, func(a, b models.Stream) bool { return slices.Equal(a.Grid, b.Grid) })
}

// In a file, the metadata has storedLatents as JSON under latentsKey. A stream has its name and grid, and given
// sound is [instants, channels]. The overlay is I32 [height, width], each value's bytes being R, G, B and A.
// Version 2 added the overlay and the content's size.
const (
	latentsKey     = "reel.latents"
	latentsVersion = 2
	givenSoundName = "given_sound"
	overlayName    = "overlay"
)

type storedLatents struct {
	Version    int      `json:"version"`
	Family     string   `json:"family"`
	Width      int      `json:"width"`
	Height     int      `json:"height"`
	Frames     int      `json:"frames"`
	FPS        float64  `json:"fps"`
	Streams    []string `json:"streams"`
	SampleRate int      `json:"sample_rate,omitempty"` // of given sound
	Parameters string   `json:"parameters"`
	// The frames are cropped to this size, unless it is 0, and then scaled to the overlay's if there is one.
	ContentWidth  int `json:"content_width,omitempty"`
	ContentHeight int `json:"content_height,omitempty"`
}

// Settings tells how the latents were made.
func (l *Latents) Settings() *Settings {
	if l == nil {
		return &Settings{}
	}
	return parseSettings(l.parameters)
}

// Save writes a safetensors file, which ReadLatents of this and every later release can read.
func (l *Latents) Save(path string) error {
	if l == nil || l.streams == nil {
		return fault.Errorf(ErrRequest, "the latents are empty; call Denoise")
	}
	if err := l.inputs.refuse(path); err != nil {
		return err
	}
	stored := storedLatents{
		Version: latentsVersion, Family: l.family, Parameters: l.parameters,
		Width: l.size.Width, Height: l.size.Height, Frames: l.size.Frames, FPS: l.size.FPS,
		ContentWidth: l.framing.content.X, ContentHeight: l.framing.content.Y,
	}
	var tensors []*ggml.Tensor
	for i, s := range l.layout {
		stored.Streams = append(stored.Streams, s.Name)
		tensors = append(tensors, ggml.Weight(s.Name, ggml.F32, ggml.Reinterpret[byte](l.streams[i]), s.Grid...))
	}
	if s := l.sound; s != nil {
		stored.SampleRate = s.SampleRate
		tensors = append(tensors, ggml.Weight(givenSoundName, ggml.F32, ggml.Reinterpret[byte](s.Samples), len(s.Samples)/s.Channels, s.Channels))
	}
	if l.overlay != nil {
		tensors = append(tensors, ggml.Weight(overlayName, ggml.I32, l.overlay.Pix, l.overlay.Rect.Dy(), l.overlay.Rect.Dx()))
	}
	text, _ := json.Marshal(stored)
	return saveTensors(path, tensors, map[string]string{latentsKey: string(text)})
}

func saveTensors(path string, tensors []*ggml.Tensor, meta map[string]string) error {
	var file atomicfile.Batch
	defer file.Abandon()
	err := file.Write(path, func(w io.Writer) error { return weights.WriteSafetensors(w, tensors, meta) })
	if err == nil {
		err = file.Commit()
	}
	return outputError(context.Background(), path, err)
}

// ReadLatents reads what Latents.Save wrote.
func ReadLatents(path string) (*Latents, error) {
	file, err := weights.Open(path)
	if err != nil {
		return nil, fault.Errorf(ErrRequest, "%w", err)
	}
	l, err := latentsIn(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, fault.Errorf(ErrRequest, "%s: %w", path, err)
	}
	l.inputs = newInputFiles(path)
	return l, nil
}

func latentsIn(file *weights.Set) (*Latents, error) {
	var stored storedLatents
	switch err := json.Unmarshal([]byte(file.Text(latentsKey)), &stored); {
	case stored.Version > latentsVersion:
		return nil, errors.New("these latents are from a later release of reel; use that one")
	case err != nil || stored.Version < 1 || len(stored.Streams) == 0 || len(stored.Streams) > len(file.Tensors):
		return nil, errors.New("it holds no latents that reel saved")
	}
	l := &Latents{
		family: stored.Family, parameters: stored.Parameters,
		size: models.Size{Width: stored.Width, Height: stored.Height, Frames: stored.Frames, FPS: stored.FPS},
	}
	damaged := errors.New("the latents are damaged; make them again")
	for s, name := range stored.Streams {
		t := file.Tensors[name]
		if t == nil || t.Type != ggml.F32 || t.Data == nil {
			return nil, damaged
		}
		values := ggml.Reinterpret[float32](slices.Clone(t.Data))
		if s == videoStream && checkFinite(StageDenoise, values) != nil { // without its audio a video is still of use
			return nil, damaged
		}
		l.layout, l.streams = append(l.layout, models.Stream{Name: name, Grid: t.Shape}), append(l.streams, values)
	}
	if t := file.Tensors[givenSoundName]; t != nil && t.Type == ggml.F32 && len(t.Shape) == 2 {
		l.sound = &Sound{SampleRate: stored.SampleRate, Channels: t.Dim(1), Samples: ggml.Reinterpret[float32](slices.Clone(t.Data))}
	}
	if (l.sound == nil) != (stored.SampleRate == 0) || l.sound.check() != nil || !l.readFraming(stored, file.Tensors[overlayName]) {
		return nil, damaged
	}
	return l, nil
}

// readFraming reports whether a file's content size and overlay, which may be nil, fit its frames.
func (l *Latents) readFraming(stored storedLatents, overlay *ggml.Tensor) bool {
	output, content := image.Pt(stored.Width, stored.Height), image.Pt(stored.ContentWidth, stored.ContentHeight)
	cropped := content != image.Point{}
	if cropped {
		if min(content.X, content.Y) < 1 || content.X > output.X || content.Y > output.Y {
			return false
		}
		l.framing = framing{content, content}
	}
	if overlay == nil {
		return true
	}
	if overlay.Type != ggml.I32 || len(overlay.Shape) != 2 || len(overlay.Data) == 0 || stored.Frames != 1 {
		return false
	}
	size := image.Pt(overlay.Dim(1), overlay.Dim(0))
	l.overlay = &image.RGBA{Pix: slices.Clone(overlay.Data), Stride: 4 * size.X, Rect: image.Rectangle{Max: size}}
	if cropped {
		l.framing.output = size
	}
	return cropped || size == output
}
