package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/reel/reel/weights"
)

// Observer is told how a download goes.
type Observer struct {
	Progress func(f File, done, total int64) // in bytes of all the files, those in the cache included
	Waiting  func(File)                      // another process is fetching it
}

// Fetch brings files into the cache, in order. One that is interrupted resumes the next time.
func (c *Client) Fetch(ctx context.Context, files []File, observer Observer) error {
	var done, total int64
	for _, f := range files {
		if f.hash == "" {
			return fmt.Errorf("%s: the hub hides the checksum of %s, as it does for a gated model; accept the license at %s/%s, and set HF_TOKEN",
				f.Repo, f.Path, c.Endpoint, f.Repo)
		}
		total += f.Size
	}
	if err := c.checkSpace(c.Missing(files...)); err != nil {
		return err
	}
	for _, f := range files {
		report := func(bytes int64) { observer.Progress(f, done+bytes, total) }
		if err := c.fetch(ctx, f, report, observer.Waiting); err != nil {
			return fmt.Errorf("%s of %s: %w", f.Path, f.Repo, err)
		}
		report(f.Size)
		done += f.Size
	}
	return nil
}

func (c *Client) checkSpace(needed int64) error {
	err := os.MkdirAll(c.Cache, 0o777)
	if err != nil {
		return fmt.Errorf("the model cache cannot be made (%w); set HF_HOME to another folder", err)
	}
	// Some network file systems cannot tell.
	if free, err := weights.FreeSpace(c.Cache); err == nil && uint64(needed) > free {
		return fmt.Errorf("the download needs %s, and %s has %s free; make room, or set HF_HOME to a folder on another disk",
			Bytes(needed), c.Cache, Bytes(int64(free)))
	}
	return nil
}

// Bytes writes a size in the decimal units that the hub shows.
func Bytes(n int64) string {
	if n >= 1e9 {
		return fmt.Sprintf("%.1f GB", float64(n)/1e9)
	}
	return fmt.Sprintf("%.1f MB", float64(n)/1e6)
}

func (c *Client) fetch(ctx context.Context, f File, report func(int64), waiting func(File)) (err error) {
	lockPath := filepath.Join(c.Cache, ".locks", folderName(f.Repo), f.hash+".lock") // huggingface_hub takes the same
	if err := errors.Join(os.MkdirAll(filepath.Dir(lockPath), 0o777), os.MkdirAll(c.in(f.Repo, "blobs"), 0o777)); err != nil {
		return err
	}
	lock := flock.New(lockPath, flock.SetPermissions(0o664))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		waiting(f)
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()

	if sizeOf(c.Path(f)) != f.Size {
		fresh := !c.hasBlob(ctx, f)
		if fresh {
			err = c.download(ctx, f, report)
		}
		if err == nil {
			err = c.link(f, fresh)
		}
	}
	if err != nil {
		return err
	}
	ref := c.in(f.Repo, "refs", "main")
	if commit, _ := os.ReadFile(ref); string(commit) == f.Commit {
		return nil
	}
	return write(ref, strings.NewReader(f.Commit))
}

// digest is the checksum of the bytes of a file so far.
type digest struct {
	hash.Hash
	bytes int64
}

func newDigest(f File) *digest {
	if len(f.hash) == 2*sha256.Size {
		return &digest{Hash: sha256.New()}
	}
	d := &digest{Hash: sha1.New()}
	d.Write(fmt.Appendf(nil, "blob %d\x00", f.Size))
	return d
}

func (d *digest) matches(f File) bool { return hex.EncodeToString(d.Sum(nil)) == f.hash }

// add copies from a reader to a writer, and hashes what passes.
func (d *digest) add(ctx context.Context, to io.Writer, from io.Reader, report func(int64)) error {
	_, err := io.CopyBuffer(io.MultiWriter(to, d), readerFunc(func(p []byte) (int, error) {
		report(d.bytes)
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		n, err := from.Read(p)
		d.bytes += int64(n)
		return n, err
	}), make([]byte, 1<<20))
	return err
}

func (c *Client) hasBlob(ctx context.Context, f File) bool {
	blob, err := os.Open(c.blob(f))
	if err != nil {
		return false
	}
	defer func() { _ = blob.Close() }() // it was only read
	d := newDigest(f)
	return d.add(ctx, io.Discard, blob, func(int64) {}) == nil && d.matches(f)
}

var errChecksum = errors.New("what came does not match its checksum; try again, and check any proxy or mirror")

// download makes the blob, which gets its name only when its checksum is right.
func (c *Client) download(ctx context.Context, f File, report func(int64)) error {
	resumed := sizeOf(c.partial(f)) > 0
	file, err := os.OpenFile(c.partial(f), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	d := newDigest(f)
	err = d.add(ctx, io.Discard, file, func(int64) {})
	if err == nil && d.bytes < f.Size {
		furthest := d.bytes
		err = c.retry(ctx, func() (advanced bool, err error) {
			err = c.receive(ctx, f, file, d, report)
			advanced = d.bytes > furthest
			furthest = max(furthest, d.bytes)
			return advanced, err
		})
	}
	err = errors.Join(err, file.Sync(), file.Close())
	if err != nil {
		return err
	}
	if d.matches(f) {
		return os.Rename(c.partial(f), c.blob(f))
	}
	if err := os.Remove(c.partial(f)); err != nil || !resumed {
		return errors.Join(errChecksum, err)
	}
	return c.download(ctx, f, report) // the old part may have been the bad one
}

// receive makes one range request, and appends its body to the file.
func (c *Client) receive(ctx context.Context, f File, file *os.File, d *digest, report func(int64)) error {
	address := c.Endpoint + (&url.URL{Path: "/" + f.Repo + "/resolve/" + f.Commit + "/" + f.Path}).EscapedPath()
	return c.get(ctx, address, d.bytes, func(response *http.Response) error {
		if response.StatusCode == http.StatusOK { // the server ignored the range, so start again
			*d = *newDigest(f)
			if _, err := file.Seek(0, io.SeekStart); err != nil {
				return err
			}
			if err := file.Truncate(0); err != nil {
				return err
			}
		}
		err := d.add(ctx, file, io.LimitReader(response.Body, f.Size-d.bytes), report)
		if err == nil && d.bytes < f.Size {
			return transientError{errors.New("the file ended early; run this again to resume")}
		}
		return err
	})
}
