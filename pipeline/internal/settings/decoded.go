package settings

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/internal/options"
)

// The values of options.Custom.
const (
	CustomEmbeddings = "embeddings"
	CustomLatents    = "latents"
	CustomSampler    = "sampler"
)

var (
	samplerPair = regexp.MustCompile(`, Sampler: [^,]*`)
	customPair  = regexp.MustCompile(`, Custom: [a-z ]*$`)
)

// WithCustom notes in a result's text that a program has brought those parts itself.
func WithCustom(text string, parts ...string) string {
	if len(parts) == 0 {
		return text
	}
	infotext, stored := split(text)
	if stored.Flags == nil {
		return text
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(stored.Flags[options.Custom], parts))))
	stored.Flags[options.Custom] = all
	head, lastLine := cutLastLine(infotext)
	if slices.Contains(parts, CustomSampler) {
		lastLine = samplerPair.ReplaceAllString(lastLine, ", Sampler: Custom")
	}
	return join(head+customPair.ReplaceAllString(lastLine, "")+", Custom: "+strings.Join(all, " "), stored)
}

// Unsampled returns the text for latents that no job has sampled. It has what decoding them needs.
func (m Model) Unsampled(frames int) string {
	r := newRecorder()
	r.addModel(m)
	r.Flags.Set("video-frames", strconv.Itoa(frames))
	_ = r.index() // without it, reel decode asks for the files
	return WithCustom(join("\nVersion: reel", r.Stored), CustomLatents)
}

// Decoded returns the text for a result that this model decodes from saved latents. It is the latents' own text, unless
// that has version 1's paths or names other VAEs than this model's.
func (m Model) Decoded(text string) string {
	infotext, stored := split(text)
	if stored.Flags == nil || stored.Version > version {
		return text
	}
	own := newRecorder()
	own.addModel(m)
	r := &recorder{Stored: stored}
	if stored.Version == 1 {
		r = m.upgradePaths(stored.Flags, own)
		if rest, ok := strings.CutPrefix(infotext, stored.Flags.First("prompt")); ok {
			infotext = r.Flags.First("prompt") + rest
		}
	}
	changed := r.replaceDecoders(own, m.TinyVAEForPreviews)
	if changed {
		head, lastLine := cutLastLine(infotext)
		infotext = head + vaePairs.ReplaceAllString(lastLine, "")
	}
	_ = r.index() // without it, --from asks for the files
	return join(infotext, r.Stored)
}

var vaePairs = regexp.MustCompile(`, VAE( hash| Decoder)?: ("(\\.|[^\\"])*"|[^,]*)`)

// replaceDecoders stores the decoding model's VAEs where they differ from the stored ones, and reports whether any did.
func (r *recorder) replaceDecoders(own *recorder, tinyForPreviews bool) (changed bool) {
	for _, flag := range []string{"vae", "audio-vae", "taesd"} {
		hash := own.source(flag).Hash
		same := hash == r.source(flag).Hash && (hash != "" || slices.Equal(own.Flags[flag], r.Flags[flag]))
		builtIn := own.Flags[flag] == nil && flag != "taesd" // a VAE that came with the model has no flag
		if same || builtIn {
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
			r.Flags.Set(previewOnly, "true")
		}
	}
	return changed
}

// copyFlag copies a flag's values with their sources.
func (r *recorder) copyFlag(from *recorder, flag string) {
	if from.Flags[flag] != nil {
		r.Flags[flag] = from.Flags[flag]
	}
	for i, source := range from.Sources {
		if source.Flag == flag {
			r.Sources = append(r.Sources, source)
			r.files = append(r.files, from.files[i])
		}
	}
}
