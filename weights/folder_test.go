package weights_test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/reel/reel/weights"
)

// folder writes the files. A safetensors file gets one tensor, which is named by the content.
func folder(t *testing.T, contents map[string]string) string {
	root := t.TempDir()
	files := fstest.MapFS{}
	for name, content := range contents {
		if strings.HasSuffix(name, ".safetensors") {
			content = safetensors(`{"` + content + `":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}`)
		}
		files[name] = &fstest.MapFile{Data: []byte(content)}
	}
	if err := os.CopyFS(root, files); err != nil {
		t.Fatal(err)
	}
	return root
}

const index = `{"_class_name": "Pipeline", "force_zeros": true, "unet": ["diffusers", "U"], "vae": ["diffusers", "V"],
	"text_encoder": ["transformers", "T"], "text_encoder_2": ["transformers", "T"], "absent": ["diffusers", "A"], "off": [null, null],
	"tokenizer": ["transformers", "T"], "safety_checker": ["diffusers", "S"], "../up": ["diffusers", "U"]}`

func TestDiffusersFolderIsOneSet(t *testing.T) {
	root := folder(t, map[string]string{
		"model_index.json": index, "whole.safetensors": "whole", "unet/config.json": "{}", "tokenizer/merges.txt": "a b",
		"unet/diffusion_pytorch_model.safetensors":                    "plain",
		"unet/diffusion_pytorch_model.fp16.safetensors":               "half",
		"unet/diffusion_pytorch_model.non_ema.safetensors":            "other",
		"unet/diffusion_pytorch_model.bin":                            "pickle",
		"vae/diffusion_pytorch_model-00001-of-00002.bf16.safetensors": "one",
		"vae/diffusion_pytorch_model-00002-of-00002.bf16.safetensors": "two",
		"text_encoder/model-00001-of-00002.safetensors":               "unfinished",
		"text_encoder/model.fp16.safetensors":                         "half",
		"text_encoder_2/model.fp16-00001-of-00002.safetensors":        "one",
		"text_encoder_2/model.fp16-00002-of-00002.safetensors":        "two",
		"safety_checker/model.safetensors":                            "checker",
		"off/model.safetensors":                                       "off",
		"vae_1_0/diffusion_pytorch_model.safetensors":                 "unlisted",
	})
	set := open(t, root)
	want := []string{"text_encoder.half", "text_encoder_2.one", "text_encoder_2.two", "unet.plain", "vae.one", "vae.two"}
	if got := slices.Sorted(maps.Keys(set.Tensors)); !slices.Equal(got, want) || set.Tensors["vae.one"].Name != "vae.one" {
		t.Errorf("got %v", got)
	}
	if !maps.Equal(set.Meta, map[string]any{"model_index.json": index, "unet/config.json": "{}", "tokenizer/merges.txt": "a b"}) {
		t.Errorf("got %v", set.Meta)
	}
	if unet := open(t, root+"/unet"); len(unet.Tensors) != 1 || unet.Tensors["plain"] == nil || unet.Text("config") != "{}" {
		t.Errorf("the component alone has %v and %v", unet.Tensors, unet.Meta)
	}
}

func TestBadFoldersAreNamedForWhatTheyAre(t *testing.T) {
	for want, contents := range map[string]map[string]string{
		"holds no model":            {"notes.txt": ""},
		"1 of its 2 shards":         {"model-00002-of-00002.safetensors": "a"},
		"model_index.json: the":     {"model_index.json": "{"},
		"model.bin: this is a pick": {"model_index.json": index, "unet/diffusion_pytorch_model.bin": "", "vae/model.safetensors": "a"},
		"sd.CKPT: this is a pickle": {"sd.CKPT": ""},
	} {
		if _, err := weights.Open(folder(t, contents)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestNameLooksPastFixedNames(t *testing.T) {
	snapshot := "hub/models--a--SD-Turbo/snapshots/" + strings.Repeat("0", 40)
	for path, want := range map[string]string{
		"distilled/Dev.gguf": "dev.gguf", "my-turbo/": "my-turbo", snapshot: "models--a--sd-turbo", snapshot + "/dev/a.gguf": "a.gguf",
		snapshot + "/unet/diffusion_pytorch_model.fp16.safetensors": "models--a--sd-turbo",
	} {
		if got := (&weights.Set{Path: path}).Name(); got != want {
			t.Errorf("%s is named %s", path, got)
		}
	}
}

func FuzzComponents(f *testing.F) {
	f.Add([]byte(index))
	f.Fuzz(func(t *testing.T, text []byte) {
		names, _ := weights.Components(text)
		if slices.ContainsFunc(names, func(name string) bool { return name == "" || strings.ContainsAny(name, `./\:`) }) {
			t.Errorf("%q are not all plain names", names)
		}
	})
}
