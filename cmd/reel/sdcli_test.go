package main

import (
	"image"
	"os"
	"path/filepath"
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
		"--embd-dir|embeddings|-n|blurry, Bad-Hands": "the embedding bad-hands",
		"--hires|--hires-width|64|--hires-height|48": "second stage of another shape",
	} {
		wantFailure(t, line+flags, 2, says)
	}
	mustRun(t, "--backend|cpu|-p|a ball|--dry-run|--prediction|flux_flow")
}

// With the build tag modeltest, a family has a second expert, and another takes reference images.
func TestTheSettingsOfAFeatureAreRefusedOnceReelHasIt(t *testing.T) {
	t.Chdir(t.TempDir())
	const line = "--backend|cpu|-p|a ball|--dry-run|"
	for main, setting := range map[string]string{"high-noise-diffusion-model": "--moe-boundary=0.5", "ref-image": "--increase-ref-index"} {
		if isOwnFlag(main) {
			wantFailure(t, line+setting, 2, "cannot be used")
		} else {
			mustRun(t, line+setting)
		}
	}
	mustRun(t, line+"--moe-boundary|0.875")
}
