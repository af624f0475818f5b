package pipeline

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

func contentOf(t *testing.T, path string) string { return string(testenv.Must(os.ReadFile(path))(t)) }

func writeTree(t *testing.T, contents map[string]string) string {
	root := t.TempDir()
	tree := fstest.MapFS{}
	for name, content := range contents {
		tree[name] = &fstest.MapFile{Data: []byte(content)}
	}
	if err := os.CopyFS(root, tree); err != nil {
		t.Fatal(err)
	}
	return root
}

// safetensorsOf stores tensors of any type.
func safetensorsOf(t *testing.T, tensors map[string]weights.Raw) string {
	header := map[string]any{}
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(tensors)) { // a tensor of zeros at the end would look like an unfinished download
		raw := tensors[name]
		header[name] = map[string]any{"dtype": raw.Type, "shape": raw.Shape, "data_offsets": []int{len(data), len(data) + len(raw.Data)}}
		data = append(data, raw.Data...)
	}
	text := testenv.Must(json.Marshal(header))(t)
	return string(slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data))
}

func rawF32(values []float32, shape ...int) weights.Raw {
	return weights.Raw{Type: "F32", Shape: append([]int{}, shape...), Data: ggml.Reinterpret[byte](values)}
}

// headerWith is a file whose tensors have only the right names, so that it is detected but cannot be loaded.
func headerWith(t *testing.T, names ...string) string {
	tensors := map[string]weights.Raw{}
	for _, name := range names {
		tensors[name] = rawF32([]float32{0}, 1, 1, 1, 1)
	}
	return safetensorsOf(t, tensors)
}

// comfyTransformer is the demo's transformer in the layout of Kijai's files, with scales of 0.5, which round nothing.
func comfyTransformer(t *testing.T) string {
	tensors := map[string]weights.Raw{}
	for name, stored := range readFile(t, demoOnDisk().DiffusionModel).Tensors {
		name = "model.diffusion_model." + name
		values := slices.Clone(testgraph.Values(stored))
		if stored.Type.Quantized() {
			for i := range values {
				values[i] *= 2
			}
			tensors[name+"_scale"] = rawF32([]float32{0.5})
			tensors[strings.TrimSuffix(name, "weight")+"comfy_quant"] = weights.Raw{Type: "U8", Shape: []int{2}, Data: []byte("{}")}
		}
		tensors[name] = rawF32(values, stored.Shape...)
	}
	return safetensorsOf(t, tensors)
}

// comfyGemma is the demo's text encoder under transformers' names, with a vision tower and a SentencePiece model.
func comfyGemma(t *testing.T) string {
	names := strings.NewReplacer(
		"token_embd", "embed_tokens", "output_norm", "norm", "blk.", "layers.", "attn_norm", "input_layernorm",
		"attn_q_norm", "self_attn.q_norm", "attn_k_norm", "self_attn.k_norm", "attn_q", "self_attn.q_proj", "attn_k", "self_attn.k_proj",
		"attn_v", "self_attn.v_proj", "attn_output", "self_attn.o_proj", "post_attention_norm", "post_attention_layernorm",
		"ffn_norm", "pre_feedforward_layernorm", "post_ffw_norm", "post_feedforward_layernorm",
		"ffn_gate", "mlp.gate_proj", "ffn_up", "mlp.up_proj", "ffn_down", "mlp.down_proj")
	set := readFile(t, demoOnDisk().TextEncoder)
	var model []byte
	for id, text := range set.Meta["tokenizer.ggml.tokens"].([]string) {
		piece := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), text)
		score := math.Float32bits(float32(set.Meta["tokenizer.ggml.scores"].([]float64)[id]))
		piece = protowire.AppendFixed32(protowire.AppendTag(piece, 2, protowire.Fixed32Type), score)
		piece = protowire.AppendVarint(protowire.AppendTag(piece, 3, protowire.VarintType), uint64(set.Meta["tokenizer.ggml.token_type"].([]float64)[id]))
		model = protowire.AppendBytes(protowire.AppendTag(model, 1, protowire.BytesType), piece)
	}
	tensors := map[string]weights.Raw{
		"spiece_model": {Type: "U8", Shape: []int{len(model)}, Data: model}, "vision_model.post_layernorm.weight": rawF32([]float32{1}, 1),
	}
	for name, stored := range set.Tensors {
		values := slices.Clone(testgraph.Values(stored))
		if len(stored.Shape) == 1 { // GGUF stores Gemma's norm weights plus 1
			for i := range values {
				values[i]--
			}
		}
		tensors["model."+names.Replace(name)] = rawF32(values, stored.Shape...)
	}
	return safetensorsOf(t, tensors)
}

func TestComfyUITreeGivesTheReference(t *testing.T) {
	demo := demoOnDisk()
	vae := contentOf(t, demo.VAE)
	otherDisk := writeTree(t, map[string]string{"LTX23_video_vae_bf16.safetensors": vae})
	root := writeTree(t, map[string]string{
		"diffusion_models/LTX/ltx-2.3-22b-distilled_transformer_only_fp8_scaled.safetensors": comfyTransformer(t),
		"text_encoders/gemma_3_12B_it.SafeTensors":                                           comfyGemma(t),
		"text_encoders/ltx-2.3_text_projection_bf16.safetensors":                             contentOf(t, demo.TextProjection),
		"checkpoints/LTX23_audio_vae_bf16.safetensors":                                       contentOf(t, demo.AudioVAE),

		"checkpoints/old.ckpt": "\x80\x02\x8a\x0a", "checkpoints/put_checkpoints_here": "", "loras/other.safetensors": headerWith(t, "a"),
		"unet/cut.safetensors": vae[:len(vae)/2], "unet/a.safetensors.part": vae, ".trash/a.safetensors": vae,
		"unet/b.safetensors": vae, "unet/b.safetensors.aria2": "", "1/2/3/4/5/6/deep.safetensors": vae,
	})
	for name, target := range map[string]string{"vae": otherDisk, "vae_again": otherDisk, "unet/loop": root, "broken.gguf": "gone"} {
		testenv.Link(t, target, filepath.Join(root, name))
	}
	var notices []string
	p := open(t, Config{Model: root, Backend: "cpu", Precision: PrecisionF32, Notice: func(text string) { notices = append(notices, text) }})
	if len(notices) != 5 || !slices.Contains(notices, "the VAE is "+filepath.Join(root, "vae", "LTX23_video_vae_bf16.safetensors")) {
		t.Errorf("the notices are %q", notices)
	}
	checkAgainstReference(t, "distilled", generating(t, p))
}

// markers are tensors that tell LTX-2.3's files apart.
var markers = map[Part]string{
	PartDiffusionModel: "audio_patchify_proj.weight", PartTextEncoder: "blk.0.post_ffw_norm.weight",
	PartTextProjection: "text_embedding_projection.video_aggregate_embed.weight",
	PartVAE:            "decoder.up_blocks.0.res_blocks.0.conv1.conv.weight",
}

func TestFamiliesShareAFolder(t *testing.T) {
	root := writeTree(t, map[string]string{"ltx.gguf": contentOf(t, demoOnDisk().DiffusionModel), "vae/ltx.sft": contentOf(t, demoOnDisk().VAE)})
	write := func(name string, set *weights.Set, prefix string, without ...string) string {
		tensors := maps.Clone(set.Tensors)
		nn.Discard(tensors, without...)
		return seeded.Write(t, filepath.Join(root, name+".safetensors"), tensors, prefix)
	}
	const vae, second = "first_stage_model.", "conditioner.embedders.1."
	xl := seeded.Set(t, "../models/sd/testdata", "sdxl")
	z := seeded.Set(t, "../models/zimage/testdata", "miniature")
	write("vae/four", xl, vae)
	write("vae/sixteen", z, "vae.")
	write("vae_approx/tiny", seeded.Set(t, "../vae/taesd/testdata", "diffusers"), "")
	write("text_encoders/clip_g", xl, second+"model.")
	write("text_encoders/qwen", z, "text_encoder.")
	for diffusion, want := range map[string]string{
		write("one", seeded.Set(t, "../models/sd/testdata", "sd1"), "", vae): "four one",
		write("xl", xl, "", vae, second):                                     "clip_g four xl",
		write("z", z, "transformer."):                                        "qwen sixteen z",
	} {
		var got []string
		for _, set := range open(t, Config{Model: root, DiffusionModel: diffusion, Backend: "cpu"}).files.Sets {
			got = append(got, strings.TrimSuffix(set.Name(), ".safetensors"))
		}
		slices.Sort(got)
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, not %q", got, want)
		}
	}
	// The family of a part that the user names decides among the diffusion models.
	p := open(t, Config{Model: root, VAE: filepath.Join(root, "vae", "sixteen.safetensors"), Backend: "cpu"})
	if name := p.files.Sets[0].Name(); name != "z.safetensors" {
		t.Errorf("it picked %s", name)
	}
}

// asFNUZ returns a file in which one tensor has a type that reel cannot decode.
func asFNUZ(t *testing.T, path, name string) string {
	tensors := map[string]weights.Raw{}
	for key, stored := range readFile(t, path).Tensors {
		tensors[key] = weights.Raw{Type: stored.Type.String(), Shape: stored.Shape, Data: stored.Data}
	}
	tensors[name] = weights.Raw{Type: "F8_E4M3FNUZ", Shape: []int{1}, Data: []byte{0}}
	return safetensorsOf(t, tensors)
}

func TestUndecodableWeightsAreRefusedOnlyIfNeeded(t *testing.T) {
	config := demoOnDisk()
	vae := config.VAE
	with := func(name string) Config {
		config.VAE = filepath.Join(writeTree(t, map[string]string{"vae": asFNUZ(t, vae, name)}), "vae")
		return config
	}
	for _, needed := range []string{markers[PartVAE], "decoder.conv_in.conv.weight"} {
		_, err := Open(t.Context(), with(needed))
		wantError(t, err, ErrModel, needed, `format "F8_E4M3FNUZ"`)
	}
	var notices bytes.Buffer
	config.Notice = func(text string) { notices.WriteString(text) }
	open(t, with("other.weight"))
	if !strings.Contains(notices.String(), `not used, such as "other.weight"`) {
		t.Errorf("the notices are %q", &notices)
	}
}

func TestFolderThatLacksAPartTellsWhatItSkipped(t *testing.T) {
	contents := map[string]string{"old.ckpt": "\x80\x02\x8a\x0a", "vae.sft": asFNUZ(t, demoOnDisk().VAE, "decoder.conv_in.conv.weight")}
	for _, part := range []Part{PartDiffusionModel, PartTextEncoder, PartTextProjection} {
		contents[string(part)+".gguf"] = headerWith(t, markers[part])
	}
	var notices bytes.Buffer
	_, err := Open(t.Context(), Config{Model: writeTree(t, contents), Notice: func(text string) { notices.WriteString(text) }})
	wantError(t, err, ErrModel, "holds no VAE")
	if text := notices.String(); !strings.Contains(text, "old.ckpt: this is a pickle") || !strings.Contains(text, "F8_E4M3FNUZ") {
		t.Errorf("of %q it said: %s", slices.Sorted(maps.Keys(contents)), text)
	}
}
