package modelfiles

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/weights"
)

const secondExpert models.Part = "second expert"

// This family has two experts with the same tensors, and an encoder of its own that its tensors do tell.
func init() {
	families.Register(models.Family{
		Name: "two experts",
		Spec: models.Spec{Parts: []models.PartSpec{
			{Part: models.Diffusion, Required: true},
			{Part: secondExpert, Required: true, Flag: "second-expert"},
			{Part: "vision encoder", Required: true, Flag: "vision-encoder"},
		}},
		Detect: func(set *weights.Set) []models.Part {
			switch {
			case set.Tensors["expert"] != nil:
				return []models.Part{models.Diffusion}
			case set.Tensors["vision"] != nil:
				return []models.Part{"vision encoder"}
			}
			return nil
		},
	})
}

// folderOf writes, for each key, a safetensors file with tensors of those names.
func folderOf(t *testing.T, files map[string][]string) string {
	root := t.TempDir()
	for file, names := range files {
		tensors := map[string]*ggml.Tensor{}
		for _, name := range names {
			tensors[name] = ggml.Const([]float32{1}, 1, 1, 1, 1)
		}
		seeded.Write(t, filepath.Join(root, file+".safetensors"), tensors, "")
	}
	return root
}

// picked opens a folder with some of its files named for their parts. It returns the names of the files that supply the
// wanted parts, or else the part that is missing and its candidates.
func picked(t *testing.T, root string, named map[models.Part]string, wanted ...models.Part) string {
	config := Config{Paths: []Path{{Whole, root}}}
	for _, part := range slices.Sorted(maps.Keys(named)) {
		config.Paths = append(config.Paths, Path{part, filepath.Join(root, named[part]+".safetensors")})
	}
	shorten := strings.NewReplacer(root+string(filepath.Separator), "", ".safetensors", "").Replace
	f, err := Open(t.Context(), config)
	if missing, ok := errors.AsType[*PartError](err); ok {
		return shorten(fmt.Sprint(missing.Part, "? ", missing.Candidates))
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	var found []string
	for _, part := range wanted {
		if set := f.Parts[part]; set != nil {
			found = append(found, set.Path)
		} else {
			found = append(found, testenv.Must(f.OnDemand(t.Context(), part))(t))
		}
	}
	return shorten(strings.Join(found, " "))
}

func TestSeveralCandidatesInAFolder(t *testing.T) {
	// LTX-2.3 detects its parts by these tensors.
	const (
		diffusion  = "audio_patchify_proj.weight"
		gemma      = "blk.0.post_ffw_norm.weight"
		projection = "text_embedding_projection.video_aggregate_embed.weight"
		vae        = "decoder.up_blocks.0.res_blocks.0.conv1.conv.weight"
		upscaler   = "upsampler.0.weight"
		lora       = "diffusion_model.transformer_blocks.0.audio_attn1.to_q.lora_A.weight"
	)
	root := folderOf(t, map[string][]string{
		"full":           {diffusion, vae, projection},
		"ltx-DEV-Q4_K_M": {diffusion}, "ltx-distilled-Q4_K_M": {diffusion}, "tuned-Q4_K_M": {diffusion}, "ltx-2.3_tuned": {diffusion},
		"ltx-dev_vae": {vae}, "ltx-distilled_vae": {vae}, "LTX23_vae": {vae}, "LTX2_vae": {vae},
		"projection": {projection}, "gemma-Q8_0": {gemma}, "x2": {upscaler}, "distilled-lora": {lora}, "style-lora": {lora},
	})
	for _, c := range []struct{ diffusion, vae, want string }{
		{"", "", "diffusion model? [full ltx-2.3_tuned ltx-DEV-Q4_K_M ltx-distilled-Q4_K_M tuned-Q4_K_M]"},
		{"ltx-DEV-Q4_K_M", "", "ltx-dev_vae projection x2 distilled-lora"},
		{"ltx-distilled-Q4_K_M", "", "ltx-distilled_vae projection x2 distilled-lora"},
		{"ltx-2.3_tuned", "", "LTX23_vae projection x2 distilled-lora"},
		{"full", "", "full full x2 distilled-lora"},
		{"full", "ltx-dev_vae", "ltx-dev_vae full x2 distilled-lora"},
		{"tuned-Q4_K_M", "", "VAE? [LTX23_vae LTX2_vae ltx-dev_vae ltx-distilled_vae]"},
		{"tuned-Q4_K_M", "ltx-dev_vae", "ltx-dev_vae projection x2 distilled-lora"},
	} {
		named := map[models.Part]string{models.Diffusion: c.diffusion, models.VAE: c.vae}
		maps.DeleteFunc(named, func(_ models.Part, file string) bool { return file == "" })
		got := picked(t, root, named, models.VAE, models.TextProjection, models.Upscaler, models.HiresLoRA)
		if got != c.want {
			t.Errorf("%v gives %s, not %s", named, got, c.want)
		}
	}
}

func TestAFamilysOwnPartsAreFoundOnlyIfTheirTensorsTell(t *testing.T) {
	root := folderOf(t, map[string][]string{"high": {"expert"}, "low": {"expert"}, "clip": {"vision"}})
	for _, c := range []struct {
		named map[models.Part]string
		want  string
	}{
		{nil, "diffusion model? [high low]"},
		{map[models.Part]string{models.Diffusion: "low"}, "second expert? []"},
		{map[models.Part]string{secondExpert: "high"}, "low high clip"},
		{map[models.Part]string{models.Diffusion: "high", secondExpert: "low"}, "high low clip"},
		{map[models.Part]string{models.Diffusion: "low", secondExpert: "clip"}, "second expert? []"},
	} {
		got := picked(t, root, c.named, models.Diffusion, secondExpert, "vision encoder")
		if got != c.want {
			t.Errorf("%v gives %s, not %s", c.named, got, c.want)
		}
	}
}
