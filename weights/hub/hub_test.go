package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/weights/hub/hubtest"
)

const (
	repo  = "Owner/model"
	small = "a folder/50% #1.json"
	large = "model.safetensors"
)

var (
	contents = map[string]string{small: "hello\n", large: strings.Repeat("0123456789", 400), "empty": "", "b": "b", "c": "c"}
	quiet    = Observer{func(File, int64, int64) {}, func(File) {}}
)

func start(t *testing.T) (*hubtest.Hub, *Client) {
	return hubtest.Start(t, map[string]map[string]string{repo: maps.Clone(contents)}), client(t)
}

func startWithLinks(t *testing.T) (*hubtest.Hub, *Client) {
	testenv.Link(t, "target", filepath.Join(t.TempDir(), "link"))
	return start(t)
}

func client(t *testing.T) *Client {
	c := testenv.Must(FromEnv())(t)
	c.pause = 0
	return c
}

// pull fetches one file, and checks its content.
func pull(ctx context.Context, c *Client, path string, observer Observer) error {
	listed, err := c.List(ctx, strings.ToLower(repo))
	if err != nil {
		return err
	}
	if err := c.Fetch(ctx, []File{listed.Files[path]}, observer); err != nil {
		return err
	}
	if got, err := os.ReadFile(filepath.Join(c.Snapshots(strings.ToUpper(repo))[0], path)); err != nil || string(got) != contents[path] {
		return errors.Join(fmt.Errorf("%s has the wrong content", path), err)
	}
	return nil
}

func mustPull(t *testing.T, h *hubtest.Hub, c *Client, path string, wantRequests ...string) {
	t.Helper()
	err := pull(t.Context(), c, path, quiet)
	if _, got := h.Requests(); err != nil || !slices.Equal(got, wantRequests) {
		t.Fatalf("%v, after the requests %q", err, got)
	}
}

// onFiles intercepts the requests for files, and numbers them from 1.
func onFiles(h *hubtest.Hub, serve func(n int32, w http.ResponseWriter, r *http.Request)) {
	var n atomic.Int32
	h.Intercept = func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/resolve/") {
			serve(n.Add(1), w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

func sendPart(w http.ResponseWriter, bytes int) {
	w.Header().Set("Content-Length", fmt.Sprint(len(contents[large])))
	_, _ = io.WriteString(w, contents[large][:bytes])
	w.(http.Flusher).Flush()
}

func TestCacheHasTheStandardLayout(t *testing.T) {
	h, c := startWithLinks(t)
	for path := range contents {
		if err := pull(t.Context(), c, path, quiet); err != nil {
			t.Fatal(err)
		}
	}
	root := filepath.Join(os.Getenv("HF_HOME"), "hub", "models--Owner--model")
	const hello = "ce013625030ba8dba906f756967f9e9ca394464a" // echo hello | git hash-object --stdin
	if link, err := os.Readlink(filepath.Join(root, "snapshots", h.Commit, small)); filepath.ToSlash(link) != "../../../blobs/"+hello {
		t.Errorf("the link is %q, %v", link, err)
	}
	if ref, err := os.ReadFile(filepath.Join(root, "refs", "main")); string(ref) != h.Commit {
		t.Errorf("the ref is %q, %v", ref, err)
	}
	h.Requests()
	h.Commit = strings.Repeat("b", 40)
	mustPull(t, h, c, large) // a new commit shares the blob

	if err := os.WriteFile(filepath.Join(root, "blobs", hello), []byte("jello\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	mustPull(t, h, c, small, small) // unless that is damaged
}

func TestWithoutSymlinksFilesAreStoredOnce(t *testing.T) {
	h, c := startWithLinks(t)
	mustPull(t, h, c, small, small)
	c.symlink = func(string, string) error { return fs.ErrPermission }
	h.Commit = strings.Repeat("b", 40)
	mustPull(t, h, c, large, large)
	mustPull(t, h, c, large)
	mustPull(t, h, c, small)
	if blobs := testenv.Must(os.ReadDir(c.in(repo, "blobs")))(t); len(blobs) != 1 || sizeOf(filepath.Join(c.Snapshots(repo)[1], small)) != 6 {
		t.Errorf("the blobs are %v; only the one that is linked to should be left", blobs)
	}
}

func TestBrokenDownloadsResume(t *testing.T) {
	for name, fail := range map[string]func(http.ResponseWriter, *http.Request){
		"cut":    func(w http.ResponseWriter, _ *http.Request) { sendPart(w, 1500) },
		"short":  func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, contents[large][:1500]) },
		"silent": func(w http.ResponseWriter, r *http.Request) { sendPart(w, 1500); <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			h, c := start(t)
			c.timeout = 2 * time.Second
			onFiles(h, func(n int32, w http.ResponseWriter, r *http.Request) {
				switch n {
				case 1:
					fail(w, r)
				case 2:
					w.WriteHeader(http.StatusServiceUnavailable)
				default:
					h.ServeHTTP(w, r)
				}
			})
			mustPull(t, h, c, large, large, large+" bytes=1500-", large+" bytes=1500-")
		})
	}
}

// interrupt leaves the first 1500 bytes in the cache.
func interrupt(t *testing.T, h *hubtest.Hub, c *Client) File {
	onFiles(h, func(_ int32, w http.ResponseWriter, r *http.Request) { sendPart(w, 1500); <-r.Context().Done() })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var file File
	err := pull(ctx, c, large, Observer{Progress: func(f File, done, _ int64) {
		file = f
		if done == 1500 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) || c.Missing(file) != 2500 || len(c.Snapshots(repo)) != 0 {
		t.Fatalf("%v, with %d bytes missing", err, c.Missing(file))
	}
	h.Requests()
	h.Intercept = nil
	return file
}

func TestInterruptedDownloadsResume(t *testing.T) {
	h, c := start(t)
	interrupt(t, h, c)
	mustPull(t, h, c, large, large+" bytes=1500-")

	h, c = start(t)
	interrupt(t, h, c)
	onFiles(h, func(_ int32, w http.ResponseWriter, _ *http.Request) { sendPart(w, 4000) }) // it knows no ranges
	mustPull(t, h, c, large, large+" bytes=1500-")

	for left, requests := range map[string][]string{
		"rubbish": {large + " bytes=7-", large}, contents[large]: nil, contents[large] + "more": {large},
	} {
		h, c = start(t)
		if err := os.WriteFile(c.partial(interrupt(t, h, c)), []byte(left), 0o644); err != nil {
			t.Fatal(err)
		}
		mustPull(t, h, c, large, requests...)
	}
}

func TestTwoPullsShareOneDownload(t *testing.T) {
	h, c := start(t)
	waiting := make(chan struct{})
	onFiles(h, func(_ int32, w http.ResponseWriter, r *http.Request) { <-waiting; h.ServeHTTP(w, r) })
	var both errgroup.Group
	for range 2 {
		both.Go(func() error {
			return pull(t.Context(), c, large, Observer{quiet.Progress, func(File) { close(waiting) }})
		})
	}
	err := both.Wait()
	if _, files := h.Requests(); err != nil || len(files) != 1 {
		t.Errorf("%v, after the requests %q", err, files)
	}
}

func TestTokenStaysWithTheHub(t *testing.T) {
	h, _ := start(t)
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token followed the redirect")
		}
		sendPart(w, 4000)
	}))
	defer elsewhere.Close()
	want := "saved"
	h.Intercept = func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case r.Header.Get("Authorization") != "Bearer "+want:
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, large):
			http.Redirect(w, r, elsewhere.URL, http.StatusFound)
		case strings.HasSuffix(r.URL.Path, "/b"):
			http.Redirect(w, r, "/api/resolve-cache", http.StatusTemporaryRedirect)
		case r.URL.Path == "/api/resolve-cache":
			_, _ = io.WriteString(w, "b")
		default:
			next.ServeHTTP(w, r)
		}
	}
	if err := os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("saved\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	mustPull(t, h, client(t), large, large)
	want = "given"
	t.Setenv("HF_TOKEN", "given ")
	mustPull(t, h, client(t), "b", "b")
}

// answer gives one text to the requests whose paths have a part.
func answer(part string, status int, text string) func(http.ResponseWriter, *http.Request, http.Handler) {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.Contains(r.URL.Path, part) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("X-Error-Code", text[:min(len(text), 9)])
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}
}

func TestFailuresSayWhatToDo(t *testing.T) {
	entry := `[{"type": "file", "path": "model.safetensors", "size": %d, "lfs": {"oid": %q}}]`
	for want, intercept := range map[string]func(http.ResponseWriter, *http.Request, http.Handler){
		"check the name":         answer("/revision/", 401, ""),
		"check HF_ENDPOINT":      answer("/tree/", 200, "<html>"),
		"as a model hub does":    answer("/revision/", 200, `{"sha": "../../elsewhere"}`),
		"try again later":        answer("/resolve/", 429, ""),
		"accept its license":     answer("/resolve/", 403, "GatedRepo"),
		"not match its checksum": answer("/resolve/", 200, strings.Repeat("x", 5000)),
		"ended early":            answer("/resolve/", 200, "x"),
		"hides the checksum":     answer("/tree/", 200, fmt.Sprintf(entry, 1, "../../elsewhere")),
		"needs 1000000.0 GB":     answer("/tree/", 200, fmt.Sprintf(entry, int64(1e15), strings.Repeat("0", 64))),
		"cannot be reached":      func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) },
	} {
		h, c := start(t)
		h.Intercept = intercept
		if err := pull(t.Context(), c, large, quiet); err == nil || !strings.Contains(err.Error(), want) || len(c.Snapshots(repo)) > 0 {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestUnsafeNamesAreNotListed(t *testing.T) {
	h, c := start(t)
	for _, name := range []string{"../up", "a/../../up", "/root", `..\up`, "C:/drive", "a//b", ".", "", "bell\a"} {
		h.Repos[repo][name] = "x"
	}
	listed := testenv.Must(c.List(t.Context(), repo))(t)
	if got := slices.Sorted(maps.Keys(listed.Files)); !slices.Equal(got, slices.Sorted(maps.Keys(contents))) || listed.License != "test-licence" {
		t.Errorf("got %q under %q", got, listed.License)
	}
}

func TestEnvironment(t *testing.T) {
	h, _ := start(t)
	home := testenv.Must(os.UserHomeDir())(t)
	t.Setenv("HF_HOME", "")
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
	for _, step := range [][3]string{
		{"HF_HUB_OFFLINE", "True", home + "/.cache/huggingface/hub"}, {"XDG_CACHE_HOME", "x", "x/huggingface/hub"},
		{"HF_HOME", "~/h", home + "/h/hub"}, {"HUGGINGFACE_HUB_CACHE", "old", "old"}, {"HF_HUB_CACHE", "new", "new"},
	} {
		t.Setenv(step[0], step[1])
		if client(t).Cache != filepath.Clean(step[2]) {
			t.Errorf("with %s the cache is %s", step[0], client(t).Cache)
		}
	}
	_, err := client(t).List(t.Context(), repo)
	if count, _ := h.Requests(); !errors.Is(err, ErrOffline) || count > 0 {
		t.Errorf("offline: %v after %d requests", err, count)
	}
}

func TestRealHub(t *testing.T) {
	if os.Getenv("REEL_TEST_HUB") == "" {
		t.Skip("set REEL_TEST_HUB to download 91 MB")
	}
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	c := testenv.Must(FromEnv())(t)
	listed := testenv.Must(c.List(t.Context(), "sentence-transformers/all-MiniLM-L6-v2"))(t)
	files := []File{listed.Files["config.json"], listed.Files[large]}
	if err := c.Fetch(t.Context(), files, quiet); err != nil || listed.License != "apache-2.0" {
		t.Fatal(listed.License, err)
	}
	if err := errors.Join(os.Truncate(c.blob(files[1]), 80e6), os.Rename(c.blob(files[1]), c.partial(files[1]))); err != nil {
		t.Fatal(err)
	}
	err := c.Fetch(t.Context(), files[1:], Observer{Progress: func(_ File, done, _ int64) {
		if done < 80e6 {
			t.Fatal("the download began again")
		}
	}})
	if err != nil || sizeOf(c.Path(files[1])) != 90868376 {
		t.Error(err)
	}
}
