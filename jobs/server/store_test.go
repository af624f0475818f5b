package server

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs/server/internal/hosted"
	"github.com/reel/reel/pipeline"
)

// restart stops the server, and starts another on its folder.
func (c *client) restart(adjust func(*Config)) *client {
	c.stop()
	return start(c.T, func(o *Config) {
		o.Folder = c.folder
		if adjust != nil {
			adjust(o)
		}
	})
}

func (c *client) write(name, text string) {
	path := filepath.Join(c.folder, name)
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		c.Fatal(err)
	}
}

func (c *client) has(name string) bool {
	_, err := os.Stat(filepath.Join(c.folder, name))
	return err == nil
}

func TestResultsOutlastARestartUntilTheyAreDeleted(t *testing.T) {
	t.Setenv("PATH", "")
	c := start(t, nil)
	image := c.decoded(c.want(http.StatusOK, "POST /v1/images/generations", `{"prompt": "one"}`), "data.0.b64_json")
	video := c.finish(videoKind, `{"prompt": "two", "seed": 7}`).at("id")
	pair := c.finish(imageKind, `{"prompt": "three", "batch_count": 2}`).at("id")
	routes := map[string]reply{}
	for _, route := range []string{
		"/v1/videos", "/v1/videos/" + video + "/content", "/v1/videos/" + video + "/content?variant=spritesheet",
		"/sdcpp/v1/jobs/" + pair + "/result?index=1", "/sdcpp/v1/jobs/" + pair + "/preview",
	} {
		routes["GET "+route] = c.want(http.StatusOK, "GET "+route, "")
	}
	c.write(".work/server-5/1/result.png", "as a kill leaves it")
	c.write("job_later/job.json", `{"version": 2}`)
	c.write(pair+"/retouched.png", "the user's")

	c = c.restart(func(o *Config) { o.Model = "another" })
	for route, before := range routes {
		if after := c.want(http.StatusOK, route, ""); !bytes.Equal(after.body, before.body) {
			t.Errorf("%s gave %.300q, and now gives %.300q", route, before.body, after.body)
		}
	}
	newest := c.finish(videoKind, `{"prompt": "four"}`).at("id")
	all := c.want(http.StatusOK, "GET /sdcpp/v1/jobs", "")
	c.check(all, "jobs.0.id", newest, "jobs.2.seed", "7", "jobs.2.preset", "distilled", "jobs.3.prompt", "one", "jobs.4", "<nil>")
	c.check(c.want(http.StatusOK, "GET /sdcpp/v1/jobs?limit=2", ""), "jobs.1.id", pair, "jobs.2", "<nil>", "has_more", "true")
	c.check(c.want(http.StatusOK, "GET /v1/videos?after="+newest, ""), "first_id", video, "data.0.model", "demo", "data.0.expires_at", "<nil>")
	if !bytes.Equal(c.want(http.StatusOK, "GET /sdcpp/v1/jobs/"+all.at("jobs.3.id")+"/result", "").body, image) {
		t.Error("the first image has changed")
	}

	c.want(http.StatusOK, "DELETE /v1/videos/"+video, "")
	c.want(http.StatusOK, "DELETE /sdcpp/v1/jobs/"+pair, "")
	c.want(http.StatusGone, "GET /sdcpp/v1/jobs/"+pair, "")
	for name, want := range map[string]bool{
		video: false, pair + "/result_0.png": false, ".work/server-5": false, pair + "/retouched.png": true, "job_later/job.json": true,
	} {
		if c.has(name) != want {
			t.Errorf("%s: is there: %t", name, !want)
		}
	}

	c = c.restart(func(o *Config) { o.Limits.Keep = 1 })
	c.want(http.StatusOK, "POST "+c.want(http.StatusAccepted, "POST /sdcpp/v1/vid_gen", endless).at("poll_url")+"/cancel", "")
	if !c.has(newest) || c.has(all.at("jobs.3.id")) {
		t.Errorf("--keep 1 leaves %q", c.jobFolders())
	}
}

func TestAFolderOfVersion1IsListed(t *testing.T) {
	c := start(t, nil)
	c.want(http.StatusNotFound, "GET /v1/videos/job_A_1", "")
	c.write("job_A_1/result.mp4", "video")
	c.write("job_A_1/job.json", string(testenv.Must(os.ReadFile("internal/store/testdata/job-v1.json"))(t)))
	c = c.restart(nil)
	c.check(c.want(http.StatusOK, "GET /v1/videos/job_A_1", ""), "status", "completed", "prompt", "a fox", "size", "64x32", "seconds", "2", "model", "m")
	c.check(c.want(http.StatusOK, "GET /sdcpp/v1/jobs/job_A_1", ""), "seed", "7", "result.b64_json", "dmlkZW8=", "completed", "60")
	c.check(c.want(http.StatusOK, "GET /api/v1/jobs/job_A_1", ""), "request", "map[format:[mp4] model:[m] prompt:[a fox] seed:[7]]", "results.0.id", "job_A_1.0")
}

func TestTwoServersShareAFolder(t *testing.T) {
	first := start(t, nil)
	running := first.want(http.StatusAccepted, "POST /sdcpp/v1/vid_gen", endless).at("poll_url")
	first.until("GET "+running, func(r reply) bool { return r.at("progress.previews") != "0" })
	second := start(t, func(o *Config) { o.Folder = first.folder })
	second.check(second.finish(imageKind, `{"prompt": "a"}`), "status", completed)
	first.want(http.StatusOK, "GET "+running+"/preview", "")
	first.stop()
}

func TestResultsHaveTheirSettingsAndNoPaths(t *testing.T) {
	c := start(t, func(o *Config) { o.Defaults["image-crf"] = []string{"0"} })
	first := c.finish(imageKind, `{"prompt": "a", "embed_image_metadata": false}`)
	if bytes.Contains(c.decoded(first, "result.images.0.b64_json"), []byte("Steps:")) {
		t.Error("embed_image_metadata is ignored")
	}
	second := c.finish(imageKind, fmt.Sprintf(`{"prompt": "b", "seed": 7, "init_image": %q}`, first.at("result.images.0.b64_json")))
	folder := filepath.Join(c.folder, second.at("id"))
	settings := testenv.Must(pipeline.ReadSettings(filepath.Join(folder, "result.png")))(t)
	if strings.Contains(settings.Parameters, "init_image") || strings.Contains(settings.Parameters, "/") || !strings.Contains(settings.Parameters, "Seed: 7") {
		t.Errorf("the settings are %s", settings.Parameters)
	}
	if found := settings.Flags["init-img"][0]; found != filepath.Join(folder, "init_image") {
		t.Errorf("on the server's machine the input is %q", found)
	}
}

func TestAModelThatDoesNotTellItsPresetIsRefusedWithoutItsFolder(t *testing.T) {
	const demo = "../../assets/demo"
	folder := t.TempDir()
	file := testenv.Must(os.ReadFile(demo + "/demo-distilled.gguf"))(t)
	if err := os.WriteFile(filepath.Join(folder, "mine.gguf"), bytes.ReplaceAll(file, []byte("distilled"), []byte("something")), 0o600); err != nil {
		t.Fatal(err)
	}
	c := start(t, func(o *Config) {
		o.Defaults["model"] = []string{demo}
		o.Defaults["diffusion-model"] = []string{filepath.Join(folder, "mine.gguf")}
		o.Defaults["preset"] = []string{"distilled"}
		delete(o.Defaults, "steps")
	})
	c.check(c.want(http.StatusOK, "GET /sdcpp/v1/capabilities", ""), "supported_modes", "[img_gen vid_gen]", "model.preset", "distilled")
	c.check(c.want(http.StatusOK, "POST /v1/images/generations", `{"prompt": "a", "preset": "dev", "steps": 1}`), "preset", "dev")
	j := &job{source: hosted.Source{Options: map[string][]string{"model": {"/secret/models"}, "vae": {"/my files/vae.gguf"}}}}
	if got := withoutFolders("/secret/models/unet/a.gguf or /my files/vae.gguf", j); got != "a.gguf or vae.gguf" {
		t.Errorf("a client is told: %s", got)
	}
}

func TestANearlyFullDiskRefusesNewJobs(t *testing.T) {
	if free := testenv.Must(freeBytes(t.TempDir()))(t); free == 0 {
		t.Fatal("the real disk has no room")
	}
	var free atomic.Uint64
	free.Store(1 << 40)
	measure := freeBytes
	freeBytes = func(string) (uint64, error) { return free.Load(), nil }
	t.Cleanup(func() { freeBytes = measure })
	c := start(t, nil)
	kept := c.finish(imageKind, `{"prompt": "a"}`).at("id")
	running := c.want(http.StatusAccepted, "POST /sdcpp/v1/vid_gen", endless).at("poll_url")
	waiting := c.want(http.StatusAccepted, "POST /sdcpp/v1/img_gen", `{"prompt": "a"}`).at("poll_url")

	free.Store(reservedBytes + 100_000)
	c.want(http.StatusInsufficientStorage, "POST /sdcpp/v1/vid_gen", endless) // which has 1.8 MB
	free.Store(reservedBytes - 1)
	c.want(http.StatusInsufficientStorage, "POST /v1/images/generations", `{"prompt": "a"}`)
	c.want(http.StatusOK, "POST "+running+"/cancel", "")
	if r := c.until("GET "+waiting, ended); !strings.Contains(r.at("error.message"), "nearly full") {
		t.Errorf("the job that waited is %s", r.body)
	}
	c.want(http.StatusOK, "GET /sdcpp/v1/jobs/"+kept+"/result", "")
	free.Store(1 << 40)
	c.check(c.finish(imageKind, `{"prompt": "a"}`), "status", completed)
}

func TestStalledUploadsBlockNobody(t *testing.T) {
	c := start(t, nil)
	png := c.decoded(c.finish(imageKind, `{"prompt": "a"}`), "result.images.0.b64_json")
	const stalled = 2 * maxBodies
	for i := range 2 * stalled { // half of them beyond what is held in memory
		conn := testenv.Must(net.Dial("tcp", strings.TrimPrefix(c.url, "http://")))(t)
		defer func() { _ = conn.Close() }()
		testenv.Must(fmt.Fprintf(conn, "POST /v1/images/edits HTTP/1.1\r\nHost: localhost\r\nContent-Length: 3000000\r\n\r\n{%*s", i%2*2*smallBodyBytes, ""))(t)
	}
	for len(c.jobFolders()) < 1+stalled {
		time.Sleep(10 * time.Millisecond)
	}
	large := base64.StdEncoding.EncodeToString(append(png, make([]byte, 3*smallBodyBytes)...))
	c.check(c.finish(imageKind, `{"prompt": "a"}`), "status", completed)
	c.want(http.StatusOK, "POST /v1/images/edits", fmt.Sprintf(`{"prompt": "a", "image_crf": 0, "image": %q}`, large))
}

// BenchmarkStartWith5000Results includes opening the demo model, and the gallery's first page.
func BenchmarkStartWith5000Results(b *testing.B) {
	config := Config{Folder: b.TempDir(), Defaults: map[string][]string{"backend": {"cpu"}}}
	record := testenv.Must(os.ReadFile("internal/store/testdata/job-v1.json"))(b)
	for i := range 5000 {
		folder := filepath.Join(config.Folder, fmt.Sprint("job_A_", i))
		if err := errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(filepath.Join(folder, "job.json"), record, 0o600)); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		s := testenv.Must(New(b.Context(), config))(b)
		response := httptest.NewRecorder()
		s.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "http://localhost/api/v1/jobs?q=fox", nil))
		if err := s.Close(); err != nil || (reply{body: response.Body.Bytes()}).at("total") != "5000" {
			b.Fatal(err, response.Code)
		}
	}
}
