package kl

import (
	"fmt"
	"strings"
	"testing"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

var flux = Scaling{Scale: 0.3611, Shift: 0.1159}

// The expected values come from tools/image_vaes.py.
func TestEveryLayoutMatchesDiffusers(t *testing.T) {
	const config = `{"norm_num_groups": 4, "scaling_factor": 0.13025, "shift_factor": 0, "latents_mean": null}`
	want := seeded.Read(t, "testdata/expected.safetensors").Tensors
	for name, c := range map[string]struct {
		manifest, prefix, configKey string
		spelling                    []string
	}{
		"original":      {"original", "", "", nil},
		"checkpoint":    {"original", "first_stage_model.", "", nil},
		"own folder":    {"diffusers", "", "config.json", nil},
		"in a pipeline": {"diffusers", "vae.", "vae/config.json", nil},
		"old diffusers": {"diffusers", "", "config.json", []string{"to_q", "query", "to_k", "key", "to_v", "value", "to_out.0", "proj_attn"}},
	} {
		set := seeded.Set(t, "testdata", c.manifest)
		nn.Rename(set.Tensors, "", strings.NewReplacer(c.spelling...))
		nn.Rename(set.Tensors, "", strings.NewReplacer("encoder.", c.prefix+"encoder.", "decoder.", c.prefix+"decoder.",
			"post_quant", c.prefix+"post_quant", "quant", c.prefix+"quant"))
		set.Tensors[c.prefix+"model_ema.decay"], set.Meta[c.configKey] = ggml.Const([]float32{1}), config
		v := testenv.Must(Load(set, flux))(t)
		if len(set.Tensors) > 0 || !v.CanEncode() {
			t.Errorf("%s: %d tensors are left over", name, len(set.Tensors))
		}
		latent := seeded.Tensor("latent", 3*5*v.Channels()).Reshape(1, 3, 5, -1).Scale(8)
		pixels := seeded.Tensor("pixels", 24*40*3).Reshape(1, 24, 40, 3).Scale(2).Shift(0.5)
		testgraph.Near(t, name+", decoded", testgraph.Run(t, v.Decode(latent)), testgraph.Values(want[c.manifest+".decoded"]), 2e-5)
		testgraph.Near(t, name+", encoded", testgraph.Run(t, v.Encode(pixels)), testgraph.Values(want[c.manifest+".encoded"]), 2e-5)
		if name != "own folder" {
			continue
		}
		for _, chunk := range []int{1, 90, 170, 400} { // from single rows, of which nothing is held, to a few bands
			at := fmt.Sprint(" in chunks of ", chunk)
			decoded, encoded := v.DecodeChunked(latent, chunk), v.EncodeChunked(pixels, chunk)
			if len(ggml.Ancestors([]*ggml.Tensor{encoded})) == len(ggml.Ancestors([]*ggml.Tensor{v.Encode(pixels)})) {
				t.Error("it is one band" + at)
			}
			testgraph.Near(t, "decoded"+at, testgraph.Run(t, decoded), testgraph.Values(want[c.manifest+".decoded"]), 2e-5)
			testgraph.Near(t, "encoded"+at, testgraph.Run(t, encoded), testgraph.Values(want[c.manifest+".encoded"]), 2e-5)
		}
	}
}

func TestRealSizeFitsThreeGiB(t *testing.T) {
	set := testenv.Must(weights.FromManifest(assets.Manifests, "ae.safetensors"))(t)
	v := testenv.Must(Load(set, flux))(t)
	for _, output := range []*ggml.Tensor{v.Decode(ggml.Input("", ggml.F32, 1, 128, 128, 16)), v.Encode(ggml.Input("", ggml.F32, 1, 1024, 1024, 3))} {
		for matrix, limit := range map[ggml.Type]int{ggml.F32: 3100 << 20, ggml.BF16: 1600 << 20} {
			if arena := compiler.Compile(compiler.Target{MatrixType: matrix, Fuses: true}, output).Arena; arena > limit {
				t.Errorf("%v takes %d MiB in %s", output.Shape, arena>>20, matrix)
			}
		}
	}
}

// The rest of 2 GiB is for the weights and a GPU's driver.
func TestAnImageOf4096PixelsFitsTwoGiB(t *testing.T) {
	testenv.Long(t)
	v := testenv.Must(Load(testenv.Must(weights.FromManifest(assets.Manifests, "ae.safetensors"))(t), flux))(t)
	const chunk, limit = 1 << 23, 1100 << 20
	latent, pixels := ggml.Input("", ggml.F32, 1, 512, 512, 16), ggml.Input("", ggml.F32, 1, 4096, 4096, 3)
	for _, output := range []*ggml.Tensor{v.DecodeChunked(latent, chunk), v.EncodeChunked(pixels, chunk)} {
		if arena := compiler.Compile(compiler.Target{MatrixType: ggml.BF16, Fuses: true}, output).Arena; arena > limit {
			t.Errorf("%v takes %d MiB", output.Shape, arena>>20)
		}
	}
}

func TestDecoderAloneLoadsAndPartOfOneDoesNot(t *testing.T) {
	set := seeded.Set(t, "testdata", "original")
	nn.Discard(set.Tensors, "encoder.")
	if testenv.Must(Load(set, flux))(t).CanEncode() {
		t.Error("there is an encoder")
	}
	set = seeded.Set(t, "testdata", "original")
	delete(set.Tensors, "decoder.up.1.block.1.conv2.bias")
	if _, err := Load(set, flux); err == nil || !strings.Contains(err.Error(), "decoder.up.1.block.1.conv2.bias is missing") {
		t.Error(err)
	}
}
