package server

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
)

const (
	maxPromptLength = 32000 // characters, as at OpenAI
	maxReferences   = 16    // likewise; a model may take fewer
	maxImagePixels  = 1 << 26
	maxLoRAs        = 16
	maxLoRAWeight   = 1000
)

// reader moves a request's parameters into a job's options, and keeps the first error.
type reader struct {
	job
	params
	spec models.Spec
	// takesOptions is set by a route that accepts options under their own names.
	takesOptions bool
	err          error
}

func (r *reader) fail(err error) { r.err = cmp.Or(r.err, err) }

// move sets an option from a parameter, if the request has that.
func (r *reader) move(param, option string) {
	if text, ok := r.take(param); ok {
		r.set(param, option, text)
	}
}

// set sets an option. An error names the parameter that the text came from.
func (r *reader) set(param, option, text string) {
	o := options.Named(option)
	_, err := o.Parse(text)
	switch {
	case err != nil:
		r.fail(badParam(param, "is %.40q; %v", text, err))
	case r.options.Has(option) && o.Kind != options.List:
		r.fail(badParam(param, "sets the %s a second time; leave one out", option))
	default:
		r.fail(r.options.Set(option, text))
	}
}

// attach is the only way for an option to name a file. The suffix is a LoRA's weight.
func (r *reader) attach(param, option, path, suffix string) {
	r.inputs[path] = path
	r.set(param, option, path+suffix)
}

// moveImage sets some options to an uploaded image, if the request has it. The image goes to the job's folder, so that
// the queue holds none in memory.
func (r *reader) moveImage(param string, names ...string) {
	data, err := r.image(param)
	r.fail(err)
	if data == nil {
		return
	}
	size, err := media.ImageSize(data)
	switch {
	case slices.ContainsFunc(names, func(name string) bool { return !takes(r.spec, name) }):
		r.fail(badParam(param, "is an input that this server's model does not take; leave it out"))
	case err != nil:
		r.fail(badParam(param, "cannot be read as an image; send a PNG, JPEG, WebP, AVIF or HEIC"))
	case float64(size.X)*float64(size.Y) > maxImagePixels:
		r.fail(badParam(param, "has %dx%d pixels, which is over %d; scale it down", size.X, size.Y, maxImagePixels))
	default:
		path := filepath.Join(r.folder, param)
		r.fail(os.WriteFile(path, data, 0o600))
		for _, name := range names {
			r.attach(param, name, path, "")
		}
	}
}

// imageParams lists the parameters of an array of images, in order. The pattern has a %d for the index.
func (r *reader) imageParams(pattern string) (names []string) {
	for r.has(fmt.Sprintf(pattern, len(names))) {
		name := fmt.Sprintf(pattern, len(names))
		if len(names) == maxReferences {
			r.fail(badParam(name, "is one image too many; send up to %d", maxReferences))
			break
		}
		names = append(names, name)
	}
	return names
}

func (r *reader) moveFormat(byDefault string) {
	r.format = strings.Replace(cmp.Or(r.word("output_format"), byDefault), "jpg", "jpeg", 1)
	if !slices.Contains(formats[r.kind], r.format) {
		r.fail(badParam("output_format", "is %.40q; use one of: %s", r.format, strings.Join(formats[r.kind], ", ")))
	}
	r.ignoreIf("output_compression", "100")
}

// Clients of sd-server put settings and LoRAs in such tags, which the model would otherwise read as words.
var promptTag = regexp.MustCompile(`(?i)<\s*(lora\s*:|sd_cpp_extra_args)`)

func (r *reader) checkPrompts() {
	if !r.options.Has("prompt") {
		r.fail(badParam("prompt", "is missing; say what to make"))
	}
	for param, option := range map[string]string{"prompt": "prompt", "negative_prompt": "negative-prompt"} {
		text := r.options.Text(option)
		if utf8.RuneCountInString(text) > maxPromptLength {
			r.fail(badParam(param, "is over %d characters; shorten it", maxPromptLength))
		}
		if tag := promptTag.FindString(text); tag != "" {
			r.fail(badParam(param, "has the tag %.40q, which the server does not read; send LoRAs and settings as parameters", tag))
		}
	}
}
