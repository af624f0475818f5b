package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/weights/hub/hubtest"
)

func TestPullAndModels(t *testing.T) {
	content := strings.Repeat("x", 3e6)
	hubtest.Start(t, map[string]map[string]string{"madebyollin/taesd": {"diffusion_pytorch_model.safetensors": content}})
	reel := func(wantCode int, args ...string) (string, string) {
		var stdout, stderr strings.Builder
		if code := run(t.Context(), append([]string{"reel"}, args...), &stdout, &stderr); code != wantCode {
			t.Fatalf("%q exits with %d: %s", args, code, &stderr)
		}
		return stdout.String(), stderr.String()
	}
	path, told := reel(0, "pull", "TAESD")
	if !regexp.MustCompile(`^note: downloading 3.0 MB.*\nnote: .*test-licence\ndownload: done, 3.0 MB\n$`).MatchString(told) {
		t.Errorf("it said:\n%s", told)
	}
	if string(testenv.Must(os.ReadFile(strings.TrimSpace(path)))(t)) != content {
		t.Errorf("%s has something else", path)
	}
	list, _ := reel(0, "models")
	if !regexp.MustCompile(`\nsd-turbo +2.6 GB +no (.|\n)*\ntaesd +10.0 MB +yes `).MatchString(list) {
		t.Errorf("the list is:\n%s", list)
	}
	reel(2, "pull")
	reel(3, "pull", "taesdxl")
}
