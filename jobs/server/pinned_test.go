package server

import (
	"net/http"
	"strings"
	"testing"
)

// Clients depend on these routes. Each status is the route's response to an empty body or an unknown ID.
func TestRoutesArePinned(t *testing.T) {
	c := start(t, nil)
	for route, status := range map[string]int{
		"GET /":         http.StatusOK,
		"GET /icon.svg": http.StatusOK,

		"POST /api/v1/jobs":               http.StatusBadRequest,
		"GET /api/v1/jobs":                http.StatusOK,
		"GET /api/v1/jobs/x":              http.StatusNotFound,
		"DELETE /api/v1/jobs/x":           http.StatusNotFound,
		"POST /api/v1/jobs/x/cancel":      http.StatusNotFound,
		"GET /api/v1/jobs/x/preview":      http.StatusNotFound,
		"GET /api/v1/queue":               http.StatusOK,
		"POST /api/v1/files":              http.StatusBadRequest,
		"GET /api/v1/files/x":             http.StatusNotFound,
		"GET /api/v1/files/x/thumbnail":   http.StatusNotFound,
		"GET /api/v1/files/x/spritesheet": http.StatusNotFound,
		"GET /api/v1/files/x/settings":    http.StatusNotFound,
		"GET /api/v1/models":              http.StatusOK,
		"GET /api/v1/models/demo":         http.StatusOK,
		"GET /api/v1/openapi.json":        http.StatusOK,
		"GET /health":                     http.StatusOK,
		"GET /metrics":                    http.StatusOK,

		"GET /v1/models":              http.StatusOK,
		"POST /v1/images/generations": http.StatusBadRequest,
		"POST /v1/images/edits":       http.StatusBadRequest,
		"POST /v1/videos":             http.StatusBadRequest,
		"GET /v1/videos":              http.StatusOK,
		"GET /v1/videos/x":            http.StatusNotFound,
		"DELETE /v1/videos/x":         http.StatusNotFound,
		"GET /v1/videos/x/content":    http.StatusNotFound,

		"GET /sdcpp/v1/capabilities":   http.StatusOK,
		"POST /sdcpp/v1/img_gen":       http.StatusBadRequest,
		"POST /sdcpp/v1/vid_gen":       http.StatusBadRequest,
		"GET /sdcpp/v1/jobs":           http.StatusOK,
		"GET /sdcpp/v1/jobs/x":         http.StatusNotFound,
		"POST /sdcpp/v1/jobs/x/cancel": http.StatusNotFound,
		"DELETE /sdcpp/v1/jobs/x":      http.StatusNotFound,
		"GET /sdcpp/v1/jobs/x/preview": http.StatusNotFound,
		"GET /sdcpp/v1/jobs/x/result":  http.StatusNotFound,
	} {
		if response := c.want(status, route, ""); isUnknownRoute(response) {
			t.Errorf("%s is gone", route)
		}
	}
	for _, route := range []string{"GET /v1/x", "PUT /sdcpp/v1/jobs", "POST /sdapi/v1/train"} {
		if response := c.want(http.StatusNotFound, route, ""); !isUnknownRoute(response) {
			t.Errorf("%s responds with %s", route, response.body)
		}
	}
}

func isUnknownRoute(r reply) bool { return strings.Contains(string(r.body), "reel has no route") }
