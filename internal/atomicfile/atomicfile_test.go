package atomicfile

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reel/reel/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func started(t *testing.T, path string) *Batch {
	t.Helper()
	batch := &Batch{}
	t.Cleanup(batch.Abandon)
	must(t, batch.Write(path, func(w io.Writer) error {
		_, err := io.WriteString(w, "new")
		return err
	}))
	return batch
}

func TestAReplacedFileKeepsItsPermissions(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("files have no modes")
	}
	t.Chdir(t.TempDir())
	for _, mode := range []fs.FileMode{0o600, 0o666, 0o444, 0o750} {
		path := mode.String()
		must(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Chmod(path, mode)))
		batch := started(t, path)
		if draft := testenv.Must(os.Stat(batch.pending[0].temporary))(t).Mode(); draft&^mode&0o077 != 0 {
			t.Errorf("the temporary file for %v has the mode %v", mode, draft)
		}
		must(t, batch.Commit())
		if info := testenv.Must(os.Stat(path))(t); info.Mode() != mode || info.Size() != 3 {
			t.Errorf("%v became %v, with %d bytes", mode, info.Mode(), info.Size())
		}
	}
}

func TestOnlyTheFilesOfDeadProcessesAreCleared(t *testing.T) {
	t.Chdir(t.TempDir())
	live, dead := started(t, "live"), started(t, "dead")
	release := testenv.Must(Reserve("reserved"))(t)
	must(t, dead.leases["."].lock.Close()) // as the system does when a process dies
	old, recent := ".reel-"+rand.Text()+".tmp", ".reel-"+rand.Text()+".tmp"
	for name, content := range map[string]string{old: "", recent: "", ".reel-output.mp4.lock": "", ".reel-notes.tmp": "", ".reel-my.lock": "text"} {
		must(t, os.WriteFile(name, []byte(content), 0o666))
	}
	must(t, os.Chtimes(old, time.Time{}, time.Now().Add(-48*time.Hour)))

	must(t, started(t, "next").Commit())
	must(t, live.Commit())
	if _, err := Reserve("reserved"); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a live reservation gives %v", err)
	}
	release()
	var got []string
	for _, entry := range testenv.Must(os.ReadDir("."))(t) {
		got = append(got, entry.Name())
	}
	if want := []string{recent, ".reel-my.lock", ".reel-notes.tmp", "live", "next"}; !slices.Equal(got, want) {
		t.Errorf("the folder has %q", got)
	}
}

func TestCheckFreesTheRoomThatADeadProcessTook(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, started(t, "dead").leases["."].lock.Close())
	must(t, Check("next"))
	if left := testenv.Must(os.ReadDir("."))(t); len(left) > 0 {
		t.Errorf("the folder has %v", left)
	}
}

func TestANameIsReservedOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	var holders, grants atomic.Int32
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 100 {
				clearLeftovers(".")
				release, err := Reserve("name")
				if err != nil {
					continue
				}
				grants.Add(1)
				if holders.Add(1) > 1 {
					t.Error("two hold the name")
				}
				runtime.Gosched()
				holders.Add(-1)
				release()
			}
		})
	}
	group.Wait()
	must(t, os.WriteFile("name", nil, 0o666))
	if _, err := Reserve("name"); !errors.Is(err, fs.ErrExist) || grants.Load() == 0 {
		t.Errorf("after %d grants, an existing file gives %v", grants.Load(), err)
	}
}
