package jobs

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// MentionedEmbeddings lists the textual inversions in a folder and its subfolders that some prompts mention. Among
// namesakes it takes a safetensors file before a pickle, which is refused when it is opened, and then the one that is
// least deep. As in sd-cli, a missing folder counts as empty.
func MentionedEmbeddings(folder string, prompts ...string) (mentioned []string) {
	const mostEntries = 50_000
	var files []string
	entries := 0
	_ = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		entries++
		if entries > mostEntries {
			return fs.SkipAll
		}
		if err == nil && !entry.IsDir() && (weights.IsPickle(name) || strings.EqualFold(filepath.Ext(name), ".safetensors")) {
			files = append(files, name)
		}
		return nil // what cannot be read is not offered
	})
	rank := func(name string) int {
		if weights.IsPickle(name) {
			return mostEntries
		}
		return strings.Count(name, "/")
	}
	slices.SortStableFunc(files, func(a, b string) int { return rank(a) - rank(b) })
	names := make([]string, len(files))
	for i, file := range files {
		names[i] = models.InversionName(file)
	}
	for m := range models.Mentions(strings.Join(prompts, "\n"), names) {
		if path := filepath.Join(folder, files[m.Name]); !slices.Contains(mentioned, path) {
			mentioned = append(mentioned, path)
		}
	}
	return mentioned
}

// addEmbeddings adds those of the job's folder of textual inversions, once the prompts have been read.
func (r inputReader) addEmbeddings() error {
	if !r.job.Has("embd-dir") {
		return nil
	}
	folder, err := r.inputs("embd-dir", r.job.Text("embd-dir"))
	if err == nil {
		folder, err = filepath.Abs(folder)
	}
	if err != nil {
		return err
	}
	prompts := []string{r.request.Prompt}
	if r.request.NegativePrompt != nil {
		prompts = append(prompts, *r.request.NegativePrompt)
	}
	for _, found := range MentionedEmbeddings(folder, prompts...) {
		path, err := r.inputs("embedding", found)
		if err != nil {
			return err
		}
		r.request.Embeddings = append(r.request.Embeddings, path)
	}
	return nil
}
