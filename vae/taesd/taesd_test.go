package taesd

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// The expected values come from tools/image_vaes.py.
func TestEveryLayoutMatchesDiffusers(t *testing.T) {
	want := seeded.Read(t, "testdata/expected.safetensors").Tensors
	latent := seeded.Tensor("latent", 3*5*4).Reshape(1, 3, 5, 4).Scale(8)
	pixels := seeded.Tensor("pixels", 24*40*3).Reshape(1, 24, 40, 3).Scale(2).Shift(0.5)
	for _, l := range []layout{{"encoder.layers.", "decoder.layers.", 0}, {"taesd_encoder.", "taesd_decoder.", 1}, {"", "", 1}} {
		set := &weights.Set{Tensors: nn.Tensors{}}
		for name, tensor := range seeded.Set(t, "testdata", "diffusers").Tensors {
			words := strings.SplitN(name, ".", 4)
			if number := testenv.Must(strconv.Atoi(words[2]))(t); words[0] == "decoder" {
				set.Tensors[fmt.Sprint(l.decoder, number+l.first, ".", words[3])] = tensor
			} else if l.encoder != "" {
				set.Tensors[fmt.Sprint(l.encoder, number, ".", words[3])] = tensor
			}
		}
		v := testenv.Must(Load(set))(t)
		if len(set.Tensors) > 0 || v.CanEncode() != (l.encoder != "") {
			t.Fatalf("%v: %d tensors are left over", l, len(set.Tensors))
		}
		testgraph.Near(t, "decoded", testgraph.Run(t, v.Decode(latent)), testgraph.Values(want["diffusers.decoded"]), 2e-5)
		if v.CanEncode() {
			testgraph.Near(t, "encoded", testgraph.Run(t, v.Encode(pixels)), testgraph.Values(want["diffusers.encoded"]), 2e-5)
		}
	}
}

func TestMissingLayerIsRefused(t *testing.T) {
	for _, layer := range []string{"decoder.layers.6.", "decoder.layers.8.", "decoder.layers.18.", "encoder.layers.4."} {
		set := seeded.Set(t, "testdata", "diffusers")
		nn.Discard(set.Tensors, layer)
		if _, err := Load(set); err == nil || !strings.Contains(err.Error(), "is missing") {
			t.Errorf("without %s: %v", layer, err)
		}
	}
}
