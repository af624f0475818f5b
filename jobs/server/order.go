package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// The kinds of job, by sd-server's names.
const (
	pictureKind = "img_gen"
	clipKind    = "vid_gen"
)

var formats = map[string][]string{pictureKind: {"png", "jpeg", "webp"}, clipKind: {"webm", "mp4", "webp", "avi"}}

const (
	maxPromptLength  = 32000 // characters, as OpenAI has it
	maxPicturePixels = 1 << 26
	maxLoRAs         = 16
	maxLoRAWeight    = 1000
)

// order is what a client has asked for, by any route.
type order struct {
	kind, format string
	preview      bool
	fields       jobs.Job
	inputs       map[string]string // the files that the fields may name, as jobs.Attached takes them
	folder       string

	// These are known once it has been checked.
	model, preset string
	size          image.Point
	frames        int
	fps           float64
}

func (o *order) output() string { return filepath.Join(o.folder, "result."+o.format) }
func (o *order) count() int     { return cmp.Or(o.fields.Int("batch-count"), 1) }

// mostBytes is the size of the results without compression, as reel writes video when it has no ffmpeg.
func (o *order) mostBytes() uint64 {
	const bytesPerPixel = 3
	return uint64(o.size.X*o.size.Y) * bytesPerPixel * uint64(o.frames*o.count())
}

// reading moves a request's parameters into an order, and keeps the first mistake.
type reading struct {
	order
	params
	err error
}

func (r *reading) keep(err error) { r.err = cmp.Or(r.err, err) }

// move gives a parameter's value, if there is one, to a field.
func (r *reading) move(param, field string) {
	if text, given := r.take(param); given {
		r.set(param, field, text)
	}
}

func (r *reading) set(param, field, text string) {
	f, _ := options.Lookup(field)
	switch _, err := f.Parse(text); {
	case err != nil:
		r.keep(badParam(param, "is %.40q; %v", text, err))
	case r.fields.Has(field) && f.Kind != options.List:
		r.keep(badParam(param, "sets the %s a second time; leave one out", field))
	default:
		r.keep(r.fields.Set(field, text))
	}
}

// attach is the only way in which a field comes to name a file.
func (r *reading) attach(param, field, path, suffix string) {
	r.inputs[path] = path
	r.set(param, field, path+suffix)
}

// movePicture stores a picture in the order's folder, so that the queue holds none in memory.
func (r *reading) movePicture(param, field string) {
	data, err := r.picture(param)
	if r.keep(err); data == nil {
		return
	}
	size, err := media.ImageSize(data)
	switch {
	case err != nil:
		r.keep(badParam(param, "cannot be read as a picture; send a PNG, JPEG, WebP, AVIF or HEIC"))
	case float64(size.X)*float64(size.Y) > maxPicturePixels:
		r.keep(badParam(param, "has %dx%d pixels, which is over %d; scale it down", size.X, size.Y, maxPicturePixels))
	default:
		path := filepath.Join(r.folder, param)
		r.keep(os.WriteFile(path, data, 0o600))
		r.attach(param, field, path, "")
	}
}

func (r *reading) moveFormat(byDefault string) {
	r.format = strings.Replace(cmp.Or(r.word("output_format"), byDefault), "jpg", "jpeg", 1)
	if !slices.Contains(formats[r.kind], r.format) {
		r.keep(badParam("output_format", "is %.40q; use one of: %s", r.format, strings.Join(formats[r.kind], ", ")))
	}
	r.ignoreIf("output_compression", "100")
}

// Clients of sd-server put settings and LoRAs in such tags, which would otherwise be drawn as words.
var promptTag = regexp.MustCompile(`(?i)<\s*(lora\s*:|sd_cpp_extra_args)`)

func (r *reading) checkPrompts() {
	if !r.fields.Has("prompt") {
		r.keep(badParam("prompt", "is missing; say what to make"))
	}
	for param, field := range map[string]string{"prompt": "prompt", "negative_prompt": "negative-prompt"} {
		if text := r.fields.Text(field); utf8.RuneCountInString(text) > maxPromptLength {
			r.keep(badParam(param, "is over %d characters; shorten it", maxPromptLength))
		} else if tag := promptTag.FindString(text); tag != "" {
			r.keep(badParam(param, "has the tag %.40q, which the server does not read; send LoRAs and settings as parameters", tag))
		}
	}
}

var errStopping = refuse(http.StatusServiceUnavailable, "the server is stopping")

// submit has a route read a request, and queues the order if it is sound.
func (s *server) submit(request *http.Request, kind string, read func(*reading)) (j job, err error) {
	ctx := request.Context()
	body, err := s.receive(request)
	if err != nil {
		return job{}, err
	}
	defer body.close()
	if err := s.store.checkRoom(0); err != nil {
		return job{}, err
	}
	select {
	case s.bodies <- struct{}{}:
		defer func() { <-s.bodies }()
	case <-ctx.Done():
		return job{}, errStopping
	}
	r := &reading{order: order{kind: kind, fields: jobs.Job{}, inputs: maps.Clone(s.ownFiles)}}
	if r.params, err = body.params(request.Header.Get("Content-Type")); err != nil {
		return job{}, err
	}
	if kind == clipKind && !s.makesClips {
		return job{}, refuse(http.StatusBadRequest, "this server's model makes pictures, not clips")
	}
	s.checking.Lock()
	defer s.checking.Unlock()
	if ctx.Err() != nil {
		return job{}, errStopping
	}
	if r.folder, err = os.MkdirTemp(s.store.workFolder(), ""); err != nil {
		return job{}, err
	}
	if kind == pictureKind {
		r.fields["video-frames"] = []string{"1"}
	}
	read(r)
	r.keep(r.refuseRest())
	if r.checkPrompts(); r.err == nil {
		r.err = s.check(ctx, &r.order)
	}
	if r.err == nil {
		j, r.err = s.queue.add(r.order)
	}
	if r.err != nil {
		_ = os.RemoveAll(r.folder) // what is left goes when the server ends
	}
	return j, s.explain(r.err, r.folder)
}

// check completes an order, and finds what is wrong with it.
func (s *server) check(ctx context.Context, o *order) error {
	if o.fields = s.overDefaults(o.fields); o.fields.Has("init-img") && !o.fields.Has("strength") {
		o.fields["strength"] = []string{fmt.Sprint(s.usualStrength(o.kind))}
	}
	request, err := o.fields.Request(ctx, jobs.Attached(o.inputs))
	if err == nil {
		err = s.Limits.check(&request, o.count()) // before the pipeline lays out a huge clip
	}
	if err == nil {
		request, err = s.Pipeline.ResolveFor(ctx, request, o.output())
	}
	if errors.Is(err, pipeline.ErrOutput) {
		s.Log(err.Error())
		return badParam("output_format", "is %s, in which the server cannot write this; its log says why, such as a lack of ffmpeg", o.format)
	} else if err != nil {
		return err
	}
	o.fields["seed"] = []string{fmt.Sprint(request.Seed)}
	o.size, o.frames, o.fps = resultSize(&request), request.Frames, request.FPS
	o.model, o.preset = s.Model, request.Preset
	if err := s.Limits.check(&request, o.count()); err != nil {
		return err
	}
	if err := s.store.checkRoom(o.mostBytes()); err != nil {
		return err
	}
	// Only a plan shows whether such files suit the model, and that would wait for a running job.
	if (request.Hires != nil || request.LoRAs != nil) && s.queue.idle() {
		_, err = s.Pipeline.Plan(ctx, request)
	}
	return err
}

// explain turns a job's error into a refusal if it is the client's to mend, and takes the server's folders out of it.
func (s *server) explain(err error, folder string) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	for _, folder := range []string{folder, s.loraFolder, s.upscalerFolder} {
		if folder != "" {
			text = strings.ReplaceAll(text, folder+string(filepath.Separator), "")
		}
	}
	isClientsFile := text != err.Error()
	for path := range s.ownFiles {
		text = strings.ReplaceAll(text, path, filepath.Base(path))
	}
	text = s.withoutModelFolders(text)
	switch part, isPart := errors.AsType[*pipeline.PartError](err); {
	case errors.Is(err, context.Canceled):
		return errStopping
	case isPart:
		return refuse(http.StatusBadRequest, "this needs the model's %s, which the server was not given", part.Part)
	case errors.Is(err, pipeline.ErrRequest), errors.Is(err, pipeline.ErrOutOfMemory), errors.Is(err, pipeline.ErrNotFinite),
		errors.Is(err, pipeline.ErrModel) && isClientsFile:
		return refuse(http.StatusBadRequest, "%s", text)
	}
	return err
}

// withoutModelFolders leaves only the base names of the model's files in a message.
func (s *server) withoutModelFolders(text string) string {
	for _, f := range options.All() {
		if f.Scope != options.Model || !f.IsFile() || !s.Defaults.Has(f.Name) {
			continue
		}
		given := s.Defaults.Text(f.Name)
		for _, path := range []string{given, filepath.Clean(given)} {
			inside := regexp.MustCompile(regexp.QuoteMeta(strings.TrimRight(path, `/\`)) + `[/\\]([^\s/\\]+[/\\])*`)
			text = strings.ReplaceAll(inside.ReplaceAllString(text, ""), path, filepath.Base(path))
		}
	}
	return text
}
