package pipeline

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/models"
)

// This file writes the part of the parameters that AUTOMATIC1111 calls the infotext, with that program's keys and names.

var (
	infotextSamplers = map[string]string{
		"euler": "Euler", "euler_a": "Euler a", "heun": "Heun", "dpm++2m": "DPM++ 2M", "lcm": "LCM", "ddim_trailing": "DDIM",
	}
	infotextSchedules = map[string]string{
		"discrete": "Uniform", "karras": "Karras", "exponential": "Exponential", "sgm_uniform": "SGM Uniform", "simple": "Simple",
	}
	infotextRNGs = map[string]string{"cuda": "NV", "cpu": "CPU"} // NV is its Philox generator on the host
)

// pairs is the last line.
type pairs []string

// add leaves out an empty value, and quotes one that has a separator.
func (p *pairs) add(key string, value any) {
	text := spelled(value)[0]
	if strings.ContainsAny(text, ",:\"\n\r") {
		quoted, _ := json.Marshal(text)
		text = string(quoted)
	}
	if text != "" {
		*p = append(*p, key+": "+text)
	}
}

// shortHash is the first digits of a Source's hash.
func shortHash(hash string, digits int) string {
	_, hex, _ := strings.Cut(hash, ":")
	return hex[:min(len(hex), digits)]
}

func (r *recorder) source(flag string) Source {
	if at := slices.IndexFunc(r.Sources, func(s Source) bool { return s.Flag == flag }); at >= 0 {
		return r.Sources[at]
	}
	return Source{}
}

func (p *Pipeline) infotext(j *job, r *recorder) string {
	text := firstValue(r.Flags, "prompt")
	for _, value := range r.Flags["lora"] { // AUTOMATIC1111 has only tags
		if l, err := ParseLoRA(value); err == nil {
			text += " " + tagOf(withoutExtension(l.Path), l.weight())
		}
	}
	negative := *j.NegativePrompt
	if negative != "" && (j.rounds[0].guidance[videoStream].CFG != 1 || negative != j.preset.NegativePrompt) {
		text += "\nNegative prompt: " + negative
	}

	var line pairs
	line.add("Steps", j.Steps)
	line.add("Sampler", cmp.Or(infotextSamplers[j.Sampler], j.Sampler))
	line.add("Schedule type", j.infotextSchedule())
	line.add("CFG scale", j.Guidance.CFG)
	if j.preset.Embedded != 0 {
		line.add("Distilled CFG Scale", j.EmbeddedGuidance)
	}
	line.add("Seed", firstValue(r.Flags, "seed"))
	size := p.outputSize(&j.Request)
	if j.Hires != nil {
		size = j.size() // AUTOMATIC1111's is that of the first stage
	}
	line.add("Size", fmt.Sprintf("%dx%d", size.Width, size.Height))
	p.addModelPairs(&line, r)
	p.addStrengthPairs(&line, j, r)
	if j.ClipSkip > 1 {
		line.add("Clip skip", j.ClipSkip)
	}
	if j.Eta != nil && j.Sampler == "ddim_trailing" {
		line.add("Eta DDIM", j.Eta)
	} else if j.Eta != nil {
		line.add("Eta", j.Eta)
	}
	line.add("RNG", cmp.Or(infotextRNGs[j.RNG], j.RNG))
	var loras []string
	for _, source := range r.Sources {
		if slices.Contains([]string{"prompt", "lora", "hires-lora"}, source.Flag) {
			loras = append(loras, withoutExtension(source.Name)+": "+shortHash(source.Hash, 12))
		}
	}
	line.add("Lora hashes", strings.Join(loras, ", "))
	if _, hasCLIP := p.model.(models.Skipper); hasCLIP && strings.ContainsAny(j.text+negative, "([") {
		line.add("Emphasis", "No norm")
	}
	line.add("Version", "reel")
	// A name must not pass for the start of reel's own pair.
	return text + "\n" + strings.ReplaceAll(strings.Join(line, ", "), settingsKey, " Reel ")
}

func (j *job) infotextSchedule() string {
	switch {
	case len(j.Sigmas) > 0:
		return "Custom"
	case j.preset.Sigmas != nil && j.Schedule == "" && j.FlowShift == 0:
		return "Automatic" // the one that the model was distilled to
	}
	return cmp.Or(infotextSchedules[j.scheduleName()], j.scheduleName())
}

func (p *Pipeline) addModelPairs(line *pairs, r *recorder) {
	set := p.files.parts[models.Diffusion]
	name := cmp.Or(firstValue(r.Flags, "diffusion-model"), firstValue(r.Flags, "model"), "demo")
	if hash, err := set.Fingerprint(); err == nil && !p.files.demo {
		short := shortHash(hash, 10)
		if !strings.HasPrefix(hash, wholeHash) {
			short = cmp.Or(set.ShortHash(), short)
		}
		line.add("Model hash", short)
	}
	line.add("Model", withoutExtension(filepath.Base(name)))
	if r.Flags["vae"] != nil && p.files.parts[models.VAE] != set {
		line.add("VAE hash", shortHash(r.source("vae").Hash, 10))
		line.add("VAE", firstValue(r.Flags, "vae"))
	}
	if p.config.TinyVAE != "" && !p.config.TinyVAEForPreviews {
		line.add("VAE Decoder", "TAESD")
	}
}

// addStrengthPairs describes img2img and the second stage, which share a key.
func (p *Pipeline) addStrengthPairs(line *pairs, j *job, r *recorder) {
	h := j.Hires
	switch {
	case h != nil && h.Strength != nil:
		line.add("Denoising strength", h.Strength)
	case h != nil && len(h.Sigmas) == 0 && j.preset.Refining == nil:
		line.add("Denoising strength", 0.7)
	case h == nil && j.Image != nil && p.animator == nil:
		line.add("Denoising strength", j.Strength)
	}
	if j.Mask != nil {
		line.add("Mask blur", 0)
	}
	if h == nil {
		return
	}
	line.add("Hires upscale", h.Scale)
	if h.Steps != 0 {
		line.add("Hires steps", h.Steps)
	}
	upscaler := withoutExtension(firstValue(r.Flags, "hires-upscaler"))
	line.add("Hires upscaler", cmp.Or(upscaler, "Latent"))
}
