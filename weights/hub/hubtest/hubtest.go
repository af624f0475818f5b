// Package hubtest is a local mock of the Hugging Face Hub, for tests.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package hubtest

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Hub serves repositories, as contents by path. Change its fields only between requests.
type Hub struct {
	URL    string
	Commit string
	Repos  map[string]map[string]string
	// Intercept, if set, gets every request, and may pass it on.
	Intercept func(w http.ResponseWriter, r *http.Request, next http.Handler)

	mutex    sync.Mutex
	requests []string
}

// Start serves a hub, and points the environment at it and at an empty cache.
func Start(t *testing.T, repos map[string]map[string]string) *Hub {
	h := &Hub{Repos: repos, Commit: strings.Repeat("a", 40)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mutex.Lock()
		h.requests = append(h.requests, strings.TrimSpace(r.URL.Path+" "+r.Header.Get("Range")))
		h.mutex.Unlock()
		if h.Intercept != nil {
			h.Intercept(w, r, h)
		} else {
			h.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	h.URL = server.URL
	for _, name := range []string{"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_ENDPOINT", h.URL)
	t.Setenv("HF_HOME", t.TempDir())
	return h
}

// Requests counts those since the last call, and lists the files that they asked for, each with any range.
func (h *Hub) Requests() (count int, files []string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, request := range h.requests {
		if _, file, ok := strings.Cut(request, "/resolve/"+h.Commit+"/"); ok {
			files = append(files, file)
		}
	}
	count, h.requests = len(h.requests), nil
	return count, files
}

func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, files := range h.Repos {
		path, isFile := strings.CutPrefix(r.URL.Path, "/"+name+"/resolve/"+h.Commit+"/")
		content, exists := files[path]
		switch {
		case isFile && exists:
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
		case strings.EqualFold(r.URL.Path, "/api/models/"+name+"/revision/main"):
			card := map[string]string{"license": "other", "license_name": "test-licence"}
			_ = json.NewEncoder(w).Encode(map[string]any{"id": name, "sha": h.Commit, "cardData": card}) // the client says if it fails
		case r.URL.Path == "/api/models/"+name+"/tree/"+h.Commit:
			h.list(w, r, files)
		default:
			continue
		}
		return
	}
	http.NotFound(w, r)
}

func (h *Hub) list(w http.ResponseWriter, r *http.Request, files map[string]string) {
	const page, large = 4, 1000
	start, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
	if start+page < len(files) {
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?cursor=%d>; rel="next"`, h.URL, r.URL.Path, start+page))
	}
	var entries []any
	for _, path := range slices.Sorted(maps.Keys(files))[start:min(start+page, len(files))] {
		content := files[path]
		entry := map[string]any{"type": "file", "path": path, "size": len(content)}
		entry["oid"] = fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
		if len(content) >= large {
			entry["lfs"] = map[string]string{"oid": fmt.Sprintf("%x", sha256.Sum256([]byte(content)))}
		}
		entries = append(entries, entry)
	}
	_ = json.NewEncoder(w).Encode(entries) // likewise
}
