package modelfiles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/paths"
	"github.com/reel/reel/weights/hub"
)

// Pull downloads what the config names and the cache lacks, and returns the local path of every file or folder.
// Unlike Open it accepts a name that is no whole model, such as a VAE's.
func Pull(ctx context.Context, config Config) ([]Path, error) {
	d := download{Config: config, anyPart: true}
	return d.localPaths(ctx)
}

// download turns the names of a config into local paths.
type download struct {
	Config
	anyPart bool // the name for Whole need not have a diffusion model

	client  *hub.Client
	repos   map[string]*hub.Repo
	missing []hub.File
}

// wantedFile has either a local path or an item on the hub.
type wantedFile struct {
	HubFile
	local string
}

// localPaths checks every name before it downloads anything.
func (d *download) localPaths(ctx context.Context) ([]Path, error) {
	var wanted []wantedFile
	for _, named := range d.Paths {
		files, err := d.expand(named)
		if err != nil {
			return nil, err
		}
		wanted = append(wanted, files...)
	}
	return d.fetch(ctx, wanted)
}

// IsLocal reports whether opening the files cannot involve the hub.
func (c Config) IsLocal() bool {
	return !slices.ContainsFunc(c.Paths, func(named Path) bool { return Lookup(named.Path) != nil || repoNamed(named.Path) != "" })
}

// expand returns the files that a path, a catalogue name or a repository stands for.
func (d *download) expand(named Path) (wanted []wantedFile, err error) {
	if entry := Lookup(named.Path); entry != nil {
		needed := cmp.Or(named.Part, models.Diffusion)
		if !d.anyPart && !entry.supplies(needed) {
			return nil, &PartError{Part: needed, Path: entry.Name, Holds: []models.Part{entry.Files[0].Part}}
		}
		for _, file := range entry.filesFor(named.Part, d.Paths) {
			wanted = append(wanted, wantedFile{HubFile: file})
		}
		return wanted, nil
	}
	if repo := repoNamed(named.Path); repo != "" {
		return []wantedFile{{HubFile: HubFile{named.Part, hub.Item{Repo: repo}}}}, nil
	}
	if paths.Absent(named.Path) {
		return nil, errUnknownName(named.Path)
	}
	return []wantedFile{{HubFile: HubFile{Part: named.Part}, local: named.Path}}, nil
}

// fetch returns a local path for each file. It asks the hub only about those that the cache lacks.
func (d *download) fetch(ctx context.Context, wanted []wantedFile) ([]Path, error) {
	var local []Path
	for _, file := range wanted {
		path, err := d.add(ctx, file)
		if err != nil {
			return nil, cmp.Or(ctx.Err(), modelError(err))
		}
		local = append(local, Path{file.Part, path})
	}
	if err := d.run(ctx); err != nil {
		return nil, cmp.Or(ctx.Err(), modelError(err))
	}
	return local, nil
}

// add returns the path that a file has, or will have in the cache after run.
func (d *download) add(ctx context.Context, file wantedFile) (string, error) {
	if file.local != "" {
		return file.local, nil
	}
	if err := d.openClient(); err != nil {
		return "", err
	}
	if cached := d.client.Find(file.Item); cached != "" {
		return cached, nil
	}
	if d.repos[file.Repo] == nil {
		repo, err := d.client.List(ctx, file.Repo)
		if err != nil {
			return "", err
		}
		d.repos[file.Repo] = repo
	}
	checkIndex := func(index []byte) error {
		switch {
		case file.Part != Whole || (index == nil && d.anyPart):
			return nil
		case index == nil:
			return errors.New("it is not a diffusers pipeline; download the file that you want, and give its path")
		}
		return checkPipeline(index)
	}
	needed, path, err := d.client.Choose(ctx, d.repos[file.Repo], file.Path, checkIndex)
	if err != nil {
		return "", fmt.Errorf("%s: %w", file.Repo, err)
	}
	needed = slices.DeleteFunc(needed, func(f hub.File) bool { return slices.Contains(d.missing, f) })
	d.missing = append(d.missing, needed...)
	return path, nil
}

// openClient is put off until a name needs the hub, so that local files open whatever the HF_ variables say.
func (d *download) openClient() error {
	if d.client != nil {
		return nil
	}
	client, err := hub.FromEnv()
	if err != nil {
		return err
	}
	client.Waiting = func(wait time.Duration) {
		d.Notice.Printf("the hub is limiting requests; waiting %v, as it asks", wait.Round(time.Second))
	}
	d.client = client
	d.repos = map[string]*hub.Repo{}
	return nil
}

// run announces the size and the licenses of the missing files, and then downloads them.
func (d *download) run(ctx context.Context) error {
	if len(d.missing) == 0 {
		return nil
	}
	d.Notice.Printf("downloading %s into %s", hub.Bytes(d.client.Missing(d.missing...)), d.client.Cache)
	var lines []string
	for _, repo := range d.repos {
		license := cmp.Or(repo.License, "not stated; see its page")
		lines = append(lines, fmt.Sprintf("%s/%s has the license: %s", d.client.Endpoint, repo.Name, license))
		for word, terms := range catalogue().Terms {
			if strings.Contains(strings.ToLower(repo.Name), word) {
				lines[len(lines)-1] += ". " + terms
			}
		}
	}
	slices.Sort(lines)
	for _, line := range lines {
		d.Notice.Printf("%s", line)
	}
	return d.client.Fetch(ctx, d.missing, hub.Observer{
		Waiting: func(f hub.File) { d.Notice.Printf("waiting for another process, which is fetching %s", f.Path) },
		Progress: func(f hub.File, done, total int64) {
			if d.Download != nil {
				d.Download(f.Path, done, total)
			}
		},
	})
}
