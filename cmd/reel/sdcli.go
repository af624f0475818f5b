package main

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline"
	"github.com/reel/reel/weights"
)

// This file translates the flags of stable-diffusion.cpp's sd-cli into reel's.

// sdCLICommands has the modes of sd-cli that are other commands than generate.
var sdCLICommands = map[string]string{"convert": "convert", "metadata": "inspect"}

// withCommand gives a line that starts with a flag the command that it stands for.
func withCommand(args []string) []string {
	switch {
	case len(args) < 2 || !strings.HasPrefix(args[1], "-"):
		return args
	case slices.Contains([]string{"-h", "-help", "--help"}, args[1]):
		return slices.Concat([]string{args[0], "help"}, args[2:])
	case args[1] == "--version": // the parser's own flag for this would take sd-cli's -v
		return []string{args[0], "version"}
	case slices.Contains(args, "--list-devices"):
		return []string{args[0], "devices"}
	}
	flags := slices.Clone(args[1:])
	mode := slices.IndexFunc(flags, func(arg string) bool { return arg == "-M" || arg == "--mode" }) + 1
	if mode == 0 || mode == len(flags) || sdCLICommands[flags[mode]] == "" {
		return slices.Concat([]string{args[0], "generate", "--" + sdCLILine}, withOneVRAMLimit(flags))
	}
	command := sdCLICommands[flags[mode]]
	flags = slices.Delete(flags, mode-1, mode+1)
	flags = slices.DeleteFunc(flags, func(arg string) bool { return arg == "-v" || arg == "--verbose" || arg == "--color" })
	return slices.Concat([]string{args[0], command}, flags)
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
		value := assignment[strings.IndexByte(assignment, '=')+1:]
		limit, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
		if err != nil {
			return flags // the flag's parser will say what is wrong
		}
		limits = append(limits, limit)
	}
	positive := slices.DeleteFunc(slices.Clone(limits), func(limit float64) bool { return limit <= 0 })
	if len(positive) > 0 { // the others mean "all that is free", or that less a reserve
		limits = positive
	}
	flags[at] = strconv.FormatFloat(slices.Min(limits), 'f', -1, 64)
	return flags
}

// keepInputSize gives an sd-cli line that names no size that of its input image, as sd-cli does.
func keepInputSize(c *cli.Context, r *pipeline.Request) {
	input := cmp.Or(r.Image, r.EndImage)
	if input != nil && isSDCLILine(c) && r.Width == 0 && r.Height == 0 {
		r.Width, r.Height = input.Bounds().Dx(), input.Bounds().Dy()
	}
}

// The needless flags offload weights, tile the VAE and pick kernels, all of which reel plans itself, or set sd-cli's log.
// A comma separates a flag's short name from its long one.
var (
	needlessToggles = strings.Fields(`verbose,v color offload-to-cpu mmap eager-load auto-fit stream-layers clip-on-cpu vae-on-cpu
		control-net-cpu diffusion-fa fa diffusion-conv-direct vae-conv-direct vae-tiling temporal-tiling force-sdxl-vae-conv-scale`)
	needlessValues = strings.Fields(`params-backend vae-tile-size vae-tile-overlap vae-relative-tile-size extra-tiling-args lora-apply-mode`)
	// translated are read by translateSDCLI.
	translated = strings.Fields(`mode,M type tensor-type-rules cache-mode cache-option prediction qwen2vl qwen2vl_vision t5xxl
		hires-width hires-height img-cfg-scale`)
)

// sdCLIFlags are hidden from the help.
func sdCLIFlags() (flags []cli.Flag) {
	toggles := slices.Concat(needlessToggles, []string{sdCLILine})
	for _, flag := range dependentToggles {
		toggles = append(toggles, flag.name)
	}
	values := slices.Concat(needlessValues, translated, slices.Sorted(maps.Keys(idleValues)))
	for _, flag := range dependentValues {
		values = append(values, flag.name)
	}
	for _, both := range slices.DeleteFunc(toggles, isOwnFlag) {
		names := strings.Split(both, ",")
		flags = append(flags, &cli.BoolFlag{Name: names[0], Aliases: names[1:], Hidden: true})
	}
	for _, both := range slices.DeleteFunc(values, isOwnFlag) {
		names := strings.Split(both, ",")
		flags = append(flags, &cli.StringFlag{Name: names[0], Aliases: names[1:], Hidden: true})
	}
	return flags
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
	if c.String("qwen2vl_vision") != "" && !c.IsSet("llm_vision") {
		_ = c.Set("llm_vision", c.String("qwen2vl_vision"))
	}
	if t5 := c.String("t5xxl"); t5 != "" {
		flag := "llm"
		if c.String("llm") != "" || isSecondEncoder(t5) {
			flag = "clip_g"
		}
		if c.String(flag) != "" {
			return usagef("--t5xxl cannot be used beside --clip_g: reel has no model that takes both; see reel models")
		}
		_ = c.Set(flag, t5)
	}
	if c.IsSet("type") || c.IsSet("tensor-type-rules") {
		note(c, "--type and --tensor-type-rules are not needed: weights run as they are stored, and stream if they do not fit")
	}
	if strings.Contains(c.String("backend"), "=") {
		device := diffusionDevice(c.String("backend"))
		note(c, "all stages run on one device, one after the other; using %s", device)
		_ = c.Set("backend", device)
	}
	return cmp.Or(checkIdle(c), translatePrediction(c), translateHiresSize(c), translateCache(c))
}

// isSecondEncoder reports whether some family has a file as its second text encoder.
func isSecondEncoder(path string) bool {
	set, err := weights.Peek(path)
	if err != nil {
		return false // opening the model will say what is wrong
	}
	defer func() { _ = set.Close() }() // it was only read
	return slices.ContainsFunc(families.All(), func(f models.Family) bool { return slices.Contains(f.Detect(set), models.TextEncoder2) })
}

// diffusionDevice picks the diffusion model's device from a list such as te=cpu,diffusion=cuda0. An entry without a
// part is the device for all that have none.
func diffusionDevice(assignments string) string {
	device := "auto"
	for assignment := range strings.SplitSeq(assignments, ",") {
		part, name, assigned := strings.Cut(strings.TrimSpace(assignment), "=")
		switch {
		case !assigned && device == "auto":
			device = part
		case part == "diffusion":
			device = name
		}
	}
	return device
}

// translatePresetFlags sets the preset that a flag stands for in some family, and empties and lists that flag.
func translatePresetFlags(c *cli.Context) (spent []string, err error) {
	for _, family := range families.All() {
		for flag, preset := range family.PresetFlags {
			name, value, _ := strings.Cut(flag, "=")
			if !sameValue(c.String(name), value) {
				continue
			}
			if c.IsSet("preset") && !strings.HasPrefix(strings.ToLower(c.String("preset")), preset) {
				return nil, usagef("--%s %s stands for --preset %s; leave one of the two flags out", name, value, preset)
			}
			spent = append(spent, name)
			err = cmp.Or(err, c.Set(name, ""), c.Set("preset", cmp.Or(c.String("preset"), preset)))
		}
	}
	return spent, err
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

// checkPrediction refuses a flow prediction for a model that is no flow model, as its lack of a flow shift shows.
func checkPrediction(c *cli.Context, p *pipeline.Pipeline) error {
	wantsFlow := slices.Contains(flowPredictions, strings.ToLower(c.String("prediction")))
	if wantsFlow && !slices.Contains(p.Capabilities().Settings, string(models.FlowShift)) {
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
	refusal := usagef("of sd-cli's caches reel takes --cache-mode easycache or ucache, with --cache-option threshold=N alone; or use --step-cache")
	if !known || !slices.Contains([]string{"easycache", "ucache"}, c.String("cache-mode")) {
		return refusal
	}
	if err := c.Set("step-cache", threshold); err != nil {
		return refusal
	}
	note(c, "--cache-mode stands for reel's own step cache: --step-cache %s", threshold)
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
	maps.Copy(defaults, map[string]string{"control-video": "", "control-image": "", "control-net": "", "embd-dir": ""})
	const controlStrength = "0.9"
	switch {
	case job.Text("control-video") != "":
		defaults["control-strength"] = controlStrength
	case job.Text("control-image") != "":
		job["control-strength"] = []string{cmp.Or(job.Text("control-strength"), controlStrength)}
	default:
		delete(job, "control-strength")
		delete(job, "canny")
	}
	defaults["high-noise-steps"], defaults["high-noise-diffusion-model"] = "-1", ""
	if job.Text("high-noise-diffusion-model") == "" {
		maps.Copy(defaults, map[string]string{"high-noise-cfg-scale": "7", "high-noise-sampling-method": "euler", "moe-boundary": "0.875"})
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
