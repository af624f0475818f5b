package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/jobs/server/internal/store"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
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
	model *hosted.Model
	// takesOptions is set by a route that accepts options under their own names, and isOwn by reel's own.
	takesOptions, isOwn bool

	origins        map[string]string // the parameter that has set each option
	attached       []attachment
	unusedDefaults []string // the options for which the model's defaults do not apply
	err            error
}

// attachment is an option's value that names a file.
type attachment struct {
	option       string
	index        int    // among the option's values
	name, suffix string // of an upload in the job's folder, or as the model lists its weights
}

func (r *reader) fail(err error) { r.err = cmp.Or(r.err, err) }

// readAll has a route read the parameters, refuses what it leaves, and notes what was asked for.
func (r *reader) readAll(read func(*reader)) error {
	if r.kind == videoKind && !r.model.Spec.Has(models.Video) {
		return refuse(http.StatusBadRequest, "the model %s makes images, not video", r.model.Name)
	}
	if r.kind == imageKind {
		r.options["video-frames"] = []string{"1"}
	}
	r.weights = map[string]store.Weights{}
	for name, path := range r.model.DefaultFiles {
		r.weights[name] = store.Weights{Path: path}
	}
	read(r)
	r.fail(r.refuseRest(r.takesOptions))
	r.checkPrompts()
	if r.err != nil {
		return r.err
	}
	return r.noteRequest()
}

// noteRequest hashes the uploads, which a route may have rewritten, and puts the options in the form that a client sends.
func (r *reader) noteRequest() (err error) {
	ids := map[string]string{}
	for i, in := range r.inputs {
		r.inputs[i].SHA256, _, err = jobs.HashFile(filepath.Join(r.folder, in.File))
		if err != nil {
			return err
		}
		ids[in.File] = hashPrefix + r.inputs[i].SHA256
	}
	r.request = maps.Clone(r.options)
	for _, a := range r.attached {
		r.request[a.option] = slices.Clone(r.request[a.option])
		r.request[a.option][a.index] = cmp.Or(ids[a.name], a.name) + a.suffix
	}
	r.request["model"] = []string{r.model.Name}
	r.request["format"] = []string{r.format}
	return nil
}

// withParam makes a refusal that is about an option name the parameter which has set that.
func (r *reader) withParam(err error) error {
	if f, ok := errors.AsType[*refusal](err); ok && r.origins[f.param] != "" {
		return &refusal{f.status, r.origins[f.param], f.message}
	}
	return err
}

// takes reports whether the model takes an option.
func (r *reader) takes(option string) bool {
	if r.isOwn {
		return r.model.Takes(option)
	}
	return takes(r.model, option)
}

// takes is for other programs' routes. It counts a mask only for an image, since none of them has an init video.
func takes(m *hosted.Model, option string) bool {
	return m.Takes(option) && (option != "mask" || m.Spec.Has(models.RoleMask))
}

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
		r.origins[option] = param
	}
}

// attach is the only way for an option to name a file: by its key in the job's paths. The suffix is a LoRA's weight, or
// a keyframe's place.
func (r *reader) attach(param, option, key, name, suffix string) {
	r.attached = append(r.attached, attachment{option, len(r.options[option]), name, suffix})
	r.set(param, option, key+suffix)
}

// attachInput has an option name the upload that is in the job's folder under the parameter's name.
func (r *reader) attachInput(param, option, suffix string) {
	if !slices.Contains(r.inputs, store.Input{File: param}) {
		r.inputs = append(r.inputs, store.Input{File: param})
	}
	r.attach(param, option, param, param, suffix)
}

// pathOf is the path of the upload that an option names.
func (r *reader) pathOf(option string) string { return filepath.Join(r.folder, r.options.Text(option)) }

// addWeights has an option name one of the listed files, and returns its path, or "" after an error.
func (r *reader) addWeights(param, option string, listed hosted.Weights, wanted, suffix string) string {
	name, err := listed.Choose(wanted)
	if err != nil {
		r.fail(badParam(param, "%v", err))
		return ""
	}
	path := listed[name]
	r.weights[path] = store.Weights{Path: path, Field: param}
	r.attach(param, option, path, name, suffix)
	return path
}

// addLoRA adds one of the model's LoRAs to the option "lora" or "hires-lora".
func (r *reader) addLoRA(param, option, name string, weight float64) {
	if len(r.options[option]) == maxLoRAs {
		r.fail(badParam(param, "is one LoRA too many; use up to %d", maxLoRAs))
	}
	if r.err != nil {
		return
	}
	path := r.addWeights(param, option, r.model.LoRAs(), name, fmt.Sprint(":", weight))
	if info, err := pipeline.Inspect(path); err != nil || info.LoRA == nil {
		r.fail(badParam(param, "is %q, which holds no LoRA that reel can read; choose another", name))
	}
}

// moveImage sets some options to an uploaded image, if the request has it. The image goes to the job's folder, so that
// the queue holds none in memory.
func (r *reader) moveImage(param string, names ...string) {
	data, err := r.image(param)
	r.fail(err)
	if data == nil {
		return
	}
	if slices.ContainsFunc(names, func(name string) bool { return !r.takes(name) }) {
		r.fail(badParam(param, "is an input that this server's model does not take; leave it out"))
	}
	r.fail(checkImage(param, data))
	if r.err != nil {
		return
	}
	r.fail(store.SaveInput(filepath.Join(r.folder, param), bytes.NewReader(data)))
	for _, name := range names {
		r.attachInput(param, name, "")
	}
}

// checkImage refuses an image that is too large before anything decodes it.
func checkImage(param string, data []byte) error {
	size, err := media.ImageSize(data)
	switch {
	case err != nil:
		return badParam(param, "cannot be read as an image; send a PNG, JPEG, WebP, AVIF or HEIC")
	case float64(size.X)*float64(size.Y) > maxImagePixels:
		return badParam(param, "has %dx%d pixels, which is over %d; scale it down", size.X, size.Y, maxImagePixels)
	}
	return nil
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

func (r *reader) formatParam() string {
	if r.isOwn {
		return "format"
	}
	return "output_format"
}

func (r *reader) moveFormat(byDefault string) {
	r.format = strings.Replace(cmp.Or(r.word("output_format"), byDefault), "jpg", "jpeg", 1)
	if !slices.Contains(formats[r.kind], r.format) {
		r.fail(badParam("output_format", "is %.40q; use one of: %s", r.format, strings.Join(formats[r.kind], ", ")))
	}
	r.ignoreIf("output_compression", "100") // the clients' default, for which reel has its own
	if quality := r.number("output_compression", -1); quality >= 0 && r.format != "png" {
		r.set("output_compression", "quality", fmt.Sprint(max(quality, 1)))
	}
}

// Clients of sd-server put settings and LoRAs in such tags, which the model would otherwise read as words.
var promptTag = regexp.MustCompile(`(?i)<\s*(lora\s*:|sd_cpp_extra_args)`)

func (r *reader) checkPrompts() {
	if !r.options.Has("prompt") {
		r.fail(badParam("prompt", "is missing; say what to make"))
	}
	for _, option := range []string{"prompt", "negative-prompt"} {
		param, text := r.origins[option], r.options.Text(option)
		if utf8.RuneCountInString(text) > maxPromptLength {
			r.fail(badParam(param, "is over %d characters; shorten it", maxPromptLength))
		}
		if tag := promptTag.FindString(text); tag != "" {
			r.fail(badParam(param, "has the tag %.40q, which the server does not read; send LoRAs and settings as parameters", tag))
		}
	}
}
