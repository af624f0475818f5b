package main

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/pipeline"
)

// This file lets the command lines of stable-diffusion.cpp's sd-cli run as they are.

// withCommand puts the command that -M stands for before a line that starts with a flag.
func withCommand(args []string) []string {
	if len(args) < 2 || !strings.HasPrefix(args[1], "-") || slices.Contains([]string{"-h", "-help", "--help", "--version"}, args[1]) {
		return args
	}
	if slices.Contains(args, "--list-devices") {
		return []string{args[0], "devices"}
	}
	command, flags := "generate", slices.Clone(args[1:])
	if at := slices.IndexFunc(flags, func(arg string) bool { return arg == "-M" || arg == "--mode" }); at >= 0 && at+1 < len(flags) {
		if other, ok := map[string]string{"convert": "convert", "metadata": "inspect"}[flags[at+1]]; ok {
			command, flags = other, slices.Delete(flags, at, at+2)
			flags = slices.DeleteFunc(flags, func(arg string) bool { return arg == "-v" || arg == "--verbose" || arg == "--color" })
		}
	}
	if command == "generate" {
		flags = append([]string{"--" + sdCLILine}, withOneVRAMLimit(flags)...)
	}
	return slices.Concat(args[:1], []string{command}, flags)
}

// sdCLILine is a hidden flag that marks a line without a command.
const sdCLILine = "sd-cli-line"

func isSDCLILine(c *cli.Context) bool { return c.Bool(sdCLILine) || c.IsSet("mode") }

// withOneVRAMLimit turns --max-vram cuda0=6,vulkan0=4 into its smallest limit, since reel uses one device.
func withOneVRAMLimit(flags []string) []string {
	at := slices.Index(flags, "--max-vram") + 1
	if at == 0 || at == len(flags) || !strings.Contains(flags[at], "=") {
		return flags
	}
	var limits []float64
	for assignment := range strings.SplitSeq(flags[at], ",") {
		limit, err := strconv.ParseFloat(strings.TrimSpace(assignment[strings.IndexByte(assignment, '=')+1:]), 64)
		if err != nil {
			return flags // the flag's parser will say what is wrong
		}
		limits = append(limits, limit)
	}
	if caps := slices.DeleteFunc(slices.Clone(limits), func(limit float64) bool { return limit <= 0 }); len(caps) > 0 {
		limits = caps
	}
	flags[at] = strconv.FormatFloat(slices.Min(limits), 'f', -1, 64)
	return flags
}

// keepInputSize gives an sd-cli line that names no size that of its input image, as sd-cli does.
func keepInputSize(c *cli.Context, r *pipeline.Request) {
	if input := cmp.Or(r.Image, r.EndImage); input != nil && isSDCLILine(c) && r.Width == 0 && r.Height == 0 {
		r.Width, r.Height = input.Bounds().Dx(), input.Bounds().Dy()
	}
}

// needless are the flags that place weights, tile and pick kernels, all of which reel plans itself, and those of its log.
var (
	needlessToggles = strings.Fields(`verbose,v color offload-to-cpu mmap eager-load auto-fit stream-layers clip-on-cpu vae-on-cpu
		control-net-cpu diffusion-fa fa diffusion-conv-direct vae-conv-direct vae-tiling temporal-tiling force-sdxl-vae-conv-scale`)
	needlessValues = strings.Fields(`params-backend vae-tile-size vae-tile-overlap vae-relative-tile-size extra-tiling-args lora-apply-mode`)
	// translated are read by translateSDCLI.
	translated = strings.Fields(`mode,M type tensor-type-rules cache-mode cache-option prediction qwen2vl
		hires-width hires-height img-cfg-scale embd-dir`)
)

func sdCLIFlags() (flags []cli.Flag) {
	for _, names := range slices.Concat(needlessToggles, dependentToggles, []string{sdCLILine}) {
		name, aliases := splitNames(strings.ReplaceAll(names, ",", " "))
		flags = append(flags, &cli.BoolFlag{Name: name, Aliases: aliases, Hidden: true})
	}
	for _, names := range slices.Concat(needlessValues, translated, dependentValues, slices.Sorted(maps.Keys(idleValues))) {
		name, aliases := splitNames(strings.ReplaceAll(names, ",", " "))
		flags = append(flags, &cli.StringFlag{Name: name, Aliases: aliases, Hidden: true})
	}
	return flags
}

// lacking has, by the beginnings of their names, sd-cli's flags for what reel cannot do.
var lacking = []struct{ flags, what string }{
	{"control- canny vace-", "ControlNet or control video"},
	{"high-noise- moe-boundary t5xxl clip_vision llm_vision qwen uncond-diffusion-model motion-module", "model that takes it; see reel models"},
	{"r ref- increase-ref-index disable-auto-resize-ref-image img-cfg-scale", "reference pictures; -i starts from one"},
	{"photo-maker pm- pulid- ip-adapter", "identity adapters"},
	{"upscale- hires-upscale-tile-size", "ESRGAN; --hires enlarges a result"},
	{"hires-width hires-height", "second stage of another shape; give -W and -H in the same proportions, or use --hires-scale"},
	{"ad- extra-ad-args", "ADetailer"},
	{"embd-dir", "textual inversion"},
	{"slg-scale skip-layer", "skip-layer guidance; --stg-scale is its kin"},
	{"extra-sample-args timestep-shift", "such settings; use --flow-shift or --sigmas"},
	{"circular", "seamless tiling"},
	{"rpc-servers split-mode", "way to share one model between devices"},
	{"preview-noisy", "previews of the noisy latent"},
	{"scm- model-args vae-format imat- convert-name metadata-", "such setting"},
}

// explainLacking gives the refusal of an unknown flag if that is one of sd-cli's, or else nil.
func explainLacking(name string) error {
	for _, kind := range lacking {
		for start := range strings.FieldsSeq(kind.flags) {
			if name == start || (len(start) > 1 && strings.HasPrefix(name, start)) {
				return usagef("sd-cli's %s%s cannot be used: reel has no %s", "--"[:min(len(name), 2)], name, kind.what)
			}
		}
	}
	return nil
}

// translateSDCLI sets reel's flags from those of sd-cli that mean the same.
func translateSDCLI(c *cli.Context) error {
	switch mode := c.String("mode"); {
	case mode == "img_gen" && !c.IsSet("video-frames"):
		_ = c.Set("video-frames", "1")
	case !slices.Contains([]string{"", "img_gen", "vid_gen"}, mode):
		return usagef("reel has no mode %q; use img_gen, vid_gen, convert or metadata, with no command before it", mode)
	}
	if c.String("qwen2vl") != "" && !c.IsSet("llm") {
		_ = c.Set("llm", c.String("qwen2vl"))
	}
	if c.IsSet("type") || c.IsSet("tensor-type-rules") {
		note(c, "--type and --tensor-type-rules are not needed: weights run as they are stored, and stream if they do not fit")
	}
	if places := c.String("backend"); strings.Contains(places, "=") {
		device := "auto"
		for place := range strings.SplitSeq(places, ",") {
			if part, name, assigned := strings.Cut(strings.TrimSpace(place), "="); !assigned && device == "auto" {
				device = part
			} else if part == "diffusion" {
				device = name
			}
		}
		note(c, "all stages run on one device, by turns; using %s", device)
		_ = c.Set("backend", device)
	}
	return cmp.Or(checkIdle(c), translatePrediction(c), translateHiresSize(c), translateCache(c))
}

var flowPredictions = []string{"flow", "sd3_flow", "flux_flow"}

// translatePrediction chooses the preset that has the prediction. A flow model has no other, which checkPrediction tests.
func translatePrediction(c *cli.Context) error {
	prediction := strings.ToLower(c.String("prediction"))
	preset := map[string]string{"eps": "epsilon", "v": "v-prediction", "x0": "x0"}[prediction]
	switch {
	case prediction == "" || slices.Contains(flowPredictions, prediction):
		return nil
	case preset == "":
		return usagef("sd-cli's --prediction %s cannot be used: reel has eps, v, x0, sd3_flow and flux_flow", prediction)
	case c.IsSet("preset") && !strings.EqualFold(c.String("preset"), preset):
		return usagef("--prediction %s stands for --preset %s; leave one of the two flags out", prediction, preset)
	}
	return c.Set("preset", preset)
}

// checkPrediction refuses a flow prediction for a model that takes no flow shift. The request has been resolved.
func checkPrediction(c *cli.Context, p *pipeline.Pipeline, r pipeline.Request) error {
	if !slices.Contains(flowPredictions, strings.ToLower(c.String("prediction"))) {
		return nil
	}
	r.FlowShift = cmp.Or(r.FlowShift, 1)
	if _, err := p.Resolve(r); err != nil {
		return usagef("--prediction %s needs a flow model, which this is not; leave it out", c.String("prediction"))
	}
	return nil
}

// translateHiresSize takes a second stage's size that is a multiple of the first's. In sd-cli 0 is none, and one side
// alone asks for a square.
func translateHiresSize(c *cli.Context) error {
	width, badWidth := strconv.ParseFloat(cmp.Or(c.String("hires-width"), "0"), 64)
	height, badHeight := strconv.ParseFloat(cmp.Or(c.String("hires-height"), "0"), 64)
	if badWidth != nil || badHeight != nil || width < 0 || height < 0 {
		return usagef("--hires-width and --hires-height take a number of pixels")
	}
	if !c.Bool("hires") || (width == 0 && height == 0) {
		return nil
	}
	width, height = cmp.Or(width, height), cmp.Or(height, width)
	job := jobFrom(c)
	firstWidth, firstHeight := job.Number("width"), job.Number("height")
	if firstWidth <= 0 || firstHeight <= 0 || width*firstHeight != height*firstWidth {
		return explainLacking("hires-width")
	}
	return c.Set("hires-scale", strconv.FormatFloat(width/firstWidth, 'g', -1, 64))
}

func translateCache(c *cli.Context) error {
	if !c.IsSet("cache-mode") && !c.IsSet("cache-option") {
		return nil
	}
	threshold, known := strings.CutPrefix(cmp.Or(c.String("cache-option"), "threshold=0.05"), "threshold=")
	if mode := c.String("cache-mode"); (mode != "easycache" && mode != "ucache") || !known || c.Set("step-cache", threshold) != nil {
		return usagef("of sd-cli's caches reel takes --cache-mode easycache or ucache, with --cache-option threshold=N alone; or use --step-cache")
	}
	note(c, "--cache-mode stands for reel's own step cache: --step-cache %s", threshold)
	return nil
}
