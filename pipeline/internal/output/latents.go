package output

import (
	"cmp"
	"encoding/json"
	"errors"
	"image"
	"io/fs"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/timeline"
	"github.com/reel/reel/weights"
)

// A latents file is safetensors. Its metadata has latentsHeader as JSON under latentsKey. Each stream is an F32 tensor
// with the stream's name and grid. Input audio is F32 [samples, channels]. The overlay is I32 [height, width], each
// value's bytes being R, G, B and A. Version 2 added the overlay and the content's size. Version 3 added
// the result's own length, and the splice with its cells, F32 [video tokens].
const (
	latentsKey     = "reel.latents"
	latentsVersion = 3
	audioTensor    = "given_sound"
	overlayTensor  = "overlay"
	cellsTensor    = "cells"
)

type latentsHeader struct {
	Version       int      `json:"version"`
	Family        string   `json:"family"`
	Width         int      `json:"width"`
	Height        int      `json:"height"`
	Frames        int      `json:"frames"`
	FPS           float64  `json:"fps"`
	Streams       []string `json:"streams"`
	SampleRate    int      `json:"sample_rate,omitempty"` // of the input audio
	Parameters    string   `json:"parameters"`
	ContentWidth  int      `json:"content_width,omitempty"`
	ContentHeight int      `json:"content_height,omitempty"`

	ResultFrames int              `json:"content_frames,omitempty"` // unless they are Frames
	OutputWidth  int              `json:"output_width,omitempty"`
	OutputHeight int              `json:"output_height,omitempty"`
	Splice       *timeline.Splice `json:"splice,omitempty"`
}

// Latents is what a latents file holds.
type Latents struct {
	Family     string
	Size       models.Size // that the model decodes
	Parameters string
	Streams    []LatentStream // the image or the video first
	Audio      *media.Audio   // unless nil, the input audio, which the result has in place of decoded audio
	// The decoded frames are cropped to Content, unless that is zero, and then scaled to the size of any Overlay.
	Content image.Point
	Overlay *image.RGBA // unless nil, the pixels that inpainting keeps

	Frames int // of the result: the first so many that are decoded, or with a Splice the init video's
	Splice *timeline.Splice
	Output image.Point // with a Splice: the size that the cropped frames are scaled to
}

// LatentStream is the latent of one stream.
type LatentStream struct {
	Name   string
	Grid   []int
	Values []float32
}

// OutputSize is the size that the cropped frames are scaled to. It is zero if they are not cropped.
func (l *Latents) OutputSize() image.Point {
	if l.Splice != nil {
		return l.Output
	}
	if l.Overlay == nil || l.Content == (image.Point{}) {
		return l.Content
	}
	return l.Overlay.Rect.Size()
}

// ErrDamagedLatents says that the parts of a latents file do not fit together.
var ErrDamagedLatents = errors.New("the latents are damaged; make them again")

// Save writes the latents.
func (l *Latents) Save(path string, protected Protected) error {
	header := latentsHeader{
		Version: latentsVersion, Family: l.Family, Parameters: l.Parameters,
		Width: l.Size.Width, Height: l.Size.Height, Frames: l.Size.Frames, FPS: l.Size.FPS,
		ContentWidth: l.Content.X, ContentHeight: l.Content.Y,
	}
	var tensors []*ggml.Tensor
	if l.Frames != l.Size.Frames || l.Splice != nil {
		header.ResultFrames, header.Splice = l.Frames, l.Splice
		header.OutputWidth, header.OutputHeight = l.Output.X, l.Output.Y
	}
	if l.Splice != nil && l.Splice.Cells != nil {
		tensors = append(tensors, f32Tensor(cellsTensor, l.Splice.Cells, len(l.Splice.Cells)))
	}
	for _, stream := range l.Streams {
		header.Streams = append(header.Streams, stream.Name)
		tensors = append(tensors, f32Tensor(stream.Name, stream.Values, stream.Grid...))
	}
	if audio := l.Audio; audio != nil {
		header.SampleRate = audio.Rate
		tensors = append(tensors, f32Tensor(audioTensor, audio.Samples, len(audio.Samples)/audio.Channels, audio.Channels))
	}
	if overlay := l.Overlay; overlay != nil {
		tensors = append(tensors, ggml.Weight(overlayTensor, ggml.I32, overlay.Pix, overlay.Rect.Dy(), overlay.Rect.Dx()))
	}
	text, _ := json.Marshal(header)
	return SaveTensors(path, tensors, map[string]string{latentsKey: string(text)}, protected)
}

func f32Tensor(name string, values []float32, shape ...int) *ggml.Tensor {
	return ggml.Weight(name, ggml.F32, ggml.Reinterpret[byte](values), shape...)
}

// ReadLatents reads any version of the format. The caller is to check the audio's rate and samples.
func ReadLatents(path string) (*Latents, error) {
	file, err := weights.Open(path)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable || errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Errorf(fault.ErrRequest, "%w", err)
	}
	if err != nil { // its advice is for a model's file
		return nil, fault.Errorf(fault.ErrRequest, "%s is cut off or damaged, or holds no latents; name a .latents file that reel saved", path)
	}
	l, err := latentsIn(file)
	err = errors.Join(err, file.Close())
	if err != nil {
		return nil, fault.Errorf(fault.ErrRequest, "%s: %w", path, err)
	}
	return l, nil
}

// latentsIn copies what it needs, so that the file can be closed.
func latentsIn(file *weights.Set) (*Latents, error) {
	var header latentsHeader
	err := json.Unmarshal([]byte(file.Text(latentsKey)), &header)
	switch {
	case header.Version > latentsVersion:
		return nil, errors.New("these latents are from a later release of reel; use that one")
	case err != nil || header.Version < 1 || len(header.Streams) == 0 || len(header.Streams) > len(file.Tensors):
		return nil, errors.New("it holds no latents that reel saved")
	}
	l := &Latents{
		Family: header.Family, Parameters: header.Parameters,
		Size:    models.Size{Width: header.Width, Height: header.Height, Frames: header.Frames, FPS: header.FPS},
		Content: image.Pt(header.ContentWidth, header.ContentHeight),
		Frames:  cmp.Or(header.ResultFrames, header.Frames), Splice: header.Splice, Output: image.Pt(header.OutputWidth, header.OutputHeight),
	}
	if t := file.Tensors[cellsTensor]; t != nil {
		if t.Type != ggml.F32 || t.Data == nil || l.Splice == nil {
			return nil, ErrDamagedLatents
		}
		l.Splice.Cells = copyValues(t)
	}
	for _, name := range header.Streams {
		t := file.Tensors[name]
		if t == nil || t.Type != ggml.F32 || t.Data == nil {
			return nil, ErrDamagedLatents
		}
		l.Streams = append(l.Streams, LatentStream{name, t.Shape, copyValues(t)})
	}
	if t := file.Tensors[audioTensor]; t != nil && t.Type == ggml.F32 && len(t.Shape) == 2 {
		l.Audio = &media.Audio{Rate: header.SampleRate, Channels: t.Dim(1), Samples: copyValues(t)}
	}
	if t := file.Tensors[overlayTensor]; t != nil {
		if t.Type != ggml.I32 || len(t.Shape) != 2 || len(t.Data) == 0 {
			return nil, ErrDamagedLatents
		}
		height, width := t.Dim(0), t.Dim(1)
		l.Overlay = &image.RGBA{Pix: slices.Clone(t.Data), Stride: 4 * width, Rect: image.Rect(0, 0, width, height)}
	}
	// Only the first stream must be finite: a video whose audio was lost is still of use.
	if slices.ContainsFunc(l.Streams[0].Values, notFinite) || (l.Audio == nil) != (header.SampleRate == 0) || !l.framingFits() || !l.spliceFits() {
		return nil, ErrDamagedLatents
	}
	return l, nil
}

func copyValues(t *ggml.Tensor) []float32 { return ggml.Reinterpret[float32](slices.Clone(t.Data)) }

func notFinite(value float32) bool {
	return math.IsNaN(float64(value)) || math.IsInf(float64(value), 0)
}

// framingFits reports whether Content and Overlay can be applied to the decoded frames.
func (l *Latents) framingFits() bool {
	decoded := image.Pt(l.Size.Width, l.Size.Height)
	cropped := l.Content != image.Point{}
	if cropped && (min(l.Content.X, l.Content.Y) < 1 || l.Content.X > decoded.X || l.Content.Y > decoded.Y) {
		return false
	}
	if l.Overlay == nil {
		return true
	}
	return l.Size.Frames == 1 && (cropped || l.Overlay.Rect.Size() == decoded)
}

// spliceFits reports whether the result's frames and audio can be put together.
func (l *Latents) spliceFits() bool {
	const maxSide = 16384
	s, grid := l.Splice, l.Streams[0].Grid
	if s == nil {
		return l.Frames >= 1 && l.Frames <= l.Size.Frames
	}
	framed := l.Content != image.Point{}
	switch {
	case s.Offset < 0 || s.Offset >= l.Frames || s.From < 0 || s.To > l.Frames || s.From > s.To || l.Overlay != nil:
		return false
	case s.HasVideo() && (s.From < s.Offset || s.To > s.Offset+l.Size.Frames):
		return false
	case s.HasAudio() && (l.Audio == nil || l.Audio.Channels > 2 || s.AudioFrom < 0 || s.AudioFrom*l.Size.FPS > float64(l.Frames)):
		return false
	case framed != (l.Output != image.Point{}) || framed && (min(l.Output.X, l.Output.Y) < 1 || max(l.Output.X, l.Output.Y) > maxSide):
		return false
	}
	return s.Cells == nil || len(grid) == 4 && len(s.Cells) == grid[0]*grid[1]*grid[2]
}
