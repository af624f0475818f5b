package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
)

// client talks to a server of its own.
type client struct {
	*testing.T
	url, key string
	folder   string // of its results
	stop     func()
}

// start serves tiny jobs of the demo model, unless adjust says otherwise.
func start(t *testing.T, adjust func(*Config)) *client {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	config := Config{
		Folder: t.TempDir(), Log: func(line string) { t.Log(line) },
		Defaults: jobs.Job{"backend": {"cpu"}, "width": {"64"}, "height": {"32"}, "video-frames": {"9"}, "steps": {"1"}},
		Limits:   Limits{Pixels: 256 * 256, Frames: 97, Steps: 1000, Count: 2, Queue: 3},
	}
	if adjust != nil {
		adjust(&config)
	}
	c := &client{T: t, folder: config.Folder}
	listener := testenv.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := Serve(ctx, listener, config); err != nil {
			t.Error(err, listener.Close())
		}
	})
	c.url, c.key, c.stop = "http://"+listener.Addr().String(), config.Key, func() { cancel(); serving.Wait() }
	t.Cleanup(func() {
		c.stop()
		if left, err := filepath.Glob(filepath.Join(c.folder, ".work", "*", "*")); len(left) > 0 {
			t.Errorf("the server left %v, %v", left, err)
		}
	})
	return c
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

// at is the value at a path such as "data.0.id", as text.
func (r reply) at(path string) string {
	var value any
	_ = json.Unmarshal(r.body, &value)
	for key := range strings.SplitSeq(path, ".") {
		if list, ok := value.([]any); ok {
			indexed := object{}
			for i, element := range list {
				indexed[fmt.Sprint(i)] = element
			}
			value = indexed
		}
		inner, _ := value.(object)
		value = inner[key]
	}
	return fmt.Sprint(value)
}

// request takes a route such as "GET /v1/models", and headers as names and values by turns.
func (c *client) request(ctx context.Context, route string, body io.Reader, headers ...string) (reply, error) {
	method, path, _ := strings.Cut(route, " ")
	request, _ := http.NewRequestWithContext(ctx, method, c.url+path, body)
	request.Header.Set("Authorization", "Bearer "+c.key)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host, request.Close = request.Header.Get("Host"), true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, data}, err
}

// want also checks that no response has a path of the test's folders, or differs from what openapi.json says.
func (c *client) want(status int, route, body string, headers ...string) reply {
	c.Helper()
	r, err := c.request(c.Context(), route, strings.NewReader(body), headers...)
	if err != nil || r.status != status || bytes.Contains(r.body, []byte(filepath.Dir(c.folder))) {
		c.Fatalf("%s %.200s %q: want %d, got %d %.400s %v", route, body, headers, status, r.status, r.body, err)
	}
	if err := checkAgainstOpenAPI(route, r); err != nil {
		c.Errorf("%s: %v in %.400s", route, err, r.body)
	}
	return r
}

func (c *client) check(r reply, pathsAndValues ...string) {
	c.Helper()
	for i := 0; i < len(pathsAndValues); i += 2 {
		if got := r.at(pathsAndValues[i]); got != pathsAndValues[i+1] {
			c.Errorf("%s is %.100s, want %s", pathsAndValues[i], got, pathsAndValues[i+1])
		}
	}
}

func (c *client) until(route string, done func(reply) bool) reply {
	c.Helper()
	for {
		if r := c.want(http.StatusOK, route, ""); done(r) {
			return r
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// finish runs a native job to its end.
func (c *client) finish(kind, body string) reply {
	c.Helper()
	return c.until("GET "+c.want(http.StatusAccepted, "POST /sdcpp/v1/"+kind, body).at("poll_url"), ended)
}

func ended(r reply) bool { return r.at("completed") != "<nil>" }

func (c *client) decoded(r reply, path string) []byte {
	c.Helper()
	return testenv.Must(base64.StdEncoding.DecodeString(r.at(path)))(c)
}

func (c *client) image(data []byte) image.Image {
	c.Helper()
	decoded, _, err := image.Decode(bytes.NewReader(data))
	return testenv.Must(decoded, err)(c)
}

// jobFolders has those in the store, and all that is still being worked on.
func (c *client) jobFolders() (folders []string) {
	for _, pattern := range []string{"job_*", ".queue/*/*", ".work/*/*"} {
		folders = append(folders, testenv.Must(filepath.Glob(filepath.Join(c.folder, pattern)))(c)...)
	}
	return folders
}
