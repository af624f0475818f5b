package main

import (
	"fmt"
	"image"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

// sdLine moves to an empty folder, and gives the start of an sd-cli line with a miniature of Stable Diffusion.
func sdLine(t *testing.T) string {
	model := seeded.Write(t, filepath.Join(t.TempDir(), "miniature.safetensors"), seeded.Set(t, "../../models/sd/testdata", "sd1").Tensors, "")
	t.Chdir(t.TempDir())
	return "-m|" + model + "|--backend|cpu|-p|a cat|--steps|2|"
}

func TestAnSDCLILineKeepsItsInputImagesSize(t *testing.T) {
	line := sdLine(t) + "--dry-run|-i|in.png"
	input := pipeline.Clip{Frames: []image.Image{image.NewRGBA(image.Rect(0, 0, 200, 136))}, FPS: 1}
	if err := input.Save("in.png"); err != nil {
		t.Fatal(err)
	}
	for line, kept := range map[string]bool{line: true, line + "|-W|-1|-H|-1": true, line + "|-W|64": false, "generate|" + line: false} {
		_, stderr := mustRun(t, line)
		if strings.Contains(stderr, "output: 200x136,") != kept {
			t.Errorf("%s: %s", line, stderr)
		}
	}
}

func TestAControlNetHasSDCLIsStrengthOnItsLines(t *testing.T) {
	tensors := seeded.Set(t, "../../models/sd/testdata", "sd1-controlnet").Tensors
	line := sdLine(t) + "-W|32|-H|32|-o|a.png|--control-net|control.safetensors|--control-image|in.png|--canny|--control-net-cpu"
	seeded.Write(t, "control.safetensors", tensors, "")
	writeSquare(t, "in.png", image.Rect(0, 0, 9, 9), color.RGBA{255, 255, 255, 255})
	mustRun(t, line)
	flags := testenv.Must(pipeline.ReadSettings("a.png"))(t).Flags
	if got := fmt.Sprint(flags["control-strength"], flags["canny"]); got != "[0.9] [true]" {
		t.Errorf("the strength and the edges are %s", got)
	}
}

func TestSDCLIFlagsThatAskForNothingChangeNothing(t *testing.T) {
	line := sdLine(t) + "-W|32|-H|32|"
	if err := os.Mkdir("embeddings", 0o777); err != nil {
		t.Fatal(err)
	}
	writeFile(t, "embeddings/bad-hands.pt", nil)
	// These are the defaults in sd-cli's help.
	defaults := `--slg-scale 0.0 --skip-layers [7,8,9] --skip-layer-start 0.01 --skip-layer-end 0.2 --timestep-shift 0 --control-strength 0.9
		--high-noise-steps -1 --high-noise-cfg-scale 7.0 --high-noise-guidance 3.5 --high-noise-slg-scale 0 --moe-boundary 0.875
		--hires-width 0 --hires-height 0 --hires-steps 0 --hires-scale 2.0 --hires-denoising-strength 0.7 --hires-upscaler Latent
		--hires-upscalers-dir . --hires-upscale-tile-size 128 --upscale-repeats 1 --upscale-tile-size 128 --vace-strength 1 --vae-format auto
		--img-cfg-scale 7 --ip-adapter-strength 1 --pm-style-strength 20 --split-mode layer --scm-policy dynamic --embd-dir embeddings
		--preview-interval 1 --preview-path p.png --threads -1 --clip-skip -1 --max-vram cuda0=6,vulkan0=0 --flow-shift inf --prediction eps`
	mustRun(t, line+"-o|plain.png")
	mustRun(t, line+"-o|all.png|--control-net||"+strings.Join(strings.Fields(defaults), "|"))
	if string(contentOf(t, "plain.png")) != string(contentOf(t, "all.png")) {
		t.Error("the flags changed the result")
	}

	for flags, want := range map[string]string{
		"--prediction|v":                             "preset=v-prediction",
		"--rng|cpu|--sampler-rng|cuda":               "sampler-rng=cuda",
		"--hires|--hires-width|0":                    "hires-scale=2",
		"--hires|--hires-width|48|--hires-height|48": "hires-scale=1.5",
	} {
		mustRun(t, line+"-o|a.png|"+flags)
		name, value, _ := strings.Cut(want, "=")
		got := testenv.Must(pipeline.ReadSettings("a.png"))(t).Flags[name]
		if len(got) != 1 || got[0] != value {
			t.Errorf("%s gives %s = %q", flags, name, got)
		}
	}
	for flags, says := range map[string]string{
		"--slg-scale|2.5":                            "skip-layer guidance",
		"--timestep-shift|250":                       "--timestep-shift cannot be used",
		"--prediction|edm_v":                         "--prediction edm_v cannot be used",
		"--prediction|flux_flow":                     "needs a flow model",
		"--prediction|v|--preset|turbo":              "leave one",
		"--img-cfg-scale|2":                          "--img-cfg-scale cannot be used",
		"--hires|--hires-width|64|--hires-height|48": "second stage of another shape",
	} {
		wantFailure(t, line+flags, 2, says)
	}
	wantFailure(t, line+"--embd-dir|embeddings|-n|blurry, Bad-Hands", 3, "bad-hands.pt")
	mustRun(t, "--backend|cpu|-p|a ball|--dry-run|--prediction|flux_flow")
}

// With the build tag modeltest, a family takes reference images.
func TestTheSettingsOfAFeatureAreRefusedOnceReelHasIt(t *testing.T) {
	t.Chdir(t.TempDir())
	const line = "--backend|cpu|-p|a ball|--dry-run|"
	if isOwnFlag("ref-image") {
		wantFailure(t, line+"--increase-ref-index", 2, "cannot be used")
	} else {
		mustRun(t, line+"--increase-ref-index")
	}
	wantFailure(t, line+"--moe-boundary=0.5", 2, "takes no high-noise expert")
	mustRun(t, line+"--moe-boundary|0.875")
}

func TestALineForWan(t *testing.T) {
	const data = "../../models/wan/testdata/"
	tensors := seeded.Set(t, data, "i2v").Tensors
	folder := seeded.Folder(t, tensors, data+"i2v.json")
	t.Chdir(t.TempDir())
	seeded.Write(t, "first.safetensors", tensors, "transformer.")
	seeded.Write(t, "second.safetensors", tensors, "transformer_2.")
	seeded.Write(t, "vae.safetensors", tensors, "vae.")
	if err := (&pipeline.Clip{Frames: []image.Image{image.NewGray(image.Rect(0, 0, 32, 16))}}).Save("in.png"); err != nil {
		t.Fatal(err)
	}
	line := strings.Join(strings.Fields(`-M vid_gen --backend cpu --diffusion-model second.safetensors --vae vae.safetensors
		--high-noise-diffusion-model first.safetensors -p cat --cfg-scale 1 --sampling-method euler --steps 1 --high-noise-cfg-scale 7
		--high-noise-sampling-method euler --high-noise-steps 2 --diffusion-fa --video-frames 6 --flow-shift 3.0 -i in.png -o out.avi`), "|")
	mustRun(t, line+"|--llm||--t5xxl|"+folder)
	stored := testenv.Must(pipeline.ReadSettings("out.avi"))(t).Flags
	for flag, want := range map[string]string{"high-noise-steps": "2", "steps": "1", "high-noise-cfg-scale": "7", "video-frames": "5"} {
		if !slices.Equal(stored[flag], []string{want}) {
			t.Errorf("--%s is %v", flag, stored[flag])
		}
	}
	wantFailure(t, line+"|--clip_l|vae.safetensors|--clip_g|vae.safetensors|--t5xxl|"+folder, 2, "no model that takes both")
}

func TestALineForFluxKontext(t *testing.T) {
	const data = "../../models/mmdit/testdata/"
	tensors := seeded.Set(t, data, "flux").Tensors
	folder := seeded.Folder(t, tensors, data+"flux.json")
	t.Chdir(t.TempDir())
	for name, prefix := range map[string]string{"kontext": "transformer.", "clip_l": "text_encoder.", "t5": "text_encoder_2.", "ae": "vae."} {
		seeded.Write(t, name+".safetensors", tensors, prefix)
	}
	if err := (&pipeline.Clip{Frames: []image.Image{image.NewGray(image.Rect(0, 0, 90, 60))}}).Save("in.png"); err != nil {
		t.Fatal(err)
	}
	const line = "--backend|cpu|-p|a cat|--cfg-scale|1.0|--sampling-method|euler|--steps|1|--clip-on-cpu|--t5xxl|t5.safetensors|-o|out.png|"
	mustRun(t, line+"--diffusion-model|kontext.safetensors|--vae|ae.safetensors|--clip_l|clip_l.safetensors|-r|in.png|--ref-resolution|64")
	stored := testenv.Must(pipeline.ReadSettings("out.png"))(t).Flags
	for flag, want := range map[string]string{"preset": "kontext", "guidance": "2.5", "width": "64", "height": "48"} {
		if !slices.Equal(stored[flag], []string{want}) {
			t.Errorf("--%s is %v", flag, stored[flag])
		}
	}
	mustRun(t, line+"-W|32|-H|32|-m|"+folder) // alone, it is still the second encoder
}

func TestLinesForQwenImage(t *testing.T) {
	testenv.Long(t)
	data := testenv.Must(filepath.Abs("../../models/qwenimage/testdata"))(t)
	t.Chdir(t.TempDir())
	writeSquare(t, "in.png", image.Rect(0, 0, 20, 20), color.RGBA{255, 0, 0, 255})
	for _, c := range [][3]string{
		{"2.1", "--sigmas|qwen-image-2.1-turbo|--cfg-scale|1|--hires|--hires-steps|1|-b|2", "turbo"},
		{"edit-2511", "--model-args|qwen_image_zero_cond_t=true|--cfg-scale|1|--flow-shift|3|--steps|1|-b|2", "edit-2511"},
	} {
		tensors := seeded.Set(t, data, c[0]).Tensors
		folder := seeded.Folder(t, tensors, filepath.Join(data, c[0]+".json"))
		seeded.Write(t, c[2]+"/renamed.safetensors", tensors, "transformer.")
		mustRun(t, "--backend|cpu|-p|a cat|--offload-to-cpu|--diffusion-fa|-r|in.png|--ref-resolution|32|-o|"+c[2]+".png|"+c[1]+
			"|--diffusion-model|"+c[2]+"/renamed.safetensors|--llm|"+filepath.Join(folder, "text_encoder")+"|--vae|"+filepath.Join(folder, "vae"))
		stored := testenv.Must(pipeline.ReadSettings(c[2] + "_1.png"))(t).Flags
		if !slices.Equal(stored["preset"], []string{c[2]}) || stored["sigmas"] != nil || len(stored["ref-image"]) != 1 {
			t.Errorf("%s gives the settings %v", c[1], stored)
		}
	}
	wantFailure(t, "--sigmas|qwen-image-2.1-turbo|--preset|base|-p|a cat", 2, "stands for --preset turbo")
}
