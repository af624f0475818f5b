package hub

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
)

// Repo is the main branch of a repository, as the hub lists it.
type Repo struct {
	Name    string // as the hub spells it
	License string // from its model card, or ""
	Files   map[string]File
	commit  string
}

// File is one file of one commit.
type File struct {
	Repo, Commit, Path string
	Size               int64
	hash               string // SHA-256 of a large file, and Git's SHA-1 of a small one
}

// Every value from the hub that becomes part of a path must match one of these.
var (
	repoName   = regexp.MustCompile(`^\w[\w.-]{0,95}/\w[\w.-]{0,95}$`)
	commitName = regexp.MustCompile(`^[0-9a-f]{40}$`)
	hashName   = regexp.MustCompile(`^[0-9a-f]{40}([0-9a-f]{24})?$`)

	licenseName = regexp.MustCompile(`^[\w .+(),-]{1,200}$`)
	nextPage    = regexp.MustCompile(`<([^>]+)>\s*;\s*rel="?next`)
)

// IsRepo reports whether a name has the form owner/repository.
func IsRepo(name string) bool {
	return repoName.MatchString(name) && !strings.Contains(name, "--") && !strings.Contains(name, "..")
}

// isSafe reports whether a listed path stays in its folder on every system, and can be printed.
func isSafe(path string) bool {
	return path != "." && fs.ValidPath(path) && filepath.IsLocal(path) && !strings.ContainsAny(path, `\:`) &&
		!strings.ContainsFunc(path, unicode.IsControl)
}

// List asks the hub for a repository's files. It leaves out those whose names are not safe.
func (c *Client) List(ctx context.Context, name string) (*Repo, error) {
	var info struct {
		ID, SHA string
		Card    map[string]any `json:"cardData"`
	}
	if _, err := c.getJSON(ctx, c.Endpoint+"/api/models/"+name+"/revision/main", &info); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if !commitName.MatchString(info.SHA) {
		return nil, c.errNoHub()
	}
	repo := &Repo{Name: name, Files: map[string]File{}, commit: info.SHA}
	if strings.EqualFold(info.ID, name) && IsRepo(info.ID) {
		repo.Name = info.ID
	}
	for _, key := range []string{"license", "license_name"} { // the second explains "other"
		if license := info.Card[key]; license != nil {
			repo.License = licenseName.FindString(strings.Trim(fmt.Sprint(license), "[]")) // it may be a list
		}
	}
	const maxPages = 100 // of 1000 files
	address := c.Endpoint + "/api/models/" + repo.Name + "/tree/" + info.SHA + "?recursive=true"
	for range maxPages {
		var entries []struct {
			Type, Path, OID string
			Size            int64
			LFS             struct{ OID string }
		}
		header, err := c.getJSON(ctx, address, &entries)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		for _, e := range entries {
			if e.Type == "file" && isSafe(e.Path) && e.Size >= 0 && e.Size < 1<<50 {
				repo.Files[e.Path] = File{repo.Name, info.SHA, e.Path, e.Size, hashName.FindString(cmp.Or(e.LFS.OID, e.OID))}
			}
		}
		next := nextPage.FindStringSubmatch(header.Get("Link"))
		if next == nil {
			return repo, nil
		}
		_, query, _ := strings.Cut(next[1], "?") // a mirror may pass on the address of the hub behind it
		address, _, _ = strings.Cut(address, "?")
		address += "?" + query
	}
	return nil, fmt.Errorf("%s has too many files for a model", name)
}
