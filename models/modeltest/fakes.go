// Package modeltest has the checks that every model family must pass, and four tiny fake families whose shapes differ
// from the real ones'. The build tag modeltest registers the fakes in the program.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package modeltest

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// The names of the fake families.
const (
	SilentVideo = "fake-silent"  // video without audio or STG, from a first frame if one is given
	TwoExperts  = "fake-experts" // video whose high and low sigmas have a network and a CFG scale each
	Editor      = "fake-editor"  // images from references, which both the text encoder and the network see
	TwoStreams  = "fake-streams" // video and audio, with one prompt embedding and a schedule each
)

// HighNoiseExpert is the part that only TwoExperts has.
const HighNoiseExpert models.Part = "high-noise diffusion model"

// Families lists the fakes.
func Families() []models.Family {
	video := []models.StreamKind{models.Video}
	firstFrame := []models.Role{models.RoleFirstFrame}
	expert := models.PartSpec{
		Part: HighNoiseExpert, Required: true, Flag: "high-noise-diffusion-model", Help: "`FILE` with the expert for the first steps",
	}
	return []models.Family{
		family(SilentVideo, models.Spec{Streams: video, Inputs: firstFrame}, planSilentVideo),
		family(TwoExperts, models.Spec{Streams: video, Inputs: firstFrame, Parts: []models.PartSpec{expert}}, planTwoExperts),
		family(Editor, models.Spec{
			Streams: []models.StreamKind{models.Image}, Inputs: []models.Role{models.RoleReference}, MaxReferences: 3,
		}, planEditor),
		family(TwoStreams, models.Spec{Streams: []models.StreamKind{models.Video, models.Audio}}, planTwoStreams),
	}
}

// family makes a fake whose one file holds the diffusion model, the text encoder and the VAEs.
func family(name string, spec models.Spec, plan planner) models.Family {
	inFile := []models.Part{models.Diffusion, models.TextEncoder, models.VAE}
	for _, part := range inFile {
		spec.Parts = append(spec.Parts, models.PartSpec{Part: part, Required: true})
	}
	spec.Guidance, spec.Settings = []models.GuidanceKind{models.CFG}, []models.Setting{models.FlowShift}
	return models.Family{
		Name: name, Spec: spec,
		Detect: func(set *weights.Set) []models.Part {
			switch {
			case set.Tensors[name+".network.mix"] == nil:
				return nil
			case strings.Contains(set.Name(), "high_noise"): // the experts have the same tensors
				return []models.Part{HighNoiseExpert}
			}
			return inFile
		},
		Bind: func(parts map[models.Part]*weights.Set) (models.Model, error) {
			m, set := &fake{spec: spec, plan: plan}, parts[models.Diffusion]
			err := nn.Bind(set.Tensors, name+".", m)
			if expert := parts[HighNoiseExpert]; expert != nil && err == nil {
				set, err = expert, nn.Bind(expert.Tensors, name+".network.", &m.highNoise)
			}
			if err != nil {
				return nil, &models.FileError{Path: set.Path, Err: err}
			}
			return m, nil
		},
	}
}

// Write stores a fake family's files in a new folder, from which the model can be loaded, and returns the folder.
func Write(t testing.TB, family string) string {
	t.Helper()
	folder := t.TempDir()
	write := func(file string, shapes map[string][]int) {
		tensors := map[string]*ggml.Tensor{}
		for _, name := range slices.Sorted(maps.Keys(shapes)) {
			tensors[family+"."+name] = seeded.Tensor(file+name, shapes[name]...)
		}
		seeded.Write(t, filepath.Join(folder, file), tensors, "")
	}
	write("fake.safetensors", map[string][]int{
		"network.mix": {channels, channels}, "text.table": {256, channels}, "text.vision": {channels, 3},
		"vae.encoder": {channels, cell * cell * 3}, "vae.decoder": {cell * cell * 3, channels}, "vae.vocoder": {samplesPerToken, channels},
	})
	if family == TwoExperts {
		write("high_noise.safetensors", map[string][]int{"network.mix": {channels, channels}})
	}
	return folder
}
