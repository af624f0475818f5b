package settings

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/reel/reel/models"
)

// AUTOMATIC1111's names for reel's samplers, schedules and random number generators.
var (
	infotextSamplers = map[string]string{
		"euler": "Euler", "euler_a": "Euler a", "heun": "Heun", "dpm++2m": "DPM++ 2M", "lcm": "LCM", "ddim_trailing": "DDIM",
		"dpm++2m_sde": "DPM++ 2M SDE", "dpm++2s_a": "DPM++ 2S a",
	}
	infotextSchedules = map[string]string{
		"": "Automatic", "discrete": "Uniform", "karras": "Karras", "exponential": "Exponential", "sgm_uniform": "SGM Uniform", "simple": "Simple",
		"beta": "Beta", "ays": "Align Your Steps",
	}
	infotextRNGs = map[string]string{"cuda": "NV", "cpu": "CPU"} // NV is its Philox generator on the host
)

// translate keeps a name that AUTOMATIC1111 does not have.
func translate(names map[string]string, name string) string { return cmp.Or(names[name], name) }

// pairs is the last line of an infotext.
type pairs []string

// add leaves out an empty value, and quotes one that has a separator.
func (p *pairs) add(key, value string) {
	if strings.ContainsAny(value, ",:\"\n\r") {
		quoted, _ := json.Marshal(value)
		value = string(quoted)
	}
	if value != "" {
		*p = append(*p, key+": "+value)
	}
}

// addNumber leaves out nil.
func (p *pairs) addNumber(key string, number *float64) {
	if number != nil {
		p.add(key, fmt.Sprint(*number))
	}
}

// infotext is the part of the text that other programs read, with AUTOMATIC1111's keys in its order.
func (j *Job) infotext(stored *Stored) string {
	text := stored.Flags.First("prompt")
	for _, value := range stored.Flags["lora"] { // AUTOMATIC1111 names LoRAs only by tags
		if l, err := ParseLoRA(value); err == nil {
			text += " " + tagOf(withoutExtension(l.Path), l.Strength())
		}
	}
	if j.Infotext.NegativePrompt != "" {
		text += "\nNegative prompt: " + j.Infotext.NegativePrompt
	}
	var line pairs
	line.addSampling(j.Infotext, stored.Flags)
	line.addModel(j.Model, stored)
	line.addImg2ImgAndHires(j, stored.Flags)
	line.addOthers(j, stored)
	// A file's name must not be mistaken for the start of reel's own pair.
	return text + "\n" + strings.ReplaceAll(strings.Join(line, ", "), ownKey, " Reel ")
}

func (p *pairs) addSampling(info Infotext, flags Flags) {
	schedule := translate(infotextSchedules, info.Schedule)
	if flags.First("sigmas") != "" {
		schedule = "Custom"
	}
	p.add("Steps", cmp.Or(flags.First("steps"), "0"))
	p.add("Sampler", translate(infotextSamplers, flags.First("sampling-method")))
	p.add("Schedule type", schedule)
	p.add("CFG scale", flags.First("cfg-scale"))
	p.addNumber("Distilled CFG Scale", info.EmbeddedGuidance)
	p.add("Seed", flags.First("seed"))
	p.add("Size", fmt.Sprintf("%dx%d", info.Size.X, info.Size.Y))
}

func (p *pairs) addModel(model Model, stored *Stored) {
	files, flags := model.Files, stored.Flags
	diffusion := files.Parts[models.Diffusion]
	hash, err := diffusion.Fingerprint()
	if err == nil && !files.Demo {
		short := shortHash(hash, 10)
		if !strings.HasPrefix(hash, sha256Prefix) {
			short = cmp.Or(diffusion.ShortHash(), short)
		}
		p.add("Model hash", short)
	}
	name := cmp.Or(flags.First("diffusion-model"), flags.First("model"), "demo")
	p.add("Model", withoutExtension(filepath.Base(name)))
	if flags["vae"] != nil && files.Parts[models.VAE] != diffusion {
		p.add("VAE hash", shortHash(stored.source("vae").Hash, 10))
		p.add("VAE", flags.First("vae"))
	}
	if files.Named(models.TinyVAE) != "" && !model.TinyVAEForPreviews {
		p.add("VAE Decoder", "TAESD")
	}
}

func (p *pairs) addImg2ImgAndHires(j *Job, flags Flags) {
	p.addNumber("Denoising strength", j.Infotext.DenoisingStrength)
	if flags["mask"] != nil {
		p.add("Mask blur", "0")
	}
	if j.Hires != nil {
		p.add("Hires upscale", flags.First("hires-scale"))
		p.add("Hires steps", flags.First("hires-steps"))
		p.add("Hires upscaler", cmp.Or(withoutExtension(flags.First("hires-upscaler")), "Latent"))
	}
}

func (p *pairs) addOthers(j *Job, stored *Stored) {
	flags := stored.Flags
	clipSkip, _ := strconv.Atoi(flags.First("clip-skip"))
	if clipSkip > 1 {
		p.add("Clip skip", strconv.Itoa(clipSkip))
	}
	if flags.First("sampling-method") == "ddim_trailing" {
		p.add("Eta DDIM", flags.First("eta"))
	} else {
		p.add("Eta", flags.First("eta"))
	}
	p.add("RNG", translate(infotextRNGs, flags.First("rng")))
	p.add("Lora hashes", loraHashes(stored.Sources))
	prompts := WithoutTags(j.Prompt) + flags.First("negative-prompt")
	if j.Infotext.PromptWeights && strings.ContainsAny(prompts, "([") {
		p.add("Emphasis", "No norm")
	}
	p.add("Version", "reel")
}

func loraHashes(sources []Source) string {
	var loras []string
	for _, source := range sources {
		switch source.Flag {
		case "prompt", "lora", "hires-lora":
			loras = append(loras, withoutExtension(source.Name)+": "+shortHash(source.Hash, 12))
		}
	}
	return strings.Join(loras, ", ")
}

// shortHash is the first hex digits of a Source's hash.
func shortHash(hash string, digits int) string {
	_, hex, _ := strings.Cut(hash, ":")
	return hex[:min(len(hex), digits)]
}
