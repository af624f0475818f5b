package h3video

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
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
	return set
}

func load(t *testing.T, set *weights.Set) *VAE {
	t.Helper()
	v, err := Load(set)
	if err != nil || len(set.Tensors) > 0 || !v.CanEncode() {
		t.Fatal(err, set.Unused())
	}
	return v
}

func values(name string, scale float32, shape ...int) *ggml.Tensor {
	return seeded.Tensor(name, product(shape)).Reshape(shape...).Scale(scale)
}

// everyNth thins a large result as the script does.
func everyNth(all []float32, n int) (some []float32) {
	for run := range slices.Chunk(all, n) {
		some = append(some, run[0])
	}
	return some
}

func TestBothLayoutsMatchDiffusersAcrossTilesAndClips(t *testing.T) {
	for layout, chunkValues := range map[string]int{"diffusers": 1 << 27, "original": 15000} {
		want := func(name string) []float32 { return testgraph.Values(expected(t).Tensors[layout+"."+name]) }
		v := load(t, miniature(t, layout))
		v.tiling = tiling{side: 16, overlap: 4}
		decoded := testgraph.Run(t, v.Decode(values("latent", 4, 12, 5, 9, 3), chunkValues)...)
		testgraph.Near(t, layout+", decoded", everyNth(decoded, 29), want("decoded"), 1e-5)

		video := values("video", 2, 22, 20, 36, 3).Shift(0.5)
		testgraph.Near(t, layout+", encoded", testgraph.Run(t, v.Encode(video, nil, chunkValues)), want("encoded"), 2e-5)

		// Few values round the other way, so the error is far below that of no rounding, 2e-4.
		sampled := v.Encode(video.Slice(0, 0, 1), expected(t).Tensors["noise"], chunkValues)
		testgraph.Near(t, layout+", sampled", testgraph.Run(t, sampled), want("sampled"), 7e-5)
	}
}

func TestTilesAreThoseOfDiffusers(t *testing.T) {
	var starts map[int][]int // in latents, by the length
	if err := json.Unmarshal([]byte(expected(t).Text("starts")), &starts); err != nil || len(starts) == 0 {
		t.Fatal(err)
	}
	v := load(t, miniature(t, "original"))
	for length, want := range starts {
		if got := v.tiling.grid(length, 1, 16).rows.starts; !slices.Equal(got, want) {
			t.Errorf("%d latents have tiles at %v, not %v", length, got, want)
		}
	}
}

func TestRealModelBindsAndDecodesInBoundedMemory(t *testing.T) {
	set := testenv.Must(weights.FromManifest(os.DirFS("testdata"), "video_vae"))(t)
	bytes := -4 * set.Tensors["decoder.mask_token"].Len()
	for _, tensor := range set.Tensors {
		bytes += 4 * tensor.Len()
	}
	if bytes != 10415475936 { // as in diffusers' published index, which has no mask token
		t.Errorf("the tensors have %d bytes", bytes)
	}
	v := load(t, set)
	v.Decoder.Blocks = v.Decoder.Blocks[:2] // the others reuse their memory
	arena := func(outputs ...*ggml.Tensor) int {
		return compiler.Compile(compiler.Target{MatrixType: ggml.BF16, Fuses: true}, outputs...).Arena >> 20
	}
	for _, frames := range []int{12, 107} { // of 1344x768, up to 15 s
		if got := arena(v.Decode(ggml.Input("", ggml.F32, frames, 48, 84, 24), 1<<27)...); got > 2048 {
			t.Errorf("decoding %d latent frames takes %d MiB", frames, got)
		}
	}
	encode := func(chunkValues int) int {
		return arena(v.Encode(ggml.Input("", ggml.F32, 22, 256, 448, 3), nil, chunkValues).RequireShape(7, 16, 28, 24))
	}
	if small, whole := encode(1<<23), encode(1<<30); small > whole/2 {
		t.Errorf("encoding takes %d MiB frame by frame, and %d clip by clip", small, whole)
	}
}

func TestWrongFilesAreNamed(t *testing.T) {
	for want, damage := range map[string]func(*weights.Set){
		"an image model's":     func(s *weights.Set) { s.Tensors["decoder.proj_out.bias"] = seeded.Tensor("", 48) },
		"block 1 of its VAE's": func(s *weights.Set) { nn.Discard(s.Tensors, "decoder.transformer_blocks.1.attn.to_k") },
		"the levels that its":  func(s *weights.Set) { nn.Discard(s.Tensors, "encoder.down_blocks.1.downsamplers") },
		"are not MiniMax-H3's": func(s *weights.Set) { s.Meta["config.json"] = `{"clip_length": 9}` },
		"lacks a latents_mean": func(s *weights.Set) { s.Meta["config.json"] = "{}" },
	} {
		set := miniature(t, "diffusers")
		damage(set)
		if _, err := Load(set); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, not %q", err, want)
		}
	}
}
