package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/pipeline"
)

// explain turns a job's error into a refusal if the client can fix it. It returns any other error as it is, which
// clients see only as a failure of the server.
func (s *server) explain(err error, j *job) error {
	part, isPart := errors.AsType[*pipeline.PartError](err)
	switch {
	case errors.Is(err, context.Canceled):
		return errStopping
	case isPart:
		return &refusal{http.StatusBadRequest, fieldOf(err, j), fmt.Sprintf("this needs the model's %s, which the server was not given", part.Part)}
	case errors.Is(err, pipeline.ErrRequest), errors.Is(err, pipeline.ErrOutOfMemory), errors.Is(err, pipeline.ErrNotFinite),
		errors.Is(err, pipeline.ErrModel) && chosenWeights(err, j) != "":
		return &refusal{http.StatusBadRequest, fieldOf(err, j), withoutFolders(err.Error(), j)}
	}
	return err
}

// explainModel tells a client that a model cannot be opened. Only the log gets the cause, which may name any folder.
func (s *server) explainModel(err error, source hosted.Source) error {
	if errors.Is(err, context.Canceled) {
		return errStopping
	}
	s.LogFailure(fmt.Sprintf("%s cannot be opened: %v", source.Name, err))
	part, isPart := errors.AsType[*pipeline.PartError](err)
	switch {
	case isPart && len(part.Candidates) > 0:
		return badParam("model", "is %s, whose %s could be any of several files on the server; its log lists them", source.Name, part.Part)
	case isPart:
		return badParam("model", "is %s, whose %s the server lacks", source.Name, part.Part)
	}
	return badParam("model", "is %s, which the server cannot open; its log says why", source.Name)
}

// explainOutput names the option for which a result cannot be written.
func (s *server) explainOutput(ctx context.Context, err error, r *reader) error {
	files := r.options.Files(r.output())
	if files.Check(ctx) == nil { // so the format cannot hold this result, as with an odd side
		return overLimit(r.formatParam(), "%s", withoutFolders(err.Error(), &r.job))
	}
	for _, name := range jobs.EncodingOptions {
		without := files
		options.Named(name).Clear(&without)
		if without.Check(ctx) == nil {
			return overLimit(name, "%s", withoutFolders(err.Error(), &r.job))
		}
	}
	s.LogFailure(err.Error())
	return badParam(r.formatParam(), "is %s, in which the server cannot write this; its log says why, such as a lack of ffmpeg", r.format)
}

// optionError says which option an error is about. It adds nothing to the message.
type optionError struct {
	error
	option string
}

func (e optionError) Unwrap() error { return e.error }

// blame finds the option for which a request is refused, by resolving the request without each that was asked for.
// The best suspect is one whose value is in the message, and then one without which nothing is wrong.
func blame(err error, p *pipeline.Pipeline, request pipeline.Request, asked jobs.Job) error {
	if _, alone := p.Resolve(request); alone == nil { // it is refused for what it lacks
		return err
	}
	suspect, best := "", 0
	for _, o := range options.All() {
		if !asked.Has(o.Name) || !o.Fills(&request) {
			continue
		}
		without := request
		if without.Hires != nil {
			without.Hires = new(*without.Hires)
		}
		o.Clear(&without)
		if o.Name == "mask" {
			without.MaskVideo = nil
		}
		_, other := p.Resolve(without)
		if other != nil && other.Error() == err.Error() {
			continue
		}
		score := 1
		if other == nil {
			score++
		}
		if regexp.MustCompile(`(?:is |are |")` + regexp.QuoteMeta(fmt.Sprintf("%.40s", asked.Text(o.Name))) + `(?:[^\w.]|$)`).MatchString(err.Error()) {
			score += 2
		}
		if score >= best { // of equals, an input comes after the size that it must fit
			suspect, best = o.Name, score
		}
	}
	return optionError{err, suspect}
}

var flagPattern = regexp.MustCompile(`(^|[\s(])--([a-z][a-z0-9-]*[a-z0-9])`)

// fieldOf returns the parameter or the option that a job's error is about, or "".
func fieldOf(err error, j *job) string {
	if field := chosenWeights(err, j); field != "" {
		return field
	}
	for _, in := range slices.Backward(j.inputs) { // "ref-image.1" is also the start of "ref-image.10"
		if strings.Contains(err.Error(), filepath.Join(j.folder, in.File)) {
			return in.File
		}
	}
	if blamed, ok := errors.AsType[optionError](err); ok && blamed.option != "" {
		return blamed.option
	}
	if part, ok := errors.AsType[*pipeline.PartError](err); ok && isOwnOption(options.ForPart(part.Part)) {
		return options.ForPart(part.Part).Name
	}
	for _, match := range flagPattern.FindAllStringSubmatch(err.Error(), -1) {
		if isOwnOption(options.Named(match[2])) {
			return match[2]
		}
	}
	return ""
}

// chosenWeights returns the parameter that chose the LoRA or the upscaler which an error is about, or "".
func chosenWeights(err error, j *job) string {
	if file, ok := errors.AsType[*fault.FileError](err); ok {
		return j.weights[file.Path].Field
	}
	return ""
}

// withoutFolders takes the server's folders out of a message.
func withoutFolders(text string, j *job) string {
	if ffmpeg, err := exec.LookPath("ffmpeg"); err == nil {
		text = strings.NewReplacer(" at "+ffmpeg, "", ffmpeg, "ffmpeg").Replace(text)
	}
	if j.folder != "" {
		text = withBaseNames(text, j.folder)
	}
	for _, file := range slices.SortedFunc(maps.Values(j.paths()), longestFirst) {
		if folder := filepath.Dir(file); folder != filepath.Dir(folder) { // a message may also name a file beside it
			text = strings.ReplaceAll(text, folder+string(filepath.Separator), "")
		}
	}
	for _, path := range slices.SortedFunc(slices.Values(j.source.Paths()), longestFirst) {
		text = withBaseNames(text, path)
	}
	return text
}

func longestFirst(a, b string) int { return len(b) - len(a) }

// withBaseNames shortens a path, and the path of any file below it, to the base name.
func withBaseNames(text, path string) string {
	foldersBelow := regexp.MustCompile(regexp.QuoteMeta(strings.TrimRight(path, `/\`)) + `[/\\]([^\s/\\]+[/\\])*`)
	text = foldersBelow.ReplaceAllString(text, "")
	return strings.ReplaceAll(text, path, filepath.Base(path))
}
