package scratch

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestClaimClearsOnlyAbandonedFolders(t *testing.T) {
	parent := t.TempDir()
	live := testenv.Must(Claim(parent, "run-"))(t)
	stays := map[string]bool{"run-0/file": true, "run-1/file": false, "run-7/file": false, "run-mine/file": true, "3/file": true}
	for name := range stays {
		if err := os.MkdirAll(filepath.Join(parent, name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	next := testenv.Must(Claim(parent, "run-"))(t)
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(parent, name)); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
	if next.Path == live.Path || next.Close() != nil || live.Close() != nil {
		t.Errorf("the folders are %s and %s", live.Path, next.Path)
	}
}
