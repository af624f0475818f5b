package main

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
)

// This file has sd-cli's flags for what reel lacks. Programs that drive sd-cli pass it every flag, most with their
// defaults, so such a flag is refused only when its value asks for something. A flag leaves these lists by itself when
// a registered family's Spec makes it one of reel's options.

// lacking groups those flags by the beginnings of their names. Once a family has a group's feature, reel lacks only the
// single setting.
var lacking = []struct {
	flags   string
	feature models.Feature
	what    string
}{
	{"vace-", nil, "VACE; --control-video takes an IC-LoRA"},
	{"ref- increase-ref-index disable-auto-resize-ref-image img-cfg-scale", models.RoleReference, "model that takes any reference image"},
	{"high-noise-", models.Experts, "model with two experts"},
	{"clip_vision llm_vision qwen uncond-diffusion-model motion-module", nil, "model that takes it; see reel models"},
	{"photo-maker pm- pulid- ip-adapter", nil, "IP-Adapter, PhotoMaker or PuLID"},
	{"upscale- hires-upscale-tile-size", nil, "ESRGAN; --hires upscales a result"},
	{"hires-width hires-height", nil, "second stage of another shape; give -W and -H in the same aspect ratio, or use --hires-scale"},
	{"ad- extra-ad-args", nil, "ADetailer"},
	{"slg-scale skip-layer", nil, "skip-layer guidance; --stg-scale is similar"},
	{"extra-sample-args timestep-shift", nil, "such settings; use --flow-shift or --sigmas"},
	{"circular", nil, "seamless tiling"},
	{"rpc-servers split-mode", nil, "way to split one model between devices"},
	{"preview-noisy", nil, "previews of the noisy latent"},
	{"scm- model-args vae-format imat- convert-name tensor-type-rules metadata-", nil, "such setting"},
}

// explainLacking gives the refusal of a flag that asks for what reel lacks, or nil if it is no such flag.
func explainLacking(name string) error {
	if o, exists := optionWithFlag(name); exists && !o.Supported() {
		return usagef("sd-cli's %s cannot be used: %s", dashed(name), o.Lacking())
	}
	for _, kind := range lacking {
		startsName := func(start string) bool { return strings.HasPrefix(name, start) }
		if !slices.ContainsFunc(strings.Fields(kind.flags), startsName) {
			continue
		}
		if kind.feature != nil && someFamilyHas(kind.feature) {
			return usagef("sd-cli's %s cannot be used: reel has no such setting for a %s", dashed(name), kind.feature)
		}
		return usagef("sd-cli's %s cannot be used: reel has no %s", dashed(name), kind.what)
	}
	return nil
}

func someFamilyHas(feature models.Feature) bool {
	return slices.ContainsFunc(families.All(), func(family models.Family) bool { return family.Spec.Has(feature) })
}

// optionWithFlag finds an option by the exact name of its long or short flag.
func optionWithFlag(name string) (options.Option, bool) {
	for _, o := range options.All() {
		if o.Name == name || slices.Contains(o.Aliases, name) {
			return o, true
		}
	}
	return options.Option{}, false
}

// isOwnFlag reports whether one of sd-cli's flags is also reel's, with the families that are registered.
func isOwnFlag(name string) bool {
	o, exists := optionWithFlag(name)
	return exists && o.Supported()
}

// A dependent flag adjusts a feature that its main flag turns on. While reel refuses the main flag, the dependent one
// can have no effect, and takes any value. Once reel has the main flag, it takes only sd-cli's default.
type dependentFlag struct{ name, main, byDefault string }

var (
	dependentToggles = []dependentFlag{
		{"increase-ref-index", "ref-image", "false"},
		{"disable-auto-resize-ref-image", "ref-image", "false"},
	}
	dependentValues = []dependentFlag{
		{"ip-adapter-strength", "ip-adapter", "1"},
		{"pm-style-strength", "photo-maker", "20"},
		{"pulid-id-weight", "pulid-weights", "1"},
		{"vace-strength", "control-video", "1"},
		{"skip-layers", "slg-scale", "[7,8,9]"},
		{"skip-layer-start", "slg-scale", "0.01"},
		{"skip-layer-end", "slg-scale", "0.2"},
		{"upscale-repeats", "upscale-model", "1"},
		{"upscale-tile-size", "upscale-model", "128"},
		{"hires-upscale-tile-size", "upscale-model", "128"},
		{"ad-prompt", "ad-model", ""},
		{"ad-negative-prompt", "ad-model", ""},
		{"extra-ad-args", "ad-model", ""},
		{"ref-image-args", "ref-image", ""},
		{"split-mode", "rpc-servers", "layer"},
		// These belong to a model or a cache mode, and not to a flag.
		{name: "qwen-image-layers"}, {name: "scm-mask"}, {name: "scm-policy"},
	}
)

// idleValues has the flags that turn on what reel lacks, each with the values beside "" at which sd-cli does nothing.
var idleValues = func() map[string][]string {
	values := map[string][]string{
		"slg-scale": {"0"}, "timestep-shift": {"0"}, "vae-format": {"auto"},
		"high-noise-img-cfg-scale": {"7", "inf"},
		"high-noise-guidance":      {"3.5"}, "high-noise-eta": {"0", "inf"},
		"high-noise-slg-scale": {"0"}, "high-noise-skip-layers": {"[7,8,9]", "7,8,9"},
		"high-noise-skip-layer-start": {"0.01"}, "high-noise-skip-layer-end": {"0.2"},
	}
	for name := range strings.FieldsSeq(`clip_vision
		llm_vision uncond-diffusion-model motion-module photo-maker pm-id-images-dir pm-id-embed-path pulid-weights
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

// checkIdle refuses a flag whose value asks for what reel lacks.
func checkIdle(c *cli.Context) error {
	for _, name := range slices.Sorted(maps.Keys(idleValues)) {
		value := c.String(name)
		if value != "" && !isOneOf(value, idleValues[name]...) && !isOwnFlag(name) {
			return explainLacking(name)
		}
	}
	for _, flag := range slices.Concat(dependentToggles, dependentValues) {
		wouldHaveEffect := isOwnFlag(flag.main) && !isOneOf(c.String(flag.name), "", flag.byDefault)
		if wouldHaveEffect && !isOwnFlag(flag.name) {
			return explainLacking(flag.name)
		}
	}
	const sdCLIScale = "7" // its default for --cfg-scale
	if !isOneOf(c.String("img-cfg-scale"), "", "inf", "1", cmp.Or(c.String("cfg-scale"), sdCLIScale)) {
		return explainLacking("img-cfg-scale")
	}
	return nil
}
