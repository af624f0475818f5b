package server

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"

	"github.com/reel/reel/internal/options"
)

// The openai files have OpenAI's routes, as its Python client sends and reads them.

func failAsOpenAI(w http.ResponseWriter, f *refusal) {
	e := object{"message": f.message, "type": "invalid_request_error", "param": nil, "code": nil}
	if f.param != "" {
		e["param"] = f.param
	}
	switch {
	case f.status == http.StatusUnauthorized:
		e["code"] = "invalid_api_key"
	case f.status == http.StatusTooManyRequests:
		e["type"] = "requests"
		e["code"] = "rate_limit_exceeded"
	case f.status >= http.StatusInternalServerError:
		e["type"] = "server_error"
	}
	if f.status == http.StatusConflict || f.status == http.StatusInternalServerError || f.status == http.StatusInsufficientStorage {
		w.Header().Set("X-Should-Retry", "false") // otherwise the client runs a canceled or failed job twice more
	}
	_ = send(w, f.status, object{"error": e}) // only a missing file can make it fail
}

func (s *server) listModels(w http.ResponseWriter, r *http.Request) error {
	var models []object
	for _, source := range s.models.List(r.Context()) {
		models = append(models, object{"id": source.Name, "object": "model", "created": s.started.Unix(), "owned_by": "reel"})
	}
	return send(w, http.StatusOK, object{"object": "list", "data": models})
}

// modelIfOffered chooses the default model for any other name, since clients send OpenAI's unless told otherwise.
func (s *server) modelIfOffered(r *http.Request) func(params) (string, error) {
	return func(p params) (string, error) {
		source, _ := s.models.Find(r.Context(), p["model"].text)
		return source.Name, nil
	}
}

var sizePattern = regexp.MustCompile(`^([1-9]\d{0,8})\s*[x×*]\s*([1-9]\d{0,8})$`)

// readCommon reads the size, and any option that a client sends under its own name, as in extra_body.
func (s *server) readCommon(r *reader) {
	r.takesOptions = true
	r.ignore("model", "user", "safety_identifier")
	size := cmp.Or(r.word("size"), "auto")
	if match := sizePattern.FindStringSubmatch(size); match != nil {
		r.set("size", "width", match[1])
		r.set("size", "height", match[2])
	} else if size != "auto" {
		r.fail(badParam("size", "is %.40q; write it as in 768x512, or auto", size))
	}
	for _, param := range slices.Sorted(maps.Keys(r.params)) {
		if o, known := options.Lookup(param); known && isOpenToClients(o) {
			r.move(param, o.Name)
		}
	}
	r.readRandomSeed()
}

// readRandomSeed is for a program at which asking again gives another result.
func (r *reader) readRandomSeed() {
	if !r.options.Has("seed") && !r.model.Defaults.Has("seed") {
		r.set("seed", "seed", "-1")
	}
}
