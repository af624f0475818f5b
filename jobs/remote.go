package jobs

import (
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// This file has what the server and a cluster share, so that neither imports the other.

// Remote is other machines that run a server's jobs. It is safe for concurrent use.
type Remote interface {
	IsConnected() bool
	// Models has the options of each model that they run now, by its name.
	Models(context.Context) (map[string]Job, error)
	// Generate is Run.Generate there. It calls the Request's Progress and OnPreview, and sets Saved and Seconds.
	Generate(context.Context, RemoteRun) error
}

// RemoteRun is a resolved run, with what other machines need to know of it.
type RemoteRun struct {
	*Run
	ID string
	// Lasting says that the same ID comes again after a restart. The job then goes on when its context ends, unless the
	// cause is ErrCanceled.
	Lasting bool
	Inputs  map[string]string // as Attached takes them
	// Pipeline and Config are the model that a worker must match.
	Pipeline *pipeline.Pipeline
	Config   pipeline.Config
	// Sent, unless nil, is called when the job has its place among those that wait for the machines. The next waits for that.
	Sent func()
}

// Task names each of the run's files by its hash. hash is HashInput, or remembers what that gave.
func (r RemoteRun) Task(hash func(path string) (Input, error)) (t *Task, err error) {
	t = &Task{Job: maps.Clone(r.Job), Output: filepath.Base(r.Files.Path), Inputs: map[string]Input{}}
	t.Job["preset"] = []string{r.Request.Preset}
	for _, o := range options.All() {
		if !isInput(o) || !t.Job.Has(o.Name) {
			continue
		}
		t.Job[o.Name] = slices.Clone(t.Job[o.Name])
		for i, value := range t.Job[o.Name] {
			name := r.inputIn(value)
			if name == "" { // such as the upscaler "latent"
				continue
			}
			source := r.Inputs[name]
			if o.File == options.LoRAFile {
				if source, err = r.Pipeline.FindLoRA(source); err != nil {
					return nil, err
				}
			}
			source, _ = WithExtension(source)
			in, err := hash(source)
			if err != nil {
				return nil, err
			}
			t.Inputs[in.ID()] = in
			t.Job[o.Name][i] = in.ID() + value[len(name):]
		}
	}
	t.ID = Digest(t)
	t.Files, err = r.FileNames()
	return t, err
}

// inputIn is the longest name of Inputs that is a value, or is before its weight or its frame.
func (r RemoteRun) inputIn(value string) (found string) {
	for name := range r.Inputs {
		if len(name) > len(found) && strings.HasPrefix(value+":", name+":") {
			found = name
		}
	}
	return found
}

// WithExtension adds the extension that the path of a LoRA or an upscaler may leave out.
func WithExtension(source string) (path string, exists bool) {
	for _, extension := range []string{"", ".safetensors", ".gguf"} {
		if info, err := os.Stat(source + extension); err == nil && !info.IsDir() {
			return source + extension, true
		}
	}
	return source, false
}

// FileNames lists the files that a resolved run makes in its folder, with each frame of a sequence and any separate WAV.
func (r *Run) FileNames() ([]string, error) {
	local := Run{Request: r.Request, Files: r.Files}
	local.Files.Path = filepath.Base(r.Files.Path)
	var names []string
	for _, name := range local.ResultPaths() {
		output, err := media.ParseOutput(name)
		if err != nil {
			return nil, Refusef("%s: %w", name, err)
		}
		output.First = r.Files.First
		if output.Kind == media.KindSequence && r.Request.AutoDuration {
			return nil, Refusef("%s: a batch must know how many files a row makes; give a length, or a video file", name)
		} else if output.Kind == media.KindSequence {
			for frame := range r.Request.Frames {
				names = append(names, output.Result(frame, 2, 1)) // frames are numbered like several single images
			}
		} else {
			names = append(names, name)
		}
		holdsNoAudio := output.Kind == media.KindSequence || slices.Contains([]string{".gif", ".webp"}, strings.ToLower(path.Ext(name)))
		if holdsNoAudio && !r.Request.NoSound {
			names = append(names, output.AudioName())
		}
	}
	return names, nil
}
