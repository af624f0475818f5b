//go:build unix

package main

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/batch"
	"github.com/reel/reel/jobs/cluster"
	"github.com/reel/reel/pipeline"
)

func TestHeadersCheckAJobAsTheFilesDo(t *testing.T) {
	testenv.Long(t)
	for _, model := range tripModels(t) {
		config := jobs.ForChecking(model.job.Config())
		real := testenv.Must(pipeline.Open(t.Context(), config))(t)
		headers := testenv.Must(real.Headers(t.Context()))(t)
		light := testenv.Must(pipeline.OpenHeaders(t.Context(), headers, nil))(t)
		request := testenv.Must(model.job.Request(t.Context(), jobs.InFolder("")))(t)
		answers := func(p *pipeline.Pipeline) []any {
			resolved, err := p.Resolve(request)
			return []any{
				jobs.Digest(resolved.Width, resolved.Frames, resolved.Preset, resolved.Guidance, resolved.Sampler, resolved.NoSound), err != nil,
				p.Capabilities(), p.ModelSettings(), testenv.Must(p.ModelID(t.Context()))(t), testenv.Must(p.PartIDs(t.Context()))(t),
			}
		}
		if !reflect.DeepEqual(answers(light), answers(real)) {
			t.Errorf("the headers give %v, and the files %v", answers(light), answers(real))
		}
		if _, err := light.Generate(t.Context(), request); !errors.Is(err, pipeline.ErrModel) {
			t.Errorf("%s runs without weights: %v", real.Capabilities().Family, err)
		}
		if _, err := pipeline.OpenHeaders(t.Context(), headers[:len(headers)/2], nil); !errors.Is(err, pipeline.ErrModel) {
			t.Errorf("half of the headers give %v", err)
		}
		_ = errors.Join(real.Close(), light.Close())
	}
}

func TestASubmitterNeedsNoModel(t *testing.T) {
	testenv.Long(t)
	server := newNATS(t)
	model := filepath.Join(t.TempDir(), "farm")
	if err := os.CopyFS(model, os.DirFS(demoFolder)); err != nil {
		t.Fatal(err)
	}
	writeLoRA(t, "style.safetensors", false)
	writeText(t, "jobs.csv", "prompt,output,lora,init-img,image-crf", "a ball,a.png,style", "a square,b.png,,a.png,0")
	remote := quickBatch + server.flag() + "|--model|farm"
	wantFailure(t, remote, 3, "no running worker has farm")
	worker := server.worker(t, "|--model|"+model)
	worker.await(t, "takes the jobs", 1)
	wantFailure(t, remote+"|--clip-skip|2", 2, "line 2", "takes no CLIP skip")
	wantMade(t, remote, "a", "b")
	worker.kill()
	wantMade(t, remote)
	wantMade(t, quickBatch+"|--model|"+model) // the jobs have the same keys as with the files
	kept, _ := filepath.Glob("out/.reel/headers-*")
	if len(kept) != 1 || os.Remove(kept[0]) != nil {
		t.Fatalf("the batch has kept %q", kept)
	}
	mustRun(t, quickBatch+"|--out-dir|here|--model|"+model)
	wantSamePixels(t, "out/a.png", "here/a.png")
	wantSamePixels(t, "out/b.png", "here/b.png")
}

func wantSamePixels(t *testing.T, path, other string) {
	got, want := testenv.Must(pipeline.ReadPicture(path))(t), testenv.Must(pipeline.ReadPicture(other))(t)
	for i := range 32 * 32 {
		if got.At(i%32, i/32) != want.At(i%32, i/32) {
			t.Fatalf("%s differs from %s", path, other)
		}
	}
}

func (s *natsServer) list(t *testing.T) (list cluster.Listing) {
	text, _ := mustRun(t, "jobs|--json"+s.flag())
	if err := json.Unmarshal([]byte(text), &list); err != nil {
		t.Fatal(err)
	}
	return list
}

func get(t *testing.T, url string) string {
	response := testenv.Must(http.Get(url))(t)
	defer func() { _ = response.Body.Close() }()
	return response.Status + " " + string(testenv.Must(io.ReadAll(response.Body))(t))
}

func TestJobsAreListedAndCanceled(t *testing.T) {
	testenv.Long(t)
	server := newNATS(t)
	writeText(t, "jobs.csv", "prompt,steps,output", "\"long\tand \u202ered\",1000,a.png", "unwanted,1,b.png", "wanted,1,c.png")
	submitter := startReel(t, quickBatch+server.flag())
	submitter.await(t, "the batch is ", 1)
	server.awaitMessages(t, "REEL_JOBS", 3)
	worker := server.worker(t, "|--metrics|0|--progress|json")
	url, _, _ := strings.Cut(worker.await(t, `"url":"`, 1), `"`)
	worker.await(t, `"stage":"denoise"`, 1)
	list := server.list(t)
	if b := list.Batches[0]; b.Running != 1 || b.Queued != 2 || list.Jobs[0].Worker != list.Workers[0].Name || list.Jobs[1].Status != "queued" {
		t.Fatalf("the list is %+v", list)
	}
	long, unwanted := cluster.ShortID(list.Jobs[0].ID), cluster.ShortID(list.Jobs[1].ID)
	if table, _ := mustRun(t, "jobs|--limit|1"+server.flag()); !strings.Contains(table, long+"  denoise ") || !strings.Contains(table, `long and \u202ered`) {
		t.Error(table)
	}
	if scrape := get(t, url+"/metrics"); !strings.Contains(scrape, "\nreel_jobs_running 1\n") || !strings.HasPrefix(get(t, url+"/health"), "200") {
		t.Error(scrape)
	}
	wantFailure(t, "cancel|"+unwanted+"|ffffffff.0000"+server.flag(), 2, "no job that waits or runs has the ID ffffffff.0000")
	mustRun(t, "cancel|"+unwanted+"|"+long+server.flag())
	code, r := submitter.wait(), recordsIn(t, "out")
	if code != 1 || r[0].Error != jobs.ErrCanceled.Error() || r[1].Error != r[0].Error || r[2].Status != batch.Done {
		t.Errorf("exit code %d, and the records %+v", code, r)
	}
	worker.await(t, "made c.png", 1)
	if scrape := get(t, url+"/metrics"); !strings.Contains(scrape, `{status="canceled"} 1`) || !strings.Contains(scrape, `{status="completed"} 1`) {
		t.Error(scrape)
	}
	if list := server.list(t); len(list.Batches) > 0 {
		t.Errorf("the list is %+v", list)
	}
	server.kill()
	worker.await(t, "the connection to NATS is lost", 1)
	if health := get(t, url+"/health"); !strings.HasPrefix(health, "503") {
		t.Error(health)
	}
	for line := range strings.Lines(worker.log) {
		if !json.Valid([]byte(line)) {
			t.Errorf("the worker wrote %q", line)
		}
	}
}

func TestACanceledBatchEndsAndItsNextRunStartsAgain(t *testing.T) {
	testenv.Long(t)
	server := newNATS(t)
	writeText(t, "jobs.csv", "prompt,output,init-img,image-crf", "one,a.png", "two,b.png", "three,c.png,a.png,0")
	for _, stopped := range []bool{false, true} {
		submitter := startReel(t, quickBatch+server.flag())
		id, _, _ := strings.Cut(submitter.await(t, "the batch is ", 1), " ")
		server.awaitMessages(t, "REEL_JOBS", 2)
		if stopped {
			submitter.kill()
		}
		mustRun(t, "cancel|"+id+server.flag())
		if !stopped && (submitter.wait() != 1 || !strings.Contains(submitter.log, "3 of 3 jobs failed")) {
			t.Fatal(submitter.log)
		}
	}
	server.worker(t, "")
	wantMade(t, quickBatch+server.flag(), "a", "b", "c")
}
