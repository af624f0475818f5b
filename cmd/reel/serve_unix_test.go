//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image/png"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

const tinyServer = "serve|--backend|cpu|--listen-port|0|-W|32|-H|32|--video-frames|9|--steps|1"

type servedJob struct{ ID, Status string }

// ask posts a body, or gets the URL for "". The job is zero if the server does not answer.
func ask(url, body, key string) (job servedJob, status int) {
	request, _ := http.NewRequest(http.MethodGet, url, strings.NewReader(body))
	if body != "" {
		request.Method = http.MethodPost
		request.Header.Set("Idempotency-Key", key)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return job, 0
	}
	defer func() { _ = response.Body.Close() }()
	data, _ := io.ReadAll(response.Body)
	_ = json.Unmarshal(data, &job)
	return job, response.StatusCode
}

func TestAStoppedServerGoesOnFromItsSampling(t *testing.T) {
	inNewFolder(t)
	data := t.TempDir()
	t.Setenv("XDG_DATA_HOME", data)
	t.Setenv("REEL_API_KEY", "")
	awaitEncoder := useStuckFFmpeg(t)
	server := startReel(t, tinyServer)
	job, _ := ask(server.await(t, "listening on ", 1)+"/v1/videos", `{"prompt": "a ball", "seed": 7}`, "")
	awaitEncoder()
	_ = server.Process.Signal(syscall.SIGTERM)
	if server.wait() != 0 || !strings.Contains(server.log, "its sampling is kept") || !strings.Contains(server.log, "preset: distilled") {
		t.Fatal(server.log)
	}

	t.Setenv("PATH", "")
	url := startReel(t, tinyServer).await(t, "listening on ", 1)
	job, _ = ask(url+"/api/v1/jobs/"+job.ID+"?wait=600", "", "")
	metrics := testenv.Must(http.Get(url + "/metrics"))(t)
	defer func() { _ = metrics.Body.Close() }()
	if text := string(testenv.Must(io.ReadAll(metrics.Body))(t)); !strings.Contains(text, `stage="decode video"`) || strings.Contains(text, `stage="denoise"`) {
		t.Errorf("the job is %s, and has not just been decoded:\n%s", job.Status, text)
	}
	mustRun(t, "generate|--backend|cpu|-W|32|-H|32|--video-frames|9|--steps|1|-p|a ball|--seed|7|-o|unbroken.mp4")
	if !bytes.Equal(contentOf(t, filepath.Join(data, "reel", "results", job.ID, "result.mp4")), contentOf(t, "unbroken.mp4")) {
		t.Error("the result differs from that of reel generate")
	}
}

func TestAServerThatIsKilledMakesEachJobOnce(t *testing.T) {
	const clients, each, kills = 20, 10, 3
	testenv.Long(t)
	inNewFolder(t)
	t.Setenv("REEL_API_KEY", "")
	var url atomic.Value
	restart := func() *process {
		server := startReel(t, tinyServer+"|--out-dir|results")
		url.Store(server.await(t, "listening on ", 1))
		return server
	}
	server := restart()
	// persist sends a request again while the server is down, or its queue is full.
	persist := func(path, body, key string) servedJob {
		for t.Context().Err() == nil {
			job, status := ask(url.Load().(string)+path, body, key)
			if job.ID != "" || status >= http.StatusBadRequest && status != http.StatusTooManyRequests {
				return job
			}
			time.Sleep(100 * time.Millisecond)
		}
		return servedJob{}
	}
	jobs := make([]servedJob, clients*each) // by seed
	var working sync.WaitGroup
	for client := range clients {
		working.Go(func() {
			for seed := client * each; seed < (client+1)*each; seed++ {
				jobs[seed] = persist("/api/v1/jobs", fmt.Sprintf(`{"prompt": "a ball", "format": "png", "seed": %d}`, seed), fmt.Sprint(seed))
			}
			for seed := client * each; seed < (client+1)*each; seed++ {
				jobs[seed] = persist("/api/v1/jobs/"+jobs[seed].ID+"?wait=600", "", "")
			}
		})
	}
	log := ""
	for range kills {
		server.await(t, " took ", 40)
		server.kill()
		log += server.log
		server = restart()
	}
	working.Wait()
	_ = server.Process.Signal(syscall.SIGTERM)
	server.wait()
	log += server.log

	for seed, job := range jobs {
		path := filepath.Join("results", job.ID, "result.png")
		if job.Status != "completed" || strings.Count(log, job.ID+" took ") > 1 {
			t.Fatalf("seed %d: %v\n%s", seed, job, log)
		}
		testenv.Must(png.Decode(bytes.NewReader(contentOf(t, path))))(t)
		if stored := testenv.Must(pipeline.ReadStoredSettings(path))(t).Flags["seed"][0]; stored != fmt.Sprint(seed) {
			t.Errorf("%s has the seed %s, not %d", job.ID, stored, seed)
		}
	}
	folders := testenv.Must(filepath.Glob("results/job_*"))(t)
	left := testenv.Must(os.ReadDir("results/.queue/0"))(t)
	if resumed := regexp.MustCompile(`resuming \d+`).FindAllString(log, -1); len(folders) != len(jobs) || len(left) > 0 || len(resumed) != kills {
		t.Errorf("%d results, %d jobs left in the queue, and %q", len(folders), len(left), resumed)
	}
}
