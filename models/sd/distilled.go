package sd

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// distillation describes how a checkpoint or a LoRA was distilled for few steps. The weights do not show it, so it is
// detected from names.
type distillation struct {
	preset string // "" if it was not distilled
	steps  int    // that the name asks for, or 0
	guided bool   // it keeps classifier-free guidance
	isLoRA bool
}

var (
	lcmName  = regexp.MustCompile(`(^|[^a-z])lcm`)
	dmd2Name = regexp.MustCompile(`dmd[-_ ]?2|(^|[^a-z])dmd([^a-z]|$)`)
	// "Hyper" must be followed by a version, a type or nothing, which leaves out "hyperrealistic" and "hyper-detailed".
	hyperName   = regexp.MustCompile(`hyper[-_. ]*(sd|xl|vae|v?\d|b?fp?\d|i?q\d|safetensors|gguf|$)`)
	hyperSDName = regexp.MustCompile(`hyper[-_ ]?sd`)
	turboName   = regexp.MustCompile(`sd[-_ ]?(xl)?[-_ ]?turbo`)
	// plainWords are all that Stability's and ByteDance's own files, and conversions of them, have in their names.
	plainWords = regexp.MustCompile(`models--|stabilityai|bytedance|stable[-_ ]diffusion|sd|xl|turbo|lightning|lora|unet|` +
		`safetensors|gguf|ckpt|pruned|b?fp?\d+(_e\dm\d(fn)?)?|i?q\d(_[a-z\d]{1,2})*|v\d|[^a-z]`)
)

func isPlain(name string) bool { return plainWords.ReplaceAllString(name, "") == "" }

func isStabilitysTurbo(name string) bool {
	return strings.Contains(name, "turbo") && isPlain(name) && (strings.Contains(name, "sd") || strings.Contains(name, "stable"))
}

// checkpointDistillation detects a checkpoint's distillation. configured is the preset that its configs imply, or "".
// Only SD-Turbo and SDXL-Turbo themselves make an image in one step; fine-tunes and merges with "turbo" in their names
// need several, at the model's usual size.
func checkpointDistillation(set *weights.Set, configured string) distillation {
	name := set.Name()
	d := distillation{preset: configured, steps: models.StepsIn(name)}
	switch {
	case dmd2Name.MatchString(name):
		d.preset = dmd2
	case hyperName.MatchString(name):
		d.preset = hyper
		d.guided = strings.Contains(name, "cfg") && d.steps >= 8
	case configured == lcm, lcmName.MatchString(name):
		d.preset = lcm
	case isStabilitysTurbo(cmp.Or(set.Text(weights.ConvertedFrom), name)):
		d.preset = turbo
	case strings.Contains(name, "turbo"), strings.Contains(name, "lightning"):
		d.preset = lightning
	}
	return d
}

// loraDistillation is stricter about names than checkpointDistillation, since a style LoRA may be about lightning or
// turbochargers.
func loraDistillation(name string) distillation {
	d := distillation{steps: models.StepsIn(name), isLoRA: true}
	speedWord := strings.Contains(name, "lightning") || strings.Contains(name, "turbo")
	switch {
	case dmd2Name.MatchString(name):
		d.preset = dmd2
	case hyperSDName.MatchString(name), hyperName.MatchString(name) && d.steps > 0:
		d.preset = hyper
		d.guided = strings.Contains(name, "cfg")
	case lcmName.MatchString(name):
		d.preset = lcm
	case speedWord && (d.steps > 0 || (isPlain(name) && strings.Contains(name, "sd") && strings.Contains(name, "lora"))):
		d.preset = lightning
	}
	return d
}

// idLabel is frozen: see models.Model.IDLabel.
func idLabel(name, configured, prediction string) string {
	switch {
	case configured == lcm, lcmName.MatchString(name):
		return lcm
	case configured == turbo, turboName.MatchString(name):
		return turbo
	case strings.Contains(name, "turbo"), strings.Contains(name, "lightning"), hyperSDName.MatchString(name):
		return lightning
	case prediction == velocity:
		return velocity
	}
	return epsilon
}
