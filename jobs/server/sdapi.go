package server

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/pipeline"
)

// The sdapi files have AUTOMATIC1111's routes. That program has one model and one job for all of its clients.

// sdapiState is what those clients share.
type sdapiState struct {
	mutex  sync.Mutex
	model  string    // the chosen one, or "" for the default
	hungUp time.Time // when a client last hung up on its job
}

func (s *server) sdapiRoutes() map[string]route {
	return map[string]route{
		"POST /sdapi/v1/txt2img":   s.generateForSDAPI(readTxt2Img),
		"POST /sdapi/v1/img2img":   s.generateForSDAPI(readImg2Img),
		"GET /sdapi/v1/progress":   s.getSDAPIProgress,
		"POST /sdapi/v1/interrupt": s.interrupt,
		"GET /sdapi/v1/options":    s.getSDAPIOptions,
		"POST /sdapi/v1/options":   s.setSDAPIOptions,
		"GET /sdapi/v1/sd-models":  s.listCheckpoints,

		"GET /sdapi/v1/samplers": sendNamed(append([]string{automatic}, pipeline.Samplers()...), func(name string) object {
			return object{"aliases": []string{name}, "options": object{}}
		}),
		"GET /sdapi/v1/schedulers": sendNamed(append([]string{automatic}, pipeline.Schedules()...), func(name string) object {
			return object{"label": name}
		}),
		"GET /sdapi/v1/latent-upscale-modes": sendNamed([]string{"Latent"}, func(string) object { return object{} }),
		"GET /sdapi/v1/sd-vae":               sendNamed(nil, nil), // each model has its own
		"GET /sdapi/v1/loras":                s.withSDAPIModel(listSDAPILoRAs),
		"GET /sdapi/v1/upscalers":            s.withSDAPIModel(listSDAPIUpscalers),
	}
}

func sendList(w http.ResponseWriter, list []object) error {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(append([]object{}, list...)) // if this fails, there is nobody left to tell
	return nil
}

func sendNamed(names []string, describe func(name string) object) route {
	var list []object
	for _, name := range names {
		entry := describe(name)
		entry["name"] = name
		list = append(list, entry)
	}
	return func(w http.ResponseWriter, _ *http.Request) error { return sendList(w, list) }
}

func (s *server) sdapiModel() string {
	s.sdapi.mutex.Lock()
	defer s.sdapi.mutex.Unlock()
	return cmp.Or(s.sdapi.model, s.models.Default.Name)
}

func (s *server) withSDAPIModel(list func(*hosted.Model) []object) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		m, err := s.useModel(r.Context(), s.sdapiModel())
		if err != nil {
			return err
		}
		defer m.Release()
		return sendList(w, list(m))
	}
}

func listSDAPILoRAs(m *hosted.Model) (list []object) {
	for _, name := range m.LoRAs().Names() {
		list = append(list, object{"name": hosted.Stem(name), "alias": hosted.Stem(name), "path": name})
	}
	return list
}

// listSDAPIUpscalers starts with None, after which clients insert the latent modes.
func listSDAPIUpscalers(m *hosted.Model) (list []object) {
	for _, name := range append([]string{"None"}, m.Upscalers().Names()...) {
		list = append(list, object{"name": name, "model_name": nil, "model_path": nil, "model_url": nil, "scale": nil})
	}
	return list
}

func (s *server) listCheckpoints(w http.ResponseWriter, r *http.Request) error {
	var list []object
	for _, source := range s.models.List(r.Context()) {
		list = append(list, object{"title": source.Name, "model_name": source.Name, "filename": path.Base(source.Name), "hash": nil, "sha256": nil, "config": nil})
	}
	return sendList(w, list)
}

func (s *server) getSDAPIOptions(w http.ResponseWriter, _ *http.Request) error {
	return send(w, http.StatusOK, object{checkpointOption: s.sdapiModel(), "samples_format": "png"})
}

// setSDAPIOptions chooses the model of later requests. It is loaded when one of them has its turn.
func (s *server) setSDAPIOptions(w http.ResponseWriter, r *http.Request) error {
	body, err := s.receive(r)
	if err != nil {
		return err
	}
	defer body.close()
	if body.rest != nil {
		return refuse(http.StatusRequestEntityTooLarge, "the body is too large for options")
	}
	p, err := body.params(r.Header.Get("Content-Type"))
	if err != nil {
		return err
	}
	name, isChosen := p.take(checkpointOption)
	p.ignoreIf("samples_format", "png")
	p.ignoreIf("sd_vae", ownVAE...)
	if err := p.refuseRest(false); err != nil {
		return err
	}
	if isChosen {
		source, offered := s.models.Find(r.Context(), name)
		if !offered {
			return badParam(checkpointOption, "is %.100q, which this server does not offer; choose one from /sdapi/v1/sd-models", name)
		}
		s.sdapi.mutex.Lock()
		s.sdapi.model = source.Name
		s.sdapi.mutex.Unlock()
	}
	return send(w, http.StatusOK, object{})
}

// sdapiJobs are the pending jobs of these routes, the running one first.
func (s *server) sdapiJobs() []job {
	return slices.DeleteFunc(s.queue.pending(), func(j job) bool { return !j.bySDAPI })
}

func (s *server) getSDAPIProgress(w http.ResponseWriter, r *http.Request) error {
	pending := s.sdapiJobs()
	var j job
	timestamp := "0"
	if len(pending) > 0 {
		j = pending[0]
		timestamp = j.created.Format("20060102150405")
	}
	var preview any
	if skip, _ := strconv.ParseBool(r.URL.Query().Get("skip_current_image")); j.latest != nil && !skip {
		preview = base64.StdEncoding.EncodeToString(asJPEG(j.latest))
	}
	return send(w, http.StatusOK, object{
		"progress": float64(j.progress.Percent) / 100, "eta_relative": *cmp.Or(j.secondsLeft, new(0.0)), "current_image": preview, "textinfo": nil,
		"state": object{
			"job": j.id, "job_count": len(pending), "job_no": 0, "job_timestamp": timestamp, "sampling_step": j.progress.Step, "sampling_steps": j.progress.Steps,
			"skipped": false, "interrupted": false, "stopping_generation": false,
		},
	})
}

// interrupt cancels the first of sdapiJobs. SillyTavern both hangs up and interrupts, which must not cancel the next job too.
func (s *server) interrupt(w http.ResponseWriter, _ *http.Request) error {
	const sameWish = 2 * time.Second
	pending := s.sdapiJobs()
	s.sdapi.mutex.Lock()
	isDone := time.Since(s.sdapi.hungUp) < sameWish
	s.sdapi.hungUp = time.Time{}
	s.sdapi.mutex.Unlock()
	if len(pending) > 0 && !isDone {
		_, _ = s.queue.cancel(pending[0].id) // it may be gone already
	}
	return send(w, http.StatusOK, object{})
}

// generateForSDAPI responds when the job has ended.
func (s *server) generateForSDAPI(read func(*reader)) route {
	return func(w http.ResponseWriter, request *http.Request) error {
		j, err := s.submitAndWait(request, order{
			kind: imageKind,
			model: func(p params) (string, error) {
				name, _ := p.take("override_settings." + checkpointOption)
				return cmp.Or(name, s.sdapiModel()), nil
			},
			read: func(r *reader) {
				read(r)
				s.readSDAPI(r)
			},
			hungUp: func() {
				s.sdapi.mutex.Lock()
				defer s.sdapi.mutex.Unlock()
				s.sdapi.hungUp = time.Now()
			},
		})
		if err != nil {
			return err
		}
		parameters, info, err := describeForSDAPI(j)
		if err != nil {
			return err
		}
		return send(w, http.StatusOK, object{"images": slices.Repeat([]string{fileContents}, len(j.files)), "parameters": parameters, "info": info}, j.files...)
	}
}

// describeForSDAPI has what the job was made with. It echoes nothing of the request, in which SillyTavern sends its password.
func describeForSDAPI(j job) (parameters object, info string, _ error) {
	made := j.options
	var infotexts []string
	var seeds []int
	for i, file := range j.files {
		stored, err := pipeline.ReadStoredSettings(file)
		if err != nil {
			return nil, "", fmt.Errorf("the settings of a result: %w", err)
		}
		if i == 0 {
			made = j.options.Over(jobs.Job(stored.Flags))
		}
		infotexts = append(infotexts, stored.Parameters)
		seeds = append(seeds, j.options.Int("seed")+i)
	}
	prompt, negative := made.Text("prompt"), made.Text("negative-prompt")
	parameters = object{
		"prompt": prompt, "negative_prompt": negative, "seed": made.Int("seed"), "width": j.size.X, "height": j.size.Y, "batch_size": len(j.files),
		"steps": made.Int("steps"), "cfg_scale": made.Number("cfg-scale"), "sampler_name": made.Text("sampling-method"),
	}
	if made.Has("strength") {
		parameters["denoising_strength"] = made.Number("strength")
	}
	all := maps.Clone(parameters)
	maps.Copy(all, object{
		"sd_model_name": j.source.Name, "version": "reel", "infotexts": infotexts, "all_seeds": seeds,
		"all_prompts": slices.Repeat([]string{prompt}, len(seeds)), "all_negative_prompts": slices.Repeat([]string{negative}, len(seeds)),
	})
	text, err := json.Marshal(all)
	return parameters, string(text), err
}

// sdapiKeys are the API keys that a client of these routes may mean. It can only send a user and a password.
func sdapiKeys(r *http.Request) []string {
	scheme, encoded, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	whole, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	if err != nil || !strings.EqualFold(scheme, "Basic") || !strings.HasPrefix(r.URL.Path, "/sdapi/") {
		return nil
	}
	_, password, _ := strings.Cut(string(whole), ":")
	return []string{password, string(whole)}
}
