package hub

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/internal/atomicfile"
)

// A repository's folder in the cache has blobs/HASH with the contents, snapshots/COMMIT/PATH as links to those, and
// refs/main with a commit.

func folderName(repo string) string { return "models--" + strings.ReplaceAll(repo, "/", "--") }

func (c *Client) in(repo string, names ...string) string {
	return filepath.Join(c.Cache, folderName(repo), filepath.Join(names...))
}

// Path is where a file is once it has been fetched. It ends in the file's own name.
func (c *Client) Path(f File) string { return c.in(f.Repo, "snapshots", f.Commit, f.Path) }

func (c *Client) blob(f File) string    { return c.in(f.Repo, "blobs", f.hash) }
func (c *Client) partial(f File) string { return c.blob(f) + ".incomplete" }

// Cached lists the repositories that have a folder in the cache.
func (c *Client) Cached() (repos []string) {
	entries, _ := os.ReadDir(c.Cache) // there may be no cache yet
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), "models--"); ok {
			repos = append(repos, strings.ReplaceAll(name, "--", "/"))
		}
	}
	return repos
}

// Snapshots lists the folders of a repository's commits in the cache, that of the main branch first. Each may have
// only some of its files.
func (c *Client) Snapshots(repo string) (folders []string) {
	for _, name := range c.Cached() {
		if !strings.EqualFold(name, repo) {
			continue
		}
		main, _ := os.ReadFile(c.in(name, "refs", "main")) // a download of one commit leaves none
		entries, _ := os.ReadDir(c.in(name, "snapshots"))
		for _, entry := range entries {
			at := len(folders)
			if entry.Name() == strings.TrimSpace(string(main)) {
				at = 0
			}
			folders = slices.Insert(folders, at, c.in(name, "snapshots", entry.Name()))
		}
	}
	return folders
}

// sizeOf returns a regular file's size, or -1 if there is none.
func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return info.Size()
	}
	return -1
}

// Missing is the number of bytes of the files that have yet to be downloaded.
func (c *Client) Missing(files ...File) (bytes int64) {
	for _, f := range files {
		if sizeOf(c.Path(f)) != f.Size && sizeOf(c.blob(f)) != f.Size {
			bytes += f.Size - min(max(sizeOf(c.partial(f)), 0), f.Size)
		}
	}
	return bytes
}

// link puts a blob into its snapshot. Where links cannot be made, as on most Windows machines, a fresh blob moves
// there. An older one is copied, since others may link to it.
func (c *Client) link(f File, fresh bool) error {
	path := c.Path(f)
	target, err := filepath.Rel(filepath.Dir(path), c.blob(f))
	err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o777))
	if err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) { // it is broken or cut off
		return err
	}
	if c.symlink(target, path) == nil {
		return nil
	}
	if fresh {
		return os.Rename(c.blob(f), path)
	}
	blob, err := os.Open(c.blob(f))
	if err != nil {
		return err
	}
	return errors.Join(write(path, blob), blob.Close())
}

func write(path string, content io.Reader) error {
	var batch atomicfile.Batch
	defer batch.Abandon()
	err := batch.Fill(path, func(file *os.File) error {
		_, err := io.Copy(file, content)
		return err
	})
	if err != nil {
		return err
	}
	return batch.Commit()
}
