package settings

import (
	"regexp"
	"slices"
	"strings"
)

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
