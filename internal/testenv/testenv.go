// Package testenv finds what some tests need beyond Go. Without it they are skipped, unless REEL_TEST_ALL is set,
// as it is in CI: there a missing program is a failure.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Missing ends a test that lacks something.
func Missing(t testing.TB, what any) {
	t.Helper()
	if os.Getenv("REEL_TEST_ALL") != "" {
		t.Fatalf("REEL_TEST_ALL is set, but: %v", what)
	}
	t.Skip(what)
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
