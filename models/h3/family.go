// Package h3 is the MiniMax-H3 family: Qwen3-VL, a single-stream transformer that makes video and stereo audio
// together, and a VAE for each. Widths, depths and head counts come from the shapes of the weights.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package h3

import (
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/weights"
)

const visionPart = qwenvl.VisionPart

var (
	frameRoles     = []models.Role{models.RoleFirstFrame, models.RoleLastFrame, models.RoleKeyframe}
	referenceRoles = []models.Role{models.RoleReference, models.RoleReferenceVideo, models.RoleReferenceAudio}
)

// Family describes MiniMax-H3 to the pipeline.
func Family() models.Family {
	return models.Family{
		Name:        "MiniMax-H3",
		Spec:        spec(),
		Detect:      detect,
		Bind:        load,
		BindsInPart: true,
		Benchmarks: []models.Benchmark{
			{Case: "h3", Files: syntheticFiles(false), SizeFor: sizeFor},
			{Case: "h3-q8", Files: syntheticFiles(true), SizeFor: sizeFor},
		},
		Tokenize: func(vocabulary *weights.Set, prompt string) ([]int32, error) {
			t, err := qwenvl.Tokenizer(vocabulary)
			if err != nil {
				return nil, err
			}
			return tokenize(t, prompt).IDs, nil
		},
	}
}

func spec() models.Spec {
	return models.Spec{
		Parts: []models.PartSpec{
			{Part: models.Diffusion, Required: true}, {Part: models.TextEncoder, Required: true},
			{Part: models.VAE, Required: true}, {Part: models.AudioVAE},
			qwenvl.VisionSpec(),
		},
		Streams:  []models.StreamKind{models.Video, models.Audio},
		Inputs:   slices.Concat(frameRoles, referenceRoles, heldRoles),
		Settings: []models.Setting{models.FlowShift},
		Timing:   timing,
	}
}

func (m *model) Spec() models.Spec {
	s := spec()
	s.MaxReferences, s.Instead = 9, map[models.Feature]string{}
	refuse := func(roles []models.Role, advice string) {
		for _, role := range roles {
			s.Instead[role] = advice
		}
	}
	switch m.task {
	case fromFrames:
		s.Inputs, s.MaxReferences = slices.Concat(frameRoles, heldRoles), 0
		refuse(referenceRoles, "give --diffusion-model its ref2va twin, or the transformer_ref folder")
	case fromReferences:
		s.Inputs = slices.Concat(referenceRoles, heldRoles)
		refuse(frameRoles, "use its fl2va twin, or give the image as a reference")
	case unknownTask:
	}
	return s
}
