package sd

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// The tests of package pipeline compare the miniature models with diffusers. These compare other layouts with the
// miniatures' own.

// estimate returns the denoised latent of one pass over a small input.
func estimate(t *testing.T, parts map[models.Part]*weights.Set) []float32 {
	m := testenv.Must(load(parts))(t)
	for _, set := range parts {
		if unused := set.Unused(); len(unused) > 0 {
			t.Errorf("%v would be reported as unused", unused)
		}
	}
	phase := modeltest.FirstPhase(m, models.Size{Width: 32, Height: 32})
	step, timestep := phase.NewStep(modeltest.PassOf(m, "a cat")), phase.Timestep([]float64{2})
	step.Latents[0], step.Timestep = seeded.Tensor("latent", 16, 4), ggml.Const(timestep, len(timestep))
	return testgraph.Run(t, phase.Denoise(step)[0][0])
}

func renamed(set *weights.Set, prefix string, pairs ...string) *weights.Set {
	other := &weights.Set{Tensors: maps.Clone(set.Tensors), Meta: map[string]any{}}
	maps.DeleteFunc(other.Tensors, func(name string, _ *ggml.Tensor) bool { return !strings.HasPrefix(name, prefix) })
	nn.Rename(other.Tensors, "", strings.NewReplacer(pairs...))
	return other
}

func TestOtherProgramsNamesAndSeparateFiles(t *testing.T) {
	const first, second = "conditioner.embedders.0.transformer.", "conditioner.embedders.1.model."
	set := seeded.Set(t, "testdata", "sdxl")
	alone := func(prefix string) *weights.Set { return renamed(set, prefix, prefix, "") }
	want := estimate(t, modeltest.PartsOf(detect, renamed(set, "")))

	converted := renamed(set, "", first, "cond_stage_model.transformer.",
		second+"transformer.resblocks", "cond_stage_model.1.transformer.text_model.encoder.layers",
		second+"token_embedding", "cond_stage_model.1.transformer.text_model.embeddings.token_embedding",
		second+"positional_embedding", "cond_stage_model.1.transformer.text_model.embeddings.position_embedding.weight",
		second, "cond_stage_model.1.transformer.text_model.", "attn.in_proj_", "self_attn.in_proj.")
	testgraph.Near(t, "stable-diffusion.cpp's names", estimate(t, modeltest.PartsOf(detect, converted)), want, 0)

	whole, l, g, vae := renamed(set, ""), alone(first), alone(second), alone("first_stage_model.")
	whole.Tensors[first+"text_model.embeddings.position_ids"] = ggml.Const(make([]float32, 77), 1, 77)
	parts := modeltest.PartsOf(detect, whole)
	parts[models.VAE] = vae
	testenv.Must(load(parts))(t)
	if len(whole.Tensors) > 0 {
		t.Errorf("beside another VAE, %v would be reported as unused", whole.Unused())
	}
	parts = modeltest.PartsOf(detect, alone("model.diffusion_model."), alone("first_stage_model."), g)
	parts[models.TextEncoder] = l // only the real widths tell the two apart
	testgraph.Near(t, "separate files", estimate(t, parts), want, 0)
}

// randomBlocks serves the types whose blocks start with their scales.
func randomBlocks(kind ggml.Type, values int) []byte {
	data := make([]byte, kind.Bytes(values))
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // which never fails
	for block := range slices.Chunk(data, kind.Bytes(kind.BlockValues())) {
		ggml.F16.Encode(block, []float32{3e-4, 2e-3})
	}
	return data
}

func TestReshapedGGUFTensors(t *testing.T) {
	for _, kind := range []ggml.Type{ggml.Q8_0, ggml.Q4_K} {
		plain := seeded.Set(t, "testdata", "tiny")
		stored := renamed(plain, "")
		for name, tensor := range plain.Tensors {
			switch {
			case !strings.HasPrefix(name, "model.") || len(tensor.Shape) < 2:
			case strings.Contains(name, "in_layers"): // flattened, with no metadata for it
				stored.Tensors[name] = ggml.Weight(name, ggml.F32, tensor.Data, tensor.Dim(0), tensor.Len()/tensor.Dim(0))
			default:
				stored.Tensors[name] = ggml.Weight(name, kind, randomBlocks(kind, tensor.Len()), tensor.Len()/256, 256)
				plain.Tensors[name] = ggml.Const(testgraph.Values(stored.Tensors[name]), tensor.Shape...)
				stored.Tensors[name] = weights.Reshaped(stored.Tensors[name], tensor.Shape...) // as opening its file does
			}
		}
		testgraph.Near(t, kind.String(), estimate(t, modeltest.PartsOf(detect, stored)), estimate(t, modeltest.PartsOf(detect, plain)), 1e-5)
	}
}

func TestLayersHaveTheNamesOfBothLayouts(t *testing.T) {
	for _, files := range [][2]string{{sd1File, "stable-diffusion-v1-5"}, {"SSD-1B-A1111.safetensors", "SSD-1B"}} {
		folder := manifest(t, files[1])
		for _, layer := range testenv.Must(load(modeltest.PartsOf(detect, manifest(t, files[0]))))(t).Layers() {
			in := func(set *weights.Set, prefix string) bool {
				return slices.ContainsFunc(layer.Names, func(name string) bool {
					return set.Tensors[prefix+name+".weight"] != nil || set.Tensors[prefix+"text_model."+name+".weight"] != nil
				})
			}
			prefix := map[models.Part]string{models.Diffusion: "unet.", models.TextEncoder: "text_encoder.", models.TextEncoder2: "text_encoder_2."}
			own := strings.TrimSuffix(strings.TrimPrefix(layer.Weight.Name, "model.diffusion_model."), ".weight")
			if !in(folder, prefix[layer.Part]) || (layer.Part == models.Diffusion && !slices.Contains(layer.Names, own)) {
				t.Errorf("%s of %s has the names %v", layer.Weight.Name, files[0], layer.Names)
			}
		}
	}
}
