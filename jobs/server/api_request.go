package server

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/store"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

// ownFields are those of a request that mean something else in the option table, or are not in it.
var ownFields = []string{"model", "format", "preview", "from"}

// isOwnOption reports whether reel's own route takes an option: any of a job but those that choose a file on the server.
func isOwnOption(o options.Option) bool {
	namesPath := o.File == options.PromptFile || o.File == options.Folder || o.File == options.OtherFile
	return o.Name != "" && o.PerJob() && !namesPath && o.Name != "output-begin-idx"
}

// fields is a request to reel's own route, by the options' names and ownFields.
type fields map[string][]param

// word is a field's only value in lower case, or "".
func (f fields) word(name string) string { return strings.ToLower(f.text(name)) }

func (f fields) format() string {
	return strings.Replace(strings.TrimPrefix(f.word("format"), "."), "jpg", "jpeg", 1)
}

func (f fields) text(name string) string {
	if len(f[name]) == 0 {
		return ""
	}
	return strings.TrimSpace(f[name][0].text)
}

// takeFields takes out all parameters. Any field may be an array, so that a job's request can be sent as it is.
func takeFields(p params) (fields, error) {
	f := fields{}
	for _, key := range slices.Sorted(maps.Keys(p)) {
		if !p.has(key) {
			continue
		}
		spelled := strings.TrimSuffix(key, ".0")
		o := options.Named(spelled)
		name := cmp.Or(o.Name, strings.ToLower(spelled))
		values := []param{p[key]}
		delete(p, key)
		for next := spelled + ".1"; spelled != key && p.has(next); next = fmt.Sprint(spelled, ".", len(values)) {
			values = append(values, p[next])
			delete(p, next)
		}
		if o.IsNumberList() {
			values = []param{joined(values)}
		}
		outer, _, isNested := strings.Cut(spelled, ".")
		switch {
		case isNested && isOwnOption(options.Named(outer)) && o.Name == "":
			return nil, badParam(options.Named(outer).Name, "has an object, a null or an array inside it; give text or numbers, as its flag takes them")
		case o.File == options.PromptFile:
			return nil, badParam(spelled, "names a file on the server; send its text as --%s", o.ReplacedBy[0])
		case !isOwnOption(o) && !slices.Contains(ownFields, name):
			return nil, badParam(spelled, "is no field of a request%s; leave it out", hintFor(spelled, isOwnOption))
		case f[name] != nil:
			return nil, badParam(name, "is given twice; leave one out")
		case len(values) > 1 && o.Kind != options.List:
			return nil, badParam(name, "has %d values; give one", len(values))
		case len(values) > maxReferences:
			return nil, badParam(name, "has %d values; give up to %d", len(values), maxReferences)
		}
		f[name] = values
	}
	return f, nil
}

func joined(values []param) param {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.text
	}
	return param{text: strings.Join(texts, ",")}
}

func (s *server) createOwnJob(w http.ResponseWriter, request *http.Request) error {
	var f fields
	var unused []string
	j, err := s.submit(request, order{
		model: func(p params) (name string, err error) {
			f, err = takeFields(p)
			if err == nil && f["video-frames"] == nil && f["duration"] == nil && (f.format() == "png" || f.format() == "jpeg") {
				f["video-frames"] = []param{{text: "1"}} // as reel generate goes by the output's extension
			}
			if err == nil && f["from"] != nil {
				unused, err = s.addStored(request.Context(), f)
			}
			return f.text("model"), err
		},
		read: func(r *reader) {
			r.unusedDefaults = unused
			s.readFields(r, f)
		},
	})
	if err != nil {
		return err
	}
	w.Header().Set("Location", mountPath(request)+"/api/v1/jobs/"+j.id)
	return send(w, http.StatusAccepted, ownJob(j))
}

// addStored fills in what a request leaves open from the settings in the file that "from" names. It returns the
// model's defaults that must not apply.
func (s *server) addStored(ctx context.Context, f fields) (unused []string, _ error) {
	file, err := s.findFile(f.text("from"))
	if err != nil {
		return nil, badParam("from", "names no file that the server has; upload it to /api/v1/files, and give its id")
	}
	stored, err := s.readSettings(ctx, file, f.text("model"))
	if err != nil {
		return nil, err
	}
	if stored.request == nil {
		return nil, badParam("from", "has no settings that reel wrote; use a file as it came from reel")
	}
	given := jobs.Job{}
	for name := range f {
		given[name] = []string{""}
	}
	for _, lacking := range stored.missing {
		if lacking.Field == options.Custom {
			return nil, badParam("from", "was made by a program with its own %.60s, so its settings would give another result; send them yourself", lacking.Name)
		}
		if options.Named(lacking.Field).Scope == options.Model && !given.Has("model") {
			return nil, badParam("model", "had %.100q in the settings of --from, and no model of this server has the same files; name the one to use", lacking.Name)
		}
		if !given.Has(lacking.Field) {
			return nil, badParam(lacking.Field, "was %.100q in the settings of --from, which this server lacks; give it, or another", lacking.Name)
		}
	}
	if given.Has("video-frames") || given.Has("duration") || given.Has("model") { // the result may be of the other kind
		delete(stored.request, "format")
	}
	for name, texts := range given.Over(stored.request) {
		for _, text := range texts {
			if !given.Has(name) {
				f[name] = append(f[name], param{text: text})
			}
		}
	}
	return stored.unused, nil
}

// readFields reads every option that the table has for a job, so a new option needs no code here.
func (s *server) readFields(r *reader, f fields) {
	r.isOwn = true
	for _, o := range options.All() {
		if !isOwnOption(o) || f[o.Name] == nil {
			continue
		}
		if !r.takes(o.Name) {
			if off, _ := o.Parse(f.text(o.Name)); o.Kind == options.Bool && off == "false" {
				continue
			}
			r.fail(badParam(o.Name, "is not taken by the model %s; leave it out, or choose another model", r.model.Name))
		}
		for i, value := range f[o.Name] {
			if r.err == nil {
				s.readValue(r, o, i, value, f["init-video"] != nil)
			}
		}
	}
	if !r.options.Has("seed") && !r.model.Defaults.Has("seed") {
		r.set("seed", "seed", "-1")
	}
	if r.options.Has("prompt") && strings.TrimSpace(r.options.Text("prompt")) == "" && len(r.inputs) == 0 {
		r.fail(badParam("prompt", "is blank; say what to make"))
	}
	preview, err := options.Option{Kind: options.Bool}.Parse(cmp.Or(f.word("preview"), "false"))
	if err != nil {
		r.fail(badParam("preview", "is %.40q; %v", f.text("preview"), err))
	}
	r.preview = preview == "true"
	readFormat(r, f.format())
}

// readFormat decides between an image and a video by the length.
func readFormat(r *reader, format string) {
	r.kind = videoKind
	if !r.model.Spec.Has(models.Video) || r.model.OverDefaults(r.options).Int("video-frames") == 1 {
		r.kind = imageKind
	}
	r.format = cmp.Or(format, store.Formats[r.kind][0])
	if !slices.Contains(store.Formats[r.kind], r.format) {
		r.fail(badParam("format", "is %.40q; for this %s use one of: %s", format, ownKinds[r.kind], strings.Join(store.Formats[r.kind], ", ")))
	}
}

// keyframeEnd matches the :FRAME or :FRAME:STRENGTH after an input.
var keyframeEnd = regexp.MustCompile(`:\s*-?\d{1,9}\s*(?::\s*\d*[.,]?\d+\s*)?$`)

func (s *server) readValue(r *reader, o options.Option, index int, value param, hasInitVideo bool) {
	name := o.Name // of the parameter, and of its upload's file
	if o.Kind == options.List {
		name = fmt.Sprint(o.Name, ".", index)
	}
	switch o.File {
	case options.NoFile:
		r.set(name, o.Name, value.text)
	case options.LoRAFile:
		lora, err := pipeline.ParseLoRA(value.text)
		if lora.Weight == nil {
			lora.Weight = new(1.0)
		}
		if err != nil || !(*lora.Weight >= -maxLoRAWeight && *lora.Weight <= maxLoRAWeight) {
			r.fail(badParam(name, "is %.100q; write it as in style:0.8, with a weight from -%[2]d to %[2]d", value.text, maxLoRAWeight))
		}
		r.addLoRA(name, o.Name, lora.Path, *lora.Weight)
	case options.ModelFile:
		r.addWeights(name, o.Name, r.model.Choices(o.Name), value.text, "")
	case options.KeyframeFile:
		suffix := keyframeEnd.FindString(value.text[max(len(value.text)-40, 0):])
		if suffix == "" || value.isFile {
			r.fail(badParam(name, "needs its frame; write it as in INPUT:24 or INPUT:24:0.8, where INPUT is a file's id or a data URL"))
			return
		}
		r.fail(s.saveInput(r, name, param{text: strings.TrimSuffix(value.text, suffix)}, true))
		r.attachInput(name, o.Name, suffix)
	default:
		mayBeVideo := o.Name == "mask" && hasInitVideo
		r.fail(s.saveInput(r, name, value, o.File == options.ImageFile && !mayBeVideo))
		r.attachInput(name, o.Name, "")
	}
}

// saveInput puts an input in the job's folder. It copies a file that the server has, which may be deleted meanwhile.
func (s *server) saveInput(r *reader, name string, value param, isImage bool) error {
	from, size, err := s.openInput(name, value)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }() // it was only read
	const maxImageBytes = 256 << 20
	switch {
	case size == 0:
		return badParam(name, "is empty; send a file, or leave it out")
	case isImage && size > maxImageBytes:
		return badParam(name, "is over %d MiB; send a smaller image", maxImageBytes>>20)
	}
	if err := s.checkRoom(uint64(size)); err != nil {
		return err
	}
	path := filepath.Join(r.folder, name)
	if err := store.SaveInput(path, from); err != nil || !isImage {
		return err
	}
	data, err := os.ReadFile(path)
	return cmp.Or(err, checkImage(name, data))
}

func (s *server) openInput(name string, value param) (contents io.ReadCloser, size int64, err error) {
	id := strings.TrimSpace(value.text)
	if value.isFile || !strings.HasPrefix(id, store.IDPrefix) && !strings.HasPrefix(id, hashPrefix) {
		data, err := value.contents(name)
		return io.NopCloser(bytes.NewReader(data)), int64(len(data)), err
	}
	found, err := s.findFile(id)
	if err != nil {
		return nil, 0, badParam(name, "names a file that the server does not have, or no longer has; send it again")
	}
	file, err := openResult(found.path)
	return file, found.size, err
}
