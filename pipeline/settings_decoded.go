package pipeline

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// decodedParameters is the text for a result that this pipeline decodes from latents. It is theirs, unless that has
// version 1's paths, or names other decoders than this pipeline's.
func (p *Pipeline) decodedParameters(l *Latents) string {
	head, stored := splitParameters(l.parameters)
	if stored.Flags == nil || stored.Version > settingsVersion {
		return l.parameters
	}
	own, r := newRecorder(), &recorder{storedSettings: stored}
	p.recordModel(own)
	if stored.Version == 1 {
		r = p.upgraded(stored.Flags, own)
		if prompt := firstValue(stored.Flags, "prompt"); strings.HasPrefix(head, prompt) {
			head = firstValue(r.Flags, "prompt") + head[len(prompt):]
		}
	}
	if r.takeDecoders(own, p.config.TinyVAEForPreviews) {
		lastLine := strings.LastIndexByte(head, '\n') + 1
		head = head[:lastLine] + vaePairs.ReplaceAllString(head[lastLine:], "")
	}
	_ = r.index() // without it, --from asks for the files
	return joinParameters(head, r.storedSettings)
}

var vaePairs = regexp.MustCompile(`, VAE( hash| Decoder)?: ("(\\.|[^\\"])*"|[^,]*)`)

// takeDecoders stores the pipeline's own VAEs where they differ from the stored ones, and reports whether any did.
func (r *recorder) takeDecoders(own *recorder, tinyForPreviews bool) (changed bool) {
	for _, flag := range []string{"vae", "audio-vae", "taesd"} {
		hash := own.source(flag).Hash
		same := hash == r.source(flag).Hash && (hash != "" || slices.Equal(own.Flags[flag], r.Flags[flag]))
		if same || (own.Flags[flag] == nil && flag != "taesd") { // the model's own VAE has no flag
			continue
		}
		changed = true
		delete(r.Flags, flag)
		r.Sources = slices.DeleteFunc(r.Sources, func(s Source) bool { return s.Flag == flag })
		r.copyFlag(own, flag)
	}
	const previewOnly = "taesd-preview-only"
	if tinyForPreviews != (r.Flags[previewOnly] != nil) {
		changed = true
		delete(r.Flags, previewOnly)
		if tinyForPreviews {
			r.Flags[previewOnly] = spelled(true)
		}
	}
	return changed
}

func (r *recorder) copyFlag(from *recorder, flag string) {
	if from.Flags[flag] != nil {
		r.Flags[flag] = from.Flags[flag]
	}
	for i, source := range from.Sources {
		if source.Flag == flag {
			r.Sources, r.files = append(r.Sources, source), append(r.files, from.files[i])
		}
	}
}

var (
	weightSuffix   = regexp.MustCompile(`:[^:/\\]*$`)
	keyframeSuffix = regexp.MustCompile(`:-?\d+(:[\d.]+)?$`)
)

// upgraded gives version 1's flags the form of today's. A path there stood for whatever file it leads to, so that is
// hashed now. An input that is gone becomes "", for which --from asks.
func (p *Pipeline) upgraded(flags map[string][]string, own *recorder) *recorder {
	r, j := newRecorder(), &job{}
	sameModel := firstValue(flags, "model") == p.config.Model && firstValue(flags, "diffusion-model") == p.config.DiffusionModel
	modelFlags := slices.Sorted(maps.Values(partFlags))
	for _, flag := range slices.Sorted(maps.Keys(flags)) {
		for _, value := range flags[flag] {
			suffix := ""
			switch flag {
			case "lora", "hires-lora":
				suffix = weightSuffix.FindString(value)
			case "keyframe":
				suffix = keyframeSuffix.FindString(value)
			}
			path := strings.TrimSuffix(value, suffix)
			isModel := slices.Contains(modelFlags, flag)
			switch {
			case flag == "lora-model-dir" || (isModel && sameModel):
			case flag == "prompt":
				r.addPrompt(value, firstValue(flags, "lora-model-dir"), j.weightsAt)
			case isModel && catalogued(value) == nil, flag == "lora", flag == "hires-lora", flag == "hires-upscaler":
				r.add(flag, j.weightsAt(path), suffix)
			case slices.Contains(strings.Fields("init-img end-img mask keyframe audio continue noise"), flag):
				r.add(flag, j.mediaAt(path, sha256Of(path)), suffix)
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
