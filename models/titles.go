package models

import (
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/reel/reel/weights"
)

// fixedLoRAName fits what diffusers and PEFT call every LoRA. The folder then has the LoRA's own name.
var fixedLoRAName = regexp.MustCompile(`^(pytorch_lora_weights|adapter_model)\.`)

// Titles lists what a file is called, in lower case and the most telling first: its name, and then the names that
// trainers and converters put in the metadata. Recipes can be told only from those.
func Titles(set *weights.Set) []string {
	name := set.Name()
	if fixedLoRAName.MatchString(name) {
		name = (&weights.Set{Path: filepath.Dir(set.Path)}).Name()
	}
	titles := []string{name}
	for _, key := range []string{"modelspec.title", "ss_output_name", "general.name"} {
		if title := set.Text(key); title != "" {
			titles = append(titles, strings.ToLower(title))
		}
	}
	return titles
}

// notDistilled fits the names that say that distillation was taken out.
var notDistilled = regexp.MustCompile(`(^|[^a-z])(un|non?|de)[-_ ]?(distil|turbo)`)

var fewSteps = regexp.MustCompile(`distil|lightning|turbo`)

// SaysDistilled reports whether a title calls a model or a LoRA one for few steps.
func SaysDistilled(title string) bool {
	return fewSteps.MatchString(notDistilled.ReplaceAllString(title, " "))
}

// DistilledSteps gives the steps in the name of a LoRA that distills a model, and 0 for any other. "Turbo" alone says
// only what a style was trained on.
func DistilledSteps(lora *weights.Set) int {
	for _, title := range Titles(lora) {
		if steps := StepsIn(title); steps > 0 && SaysDistilled(title) {
			return steps
		}
	}
	return 0
}

var stepsInName = regexp.MustCompile(`(?:^|\D)([1-9]|1[0-6])[-_ ]?step`)

// StepsIn gives the number in "4step" or "8-steps", up to 16, or else 0. Larger numbers count the steps of training.
func StepsIn(title string) int {
	match := stepsInName.FindStringSubmatch(title)
	if match == nil {
		return 0
	}
	steps, _ := strconv.Atoi(match[1]) // the pattern admits only digits
	return steps
}
