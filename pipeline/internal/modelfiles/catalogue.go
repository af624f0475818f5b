package modelfiles

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/suggest"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/paths"
	"github.com/reel/reel/weights"
	"github.com/reel/reel/weights/hub"
)

// Entry is a model, or a part of one, that can be downloaded by name.
type Entry struct {
	Name, Description string
	Gigabytes         float64
	Files             []HubFile
	Optional          map[models.Part]string // the names of the entries that supply its on-demand parts
}

// entryLoRA marks an entry's file as one of Files.LoRAs.
const entryLoRA models.Part = "lora"

// HubFile is a file or a repository on the Hugging Face Hub.
type HubFile struct {
	Part models.Part
	hub.Item
}

type catalogueFile struct {
	Pipelines []string // the diffusers pipeline classes that reel runs
	Models    []Entry
	// Terms has what a user must know of a license before downloading, by a word in lower case that the names of its
	// repositories have.
	Terms map[string]string
}

var catalogue = sync.OnceValue(func() (c catalogueFile) {
	if err := json.Unmarshal(assets.Catalogue, &c); err != nil {
		panic(err) // the file is embedded, and a test reads it
	}
	return c
})

// Catalogue lists the entries. The caller must not change them.
func Catalogue() []Entry { return catalogue().Models }

var nameSeparators = regexp.MustCompile(`[\s._-]`)

// entryNamed finds a name in any letter case and with any separators, or returns nil.
func entryNamed(name string) *Entry {
	name = nameSeparators.ReplaceAllString(name, "")
	for _, entry := range Catalogue() {
		if strings.EqualFold(nameSeparators.ReplaceAllString(entry.Name, ""), name) {
			return &entry
		}
	}
	return nil
}

// Lookup returns the entry that a name means, or nil. A path that exists takes precedence over an entry.
func Lookup(name string) *Entry {
	if !paths.Absent(name) {
		return nil
	}
	return entryNamed(name)
}

// filesFor returns the entry's file for a part. For Whole it returns the files of all parts that the user has not named.
func (e *Entry) filesFor(part models.Part, named []Path) (files []HubFile) {
	for _, file := range e.Files {
		if file.Part == Whole || file.Part == part || (part == Whole && pathOf(file.Part, named) == "") {
			files = append(files, HubFile{cmp.Or(part, file.Part), file.Item})
		}
	}
	return files
}

func (e *Entry) supplies(part models.Part) bool {
	return slices.ContainsFunc(e.Files, func(file HubFile) bool { return file.Part == Whole || file.Part == part })
}

// repoNamed returns the repository that "owner/name" or the URL of its page means, or "". What looks like a mistyped
// local path is no repository, so that it is never sent to the hub.
func repoNamed(name string) string {
	repo, isURL := strings.CutPrefix(strings.TrimSpace(name), "https://huggingface.co/")
	repo = strings.TrimSuffix(repo, "/")
	repo = strings.TrimSuffix(repo, "/tree/main")
	if !hub.IsRepo(repo) {
		return ""
	}
	if !isURL && (IsModelFile(repo) || !paths.Absent(path.Dir(repo))) {
		return ""
	}
	return repo
}

func errUnknownName(name string) error {
	if IsModelFile(name) || strings.ContainsAny(name, `/\`) {
		return fault.Errorf(fault.ErrModel, "%s: %w; check the path", name, fs.ErrNotExist)
	}
	var names []string
	for _, entry := range Catalogue() {
		names = append(names, entry.Name)
	}
	return fault.Errorf(fault.ErrModel, "%s: %w%s; check the path, or give one of the names %s",
		name, fs.ErrNotExist, suggest.Hint(name, names), strings.Join(names, ", "))
}

// checkPipeline refuses the model_index.json of a diffusers pipeline that reel cannot run.
func checkPipeline(index []byte) error {
	var pipeline struct {
		Class string `json:"_class_name"`
	}
	err := json.Unmarshal(index, &pipeline)
	if err != nil || !slices.Contains(catalogue().Pipelines, pipeline.Class) {
		return fmt.Errorf("its pipeline is %q, and reel runs %s", pipeline.Class, strings.Join(catalogue().Pipelines, ", "))
	}
	return nil
}

// Listed is a line of List. It has the fields of pipeline.NamedModel.
type Listed struct {
	Name        string
	Description string
	Size        int64
	Present     bool
}

// List returns the catalogue, and then the other diffusers repositories in the cache that reel can run. It works offline.
func List() ([]Listed, error) {
	client, err := hub.FromEnv()
	if err != nil {
		return nil, modelError(err)
	}
	var list []Listed
	others := client.Cached()
	for _, entry := range Catalogue() {
		line := Listed{Name: entry.Name, Description: entry.Description, Size: int64(entry.Gigabytes * 1e9), Present: true}
		for _, file := range entry.Files {
			line.Present = line.Present && client.Find(file.Item) != ""
			others = slices.DeleteFunc(others, func(repo string) bool { return strings.EqualFold(repo, file.Repo) })
		}
		list = append(list, line)
	}
	for _, repo := range others {
		folder := client.Find(hub.Item{Repo: repo})
		if folder == "" {
			continue
		}
		index, err := os.ReadFile(filepath.Join(folder, weights.PipelineIndex))
		if err == nil && checkPipeline(index) == nil {
			list = append(list, Listed{Name: repo, Description: "a diffusers repository", Present: true})
		}
	}
	return list, nil
}
