package server

import (
	"context"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/jobs/server/internal/store"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

func (s *server) listOwnModels(w http.ResponseWriter, r *http.Request) error {
	var list []object
	for _, source := range s.models.List(r.Context()) {
		list = append(list, object{"name": source.Name, "description": source.Description, "loaded": s.models.IsLoaded(source)})
	}
	return send(w, http.StatusOK, object{"models": list})
}

func (s *server) getModel(w http.ResponseWriter, r *http.Request) error {
	ctx, name := r.Context(), r.PathValue("model")
	source, offered := s.models.Find(ctx, name)
	if !offered {
		return &refusal{http.StatusNotFound, "model", "there is no such model; choose one that the server lists"}
	}
	m, err := s.useModel(ctx, source.Name)
	if err != nil {
		return err
	}
	defer m.Release()
	resolved := m.Resolved
	if preset := r.URL.Query().Get("preset"); preset != "" {
		resolved, err = m.Resolve(ctx, jobs.Job{"preset": {preset}})
		if err != nil {
			return s.explain(optionError{err, "preset"}, &job{source: source})
		}
	}
	values := options.Stored(m.Spec, &resolved)
	rows := []object{}
	for _, o := range options.All() {
		isForVideo := slices.Contains([]string{"video-frames", "fps", "video-codec"}, o.Name)
		if isOwnOption(o) && m.Takes(o.Name) && (m.Spec.Has(models.Video) || !isForVideo) {
			rows = append(rows, describeOption(o, m, values[o.Name]))
		}
	}
	writable := object{"image": s.writableFormats(ctx, store.Formats[imageKind])}
	if m.Spec.Has(models.Video) {
		writable["video"] = s.writableFormats(ctx, store.Formats[videoKind])
	}
	note := ""
	if len(m.Paths()) == 0 {
		note = assets.DemoPrompts
	}
	l := s.Limits
	return send(w, http.StatusOK, object{
		"name": m.Name, "description": source.Description, "family": m.Capabilities.Family, "note": note,
		"outputs": m.Capabilities.Outputs, "inputs": m.Capabilities.Inputs, "formats": writable, "options": rows,
		"limits": object{
			"pixels": l.Pixels, "frames": l.Frames, "steps": l.Steps, "count": l.Count, "queue": l.Queue,
			"files": maxReferences, "upload_bytes": maxUploadBytes,
		},
	})
}

var (
	optionTypes = map[options.Kind]string{
		options.Text: "text", options.List: "text", options.Size: "text", options.Int: "integer", options.Number: "number",
		options.Bool: "boolean", options.Ints: "integers", options.Numbers: "numbers", options.Span: "span",
	}
	optionFiles = map[options.FileKind]string{
		options.ImageFile: "image", options.KeyframeFile: "keyframe", options.AudioFile: "audio", options.FootageFile: "video",
		options.VideoFile: "video", options.TensorFile: "tensors", options.LoRAFile: "lora", options.ModelFile: "weights",
	}
)

func describeOption(o options.Option, m *hosted.Model, value []string) object {
	if o.Name == "seed" {
		value, o.Default = m.Defaults["seed"], "random"
	}
	help := strings.ReplaceAll(o.Help, "`", "")
	if o.IsFile() { // what follows these is about paths
		help, _, _ = strings.Cut(help, "; or put <lora")
		help = strings.NewReplacer(", or a folder or pattern of frames", "", ", or folder or pattern of frames,", "").Replace(help)
	}
	_, section, _ := strings.Cut(o.Section, ". ")
	replacedBy := slices.DeleteFunc(append([]string{}, o.ReplacedBy...), func(name string) bool { return !isOwnOption(options.Named(name)) })
	return object{
		"name": o.Name, "type": optionTypes[o.Kind], "repeats": o.Kind == options.List, "file": optionFiles[o.File],
		"help": withFields(help), "default": withFields(o.Default), "section": section, "with": o.With, "or_with": o.OrWith,
		"replaced_by": replacedBy, "choices": append([]string{}, choicesOf(o, m)...), "value": append([]string{}, value...),
	}
}

func choicesOf(o options.Option, m *hosted.Model) []string {
	if o.IsFile() {
		return m.Choices(o.Name).Names()
	}
	switch o.Name {
	case "preset":
		return m.Capabilities.Presets
	case "sampling-method", "high-noise-sampling-method":
		return pipeline.Samplers()
	case "scheduler":
		if own := m.Resolved.Schedule; own != "" && !slices.Contains(pipeline.Schedules(), own) {
			return append([]string{own}, pipeline.Schedules()...)
		}
		return pipeline.Schedules()
	case "rng", "sampler-rng":
		return []string{"cuda", "cpu"}
	case "regenerate":
		return []string{"video", "audio", "both"}
	case "video-codec":
		return []string{"h264", "h265", "prores"}
	}
	return nil
}

// writableFormats leaves out the formats that this machine cannot write, as without ffmpeg.
func (s *server) writableFormats(ctx context.Context, all []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(format string) bool {
		needsFFmpeg := !slices.Contains([]string{"png", "jpeg", "mp4", "avi"}, format)
		return needsFFmpeg && pipeline.CheckOutput(ctx, filepath.Join(s.store.WorkFolder(), "result."+format)) != nil
	})
}
