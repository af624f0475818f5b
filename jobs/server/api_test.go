package server

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

const ownEndless = `{"prompt": "a ball", "width": 256, "height": 256, "steps": 1000, "preview": true}`

func (c *client) post(body string, headers ...string) (id string) {
	c.Helper()
	return c.want(http.StatusAccepted, "POST /api/v1/jobs", body, headers...).at("id")
}

func (c *client) await(id string) reply {
	c.Helper()
	r := c.want(http.StatusOK, "GET /api/v1/jobs/"+id+"?wait=600", "")
	if r.at("status") != "completed" {
		c.Fatalf("%s", r.body)
	}
	return r
}

// make runs a job, whose body is formatted as by Sprintf.
func (c *client) make(format string, args ...any) reply {
	c.Helper()
	return c.await(c.post(fmt.Sprintf(format, args...)))
}

func (c *client) file(id string) []byte {
	c.Helper()
	return c.want(http.StatusOK, "GET /api/v1/files/"+id, "").body
}

func (c *client) upload(data []byte) (id string) {
	c.Helper()
	return c.want(http.StatusCreated, "POST /api/v1/files", string(data)).at("id")
}

// part is the JSON of one of a reply's own fields.
func (r reply) part(name string) string {
	var parts map[string]json.RawMessage
	_ = json.Unmarshal(r.body, &parts)
	return string(parts[name])
}

func TestEveryInputArrivesAndAResultIsMadeAgain(t *testing.T) {
	testenv.Long(t)
	testenv.Program(t, "ffmpeg")
	c := start(t, func(o *Config) { o.Defaults["image-crf"] = []string{"0"} })
	still := c.make(`{"prompt": "a red ball", "format": "png", "seed": 1}`).at("results.0.id")
	clip := c.make(`{"prompt": "a blue ball", "video-frames": 17, "seed": 2, "quality": 90}`).at("id")
	dataURL := "data:image/png;base64," + base64.StdEncoding.EncodeToString(c.file(still))
	c.check(c.make(`{"from": %q, "format": "jpg"}`, clip), "kind", "image", "seed", "2")
	c.check(c.make(`{"from": %q, "video-frames": 9}`, still), "format", "mp4", "seed", "1")
	stillID, clipID := c.upload(c.file(still)), c.upload(c.file(clip))
	for body, sources := range map[string]string{
		fmt.Sprintf(`"init-img": %q, "end_img": %q, "keyframe": ["%s:8:0.5"], "audio": %q`, still, dataURL, stillID, clip): "init-img end-img keyframe audio",
		fmt.Sprintf(`"continue": %q`, clipID):                      "continue",
		fmt.Sprintf(`"init-video": %q, "retake": "0.3:0.6"`, clip): "init-video",
	} {
		made := c.make(`{"prompt": "a ball", "video-frames": 17, %s}`, body)
		stored := testenv.Must(pipeline.ReadStoredSettings(filepath.Join(c.folder, made.at("id"), "result.mp4")))(t)
		for _, flag := range strings.Fields(sources) {
			id := made.at("request." + flag + ".0")
			if id != stored.Flags[flag][0] || !strings.HasPrefix(id, stillID) && id != clipID {
				t.Errorf("%s is %s in the request, and %q in the result", flag, id, stored.Flags[flag])
			}
		}
		dropped := c.want(http.StatusOK, "GET /api/v1/files/"+c.upload(c.file(made.at("id")))+"/settings", "")
		c.check(dropped, "missing", "[]", "request.model", "[demo]")
		if !bytes.Equal(c.file(c.make("%s", dropped.part("request")).at("id")), c.file(made.at("id"))) {
			t.Errorf("with %s the settings give another result", sources)
		}
	}
}

func TestARequestIsRepeatedOrVaried(t *testing.T) {
	model := seeded.Folder(t, seeded.Set(t, miniature, "miniature").Tensors, miniature+"configs.json")
	painter := func(o *Config) { o.Defaults["model"], o.Defaults["video-frames"] = []string{model}, nil }
	c := start(t, painter)
	pair := c.make(`{"prompt": "a red <b>ball</b>", "batch-count": 2, "sigmas": [1, 0.5, 0]}`)
	first, second := pair.at("results.0.id"), pair.at("results.1.id")
	if pair.at("results.0.name") == pair.at("results.1.name") || !strings.HasPrefix(pair.at("results.0.name"), "a-red-b-ball-b-") {
		t.Errorf("the names are in %s", pair.part("results"))
	}
	if !bytes.Equal(c.file(c.make("%s", pair.part("request")).at("results.1.id")), c.file(second)) {
		t.Error("the job's request gives another result")
	}
	if !bytes.Equal(c.file(c.make(`{"from": %q}`, second).at("id")), c.file(second)) {
		t.Error("the second result's settings give another")
	}
	if bytes.Equal(c.file(first+"/thumbnail"), c.file(second+"/thumbnail")) {
		t.Error("both results have one thumbnail")
	}
	c.check(c.make(`{"from": %q, "steps": 1, "seed": 5}`, second), "seed", "5", "request.sigmas", "<nil>", "prompt", "a red <b>ball</b>")

	form := formPart("prompt", "", "a") + formPart("init_img", "../a.png", string(c.file(first))) + formPart("format", "", "png") + formEnd
	edited := c.await(c.post(form, "Content-Type", formType))
	input, saved := edited.at("request.init-img.0"), c.file(edited.at("id"))
	c.want(http.StatusNoContent, "DELETE /api/v1/jobs/"+pair.at("id"), "")
	c = c.restart(painter)
	c.image(c.file(input))
	c.want(http.StatusNoContent, "DELETE /api/v1/jobs/"+edited.at("id"), "")
	dropped := c.upload(saved)
	c.check(c.want(http.StatusOK, "GET /api/v1/files/"+dropped+"/settings", ""), "missing.0.field", "init-img", "missing.0.name", input, "request.init-img", "<nil>")
	c.check(c.want(http.StatusBadRequest, "POST /api/v1/jobs", fmt.Sprintf(`{"from": %q}`, dropped)), "error.field", "init-img")
	c.make(`{"from": %q, "init-img": %[1]q}`, dropped)

	page := c.upload([]byte("<html><script>alert(1)</script>"))
	if got := c.want(http.StatusOK, "GET /api/v1/files/"+page, "").header; got.Get("Content-Type") != "application/octet-stream" || got.Get("X-Content-Type-Options") != "nosniff" {
		t.Errorf("an uploaded page has the headers %v", got)
	}
	c.want(http.StatusBadRequest, "GET /api/v1/files/"+page+"/settings", "")
	c.want(http.StatusBadRequest, "POST /api/v1/files", "")
	c.check(c.want(http.StatusCreated, "POST /api/v1/files", formPart("file", "a", string(saved))+formEnd, "Content-Type", formType), "id", dropped)
}

func TestErrorsNameTheField(t *testing.T) {
	c := start(t, func(o *Config) { o.Defaults["image-crf"] = []string{"0"} })
	still := c.make(`{"prompt": "a", "format": "png", "steps": 1.0, "auto-duration": false}`).at("id")
	onDisk := filepath.Join(c.folder, still, "result.png")
	damaged := c.upload(c.file(still)[:60])
	for body, field := range map[string]string{
		`"stepz": 2`: "stepz", `"steps": "many"`: "steps", `"steps": 0`: "steps", `"steps": 1001`: "steps", `"steps": [1, 2]`: "steps",
		`"width": 4096, "height": 4096`: "width", `"duration": 1e5`: "duration", `"video-frames": 105`: "video-frames", `"batch-count": 3`: "batch-count",
		`"fps": 1000, "cfg-scale": 2`: "fps", `"sampling-method": "none", "eta": 7`: "eta", `"sampling-method": "none", "eta": 0`: "sampling-method",
		`"preset": "fast"`: "preset", `"sigmas": [0.5, 1]`: "sigmas", `"sigmas": "a"`: "sigmas", `"clip-skip": 2`: "clip-skip", `"retake": "1:2"`: "retake",
		`"format": "svg"`: "format", `"format": "png", "video-frames": 9`: "format", `"format": "png", "video-codec": "h265"`: "video-codec", `"preview": "vae"`: "preview",
		`"keyframe": [{"frame": 1}]`: "keyframe", `"width": 33, "exact-size": true`: "format",
		`"model": "sora"`: "model", `"hires": true`: "hires-upscaler", `"lora": ["a:b"]`: "lora", `"lora": "../a"`: "lora", `"negative-prompt": "<lora:a:1>"`: "negative-prompt",
		`"init-img": "` + damaged + `"`: "init-img", `"init-img": ""`: "init-img", `"init-img": "job_x.0"`: "init-img", `"audio": "` + still + `"`: "audio",
		`"ref-image": ["` + still + `"]`: "ref-image", `"keyframe": "` + still + `"`: "keyframe", `"video-frames": 9, "keyframe": "` + still + `:50"`: "keyframe",
		`"init-img": "` + still + `", "strength": 2`: "strength", `"from": "` + damaged[:20] + `"`: "from", `"noise": "` + still + `.9"`: "noise",
	} {
		refused := c.want(http.StatusBadRequest, "POST /api/v1/jobs", `{"prompt": "a", `+body+"}")
		if message := refused.at("error.message"); refused.at("error.field") != field || strings.Contains(strings.ReplaceAll(message, "--max-", ""), "--") {
			t.Errorf("%s: %s", body, refused.body)
		}
	}
	c.check(c.want(http.StatusBadRequest, "POST /api/v1/jobs", `{"prompt": " \n"}`), "error.field", "prompt")
	for _, o := range options.All() {
		if o.IsFile() {
			body := fmt.Sprintf(`{"prompt": "a", %q: %q}`, o.Name, onDisk+strings.Repeat(":0", strings.Count(o.Name, "keyframe")))
			r := testenv.Must(c.request(t.Context(), "POST /api/v1/jobs", strings.NewReader(body)))(t)
			if r.status != http.StatusBadRequest || r.at("error.field") != o.Name {
				t.Errorf("a path as %s: %d %s", o.Name, r.status, r.body)
			}
		}
	}
	if folders := c.jobFolders(); len(folders) != 2 { // the image, and the upload
		t.Errorf("the folders are %v", folders)
	}
}

func TestTheGalleryIsSearchedInPages(t *testing.T) {
	c := start(t, nil)
	var ids []string
	for i, prompt := range []string{"A red Ball", "a blue ball", "ein größerer Ball", "a red square"} {
		ids = append(ids, c.make(`{"prompt": %q, "seed": %d, "format": "png"}`, prompt, 100+i).at("id"))
	}
	c.want(http.StatusOK, "POST /api/v1/jobs/"+c.post(ownEndless)+"/cancel", "")
	for query, total := range map[string]string{
		"": "5", "status=completed": "4", "status=canceled,failed": "1", "kind=video": "1", "q=ball+RED": "1", "q=GRÖßERER": "1", "q=102": "1", "q=" + ids[1]: "1", "q=fox": "0",
	} {
		c.check(c.want(http.StatusOK, "GET /api/v1/jobs?"+strings.ReplaceAll(query, "Öß", url.QueryEscape("Öß")), ""), "total", total)
	}
	const search = "GET /api/v1/jobs?status=completed&q=ball&limit=2"
	first := c.want(http.StatusOK, search, "")
	c.check(first, "jobs.0.id", ids[2], "jobs.1.id", ids[1], "jobs.2", "<nil>", "total", "3")
	c.want(http.StatusNoContent, "DELETE /api/v1/jobs/"+ids[1], "")
	c.want(http.StatusGone, "GET /api/v1/files/"+ids[1], "")
	c = c.restart(nil)
	c.check(c.want(http.StatusOK, search+"&after="+first.at("next"), ""), "jobs.0.id", ids[0], "jobs.0.request.seed", "[100]", "next", "<nil>")
	for _, query := range []string{"limit=501", "after=x", "status=done", "kind=audio"} {
		c.check(c.want(http.StatusBadRequest, "GET /api/v1/jobs?"+query, ""), "error.field", query[:strings.Index(query, "=")])
	}
}

func TestAcceptedJobsOutlastTheServer(t *testing.T) {
	c := start(t, func(o *Config) { o.Defaults["image-crf"], o.Limits.Queue = []string{"0"}, 4 })
	body := fmt.Sprintf(`{"prompt": "a", "seed": 1, "init-img": %q}`, c.upload(c.file(c.make(`{"prompt": "a", "format": "png"}`).at("id"))))
	expected := c.file(c.make("%s", body).at("id"))
	running, waiting, dropped := c.post(ownEndless), c.post(body, "Idempotency-Key", "k"), c.post(body)
	queue := c.until("GET /api/v1/queue", func(r reply) bool { return r.at("jobs.0.progress.seconds_left") != "<nil>" })
	c.check(queue, "jobs.0.status", "running", "jobs.1.id", waiting, "jobs.2.position", "2")
	if size := c.image(c.want(http.StatusOK, "GET /api/v1/jobs/"+running+"/preview", "").body).Bounds().Size(); size != image.Pt(256, 256) {
		t.Errorf("the preview has %v", size)
	}
	c.check(c.want(http.StatusOK, "POST /api/v1/jobs/"+dropped+"/cancel", ""), "status", "canceled")
	if c.want(http.StatusOK, "GET /api/v1/queue", "").at("revision") == queue.at("revision") {
		t.Error("the revision has not changed")
	}
	metrics := string(c.want(http.StatusOK, "GET /metrics", "").body)
	for _, line := range []string{"reel_jobs_queued 1", "reel_jobs_running 1", "reel_results 2", `reel_jobs_total{status="canceled"} 1`, "reel_job_seconds_count 2"} {
		if !strings.Contains(metrics, "\n"+line+"\n") {
			t.Errorf("the metrics lack %s", line)
		}
	}

	c = c.restart(func(o *Config) { o.Defaults["width"] = []string{"32"} })
	c.check(c.want(http.StatusOK, "GET /api/v1/queue", ""), "jobs.0.id", running, "jobs.1.id", waiting, "jobs.2", "<nil>")
	c.want(http.StatusOK, "POST /api/v1/jobs/"+running+"/cancel", "")
	if !bytes.Equal(c.file(c.await(waiting).at("id")), expected) {
		t.Error("the job has another result after the restart")
	}
	c = c.restart(nil)
	c.check(c.want(http.StatusAccepted, "POST /api/v1/jobs", body, "Idempotency-Key", "k"), "id", waiting, "status", "completed")
	c.want(http.StatusUnprocessableEntity, "POST /api/v1/jobs", `{"prompt": "b"}`, "Idempotency-Key", "k")
	if folders := c.jobFolders(); len(folders) != 3 {
		t.Errorf("the folders are %v", folders)
	}
}

func TestAStoredRequestOfVersion1RunsUnlessItKillsServers(t *testing.T) {
	const request = `{"version": 1, "kind": "img_gen", "model": "demo", "preset": "distilled", "prompt": "a", "seed": 7, "output_format": "png",
		"width": 32, "height": 32, "frames": 1, "fps": 24, "created": "2026-01-01T00:00:00Z", "request": {"prompt": ["a"], "seed": ["7"]},
		"model_options": {}, "options": {"prompt": ["a"], "seed": ["7"], "width": ["32"], "height": ["32"], "video-frames": ["1"], "steps": ["1"]}}`
	c := start(t, nil)
	c.want(http.StatusOK, "GET /health", "")
	for id, deaths := range map[string]int{"job_A_1": maxDeaths, "job_A_2": maxDeaths - 1} {
		c.write(".queue/0/"+id+"/request.json", request)
		c.write(".queue/0/"+id+"/starts", strings.Repeat(".", deaths))
		c.write(".queue/0/"+id+"/draft/result.png", "half of one")
	}
	c = c.restart(nil)
	c.image(c.file(c.await("job_A_2").at("id")))
	if r := c.want(http.StatusOK, "GET /api/v1/jobs/job_A_1", ""); !strings.Contains(r.at("error.message"), "has died 5 times") {
		t.Errorf("%s", r.body)
	}
}

func TestAConfigIsChecked(t *testing.T) {
	for says, config := range map[string]Config{
		"did you mean":     {Defaults: jobs.Job{"stepz": {"1"}}},
		"negative":         {Limits: Limits{Queue: -1}},
		"needs an API key": {Origins: []string{"*"}},
		"give a scheme":    {Origins: []string{"localhost:8000"}},
		"name a folder":    {ModelFolders: []string{filepath.Join(t.TempDir(), "missing")}},
	} {
		config.Folder = t.TempDir()
		if _, err := New(t.Context(), config); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", says, err)
		}
	}
}

func TestAJobsNoticesAreLoggedOnce(t *testing.T) {
	var rounded atomic.Int32
	c := start(t, func(config *Config) {
		config.Log = func(line string) {
			if strings.Contains(line, "cannot make 70x32") {
				rounded.Add(1)
			}
		}
	})
	c.want(http.StatusBadRequest, "POST /api/v1/jobs", `{"prompt": "a red ball", "width": 70, "eta": -1}`)
	for want := range int32(3) {
		if got := rounded.Load(); got != want {
			t.Errorf("%d jobs gave %d notices of their size", want, got)
		}
		c.finish("vid_gen", `{"prompt": "a red ball", "width": 70}`)
	}
}
