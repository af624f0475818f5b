package store

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
)

func FuzzStoredJobs(f *testing.F) {
	record := string(testenv.Must(os.ReadFile("testdata/job-v1.json"))(f))
	f.Add(record)
	f.Add(strings.ReplaceAll(record, "result.mp4", "../result.mp4"))
	f.Add(strings.ReplaceAll(record, "thumbnail.jpeg", ".."))
	f.Add(strings.Replace(record, "{", `{"options": {"prompt": ["a"]}, "inputs": [{"file": "../a"}],`, 1))
	f.Fuzz(func(t *testing.T, text string) {
		var names []string
		var inputs []Input
		if r, err := parseRecord([]byte(text)); err == nil {
			names, inputs = slices.Concat(r.Files, r.Results), r.Inputs
		}
		if r, err := parseRequest([]byte(text)); err == nil {
			inputs = append(inputs, r.Inputs...)
		}
		for _, in := range inputs {
			names = append(names, in.File)
		}
		for _, name := range names {
			if filepath.Dir(filepath.Join("store", "job", name)) != filepath.Join("store", "job") {
				t.Fatalf("took the name %q", name)
			}
		}
	})
}

func TestAKillAtAnyPointLeavesAJobQueuedOrEndedOnce(t *testing.T) {
	root := t.TempDir()
	var log []string
	open := func() *Store { return testenv.Must(Open(root, func(line string) { log = append(log, line) }))(t) }
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	accept := func(s *Store, id string) Summary {
		summary := Summary{ID: id, Version: 1, Kind: ImageKind, Format: "png", FPS: 1}
		must(s.Accept(testenv.Must(os.MkdirTemp(s.WorkFolder(), ""))(t), Request{Summary: summary, Options: jobs.Job{"prompt": {id}}}))
		return summary
	}
	first, second, living := open(), open(), open()
	accept(first, "job_waits")
	accept(second, "job_other")
	accept(living, "job_living")
	accept(first, "job_canceled")
	Withdraw(first.QueuedAt("job_canceled"))
	accept(first, "job_later")
	must(os.WriteFile(filepath.Join(first.QueuedAt("job_later"), requestFile), []byte(`{"version": 2}`), 0o600))
	made := Record{Summary: accept(first, "job_made"), Status: Completed, Results: []string{"a.png"}, Files: []string{"a.png"}}
	must(writeJSON(filepath.Join(first.QueuedAt("job_made"), recordFile), made))
	must(first.Close())
	must(second.Close())

	next := open()
	var resumed []string
	for _, r := range next.Resume() {
		resumed = append(resumed, r.ID)
	}
	records := testenv.Must(next.Records())(t)
	if !slices.Equal(resumed, []string{"job_other", "job_waits"}) || len(records) != 1 || records[0].ID != "job_made" {
		t.Errorf("resumes %q, and lists %v", resumed, records)
	}
	left := testenv.Must(jobsIn(next.queue))(t)
	if !slices.Equal(left, []string{"job_later", "job_other", "job_waits"}) || len(log) != 1 || !strings.Contains(log[0], "later release") {
		t.Errorf("leaves %q, and logs %q", left, log)
	}
	must(next.Close())
	must(living.Close())
}

func TestTheDefaultFolderFollowsEachSystem(t *testing.T) {
	home, data := t.TempDir(), t.TempDir()
	for _, name := range []string{"HOME", "USERPROFILE"} {
		t.Setenv(name, home)
	}
	for _, c := range []struct{ system, xdg, want string }{
		{"linux", "", home + "/.local/share"}, {"linux", "relative", home + "/.local/share"}, {"linux", data, data},
		{"darwin", "", home + "/Library/Application Support"}, {"windows", data, home + "/Local"},
	} {
		t.Setenv("XDG_DATA_HOME", c.xdg)
		t.Setenv("LOCALAPPDATA", filepath.Join(home, "Local"))
		if got := testenv.Must(defaultFolder(c.system))(t); got != filepath.Join(c.want, "reel", "results") {
			t.Errorf("%+v gives %s", c, got)
		}
	}
}
