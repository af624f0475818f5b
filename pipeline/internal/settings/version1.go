package settings

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/modelfiles"
)

// expandHome replaces the ~ that version 1 wrote for the home folder.
func expandHome(flags Flags) {
	home, _ := os.UserHomeDir()
	for name, values := range flags {
		if strings.HasSuffix(name, "prompt") {
			continue
		}
		for i, value := range values {
			if inside, ok := strings.CutPrefix(value, "~/"); ok {
				values[i] = filepath.Join(home, inside)
			}
		}
	}
}

// upgradeStrengths changes version 1's flags so that they give the sigmas that they gave then. That version rounded the
// denoising strength of img2img, and that of hires, to a whole step.
func upgradeStrengths(flags Flags) {
	const maxSteps = 1000 // in version 1

	imageModel := flags["stg-scale"] == nil // version 1 stored it for every video model
	steps := flags.number("steps", 0)
	strength := flags.number("strength", 1)
	img2img := imageModel && flags["init-img"] != nil && flags["sigmas"] == nil
	if img2img && steps >= 1 && strength >= 0 && strength < 1 {
		ran := max(math.Floor(steps*strength), 1)
		flags.Set("strength", formatNumber(min(ran/steps, 1-1e-9))) // at exactly 1, inpainting starts from noise alone
	}

	// A video model without a strength may have run its distilled hires schedule, which has not changed.
	maybeDistilled := !imageModel && flags["hires-denoising-strength"] == nil
	if flags["hires"] == nil || flags["hires-sigmas"] != nil || maybeDistilled {
		return
	}
	steps = flags.number("hires-steps", steps)
	strength = flags.number("hires-denoising-strength", 0.7)
	if steps >= 1 && steps <= maxSteps && strength >= 0.01 && strength <= 1 {
		whole := min(int(float32(steps)/float32(strength)), maxSteps)
		ran := min(int(float32(whole)*float32(strength))+1, whole)
		flags.Set("hires-steps", strconv.Itoa(ran))
		flags.Set("hires-denoising-strength", formatNumber(float64(ran)/float64(whole)))
	}
}

// number is NaN, which fails every range check, for a value that is no number.
func (f Flags) number(name string, otherwise float64) float64 {
	if len(f[name]) != 1 {
		return otherwise
	}
	value, err := strconv.ParseFloat(f[name][0], 64)
	if err != nil {
		return math.NaN()
	}
	return value
}

// Version 1's flags that name a part of the model, those that name a LoRA or an upscaler, and those of other inputs.
var (
	modelFlags   = []string{"audio-vae", "clip_g", "diffusion-model", "embeddings-connectors", "llm", "model", "taesd", "vae"}
	weightsFlags = []string{"lora", "hires-lora", "hires-upscaler"}
	inputFlags   = []string{"init-img", "end-img", "mask", "keyframe", "audio", "continue", "noise"}
)

// upgradePaths turns version 1's paths into base names and hashes. A path stood for whatever file it led to, so that
// file is hashed now. An input that is gone becomes "", and --from then asks for it. own has this model's flags.
func (m Model) upgradePaths(flags Flags, own *recorder) *recorder {
	r := newRecorder()
	j := &Job{LoRAFolder: flags.First("lora-model-dir")}
	sameModel := flags.First("model") == m.Files.Named(modelfiles.Whole) && flags.First("diffusion-model") == m.Files.Named(models.Diffusion)
	for _, flag := range slices.Sorted(maps.Keys(flags)) {
		isModel := slices.Contains(modelFlags, flag)
		if flag == "lora-model-dir" || (isModel && sameModel) {
			continue
		}
		for _, value := range flags[flag] {
			path, suffix := cutSuffix(flag, value)
			switch {
			case flag == "prompt":
				j.Prompt = value
				r.addPrompt(j)
			case slices.Contains(weightsFlags, flag), isModel && modelfiles.Lookup(value) == nil:
				r.add(flag, j.weightsFile(path), suffix)
			case slices.Contains(inputFlags, flag):
				r.add(flag, j.inputFile(originNow(path)), suffix)
			default:
				r.Flags[flag] = append(r.Flags[flag], value)
			}
		}
	}
	if sameModel {
		for _, flag := range modelFlags {
			r.copyFlag(own, flag)
		}
	}
	return r
}

var (
	weightSuffix   = regexp.MustCompile(`:[^:/\\]*$`)
	keyframeSuffix = regexp.MustCompile(`:-?\d+(:[\d.]+)?$`)
)

// cutSuffix splits a flag's value into its path and the weight, or the frame and strength, that follows.
func cutSuffix(flag, value string) (path, suffix string) {
	switch flag {
	case "lora", "hires-lora":
		suffix = weightSuffix.FindString(value)
	case "keyframe":
		suffix = keyframeSuffix.FindString(value)
	}
	return strings.TrimSuffix(value, suffix), suffix
}
