package h3

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/weights"
)

func TestRealFilesBindWhole(t *testing.T) {
	files := testenv.Must(syntheticFiles(true)(false))(t)
	listed := func(name string) *weights.Set {
		return testenv.Must(weights.FromManifest(os.DirFS("testdata"), name))(t)
	}
	for _, transformer := range []*weights.Set{files[0], listed("minimax_h3_fl2va_bf16.safetensors"), listed("transformer")} {
		transformer.Path = "h3.safetensors"
		parts := map[models.Part]*weights.Set{models.Diffusion: transformer, models.TextEncoder: files[1], models.VAE: files[2]}
		m, unused, err := Family().Load(parts)
		if err != nil || len(unused[transformer]) > 0 {
			t.Fatalf("%v, with %q unused", err, unused[transformer])
		}
		err = ggml.Build(func() {
			phase := modeltest.FirstPhase(m, usualSize)
			phase.Denoise(phase.NewStep(models.Pass{Embeddings: []*ggml.Tensor{ggml.Input("", ggml.F32, 8, 5376)}}))
			if video, audio := phase.Streams[0].Tokens, phase.Streams[1].Tokens; video != 37*30*54 || audio != 2*207 {
				t.Errorf("the streams have %d and %d tokens", video, audio)
			}
		})
		if err != nil {
			t.Error(err)
		}
	}
}

// Package families checks FL2VA.
func TestRef2VAKeepsTheContract(t *testing.T) {
	files := testenv.Must(syntheticFiles(false)(true))(t)
	files[0].Path = "minimax_h3_ref2va.safetensors"
	folder := seeded.Folder(t, seeded.Set(t, "testdata", "miniature").Tensors, "testdata/configs.json")
	audioVAE := testenv.Must(weights.Open(filepath.Join(folder, "audio_vae")))(t)
	defer func() { _ = audioVAE.Close() }()
	modeltest.Check(t, Family(), append(files, audioVAE))
}
