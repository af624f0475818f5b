package main

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// Programs that drive sd-cli pass it every flag, most with their defaults. This file accepts those that ask for nothing.

// The dependent flags adjust a feature that only another flag turns on, and that one is refused.
var (
	dependentToggles = strings.Fields(`canny increase-ref-index disable-auto-resize-ref-image`)
	dependentValues  = strings.Fields(`control-strength ip-adapter-strength pm-style-strength pulid-id-weight vace-strength
		moe-boundary skip-layers skip-layer-start skip-layer-end upscale-repeats upscale-tile-size hires-upscale-tile-size
		ad-prompt ad-negative-prompt extra-ad-args ref-image-args qwen-image-layers scm-mask scm-policy split-mode`)
)

// idleValues has the flags for what reel lacks, each with the values beside "" at which sd-cli does nothing either.
var idleValues = func() map[string][]string {
	values := map[string][]string{
		"slg-scale": {"0"}, "timestep-shift": {"0"}, "vae-format": {"auto"},
		"high-noise-steps": {"-1"}, "high-noise-cfg-scale": {"7"}, "high-noise-img-cfg-scale": {"7", "inf"},
		"high-noise-guidance": {"3.5"}, "high-noise-eta": {"0", "inf"}, "high-noise-sampling-method": {"euler"},
		"high-noise-slg-scale": {"0"}, "high-noise-skip-layers": {"[7,8,9]", "7,8,9"},
		"high-noise-skip-layer-start": {"0.01"}, "high-noise-skip-layer-end": {"0.2"},
	}
	for name := range strings.FieldsSeq(`control-net control-image control-video high-noise-diffusion-model t5xxl clip_vision
		llm_vision qwen2vl_vision uncond-diffusion-model motion-module photo-maker pm-id-images-dir pm-id-embed-path pulid-weights
		pulid-id-embedding ip-adapter ip-adapter-image upscale-model ad-model extra-sample-args model-args rpc-servers imat-out`) {
		values[name] = nil
	}
	return values
}()

// sameValue takes 7 and 7.0 for the same.
func sameValue(a, b string) bool {
	a = strings.TrimSpace(a)
	x, badA := strconv.ParseFloat(a, 64)
	y, badB := strconv.ParseFloat(b, 64)
	return strings.EqualFold(a, b) || (badA == nil && badB == nil && x == y)
}

func isOneOf(value string, values ...string) bool {
	return slices.ContainsFunc(values, func(other string) bool { return sameValue(value, other) })
}

// checkIdle refuses a flag that asks for what reel lacks.
func checkIdle(c *cli.Context) error {
	for _, name := range slices.Sorted(maps.Keys(idleValues)) {
		if value := c.String(name); value != "" && !isOneOf(value, idleValues[name]...) {
			return explainLacking(name)
		}
	}
	if !isOneOf(c.String("img-cfg-scale"), "", "inf", "1", cmp.Or(c.String("cfg-scale"), "7")) {
		return explainLacking("img-cfg-scale")
	}
	return nil
}

// checkEmbeddings refuses --embd-dir if a prompt has the name of one of its files, which is how sd-cli is asked for one.
func checkEmbeddings(c *cli.Context, r pipeline.Request) error {
	if c.String("embd-dir") == "" {
		return nil
	}
	prompts := r.Prompt + "\n" + *cmp.Or(r.NegativePrompt, new(""))
	entries, _ := os.ReadDir(c.String("embd-dir")) // sd-cli takes a missing folder for an empty one
	for _, entry := range entries {
		name := strings.TrimSuffix(entry.Name(), filepath.Ext(entry.Name()))
		named, _ := regexp.MatchString(`(?i)(^|[^\pL\pN])`+regexp.QuoteMeta(name)+`($|[^\pL\pN])`, prompts)
		if name != "" && named {
			return usagef("%w, and a prompt asks for the embedding %s", explainLacking("embd-dir"), name)
		}
	}
	return nil
}

// dropSDCLIDefaults removes the values of reel's own flags by which sd-cli means "not set", and the defaults of a
// feature that is off. reel generate refuses both as mistakes.
func dropSDCLIDefaults(job jobs.Job) {
	defaults := map[string]string{"width": "-1", "height": "-1", "flow-shift": "inf", "eta": "inf", "output-begin-idx": "-1"}
	if !job.Bool("hires") {
		maps.Copy(defaults, map[string]string{
			"hires-steps": "0", "hires-scale": "2", "hires-denoising-strength": "0.7", "hires-upscaler": "Latent",
		})
	}
	if !job.Has("preview") {
		defaults["preview-interval"] = "1"
		delete(job, "preview-path")
	}
	for name, value := range defaults {
		if sameValue(job.Text(name), value) {
			delete(job, name)
		}
	}
	if !job.Bool("hires") || !job.Has("hires-upscaler") {
		delete(job, "hires-upscalers-dir")
	}
}
