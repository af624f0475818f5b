package modelfiles

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/assets"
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

// writeSparse stores a real file's tensors as holes, those under a prefix alone, with some sizes replaced by others.
func writeSparse(t *testing.T, path, manifest, prefix string, sizes map[int]int) {
	header, end := map[string]any{}, 0
	for name, tensor := range testenv.Must(weights.FromManifest(assets.Manifests, manifest))(t).Tensors {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		shape, bytes := []int{}, 2
		for _, size := range tensor.Shape {
			size = cmp.Or(sizes[size], size)
			shape, bytes = append(shape, size), bytes*size
		}
		header[name], end = map[string]any{"dtype": "BF16", "shape": shape, "data_offsets": []int{end, end + bytes}}, end+bytes
	}
	text := testenv.Must(json.Marshal(header))(t)
	text = append(text, strings.Repeat(" ", -len(text)&7)...)
	file := testenv.Must(os.Create(path + ".safetensors"))(t)
	testenv.Must(file.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)))(t)
	testenv.Must(file.WriteAt([]byte{1, 1}, int64(8+len(text)+end-2)))(t) // or it would count as unfinished
	if err := file.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestEachModelFindsItsOwnPartsInOneTree(t *testing.T) {
	testenv.Long(t)
	if runtime.GOOS != "linux" {
		t.Skip("it needs sparse files")
	}
	const sd1, sdxl, wanVAE = "v1-5-pruned-emaonly-fp16.safetensors", "sd_xl_base_1.0.safetensors", "wan_2.1_vae.safetensors"
	root := t.TempDir()
	add := func(name, manifest, prefix string, sizes map[int]int) {
		writeSparse(t, filepath.Join(root, name), manifest, prefix, sizes)
	}
	for name, manifest := range map[string]string{
		"z_image_turbo": "z_image_turbo-Q4_K.gguf", "flux1-dev": "flux1-dev.safetensors", "klein": "flux-2-klein-4b.safetensors",
		"qwen_image_2.1_bf16": "qwen_image_2.1_bf16.safetensors", "aio": "qwen_image_bf16.safetensors", "krea2_int8": "krea2_turbo_bf16.safetensors",
		"h3_int8": "minimax_h3_fl2va_pruned-Q8_0.gguf", "wan2.1_image_tune": "wan2.1_t2v_14B-Q4_K.gguf", "v1-5": sd1,
		"qwen_3_4b": "Qwen3-4B-Q6_K.gguf", "qwen_4b_ace15": "Qwen3-4B-Q6_K.gguf", "qwen_2.5_vl_7b": "qwen_2.5_vl_7b.safetensors",
		"qwen3vl_4b": "qwen3vl_4b_bf16.safetensors", "qwen3vl_32b_bf16": "minimax_h3_text_encoder",
		"t5xxl": "t5xxl_fp16.safetensors", "umt5": "umt5_xxl_fp16.safetensors", "clip_l": "clip_l.safetensors",
		"sd3_turbo_vae": "ae.safetensors", "ae": "ae.safetensors", "flux2-vae": "flux2-vae.safetensors", "h3_vae": "minimax_h3_vae",
		"qwen_image_vae": wanVAE, "qwen_image_2.1_vae": "qwen_image_2.1_vae_bf16.safetensors",
	} {
		add(name, manifest, "", nil)
	}
	add("qwen_3_8b_turbo", "Qwen3-4B-Q6_K.gguf", "", map[int]int{2560: 4096})
	add("byt5_dev", "t5xxl_fp16.safetensors", "", map[int]int{4096: 1472})
	add("qwen3vl_8b_int8", "qwen3vl_8b_bf16.safetensors", "model.language_model.", nil)
	add("tower_8b", "qwen3vl_8b_bf16.safetensors", "model.visual.", nil)
	add("tower_4b_bf16", "qwen3vl_4b_bf16.safetensors", "model.visual.", nil)
	add("pony_unet", sdxl, "model.", nil)
	add("vae-ft-mse", sd1, "first_stage_model.", nil)
	check := func(diffusion, want string, more ...models.Part) {
		t.Helper()
		parts := append([]models.Part{models.TextEncoder, models.VAE}, more...)
		if got := picked(t, root, map[models.Part]string{models.Diffusion: diffusion}, parts...); got != want {
			t.Errorf("%s gets %s, not %s", diffusion, got, want)
		}
	}
	check("wan2.1_image_tune", "VAE? []")
	check("pony_unet", "VAE? []")
	add("wan_2.1_vae", wanVAE, "", nil)
	add("sdxl_vae", sdxl, "first_stage_model.", nil)
	check("wan2.1_image_tune", "umt5 wan_2.1_vae")
	check("pony_unet", "clip_l sdxl_vae")
	check("z_image_turbo", "qwen_3_4b ae")
	check("klein", "qwen_3_4b flux2-vae")
	check("flux1-dev", "clip_l ae t5xxl", models.TextEncoder2)
	check("qwen_image_2.1_bf16", "qwen3vl_8b_int8 qwen_image_2.1_vae tower_8b", "vision tower")
	check("aio", "qwen_2.5_vl_7b qwen_image_vae")
	check("krea2_int8", "qwen3vl_4b qwen_image_vae")
	check("h3_int8", "qwen3vl_32b_bf16 h3_vae")

	// A file may be named as ComfyUI lists it. One that the user insists on gets a warning.
	var notices string
	config := Config{Paths: []Path{{Whole, root}, {models.Diffusion, "z_image_turbo.safetensors"}, {models.VAE, "sd3_turbo_vae.safetensors"}}}
	config.Notice = func(text string) { notices += text }
	f := testenv.Must(Open(t.Context(), config))(t)
	defer func() { _ = f.Close() }()
	if _, err := f.Load(); err != nil || !strings.Contains(notices, "sd3_turbo_vae.safetensors: it seems to be the VAE of another model") {
		t.Error(err, notices)
	}
}

// Stable Diffusion 3's checkpoints hold a VAE with the shapes of Z-Image's.
func TestTheVAEOfAnUnsupportedModelIsNotTaken(t *testing.T) {
	root := folderOf(t, map[string][]string{"z_image_turbo": {"cap_pad_token"}, "qwen": {"blk.0.attn_q_norm.weight"}})
	seeded.Write(t, filepath.Join(root, "large_turbo.safetensors"), map[string]*ggml.Tensor{
		"joint_blocks.0.x_block.attn.qkv.weight": seeded.Tensor("", 1), "vae.decoder.mid.attn_1.norm.weight": seeded.Tensor("", 1),
		"vae.decoder.conv_in.weight": seeded.Tensor("", 1, 16, 1, 1),
	}, "")
	if got := picked(t, root, nil, models.VAE); got != "VAE? []" {
		t.Errorf("it gets %s", got)
	}
}
