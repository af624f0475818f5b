package modelfiles

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/lora"
	"github.com/reel/reel/weights"
)

// loraFolders are where ComfyUI and AUTOMATIC1111 keep LoRAs, relative to their folder of models or to their root.
var loraFolders = []string{"loras", "Lora", "models/loras", "models/Lora"}

// FindLoRA looks for a LoRA by its name under a folder of models, as pipeline.Pipeline.FindLoRA describes.
func FindLoRA(modelFolder, name string) (string, error) {
	_, existing := FindExtra(name)
	if existing != nil || !filepath.IsLocal(name) || !needsSearch(modelFolder) {
		return name, nil
	}
	found := searchLoRAs(modelFolder, name)
	switch len(found) {
	case 0:
		return name, nil
	case 1:
		return found[0], nil
	}
	return "", fault.Errorf(fault.ErrRequest, "several LoRAs are named %s; give the path of one:\n  %s", name, strings.Join(found, "\n  "))
}

// searchLoRAs returns one path for each distinct file of that name.
func searchLoRAs(modelFolder, name string) (found []string) {
	var current []string
	for _, folder := range loraFolders {
		current = append(current, filepath.Join(modelFolder, folder))
	}
	var seen []os.FileInfo
	entries := 0
	for depth := 0; depth < maxFolderDepth && entries < maxFolderEntries; depth++ {
		var next []string
		for _, folder := range current {
			path, info := FindExtra(filepath.Join(folder, name))
			isSeen := slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) })
			if info != nil && !isSeen {
				found = append(found, path)
				seen = append(seen, info)
			}
			if entries < maxFolderEntries {
				inside, count := subfolders(folder)
				next = append(next, inside...)
				entries += count
			}
		}
		if depth == 0 && len(found) > 0 { // the name is as ComfyUI lists it, so namesakes in subfolders do not count
			break
		}
		current = next
	}
	return found
}

// subfolders follows links and skips hidden folders. count is the number of entries of any kind.
func subfolders(folder string) (inside []string, count int) {
	entries, _ := os.ReadDir(folder) // most of loraFolders do not exist
	for _, entry := range entries {
		if entry.Type().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		info, err := os.Stat(path)
		if err == nil && info.IsDir() {
			inside = append(inside, path)
		}
	}
	return inside, len(entries)
}

// MatchLoRA returns the changes that a LoRA makes to layers of the model that was loaded from these files.
func (f *Files) MatchLoRA(model models.Model, layers []models.Layer, set *weights.Set, weight float32, notice Notice) ([]lora.Change, error) {
	adapter, err := readLoRA(set)
	if err != nil {
		return nil, modelError(err)
	}
	if fitter, ok := model.(models.LoRAFitter); ok {
		if err := fitter.FitLoRA(set, adapter); err != nil {
			return nil, fault.Errorf(fault.ErrModel, "%s: %w", set.Path, err)
		}
	}
	changes, unmatched, err := lora.Match(adapter, weight, layers)
	switch {
	case err != nil:
		return nil, fault.Errorf(fault.ErrModel, "%s: %w; use a LoRA that was trained for this %s model", set.Path, err, f.Family.Name)
	case len(adapter.Updates) == 0:
		return nil, fault.Errorf(fault.ErrModel,
			"%s holds no low-rank factors and no differences; use a LoRA here, and no whole model or embedding", set.Path)
	case len(changes) == 0:
		return nil, fault.Errorf(fault.ErrModel, "%s: none of its keys, such as %q, matches a layer; use a LoRA that was trained for %s",
			set.Path, unmatched[0], f.Family.Name)
	case len(unmatched) > 0:
		examples := unmatched[:min(len(unmatched), 3)]
		notice.Printf("%s: %d of its keys match nothing and are left out, such as %q", set.Path, len(unmatched), examples)
	}
	return changes, nil
}

// readLoRA refuses a file that could be applied only in part.
func readLoRA(set *weights.Set) (*weights.LoRA, error) {
	if err := set.Undecodable(); err != nil {
		return nil, err
	}
	adapter, err := set.LoRA()
	if err != nil {
		return nil, err
	}
	return adapter, set.UnsupportedAdapter(adapter)
}

// PresetCache remembers which preset and control video each LoRA calls for with one model, so that a batch reads a LoRA's header once and
// not for every job. The zero value is ready for use, and it is safe for concurrent use.
type PresetCache struct {
	mutex  sync.Mutex
	byPath map[string]cachedPreset
	fixed  map[string]cachedPreset // of LoRAs that are not on this machine; Files.Seal sets it
}

type cachedPreset struct {
	info    os.FileInfo
	preset  *models.Preset
	control *models.Control
	err     error // of the control
}

// Of returns a distillation LoRA's preset. It returns nil for an ordinary LoRA, and for a file that cannot be read:
// opening that will say what is wrong.
func (c *PresetCache) Of(model models.Model, path string) *models.Preset {
	return c.read(model, path).preset
}

// ControlOf is that of a models.Controller, and likewise nil for a file that cannot be read.
func (c *PresetCache) ControlOf(model models.Model, path string) (*models.Control, error) {
	cached := c.read(model, path)
	return cached.control, cached.err
}

func (c *PresetCache) read(model models.Model, path string) cachedPreset {
	const maxCached = 1024
	if cached, ok := c.fixed[path]; ok {
		return cached
	}
	path, info := FindExtra(path)
	if info == nil {
		return cachedPreset{}
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if cached := c.byPath[path]; unchanged(cached.info, info) {
		return cached
	}
	set, err := weights.Peek(path)
	if err != nil {
		return cachedPreset{}
	}
	defer func() { _ = set.Close() }() // it was only read
	if c.byPath == nil || len(c.byPath) >= maxCached {
		c.byPath = map[string]cachedPreset{}
	}
	cached := cachedPreset{info: info, preset: model.PresetWith(set)}
	if controller, ok := model.(models.Controller); ok {
		cached.control, cached.err = controller.ControlOf(set)
	}
	c.byPath[path] = cached
	return cached
}
