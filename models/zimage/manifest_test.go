package zimage

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

func manifests(t *testing.T, names ...string) (sets []*weights.Set) {
	for _, name := range names {
		folder := os.DirFS("testdata")
		if slices.Contains(splitFiles, name) {
			folder = fs.FS(assets.Manifests)
		}
		sets = append(sets, testenv.Must(weights.FromManifest(folder, name))(t))
	}
	return sets
}

func allStages(m *model, size models.Size) (output *ggml.Tensor, err error) {
	err = ggml.Build(func() {
		phase, codec := modeltest.FirstPhase(m, size), m.Codec(models.VideoStream)
		step := phase.NewStep(modeltest.PassOf(m, "a cat"))
		step.Latents[0] = codec.Encode(ggml.Input("", ggml.F32, 1, size.Height, size.Width, 3))
		output = codec.Decode(size, phase.Denoise(step)[0][0], 0)[0]
	})
	return output, err
}

// The prompt embeddings come from the hidden state before Qwen's last layer. The bias of the VAE's keys cancels in the softmax.
var notNeeded = regexp.MustCompile(`(\.|to_)k\.bias|^(blk|(text_encoder\.)?model\.layers)\.35\.|^output_norm|model\.norm\.`)

func TestPlansUseExactlyTheTensorsOfTheRealFiles(t *testing.T) {
	for _, names := range [][]string{splitFiles, {"z_image_turbo_bf16.safetensors", "qwen_3_4b.safetensors", "ae.safetensors"}, {"Z-Image-Turbo"}} {
		sets := manifests(t, names...)
		expected := map[string]bool{} // by the file's names, which the parts of a fused weight keep
		for _, set := range sets {
			for name := range set.Tensors {
				expected[name] = !notNeeded.MatchString(name)
			}
		}
		m := loadAll(t, sets...)
		used := map[string]bool{}
		if m.transformer.settings.Axes != [3]int{32, 48, 48} {
			t.Errorf("%s has the axes %v", names[0], m.transformer.settings.Axes)
		}
		output := testenv.Must(allStages(m, m.Fit(models.Size{Width: 1000, Height: 1000})))(t)
		for _, block := range compiler.Compile(compiler.Target{Fuses: true}, output).Weights {
			used[block.Weight.Name] = true
		}
		for name, needed := range expected {
			if used[name] != needed {
				t.Errorf("%s: %s is needed: %v, and used: %v", names[0], name, needed, used[name])
			}
		}
	}
}

// Shapes come from the files, so the test above holds them only if another shape is refused.
func TestAnyOtherShapeIsRefused(t *testing.T) {
	later := regexp.MustCompile(`(layers|refiner|blk)\.([2-9]|\d\d)`)
	for _, names := range [][]string{splitFiles, {"Z-Image-Turbo"}} {
		sets := manifests(t, names...)
		var tensors []*ggml.Tensor
		for _, set := range sets {
			for name, tensor := range set.Tensors {
				if later.MatchString(name) {
					delete(set.Tensors, name)
				} else if !notNeeded.MatchString(name) && !strings.Contains(name, "s.1.") && !strings.HasPrefix(name, "blk.1.") {
					tensors = append(tensors, tensor)
				}
			}
		}
		m := loadAll(t, sets...)
		tensors = slices.DeleteFunc(tensors, func(t *ggml.Tensor) bool { return strings.Contains(t.Name, "qkv") }) // which loading has cut
		a := m.transformer.Blocks[0].Block.Attention
		tensors = append(tensors, a.Query.Weight, a.Key.Weight, a.Value.Weight)
		size := m.Fit(models.Size{Width: 1, Height: 1})
		testenv.Must(allStages(m, size))(t)
		for _, tensor := range tensors {
			axis := min(1, len(tensor.Shape)-1)
			tensor.Shape[axis]++
			if _, err := allStages(m, size); err == nil {
				t.Errorf("%s is accepted as %v", tensor.Name, tensor.Shape)
			}
			tensor.Shape[axis]--
		}
	}
}

func TestWrongAndIncompleteFilesAreRefused(t *testing.T) {
	for want, change := range map[string]func(transformer, qwen *weights.Set){
		"Qwen3-4B-Q6_K.gguf: this Qwen3 has a width of 4096, and the diffusion model needs 2560": func(_, s *weights.Set) {
			s.Tensors["token_embd.weight"].Shape[1] = 4096
		},
		"Qwen3-4B-Q6_K.gguf: it has 36 of its 40 layers": func(_, s *weights.Set) { s.Meta["qwen3.block_count"] = 40.0 },
		"Qwen3-4B-Q6_K.gguf: the tensor output_norm":     func(_, s *weights.Set) { nn.Discard(s.Tensors, "blk.35.", "output_norm") },
		"z_image_turbo-Q4_K.gguf: it has 29 of its 30 blocks": func(s, _ *weights.Set) {
			s.Meta["config.json"] = `{"n_layers": 30}`
			nn.Discard(s.Tensors, "layers.29.")
		},
		"z_image_turbo-Q4_K.gguf: its axes_dims":                func(s, _ *weights.Set) { s.Meta["config.json"] = `{"axes_dims": [32, 32, 32]}` },
		"z_image_turbo-Q4_K.gguf: the tensor layers.7.ffn_norm": func(s, _ *weights.Set) { nn.Discard(s.Tensors, "layers.7.ffn_norm2") },
	} {
		sets := manifests(t, splitFiles...)
		change(sets[0], sets[1])
		if _, err := load(modeltest.PartsOf(detect, sets...)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestOtherFamiliesFilesAreNotClaimed(t *testing.T) {
	fourChannels := manifests(t, "ae.safetensors")[0]
	fourChannels.Tensors["decoder.conv_in.weight"].Shape[1] = 4
	for _, set := range []*weights.Set{fourChannels, testenv.Must(weights.FromManifest(assets.Manifests, "gemma-3-12b-it-Q4_K_M.gguf"))(t)} {
		if parts := detect(set); parts != nil {
			t.Errorf("%s is said to hold %v", set.Path, parts)
		}
	}
}
