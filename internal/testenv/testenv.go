// Package testenv finds what some tests need beyond Go. Without it they are skipped, unless REEL_TEST_ALL is set,
// as it is in CI: there a missing program is a failure.
package testenv

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
)

// Missing ends a test that lacks something.
func Missing(t testing.TB, what any) {
	t.Helper()
	if os.Getenv("REEL_TEST_ALL") != "" {
		t.Fatalf("REEL_TEST_ALL is set, but: %v", what)
	}
	t.Skip(what)
}

// Slow tells whether tests should take their long forms.
func Slow() bool { return os.Getenv("REEL_TEST_SLOW") != "" }

// SkipSoftwareVulkan spares a test that is not about kernels a driver that may compile them all anew for each pipeline.
// PoCL runs the same shared code.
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

// DecodeMedia has ffmpeg read a file as RGB frames, and as the left channel of its sound at 48 kHz. Any complaint of its is a failure.
func DecodeMedia(t testing.TB, ffmpeg, path string) (pixels []byte, sound []float32) {
	t.Helper()
	decode := func(format string) []byte {
		var complaints strings.Builder
		command := exec.Command(ffmpeg, append([]string{"-v", "warning", "-i", "file:" + path}, strings.Fields(format+" -")...)...)
		command.Stderr = &complaints
		data, err := command.Output()
		if err != nil || complaints.Len() > 0 {
			t.Fatalf("ffmpeg: %v: %s", err, &complaints)
		}
		return data
	}
	return decode("-f rawvideo -pix_fmt rgb24"), ggml.Reinterpret[float32](decode("-f f32le -af channelmap=0:mono -ar 48000"))
}
