package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/weights"
)

// Item is one file of a repository. Without a path it is a folder: the files that weights.Open reads of a diffusers
// pipeline or of a single network.
type Item struct{ Repo, Path string }

// variants are in the order of choice for a download, the smaller first.
var variants = []string{"fp16", "bf16", ""}

// Find gives the path of an item that is complete in the cache, or "". It asks no server.
func (c *Client) Find(item Item) string {
	for _, snapshot := range c.Snapshots(item.Repo) {
		path := filepath.Join(snapshot, item.Path)
		if sizeOf(path) >= 0 || (item.Path == "" && isComplete(snapshot)) {
			return path
		}
	}
	return ""
}

// components lists the folders of a snapshot that hold its networks.
func components(snapshot string) ([]string, error) {
	index, err := os.ReadFile(filepath.Join(snapshot, weights.PipelineIndex))
	if errors.Is(err, fs.ErrNotExist) {
		return []string{"."}, nil
	} else if err != nil {
		return nil, err
	}
	return weights.Components(index)
}

// present lists the files of a folder whose links lead somewhere.
func present(folder string) (names []string) {
	entries, _ := os.ReadDir(folder) // it may not be there
	for _, entry := range entries {
		if sizeOf(filepath.Join(folder, entry.Name())) >= 0 {
			names = append(names, entry.Name())
		}
	}
	return names
}

// isComplete judges by names, since an interrupted download, ours or another program's, leaves no list of what it lacks.
func isComplete(snapshot string) bool {
	folders, err := components(snapshot)
	return err == nil && !slices.ContainsFunc(folders, func(folder string) bool {
		return checkComponent(folder, present(filepath.Join(snapshot, folder))) != nil
	})
}

// checkComponent returns an error that says what the files of a folder lack to be a component, or nil.
func checkComponent(folder string, names []string) error {
	has := func(name string) bool { return slices.Contains(names, name) }
	complete := has("scheduler_config.json")
	if strings.HasPrefix(folder, "tokenizer") || folder == "processor" {
		complete = has("tokenizer.json") || has("tokenizer.model") || (has("vocab.json") && has("merges.txt"))
	} else if folder != "scheduler" {
		shards, err := weights.Shards(names, variants...)
		if len(shards) == 0 && slices.ContainsFunc(names, weights.IsPickle) {
			return errors.New("it has its weights only as pickles, which reel does not read; use a repository with safetensors")
		}
		if err != nil {
			return err
		}
		complete = len(shards) > 0 && has("config.json")
	}
	switch {
	case complete:
		return nil
	case folder == ".":
		return errors.New("it is not laid out as a diffusers or transformers model; download the file that you want, and give its path")
	}
	return fmt.Errorf("its folder %s is incomplete", folder)
}

// Choose lists the files of an item, and gives the path that it will have. Of a diffusers pipeline it first fetches
// model_index.json, and lets accept refuse that; accept gets nil for a single network.
func (c *Client) Choose(ctx context.Context, repo *Repo, item string, accept func(index []byte) error) (files []File, local string, err error) {
	if item != "" {
		f, ok := repo.Files[item]
		if !ok {
			return nil, "", fmt.Errorf("it has no %s; download a file in its place, and give its path", item)
		}
		return []File{f}, c.Path(f), nil
	}
	var index []byte
	if f, ok := repo.Files[weights.PipelineIndex]; ok {
		err = c.Fetch(ctx, []File{f}, Observer{func(File, int64, int64) {}, func(File) {}})
		if err == nil {
			index, err = os.ReadFile(c.Path(f))
		}
	}
	if err == nil {
		err = accept(index)
	}
	local = c.in(repo.Name, "snapshots", repo.commit)
	folders, unreadable := components(local)
	err = cmp.Or(err, unreadable)
	if err != nil {
		return nil, "", err
	}
	var texts []File
	for _, folder := range folders {
		var names []string
		for _, name := range slices.Sorted(maps.Keys(repo.Files)) {
			if path.Dir(name) != folder {
				continue
			}
			names = append(names, path.Base(name))
			if weights.IsText(path.Base(name)) {
				texts = append(texts, repo.Files[name])
			}
		}
		if err := checkComponent(folder, names); err != nil {
			return nil, "", err
		}
		if cached, _ := weights.Shards(present(filepath.Join(local, folder)), variants...); len(cached) > 0 {
			continue // any cached variant will do
		}
		shards, _ := weights.Shards(names, variants...)
		for _, shard := range shards {
			files = append(files, repo.Files[path.Join(folder, shard)])
		}
	}
	return append(texts, files...), local, nil // the weights last, since isComplete checks only some of the texts
}
