package main

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

const module = "github.com/reel/reel"

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String()
}

// The working tree becomes a release in a local repository. The other modules come from the module cache.
func TestAnotherModuleGetsReelFromGitAndMakesAVideo(t *testing.T) {
	testenv.Long(t)
	user, repository := t.TempDir(), t.TempDir()
	run := func(program string, args ...string) string {
		t.Helper()
		command := exec.CommandContext(t.Context(), testenv.Program(t, program), args...)
		command.Dir = user
		output, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("%s %q: %v: %s", program, args, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	for name, value := range map[string]string{
		"GOPROXY": fileURL(filepath.Join(run("go", "env", "GOMODCACHE"), "cache", "download")), "GONOPROXY": module, "GOSUMDB": "off",
		"GOMODCACHE": t.TempDir(), "GOFLAGS": os.Getenv("GOFLAGS") + " -modcacherw -trimpath", "GOWORK": "off", "CGO_ENABLED": "0",
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url." + fileURL(repository) + ".insteadOf", "GIT_CONFIG_VALUE_0": "https://" + module,
		"GIT_ALLOW_PROTOCOL": "file", "GIT_CONFIG_GLOBAL": os.DevNull,
	} {
		t.Setenv(name, value)
	}
	run("git", "init", "--bare", repository)
	for _, args := range []string{"add --all", "-c user.name=test -c user.email=test@example.com commit -m release", "tag v0.1.0"} {
		run("git", append([]string{"--git-dir", repository, "--work-tree", testenv.Must(filepath.Abs("../.."))(t)}, strings.Fields(args)...)...)
	}

	program := testenv.Must(os.ReadFile("main.go"))(t)
	if err := os.WriteFile(filepath.Join(user, "main.go"), program, 0o644); err != nil || strings.Count(string(program), "\n") >= 20 {
		t.Fatal("the program cannot be written, or has 20 lines: ", err)
	}
	// With reel's requirements listed, Go needs no module that building reel has not put in the cache. go get would.
	for _, name := range []string{"go.mod", "go.sum"} {
		if err := os.WriteFile(filepath.Join(user, name), testenv.Must(os.ReadFile("../../"+name))(t), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	run("go", "mod", "edit", "-module", "example.com/user", "-require", module+"@v0.1.0")
	run("go", "mod", "download", module)
	run("go", "build")
	if said := run(filepath.Join(user, "user")); said != "" {
		t.Errorf("the library printed %q", said)
	}
	made := testenv.Must(pipeline.ReadSettings(filepath.Join(user, "ball.mp4")))(t)
	if !strings.HasPrefix(made.Parameters, "a red ball moving left\n") || made.Flags["video-frames"][0] != "25" {
		t.Errorf("the video was made with %q", made.Parameters)
	}

	t.Setenv("GOBIN", user)
	run("go", "install", module+"/cmd/reel")
	installed := filepath.Join(user, "reel")
	if version := run(installed, "--version"); !strings.HasPrefix(version, "reel v0.1.0,") {
		t.Errorf("the version is %q", version)
	}
	run(installed, "generate", "-p", "a blue square rising", "-o", "square.mp4")
	testenv.Must(pipeline.ReadSettings(filepath.Join(user, "square.mp4")))(t)
}
