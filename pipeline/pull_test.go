package pipeline

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/pipeline/internal/paths"
	"github.com/reel/reel/weights/hub/hubtest"
)

// demoHub serves the demo's files under the names of the catalogue's LTX-2.3 entries.
func demoHub(t *testing.T) *hubtest.Hub {
	demo := demoOnDisk()
	repos := map[string]map[string]string{}
	for _, entry := range modelfiles.Catalogue() {
		for _, file := range entry.Files {
			if !strings.HasPrefix(entry.Name, "ltx-2.3") {
				continue
			}
			if repos[file.Repo] == nil {
				repos[file.Repo] = map[string]string{"README.md": "not needed"}
			}
			repos[file.Repo][file.Path] = string(file.Part)
			for _, named := range demo.modelFiles().Paths {
				if named.Part == file.Part {
					repos[file.Repo][file.Path] = contentOf(t, named.Path)
				}
			}
		}
	}
	return hubtest.Start(t, repos)
}

func presentModels(t *testing.T) (names []string) {
	for _, model := range testenv.Must(Models())(t) {
		if model.Present {
			names = append(names, model.Name)
		}
	}
	return names
}

func TestCatalogueModelIsFetchedOnce(t *testing.T) {
	h := demoHub(t)
	var told []string
	var last Download
	config := Config{Model: "LTX_2.3 Distilled", Backend: "cpu", Precision: PrecisionF32}
	config.Notice = func(text string) { told = append(told, text) }
	config.Download = func(now Download) {
		if len(told) != 3 || now.Done < last.Done {
			t.Errorf("%+v follows %+v and %q", now, last, told)
		}
		last = now
	}
	checkAgainstReference(t, "distilled", generating(t, open(t, config)))
	_, files := h.Requests()
	if len(files) != 5 || last.Done != last.Total || !strings.HasPrefix(told[0], "downloading 8.0 MB") ||
		!strings.HasSuffix(told[1], "unsloth/LTX-2.3-GGUF has the license: test-licence") {
		t.Errorf("%q came, up to %+v, with %q", files, last, told)
	}
	p := open(t, Config{Model: "ltx-2.3-distilled", Backend: "cpu"})
	lora := testenv.Must(p.onDemand(t.Context(), "hires-lora"))(t)
	count, _ := h.Requests()
	if count > 0 || lora != "" || p.model.Presets()[0].Name != "distilled" {
		t.Errorf("%d requests, the LoRA %q and the preset %s", count, lora, p.model.Presets()[0].Name)
	}
	if got := presentModels(t); !slices.Equal(got, []string{"ltx-2.3-distilled"}) {
		t.Errorf("%q are present", got)
	}
}

func TestOnlyWhatIsNeededIsFetched(t *testing.T) {
	h := demoHub(t)
	p := open(t, Config{Model: "ltx-2.3-dev", TextEncoder: demoOnDisk().TextEncoder, Backend: "cpu"})
	_, files := h.Requests()
	if len(files) != 4 || p.model.Presets()[0].Name != "dev" {
		t.Errorf("%q came, with the preset %s", files, p.model.Presets()[0].Name)
	}
	for _, kind := range []string{"upscaler", "hires-lora"} {
		path := testenv.Must(p.onDemand(t.Context(), models.Part(kind)))(t)
		if got := contentOf(t, path); got != kind {
			t.Errorf("the %s is the %s", kind, got)
		}
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err := Open(t.Context(), Config{Model: "ltx-2.3-dev"})
	wantError(t, err, ErrModel, "unsloth/gemma", "HF_HUB_OFFLINE")
}

func diffusersRepo(t *testing.T, class string) map[string]string {
	return map[string]string{
		"model_index.json": `{"_class_name": "` + class + `", "unet": ["d", "U"], "vae": ["d", "V"], "scheduler": ["d", "S"],
			"tokenizer": ["t", "T"], "safety_checker": ["d", "C"]}`,
		"scheduler/scheduler_config.json": "1", "tokenizer/vocab.json": "2", "tokenizer/merges.txt": "a b",
		"unet/config.json": "3", "unet/diffusion_pytorch_model.fp16.safetensors": headerWith(t, "a"),
		"vae/config.json": "{}", "vae/diffusion_pytorch_model.safetensors": headerWith(t, "b"),
	}
}

func TestDiffusersRepositoryGivesOnlyItsNeededFiles(t *testing.T) {
	repo := diffusersRepo(t, "StableDiffusionPipeline")
	needed := slices.Sorted(maps.Keys(repo))
	for _, name := range []string{
		"single.safetensors", "unet/diffusion_pytorch_model.safetensors", "unet/diffusion_pytorch_model.bin", "unet/model.onnx",
		"safety_checker/model.safetensors", "safety_checker/config.json", "vae_1_0/diffusion_pytorch_model.safetensors",
	} {
		repo[name] = "not needed"
	}
	h := hubtest.Start(t, map[string]map[string]string{"Some/one": repo})
	for _, name := range []string{"Some/one", "some/ONE", "https://huggingface.co/Some/one/tree/main"} {
		folder := testenv.Must(Pull(t.Context(), Config{Model: name}))(t)[0]
		info := testenv.Must(Inspect(folder))(t)
		_, files := h.Requests()
		if !slices.Equal(slices.Sorted(slices.Values(files)), needed) || info.Tensors != 2 {
			t.Errorf("%s fetched %q", name, files)
		}
		needed = nil // the other spellings find it in the cache
	}
	if got := presentModels(t); !slices.Equal(got, []string{"Some/one"}) {
		t.Errorf("%q are present", got)
	}

	// Another program was interrupted, after it had fetched the other variant.
	folder := testenv.Must(Pull(t.Context(), Config{Model: "Some/one"}))(t)[0]
	unet := filepath.Join(folder, "unet", "diffusion_pytorch_model")
	err := errors.Join(os.Rename(unet+".fp16.safetensors", unet+".safetensors"), os.Remove(filepath.Join(folder, "tokenizer", "merges.txt")))
	if err != nil || presentModels(t) != nil {
		t.Fatal(err, presentModels(t))
	}
	testenv.Must(Pull(t.Context(), Config{Model: "Some/one"}))(t)
	if presentModels(t) == nil || !paths.Absent(unet+".fp16.safetensors") {
		t.Error("the folder was not completed, or got a second variant")
	}
}

func TestBadNamesAreRefusedBeforeTheDownload(t *testing.T) {
	pickled := diffusersRepo(t, "StableDiffusionPipeline")
	delete(pickled, "vae/diffusion_pytorch_model.safetensors")
	pickled["vae/diffusion_pytorch_model.bin"] = ""
	h := hubtest.Start(t, map[string]map[string]string{
		"a/flux": diffusersRepo(t, "FluxFillPipeline"), "a/pickled": pickled, "a/bert": {"config.json": "{}", "model.safetensors": ""},
		"leejet/Z-Image-Turbo-GGUF": {},
	})
	for name, want := range map[string]string{
		"a/flux": `its pipeline is "FluxFillPipeline"`, "a/pickled": "only as pickles", "a/bert": "not a diffusers pipeline",
		"a/absent": "check the name", "z-image-turbo": "has no z_image_turbo",
	} {
		_, err := Open(t.Context(), Config{Model: name})
		wantError(t, err, ErrModel, want)
		_, files := h.Requests()
		if slices.ContainsFunc(files, func(file string) bool { return file != "model_index.json" }) {
			t.Errorf("%s fetched %q", name, files)
		}
	}
	t.Chdir(writeTree(t, map[string]string{"sdxl/notes.txt": ""}))
	for want, config := range map[string]Config{
		"one of the names ltx-2.3-distilled": {Model: "ltx"}, "holds the tiny VAE": {Model: "taesd"},
		"sdxl holds no diffusion model": {Model: "sdxl"}, "sdxl/typo: " + fs.ErrNotExist.Error(): {Model: "sdxl/typo"},
		"vae/typo.gguf: " + fs.ErrNotExist.Error(): {Model: "ltx-2.3-dev", VAE: "vae/typo.gguf"},
	} {
		_, err := Open(t.Context(), config)
		wantError(t, err, ErrModel, want)
	}
	if count, _ := h.Requests(); count > 0 {
		t.Errorf("the hub got %d requests", count)
	}
}
