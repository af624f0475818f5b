// Package testenv finds what some tests need beyond Go. Without it they are skipped, unless REEL_TEST_ALL is set,
// as it is in CI: there a missing program is a failure.
package testenv

import (
	"archive/zip"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
)

// Missing skips a test that lacks a dependency, or fails it if REEL_TEST_ALL is set.
func Missing(t testing.TB, what any) {
	t.Helper()
	if os.Getenv("REEL_TEST_ALL") != "" {
		t.Fatalf("REEL_TEST_ALL is set, but: %v", what)
	}
	t.Skip(what)
}

// Long leaves a test to CI, so that a plain go test stays within five minutes on two cores.
func Long(t testing.TB) {
	t.Helper()
	if !All() {
		t.Skip("this takes long; set REEL_TEST_ALL")
	}
}

// All tells whether a test should try all of its cases, and not only a few.
func All() bool { return os.Getenv("REEL_TEST_ALL") != "" || Slow() }

// LongOnSoftware is Long for a device that is a software driver.
func LongOnSoftware(t testing.TB, description string) {
	t.Helper()
	if strings.Contains(description, "software") {
		Long(t)
	}
}

// Slow tells whether tests should take their long forms.
func Slow() bool { return os.Getenv("REEL_TEST_SLOW") != "" }

// SkipSoftwareVulkan skips a software Vulkan driver, which may recompile all kernels for each pipeline. It is for tests
// that are not about kernels: PoCL runs the same shared code.
func SkipSoftwareVulkan(t testing.TB, name, description string) {
	t.Helper()
	if strings.HasPrefix(name, "vulkan") && strings.Contains(description, "software") && !Slow() {
		t.Skip("set REEL_TEST_SLOW")
	}
}

// Program is the path of a program on PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, err)
	}
	return path
}

// Link makes a symbolic link, which most Windows accounts may not.
func Link(t testing.TB, target, name string) {
	t.Helper()
	if err := os.Symlink(target, name); err != nil {
		Missing(t, err)
	}
}

// Unzipped is a temporary folder with an archive's files.
func Unzipped(t testing.TB, path string) string {
	t.Helper()
	archive, folder := Must(zip.OpenReader(path))(t), t.TempDir()
	if err := errors.Join(os.CopyFS(folder, archive), archive.Close()); err != nil {
		t.Fatal(err)
	}
	return folder
}

// Must stops the test at an error, and passes the value on: Must(f())(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// DecodeMedia decodes a file with ffmpeg, as RGB frames and the left audio channel at 48 kHz. Any warning fails the
// test.
func DecodeMedia(t testing.TB, ffmpeg, path string) (pixels []byte, audio []float32) {
	t.Helper()
	decode := func(format string) []byte {
		var stderr strings.Builder
		command := exec.Command(ffmpeg, append([]string{"-v", "warning", "-i", "file:" + path}, strings.Fields(format+" -")...)...)
		command.Stderr = &stderr
		data, err := command.Output()
		if err != nil || stderr.Len() > 0 {
			t.Fatalf("ffmpeg: %v: %s", err, &stderr)
		}
		return data
	}
	return decode("-f rawvideo -pix_fmt rgb24"), ggml.Reinterpret[float32](decode("-f f32le -af channelmap=0:mono -ar 48000"))
}
