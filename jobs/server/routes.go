package server

import (
	"embed"
	"io/fs"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
)

//go:embed page
var page embed.FS

//go:embed openapi.json
var openAPI []byte

// route is a handler whose error is sent in the form that its clients expect.
type route = func(http.ResponseWriter, *http.Request) error

// ownRoutes are exactly those in openapi.json.
func (s *server) ownRoutes() map[string]route {
	return map[string]route{
		"POST /api/v1/jobs":              s.createOwnJob,
		"GET /api/v1/jobs":               s.searchJobs,
		"GET /api/v1/jobs/{job}":         s.getOwnJob,
		"DELETE /api/v1/jobs/{job}":      s.deleteOwnJob,
		"POST /api/v1/jobs/{job}/cancel": s.cancelOwnJob,
		"GET /api/v1/jobs/{job}/preview": s.getPreview,
		"GET /api/v1/queue":              s.getQueue,

		uploadRoute:                            s.uploadFile,
		"GET /api/v1/files/{file}":             s.getFile,
		"GET /api/v1/files/{file}/thumbnail":   s.getThumbnail(thumbnailFile),
		"GET /api/v1/files/{file}/spritesheet": s.getThumbnail(spritesheetFile),
		"GET /api/v1/files/{file}/settings":    s.getSettings,

		"GET /api/v1/models":            s.listOwnModels,
		"GET /api/v1/models/{model...}": s.getModel,

		"GET /api/v1/openapi.json": sendOpenAPI,
		"GET /health":              s.getHealth,
		"GET /metrics":             s.getMetrics,
	}
}

// keyless are the routes that tell nothing of models or jobs.
var keyless = []string{"GET /api/v1/openapi.json", "GET /health"}

// otherRoutes are those of other programs.
func (s *server) otherRoutes() map[string]route {
	return map[string]route{
		"GET /v1/models":              s.listModels,
		"POST /v1/images/generations": s.generateImages,
		"POST /v1/images/edits":       s.editImage,
		"POST /v1/videos":             s.createVideo,
		"GET /v1/videos":              s.listVideos,
		"GET /v1/videos/{id}":         s.getVideo,
		"DELETE /v1/videos/{id}":      s.deleteVideo,
		"GET /v1/videos/{id}/content": s.getVideoContent,

		"GET /sdcpp/v1/capabilities":       s.getCapabilities,
		"POST /sdcpp/v1/img_gen":           s.createJob(imageKind),
		"POST /sdcpp/v1/vid_gen":           s.createJob(videoKind),
		"GET /sdcpp/v1/jobs":               s.listJobs,
		"GET /sdcpp/v1/jobs/{id}":          s.sendJob(s.queue.get),
		"POST /sdcpp/v1/jobs/{id}/cancel":  s.sendJob(s.queue.cancel),
		"DELETE /sdcpp/v1/jobs/{id}":       s.deleteJob,
		"GET /sdcpp/v1/jobs/{job}/preview": s.getPreview,
		"GET /sdcpp/v1/jobs/{id}/result":   s.getResult,
	}
}

func (s *server) mux() http.Handler {
	routes := s.ownRoutes()
	maps.Copy(routes, s.otherRoutes())
	maps.Copy(routes, s.sdapiRoutes())
	for _, prefix := range []string{"/api/", "/v1/", "/sdcpp/", "/sdapi/"} {
		routes[prefix] = unknownRoute
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", sendPage) // the page needs no key, since it asks for one
	for pattern, route := range routes {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var err error
			if !slices.Contains(keyless, pattern) {
				err = s.checkKey(r)
			}
			if err == nil {
				err = route(w, r)
			}
			if err != nil {
				s.fail(w, r, err)
			}
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodOptions {
			mux.ServeHTTP(w, r)
		} else if err := answerOptions(w, r, mux); err != nil {
			s.fail(w, r, err)
		}
	})
}

// answerOptions tells a client's probe, or a browser's preflight, the methods of a path. Neither sends the key.
func answerOptions(w http.ResponseWriter, r *http.Request, mux *http.ServeMux) error {
	var methods []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
		_, pattern := mux.Handler(&http.Request{Method: method, URL: r.URL})
		if strings.HasPrefix(pattern, method) || method == http.MethodGet && r.URL.Path == "/" {
			methods = append(methods, method)
		}
	}
	if methods == nil {
		return unknownRoute(w, r)
	}
	allowed := strings.Join(append(methods, http.MethodOptions), ", ")
	w.Header().Set("Allow", allowed)
	if w.Header().Get("Access-Control-Allow-Origin") != "" {
		w.Header().Set("Access-Control-Allow-Methods", allowed)
		w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
		w.Header().Set("Access-Control-Max-Age", "600")
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func unknownRoute(_ http.ResponseWriter, r *http.Request) error {
	return refuse(http.StatusNotFound, "reel has no route %.10s %.100q", r.Method, r.URL.Path)
}

// pageTypes are fixed, because on Windows Go takes a type from the registry, where other programs change them.
var pageTypes = map[string]string{".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml"}

func sendPage(w http.ResponseWriter, r *http.Request) {
	if mediaType := pageTypes[path.Ext(r.URL.Path)]; mediaType != "" {
		w.Header().Set("Content-Type", mediaType)
	}
	files, _ := fs.Sub(page, "page")
	http.FileServerFS(files).ServeHTTP(w, r)
}

func sendOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(openAPI) // if this fails, there is nobody left to tell
	return nil
}

// mountPath is the prefix that a program has stripped from a request's path, or "".
func mountPath(r *http.Request) string {
	whole, _, _ := strings.Cut(r.RequestURI, "?")
	prefix, stripped := strings.CutSuffix(whole, r.URL.EscapedPath())
	if !stripped || !strings.HasPrefix(prefix, "/") {
		return ""
	}
	return prefix
}
