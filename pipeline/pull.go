package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights/hub"
)

// Download is how far the files of a model have come.
type Download struct {
	File        string // the one that is being fetched
	Done, Total int64  // bytes of all of them, what an earlier download left included
}

// Pull downloads the models that the config names, as Open would, and gives the paths of their files or folders.
// It loads nothing. Notice is told the size and the licences before the download starts.
func Pull(ctx context.Context, config Config) (paths []string, err error) {
	if err := ended(ctx); err != nil {
		return nil, err
	}
	wanted, err := config.lookUp(true)
	if err == nil {
		err = config.fetch(ctx, wanted, true)
	}
	if err != nil {
		return nil, err
	}
	for _, named := range wanted {
		paths = append(paths, named.path)
	}
	return paths, nil
}

// lookUp tells paths from names, and gives the files that the names stand for, without their paths as yet.
// With anyPart, Model need not be a diffusion model.
func (c Config) lookUp(anyPart bool) (wanted []namedPath, err error) {
	given := c.paths()
	for _, named := range given {
		entry, repo := catalogued(named.path), repoNamed(named.path)
		switch {
		case entry != nil:
			files, err := entry.filesFor(named.part, given, anyPart)
			if err != nil {
				return nil, err
			}
			wanted = append(wanted, files...)
		case repo != "":
			wanted = append(wanted, namedPath{part: named.part, item: hub.Item{Repo: repo}})
		case isAbsent(named.path):
			return nil, errUnknownName(named.path)
		default:
			wanted = append(wanted, named)
		}
	}
	return wanted, nil
}

func isAbsent(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist) || (err != nil && strings.Contains(path, "://")) // Windows calls an address invalid
}

// catalogued is the entry that a name means, or nil. A path that exists wins.
func catalogued(name string) *catalogueEntry {
	if !isAbsent(name) {
		return nil
	}
	return entryNamed(name)
}

// repoNamed is the repository that a name or the address of its page means, or "". A mistyped path is not sent to the hub.
func repoNamed(name string) string {
	repo, isAddress := strings.CutPrefix(strings.TrimSpace(name), "https://huggingface.co/")
	repo = strings.TrimSuffix(strings.TrimSuffix(repo, "/"), "/tree/main")
	if !hub.IsRepo(repo) || (!isAddress && (isModelFile(repo) || !isAbsent(path.Dir(repo)))) {
		return ""
	}
	return repo
}

func errUnknownName(name string) error {
	if isModelFile(name) || strings.ContainsAny(name, `/\`) {
		return fault.Errorf(ErrModel, "%s: %w; check the path", name, fs.ErrNotExist)
	}
	var names []string
	for _, entry := range catalogue().Models {
		names = append(names, entry.Name)
	}
	return fault.Errorf(ErrModel, "%s: %w; check the path, or give one of the names %s", name, fs.ErrNotExist, strings.Join(names, ", "))
}

// filesFor gives the entry's file for a part, or for the part "" all its files that are not given otherwise.
func (e *catalogueEntry) filesFor(part models.Part, given []namedPath, anyPart bool) (files []namedPath, err error) {
	needed := cmp.Or(part, models.Diffusion)
	if !anyPart && !slices.ContainsFunc(e.Files, func(f hubFile) bool { return f.Part == "" || f.Part == needed }) {
		return nil, &PartError{Part: Part(needed), Path: e.Name, Holds: []Part{Part(e.Files[0].Part)}}
	}
	for _, file := range e.Files {
		if file.Part == "" || file.Part == part || (part == "" && pathOf(file.Part, given) == "") {
			files = append(files, namedPath{part: cmp.Or(part, file.Part), item: file.Item})
		}
	}
	return files, nil
}

// fetch fills in the paths of the hub's files. It asks the hub only about those that the cache lacks.
func (c Config) fetch(ctx context.Context, wanted []namedPath, anyPart bool) error {
	if !slices.ContainsFunc(wanted, func(named namedPath) bool { return named.path == "" }) {
		return nil
	}
	d := download{anyPart: anyPart, repos: map[string]*hub.Repo{}}
	var err error
	d.client, err = hub.FromEnv()
	if err == nil {
		d.client.Waiting = func(wait time.Duration) {
			c.noticef("the hub is limiting requests; waiting %v, as it asks", wait.Round(time.Second))
		}
	}
	for i := 0; i < len(wanted) && err == nil; i++ {
		if wanted[i].path == "" {
			wanted[i].path, err = d.add(ctx, wanted[i])
		}
	}
	if err == nil && len(d.files) > 0 {
		err = d.run(ctx, c)
	}
	if err != nil {
		return cmp.Or(ctx.Err(), fault.Errorf(ErrModel, "%w", err))
	}
	return nil
}

// download is the files that a config needs and the cache lacks.
type download struct {
	client  *hub.Client
	anyPart bool
	repos   map[string]*hub.Repo
	files   []hub.File
}

// add gives the path that an item has in the cache, or will have after run.
func (d *download) add(ctx context.Context, named namedPath) (path string, err error) {
	item := named.item
	if path := d.client.Find(item); path != "" {
		return path, nil
	}
	if d.repos[item.Repo] == nil {
		if d.repos[item.Repo], err = d.client.List(ctx, item.Repo); err != nil {
			return "", err
		}
	}
	files, path, err := d.client.Choose(ctx, d.repos[item.Repo], item.Path, func(index []byte) error {
		switch {
		case named.part != "" || (index == nil && d.anyPart):
			return nil
		case index == nil:
			return errors.New("it is not a diffusers pipeline; download the file that you want, and give its path")
		}
		return checkPipeline(index)
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w", item.Repo, err)
	}
	d.files = append(d.files, slices.DeleteFunc(files, func(f hub.File) bool { return slices.Contains(d.files, f) })...)
	return path, nil
}

func (d *download) run(ctx context.Context, config Config) error {
	config.noticef("downloading %s into %s", hub.Bytes(d.client.Missing(d.files...)), d.client.Cache)
	var lines []string
	for _, repo := range d.repos {
		lines = append(lines, fmt.Sprintf("%s/%s has the licence: %s", d.client.Endpoint, repo.Name, cmp.Or(repo.License, "not stated; see its page")))
	}
	for _, line := range slices.Sorted(slices.Values(lines)) {
		config.noticef("%s", line)
	}
	return d.client.Fetch(ctx, d.files, hub.Observer{
		Waiting: func(f hub.File) { config.noticef("waiting for another process, which is fetching %s", f.Path) },
		Progress: func(f hub.File, done, total int64) {
			if config.Download != nil {
				config.Download(Download{f.Path, done, total})
			}
		},
	})
}
