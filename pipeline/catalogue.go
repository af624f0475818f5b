package pipeline

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
	"github.com/reel/reel/weights/hub"
)

type catalogueEntry struct {
	Name, Description string
	Gigabytes         float64
	Files             []hubFile
	Optional          map[models.Part]string // the names of other entries
}

type hubFile struct {
	Part models.Part // "" for all that it holds
	hub.Item
}

var catalogue = sync.OnceValue(func() (c struct {
	Pipelines []string
	Models    []catalogueEntry
}) {
	if err := json.Unmarshal(assets.Catalogue, &c); err != nil {
		panic(err) // it is embedded
	}
	return c
})

var nameSeparators = regexp.MustCompile(`[\s._-]`)

// entryNamed finds a name in any letter case and with any separators, or gives nil.
func entryNamed(name string) *catalogueEntry {
	for _, entry := range catalogue().Models {
		if strings.EqualFold(nameSeparators.ReplaceAllString(entry.Name, ""), nameSeparators.ReplaceAllString(name, "")) {
			return &entry
		}
	}
	return nil
}

// checkPipeline refuses the model_index.json of a model that reel cannot run.
func checkPipeline(index []byte) error {
	var pipeline struct {
		Class string `json:"_class_name"`
	}
	if json.Unmarshal(index, &pipeline) != nil || !slices.Contains(catalogue().Pipelines, pipeline.Class) {
		return fmt.Errorf("its pipeline is %q, and reel runs %s", pipeline.Class, strings.Join(catalogue().Pipelines, ", "))
	}
	return nil
}

// NamedModel describes a name that Config takes in place of a path.
type NamedModel struct {
	Name        string
	Description string
	Size        int64 // roughly, in bytes; 0 if it is not known
	Present     bool  // it is whole in the cache
}

// Models lists the catalogue, and then the other diffusers repositories in the cache that reel can run. It asks no server.
func Models() ([]NamedModel, error) {
	client, err := hub.FromEnv()
	if err != nil {
		return nil, fault.Errorf(ErrModel, "%w", err)
	}
	var list []NamedModel
	others := client.Cached()
	for _, entry := range catalogue().Models {
		info := NamedModel{entry.Name, entry.Description, int64(entry.Gigabytes * 1e9), true}
		for _, file := range entry.Files {
			info.Present = info.Present && client.Find(file.Item) != ""
			others = slices.DeleteFunc(others, func(repo string) bool { return strings.EqualFold(repo, file.Repo) })
		}
		list = append(list, info)
	}
	for _, repo := range others {
		if folder := client.Find(hub.Item{Repo: repo}); folder != "" {
			if index, err := os.ReadFile(filepath.Join(folder, weights.PipelineIndex)); err == nil && checkPipeline(index) == nil {
				list = append(list, NamedModel{Name: repo, Description: "a diffusers repository", Present: true})
			}
		}
	}
	return list, nil
}
