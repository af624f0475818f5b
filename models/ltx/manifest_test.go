package ltx

import (
	"maps"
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
	"github.com/reel/reel/weights"
)

func manifest(t testing.TB, name string) *weights.Set {
	set := testenv.Must(weights.FromManifest(assets.Manifests, name))(t)
	set.Meta["tokenizer.json"] = string(testenv.Must(os.ReadFile("../encoders/tokenizer/testdata/tokenizer.json"))(t))
	return set
}

const gemmaFile = "gemma-3-12b-it-Q4_K_M.gguf"

func manifests(t testing.TB, names []string) map[models.Part]*weights.Set {
	v, parts := v23, map[models.Part]*weights.Set{}
	if strings.Contains(names[0], "2.5") {
		v = v25
	}
	for _, name := range names {
		set := manifest(t, name)
		for _, part := range v.detect(set) {
			parts[part] = set
		}
	}
	if len(parts) != map[version]int{v23: 5, v25: 4}[v] {
		t.Fatalf("only %v are recognized", slices.Collect(maps.Keys(parts)))
	}
	return parts
}

// allStages builds the graphs of the default job.
func allStages(m models.Model) (outputs []*ggml.Tensor, err error) {
	err = ggml.Build(func() {
		size := m.Presets()[0].Size
		phase, videoCodec, audioCodec := modeltest.FirstPhase(m, size), m.Codec(video), m.Codec(audio)
		embeddings := m.EncodePrompt(models.Prompt{Tokens: models.Tokens{IDs: []int32{2, 5}}})
		clean := phase.Denoise(phase.NewStep(models.Pass{Embeddings: embeddings}))[0]
		decoded := audioCodec.Decode(size, clean[audio].RequireShape(126, 128), 0)
		outputs = append(videoCodec.Decode(size, clean[video].RequireShape(6144, 128), 1<<30), decoded[0], decoded[1].RequireShape(240480, 2),
			videoCodec.Encode(ggml.Input("", ggml.F32, 9, 64, 96, 3)).RequireShape(12, 128),
			audioCodec.Encode(ggml.Input("", ggml.F32, 80667, 2)).RequireShape(127, 128))
	})
	return outputs, err
}

// Nothing here quantizes activations, inverts a Fourier transform, shows Gemma images or audio, or decodes keyframes.
var notNeeded = regexp.MustCompile(`\.input_scale$|\.inverse_basis$|^vision_model\.|^\w+_projector\.|\.type_emb$`)

func TestPlansUseExactlyTheTensorsOfTheRealFiles(t *testing.T) {
	for preset, layouts := range map[string][][]string{
		"distilled": {splitFiles, {"ltx-2.5-22b-distilled-transformer-bf16.safetensors", splitFiles25[1], splitFiles25[2], splitFiles25[3]}},
		"dev":       {{"ltx-2.3-22b-dev.safetensors", gemmaFile}, {"ltx-2.3-22b-dev-fp8.safetensors", gemmaFile}},
	} {
		for _, names := range layouts {
			parts := manifests(t, names)
			expected := map[*ggml.Tensor]bool{}
			for _, set := range parts {
				for name, tensor := range set.Tensors {
					expected[tensor] = !notNeeded.MatchString(name)
				}
			}
			m := testenv.Must(load(parts))(t)
			if first := m.Presets()[0]; first.Name != preset || !slices.Equal(first.STGBlocks, []int{28}) {
				t.Errorf("%s has the preset %s with STG blocks %v", names[0], first.Name, first.STGBlocks)
			}
			for _, set := range parts {
				if len(set.Tensors) > 0 {
					t.Errorf("%s: %d tensors would be reported as unused", set.Path, len(set.Tensors))
				}
			}
			used := map[string]bool{} // by name, since a plan holds the codes of a scaled weight as a tensor of their own
			for _, block := range compiler.Compile(compiler.Target{Fuses: true}, testenv.Must(allStages(m))(t)...).Weights {
				used[block.Weight.Name] = true
			}
			for tensor, needed := range expected {
				if used[tensor.Name] != needed {
					t.Errorf("%s: %s is needed: %v, and used: %v", names[0], tensor.Name, needed, used[tensor.Name])
				}
			}
		}
	}
}

// Shapes come from the files, so the test above holds them only if another shape is refused.
func TestAnyOtherShapeIsRefused(t *testing.T) {
	parts := manifests(t, splitFiles)
	laterLayer := regexp.MustCompile(`(transformer_blocks|transformer_1d_blocks|blk|res_blocks|resblocks|acts.|convs.)\.[1-9]`)
	var tensors []*ggml.Tensor
	for _, set := range parts {
		for name, tensor := range set.Tensors {
			isLater := laterLayer.MatchString(name)
			if isLater && !strings.HasPrefix(name, "vocoder") && !strings.HasPrefix(name, "blk") {
				delete(set.Tensors, name) // one layer of each kind keeps this quick
			} else if !notNeeded.MatchString(name) && !isLater {
				tensors = append(tensors, tensor)
			}
		}
	}
	m := testenv.Must(load(parts))(t)
	testenv.Must(allStages(m))(t)
	for _, tensor := range tensors {
		axis := min(1, len(tensor.Shape)-1)
		tensor.Shape[axis]++
		if _, err := allStages(m); err == nil {
			t.Errorf("%s is accepted as %v", tensor.Name, tensor.Shape)
		}
		tensor.Shape[axis]--
	}
}

func TestOtherVersionsAndIncompleteFilesAreRefused(t *testing.T) {
	extra := ggml.Const([]float32{0})
	for want, change := range map[string]func(*weights.Set){
		"LTX-2.0":             func(s *weights.Set) { s.Tensors["caption_projection.linear_1.weight"] = extra },
		"48 of its 50 blocks": func(s *weights.Set) { s.Meta["config"] = `{"transformer": {"num_layers": 50}}` },
		"transformer_blocks.7.ff.net.2.bias is missing": func(s *weights.Set) { delete(s.Tensors, "transformer_blocks.7.ff.net.2.bias") },
	} {
		parts := manifests(t, splitFiles)
		change(parts[models.Diffusion])
		if _, err := load(parts); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), splitFiles[0]) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// BenchmarkPlanning builds and compiles every stage of the 22B model.
func BenchmarkPlanning(b *testing.B) {
	m := testenv.Must(load(manifests(b, splitFiles)))(b)
	for b.Loop() {
		compiler.Compile(compiler.Target{MatrixType: ggml.BF16, Fuses: true}, testenv.Must(allStages(m))(b)...)
	}
}
