package h3audio

import (
	"os"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// expected reads what tools/h3_vaes.py wrote.
func expected(t *testing.T) *weights.Set {
	return seeded.Read(t, "testdata/expected.safetensors")
}

func miniature(t *testing.T, layout string) *weights.Set {
	set := seeded.Set(t, "testdata", layout)
	set.Meta["config.json"] = expected(t).Text("config")
	for name, quiet := range expected(t).Tensors { // the last layer, so that nothing is clamped
		if set.Tensors[name] != nil {
			set.Tensors[name] = quiet
		}
	}
	return set
}

func TestBothLayoutsMatchDiffusers(t *testing.T) {
	want := expected(t).Tensors
	for _, layout := range []string{"normed", "folded"} {
		set := miniature(t, layout)
		v := testenv.Must(Load(set))(t)
		if len(set.Tensors) > 0 || !v.CanEncode() {
			t.Fatal(layout, set.Unused())
		}
		latent := seeded.Tensor("latent", 2*9*4).Reshape(2, 9, 4).Scale(4)
		audio := seeded.Tensor("audio", 133*2).Reshape(133, 2).Scale(4)
		testgraph.Near(t, layout+", decoded", testgraph.Run(t, v.Decode(latent)), testgraph.Values(want[layout+".decoded"]), 2e-5)
		testgraph.Near(t, layout+", encoded", testgraph.Run(t, v.Encode(audio)), testgraph.Values(want[layout+".encoded"]), 2e-5)
	}
}

func TestRealModelBindsWithoutSettings(t *testing.T) {
	set := testenv.Must(weights.FromManifest(os.DirFS("testdata"), "audio_vae"))(t)
	if len(set.Tensors) != 1087 { // as in a public dump of the file's header
		t.Errorf("there are %d tensors", len(set.Tensors))
	}
	v := testenv.Must(Load(set))(t)
	if len(set.Tensors) > 0 || v.Hop() != 800 {
		t.Error(v.Hop(), set.Unused())
	}
	latent := v.Encode(ggml.Input("", ggml.F32, 5*v.SampleRate(), 2)).RequireShape(2, 200, 32)
	v.Decode(latent).RequireShape(160000, 2)
}

func TestDamageIsNamed(t *testing.T) {
	for want, damage := range map[string]func(*weights.Set){
		"decoder.ups.1.weight is missing": func(s *weights.Set) { nn.Discard(s.Tensors, "decoder.ups.1.0.weight_g") },
		"the stages that its config":      func(s *weights.Set) { s.Meta["config.json"] = "{}" },
		"latents_std for its 4 channels":  func(s *weights.Set) { s.Tensors["latents_mean"] = seeded.Tensor("", 4) },
		"cannot be reshaped":              func(s *weights.Set) { s.Tensors["decoder.conv_pre.weight_g"] = seeded.Tensor("", 3) },
	} {
		set := miniature(t, "normed")
		damage(set)
		if _, err := Load(set); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, not %q", err, want)
		}
	}
}
