//go:build unix

package main

import (
	"encoding/base64"
	"fmt"
	"image"
	"image/color"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs/cluster"
)

func TestAServerSendsItsJobsToWorkers(t *testing.T) {
	testenv.Long(t)
	nats := newNATS(t)
	model := filepath.Join(t.TempDir(), "farm")
	if err := os.CopyFS(model, os.DirFS(demoFolder)); err != nil {
		t.Fatal(err)
	}
	writeLoRA(t, "loras/style.safetensors", false)
	writeLoRA(t, "loras/spoiled.safetensors", true)
	writeSquare(t, "in.png", image.Rect(0, 0, 99, 99), color.RGBA{255, 0, 0, 255})
	const line = "serve|--listen-port|0|-W|32|-H|32|--steps|1|--max-steps|1000|--out-dir|results|--lora-model-dir|loras"
	server := startReel(t, line+nats.flag())
	server.await(t, "waiting for a worker", 1)
	worker := nats.worker(t, "|--precision|f32|--model|"+model)
	url := server.await(t, "listening on ", 1) + "/api/v1/jobs"
	post := func(more string) string {
		job, status := ask(url, `{"prompt": "a ball", "format": "png", "seed": 7`+more+"}", "")
		if job.ID == "" {
			t.Fatalf("%s gets %d", more, status)
		}
		return job.ID
	}
	await := func(id, text string) {
		t.Helper()
		for state := ""; !strings.Contains(state, text); time.Sleep(20 * time.Millisecond) {
			if state = get(t, url+"/"+id); !strings.Contains(state, text) && !strings.Contains(state, `"ended":null`) {
				t.Fatalf("%s is not in %s", text, state)
			}
		}
	}

	id := post(fmt.Sprintf(`, "lora": ["style:0.5"], "image-crf": 0, "strength": 0.5, "init-img": %q`, base64.StdEncoding.EncodeToString(contentOf(t, "in.png"))))
	await(id, `"status":"completed"`)
	mustRun(t, "generate|-p|a ball|-s|7|--precision|f32|--lora|loras/style:0.5|--image-crf|0|--strength|0.5|-i|in.png|-o|here.png|--model|"+model+smallest)
	wantSamePixels(t, filepath.Join("results", id, "result.png"), "here.png")
	contentOf(t, filepath.Join("results", id, "thumbnail.jpeg"))
	await(post(`, "lora": ["spoiled"]`), "NaN")
	unfit := map[string]*ggml.Tensor{}
	for _, half := range []string{"A", "B"} {
		name := "diffusion_model.transformer_blocks.0.attn1.to_q.lora_" + half + ".weight"
		unfit[name] = seeded.Tensor(name, 3, 3)
	}
	seeded.Write(t, "loras/unfit.safetensors", unfit, "")
	lacking, misfit := post(`, "hires": true`), post(`, "lora": ["unfit"]`)
	await(lacking, "the model's upscaler was not given")
	await(misfit, "to_q")
	if state := get(t, url+"/"+misfit); strings.Contains(state, filepath.Dir(model)) {
		t.Errorf("the worker's folder is in %s", state)
	}

	// One job is canceled on the worker by its client, and the next by reel cancel.
	long, next := post(`, "steps": 1000, "width": 128, "preview": true`), post(`, "steps": 1000, "width": 128`)
	for !strings.HasPrefix(get(t, url+"/"+long+"/preview"), "200") {
		time.Sleep(20 * time.Millisecond)
	}
	await(long, `"status":"running"`)
	await(next, `"status":"queued"`)
	ask(url+"/"+long+"/cancel", "{}", "")
	worker.await(t, "was canceled", 1)
	await(next, `"status":"running"`)
	mustRun(t, "cancel|"+cluster.ShortID(nats.list(t).Jobs[0].ID)+nats.flag())
	await(next, `"status":"canceled"`)

	// A job is made once while the server is down, and is collected with no worker left.
	worker.kill()
	id = post(`, "batch-count": 2`)
	nats.awaitMessages(t, "REEL_JOBS", 1)
	server.kill()
	worker = nats.worker(t, "|--precision|f32|--model|"+model)
	worker.await(t, "made ", 1)
	name := nats.list(t).Workers[0].Model
	worker.kill()
	server = startReel(t, line+nats.flag()+"|--precision|f32|--model|"+name)
	url = server.await(t, "listening on ", 1) + "/api/v1/jobs"
	await(id, `"status":"completed"`)
	contentOf(t, filepath.Join("results", id, "result_1.png"))
	nats.awaitMessages(t, "REEL_RESULTS", 0)
	if nats.objectsLeft(t) > 0 {
		t.Errorf("%d objects are left", nats.objectsLeft(t))
	}
	if stored := get(t, strings.TrimSuffix(url, "jobs")+"files/"+id+"/settings"); !strings.Contains(stored, `"missing":[]`) {
		t.Errorf("the workers' model is not recognized in %s", stored)
	}
	nats.kill()
	server.await(t, "the connection to NATS is lost", 1)
	// The notice is of one connection, and another may learn of the loss a moment later.
	health := strings.TrimSuffix(url, "api/v1/jobs") + "health"
	for tries := 0; !strings.HasPrefix(get(t, health), "503"); tries++ {
		if tries == 500 {
			t.Fatalf("without NATS the health is %s", get(t, health))
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// A job with a large LoRA takes longer to send than those after it.
func TestWorkersGetAServersJobsInTheirOrder(t *testing.T) {
	testenv.Long(t)
	nats := newNATS(t)
	const rank, width, count = 40_000, 128, 4
	const layer = "diffusion_model.transformer_blocks.0.attn1.to_q.lora_"
	seeded.Write(t, "loras/large.safetensors", map[string]*ggml.Tensor{
		layer + "A.weight": seeded.Tensor("down", rank, width), layer + "B.weight": seeded.Tensor("up", width, rank),
	}, "")
	worker := nats.worker(t, "")
	server := startReel(t, "serve|--listen-port|0|-W|32|-H|32|--steps|1|--out-dir|results|--lora-model-dir|loras"+nats.flag())
	url := server.await(t, "listening on ", 1) + "/api/v1/jobs"
	worker.kill()
	for i, more := range [count]string{`, "lora": ["large"]`} {
		if job, status := ask(url, fmt.Sprintf(`{"prompt": "ball %d", "format": "png"%s}`, i, more), ""); job.ID == "" {
			t.Fatalf("job %d gets %d", i, status)
		}
	}
	nats.awaitMessages(t, "REEL_JOBS", count)
	for i, job := range nats.list(t).Jobs {
		if job.Prompt != fmt.Sprint("ball ", i) {
			t.Errorf("%q is in place %d", job.Prompt, i)
		}
	}
}
