package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
)

func TestHelpAndVersionAreCommandsToo(t *testing.T) {
	for command, flag := range map[string]string{"help": "--help", "help|generate": "generate|--help", "help|convert": "convert|-h", "version": "--version"} {
		byCommand, _ := mustRun(t, command)
		byFlag, _ := mustRun(t, flag)
		if byCommand != byFlag || !strings.Contains(byCommand, "reel") {
			t.Errorf("%s prints:\n%s\nand %s:\n%s", command, byCommand, flag, byFlag)
		}
	}
}

func TestHelpGivesAFlagOneDefault(t *testing.T) {
	for _, command := range []string{"generate", "batch", "serve", "worker"} {
		help, _ := mustRun(t, "help|"+command)
		if line := regexp.MustCompile(`.*\(default: .*\(default: .*`).FindString(help); line != "" {
			t.Errorf("%s: %s", command, line)
		}
	}
}

func TestHelpHasTheWordsThatUsersSearchFor(t *testing.T) {
	help, _ := mustRun(t, "help|generate")
	for _, want := range []string{
		"text-to-video", "image-to-video", "img2img", "inpainting", "lip sync", "VRAM", "CFG", "denoise", "euler_a",
		`--height, -H PIXELS +output height in pixels.*\(default: `,
	} {
		if !regexp.MustCompile(want).MatchString(help) {
			t.Errorf("the help lacks %q", want)
		}
	}
}

func TestHelpAndRefusalsFollowTheFamilies(t *testing.T) {
	help, _ := mustRun(t, "help|generate")
	lineOf := func(name string) string { return regexp.MustCompile(`(?m)^ +--` + name + `[, ].*`).FindString(help) }
	for _, o := range options.All() {
		if listed := lineOf(o.Name) != ""; listed != o.Supported() {
			t.Errorf("%s is listed: %v", o.Name, listed)
		}
		if o.Supported() {
			continue
		}
		for _, flag := range append([]string{o.Name}, o.Aliases...) {
			wantFailure(t, "generate|-p|a|"+dashed(flag)+"|1", 2, dashed(flag)+" cannot be used", o.Lacking())
		}
		err := jobs.Job{}.Set(o.Name, "1")
		if err == nil || !strings.Contains(err.Error(), o.Lacking()) {
			t.Errorf("a job takes %s: %v", o.Name, err)
		}
	}
	for _, family := range families.All() {
		if strings.Contains(lineOf("init-video"), family.Name) != family.Spec.Has(models.RoleInitVideo) || strings.Contains(lineOf("steps"), family.Name) {
			t.Errorf("%s is named wrongly in:\n%s\n%s", family.Name, lineOf("init-video"), lineOf("steps"))
		}
	}
}

func TestTheExamplesNameModelsOfTheCatalogue(t *testing.T) {
	list, _ := mustRun(t, "models")
	for _, kind := range []models.StreamKind{models.Video, models.Image} {
		if name := exampleModel(kind); name == "" || !strings.Contains(list, "\n"+name+" ") {
			t.Errorf("the %s example is %q", kind, name)
		}
	}
}

func TestATypoGetsASuggestion(t *testing.T) {
	for line, says := range map[string]string{
		"genrate":                      "did you mean generate?",
		"help|serv":                    "did you mean serve?",
		"generate|--stpes|4":           "did you mean --steps?",
		"generate|--hires|--stpes=4":   "did you mean --steps?",
		"-p|a|--cfg_scale|4":           "did you mean --cfg-scale?",
		"generate|--guidance_scale|4":  "did you mean --cfg-scale?",
		"generate|--denoise|0.5":       "did you mean --strength?",
		"convert|a.gguf|--tpye|f16":    "did you mean --type?",
		"generate|-p|--stpes|--sedd|1": "--sedd is not a flag of this command (did you mean --seed?)",
		"worker|--steps|4":             "--steps is not a flag of this command; see reel worker --help",
		"generate|--steps":             "see reel generate --help",
	} {
		wantFailure(t, line, 2, says)
	}
}
