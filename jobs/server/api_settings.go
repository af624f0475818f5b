package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/pipeline"
	"github.com/reel/reel/weights"
)

// settings is what a file stores of how it was made, in terms of what this server has.
type settings struct {
	request    jobs.Job // nil unless reel wrote the file
	missing    []missing
	parameters string
	unused     []string // the model's defaults that the file was made without
}

// missing is something that a file was made from, and that the server lacks.
type missing struct {
	Field string `json:"field"`
	Name  string `json:"name"`
}

func (s *server) getSettings(w http.ResponseWriter, r *http.Request) error {
	file, err := s.findFile(r.PathValue("file"))
	if err != nil {
		return err
	}
	stored, err := s.readSettings(r.Context(), file, "")
	if err != nil {
		return err
	}
	if slices.Contains(stored.unused, "lora") { // only "from" can leave it out
		stored.missing = append(stored.missing, missing{"lora", "the model without its default LoRA"})
	}
	return send(w, http.StatusOK, object{"request": stored.request, "missing": append([]missing{}, stored.missing...), "parameters": stored.parameters})
}

// readSettings is for the model with a name, or for "" the file's own. The file may be a stranger's, so what it says is
// only compared with what the server offers.
func (s *server) readSettings(ctx context.Context, file heldFile, modelName string) (settings, error) {
	stored, err := pipeline.ReadStoredSettings(file.path)
	if errors.Is(err, pipeline.ErrRequest) {
		return settings{}, refuse(http.StatusBadRequest, "%s; use an image or a video that reel wrote", strings.ReplaceAll(err.Error(), file.path, "the file"))
	}
	switch {
	case err != nil:
		return settings{}, err
	case stored.Flags == nil && file.job != nil:
		return settings{request: requestOf(file)}, nil
	case stored.Flags == nil:
		return settings{parameters: stored.Parameters}, nil
	}
	result := settings{request: jobs.Job{}, parameters: stored.Parameters}
	if file.job != nil {
		result.request["format"] = []string{file.job.format}
	}
	m, lacking := s.modelOfSettings(ctx, modelName, file, stored)
	for _, part := range lacking {
		if part.Flag == "model" { // which as a field says that no model has the name
			part.Flag = "diffusion-model"
		}
		result.missing = append(result.missing, missing{part.Flag, part.Name})
	}
	if m != nil {
		defer m.Release()
		result.request["model"] = []string{m.Name}
	} else {
		result.missing = append(result.missing, missing{"model", hosted.NameIn(stored.Flags)})
	}
	for _, o := range options.All() {
		if isOwnOption(o) && o.IsStorable() && (m == nil || m.Takes(o.Name)) {
			s.addSetting(&result, o, stored, m)
		}
	}
	moveLoRATags(&result, stored, m)
	if m != nil {
		result.noteUnused(m, stored.Flags)
	}
	if custom := stored.Flags[options.Custom]; custom != nil {
		result.missing = append(result.missing, missing{options.Custom, strings.Join(custom, " and ")})
	}
	return result, nil
}

// noteUnused finds the defaults that would change the result, since stored settings leave out what was off.
func (result *settings) noteUnused(m *hosted.Model, stored jobs.Job) {
	for name := range m.Defaults {
		o := options.Named(name)
		if o.Scope != options.Result || !o.IsStorable() || stored.Has(name) || result.request.Has(name) || !stored.Uses(name) {
			continue
		}
		result.unused = append(result.unused, name)
		if o.Kind == options.Bool {
			result.request[name] = []string{"false"}
		}
	}
}

// requestOf is for a result whose job asked that it store no settings.
func requestOf(file heldFile) jobs.Job {
	request := jobs.Job{}.Over(file.job.request)
	delete(request, "batch-count")
	request["seed"] = []string{options.Spell(file.job.options.Int("seed") + file.result)}
	return request
}

// modelOfSettings returns the model with a name, or for "" the one that is nearest to a file's, and the parts that it
// lacks. It is nil if the server can open none. Otherwise the caller must Release it.
func (s *server) modelOfSettings(ctx context.Context, name string, file heldFile, stored *pipeline.Settings) (*hosted.Model, []hosted.Part) {
	if name != "" {
		m, _ := s.useModel(ctx, name) // the request is refused with that error later
		return m, nil
	}
	name = hosted.NameIn(stored.Flags)
	if file.job != nil {
		name = file.job.source.Name
	}
	var nearest *hosted.Model
	var fewest []hosted.Part
	for source, isNamesake := range s.models.Candidates(ctx, name, stored.Flags) {
		m, err := s.useModel(ctx, source.Name)
		if err != nil {
			continue
		}
		lacking := m.Lacks(stored)
		if lacking == nil || isNamesake && (nearest == nil || len(lacking) < len(fewest)) {
			m, nearest, fewest = nearest, m, lacking
		}
		if m != nil {
			m.Release()
		}
		if lacking == nil {
			break
		}
	}
	return nearest, fewest
}

// addSetting copies an option's stored values into the request, with its files under the ids and names that they have here.
func (s *server) addSetting(result *settings, o options.Option, stored *pipeline.Settings, m *hosted.Model) {
	values := stored.Flags[o.Name]
	for i, value := range values[:min(len(values), maxLoRAs+1)] {
		source := sourceOf(stored, o.Name, i, value)
		found := !o.IsFile()
		switch {
		case found:
		case o.File != options.LoRAFile && o.File != options.ModelFile:
			_, err := s.findFile(source.Hash)
			found = err == nil && strings.HasPrefix(value, hashPrefix)
		case m != nil:
			var own bool
			value, own = findWeights(m, o, value, source.Hash)
			if own {
				continue
			}
			found = value != ""
		}
		switch {
		case found:
			result.request[o.Name] = append(result.request[o.Name], value)
		case source.Name != "":
			result.missing = append(result.missing, missing{o.Name, source.Name})
		default:
			result.missing = append(result.missing, missing{o.Name, source.Hash})
		}
	}
}

// sourceOf describes the file that a flag's value names, or a prompt's tag.
func sourceOf(stored *pipeline.Settings, flag string, index int, value string) pipeline.Source {
	at := slices.IndexFunc(stored.Sources, func(source pipeline.Source) bool { return source.Flag == flag && source.Index == index })
	if at < 0 {
		return pipeline.Source{Name: filepath.Base(value)} // the first release stored paths, and no hashes
	}
	return stored.Sources[at]
}

// moveLoRATags turns the tags that reel generate takes in a prompt into values of "lora".
func moveLoRATags(result *settings, stored *pipeline.Settings, m *hosted.Model) {
	prompt := result.request.Text("prompt")
	for i, tag := range loraTag.FindAllStringSubmatch(prompt, maxLoRAs+1) {
		lora, _ := pipeline.ParseLoRA(tag[1]) // a damaged one matches no file
		source := sourceOf(stored, "prompt", i, lora.Path)
		name := ""
		if m != nil && !strings.HasPrefix(lora.Path, "|") { // a request cannot choose a LoRA's expert, as |high_noise| does
			name, _ = findWeights(m, options.Named("lora"), fmt.Sprint(source.Name, ":", *cmp.Or(lora.Weight, new(1.0))), source.Hash)
		}
		if name == "" {
			result.missing = append(result.missing, missing{"lora", source.Name})
		} else {
			result.request["lora"] = append(result.request["lora"], name)
		}
		result.request["prompt"] = []string{loraTag.ReplaceAllString(prompt, "")}
	}
}

// findWeights returns a stored LoRA, upscaler or embedding as a request names it, or "". It is own if the model supplies it unasked.
func findWeights(m *hosted.Model, o options.Option, value, hash string) (name string, own bool) {
	file, suffix, listed := value, "", m.Choices(o.Name)
	if o.File == options.LoRAFile {
		lora, _ := pipeline.ParseLoRA(value) // a damaged one matches no file
		file = lora.Path
		suffix = strings.TrimPrefix(value, file)
	}
	base := filepath.Base(file)
	matches := func(path string) bool {
		return filepath.Base(path) == base && (hash == "" || weights.FingerprintOf(path) == hash)
	}
	for _, name := range listed.Names() {
		if matches(listed[name]) {
			return name + suffix, false
		}
	}
	if o.Part != "" { // the second stage's files are looked for in the model's folder
		for _, path := range hosted.WeightsIn(m.Options.Text("model")) {
			own = own || matches(path)
		}
	}
	return "", own || slices.ContainsFunc(m.Resolved.LoRAs, func(l pipeline.LoRA) bool { return matches(l.Path) })
}
