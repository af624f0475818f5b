package weights

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// PipelineIndex is the file that marks a diffusers folder, and names its sub-folders.
const PipelineIndex = "model_index.json"

// IndexPath is that of a folder's PipelineIndex, or of the index that a modular pipeline is saved with in its place.
func IndexPath(folder string) string {
	path, modular := filepath.Join(folder, PipelineIndex), filepath.Join(folder, "modular_"+PipelineIndex)
	if _, err := os.Stat(path); os.IsNotExist(err) {
		return modular
	}
	return path
}

// Components lists the subfolders that a model_index.json names, without those that generation does not need.
func Components(index []byte) ([]string, error) {
	if len(index) > MaxConfig {
		return nil, overLimit("bytes", MaxConfig)
	}
	var entries map[string]any
	if err := json.Unmarshal(index, &entries); err != nil {
		return nil, damaged("%v", err)
	}
	unneeded := []string{"safety_checker", "feature_extractor", "image_encoder", "prompt_enhancer"}
	if entries["tokenizer"] != nil { // otherwise the processor has the vocabulary
		unneeded = append(unneeded, "processor")
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(entries)), func(name string) bool {
		class, _ := entries[name].([]any) // a library and a class, or two nulls; a modular pipeline adds where it came from
		return len(class) < 2 || class[1] == nil || !componentName.MatchString(name) || slices.Contains(unneeded, name)
	}), nil
}

var (
	componentName = regexp.MustCompile(`^[A-Za-z]\w*$`)
	// Versions of diffusers have put the variant before the shard's number and after it.
	shardName = regexp.MustCompile(`^(?:model|diffusion_pytorch_model)(\.\w+)?(?:-\d+-of-(\d+))?(\.\w+)?\.safetensors$`)
)

// IsShard reports whether a name is that of the weights, or of some of them, in a Hugging Face folder.
func IsShard(name string) bool { return shardName.MatchString(name) }

// Shards picks, among the names in one network's folder, the files of the first complete variant. The plain variant is
// "". It is an error if a variant has some of its shards and none is complete.
func Shards(names []string, variants ...string) (shards []string, err error) {
	for _, variant := range variants {
		byCount := map[int][]string{} // a folder that was saved twice may have a single file beside shards
		for _, name := range names {
			if m := shardName.FindStringSubmatch(name); m != nil && strings.TrimPrefix(m[1]+m[3], ".") == variant {
				count, _ := strconv.Atoi(m[2])
				byCount[max(count, 1)] = append(byCount[max(count, 1)], name)
			}
		}
		for _, count := range slices.Sorted(maps.Keys(byCount)) {
			if len(byCount[count]) >= count {
				return byCount[count][:count], nil
			}
			err = fmt.Errorf("it has %d of its %d shards; download the rest", len(byCount[count]), count)
		}
	}
	return nil, err
}

// IsText reports whether a file of a network's folder is one of the settings or vocabularies that Open reads.
func IsText(name string) bool {
	return name == "merges.txt" || name == "tokenizer.model" || name == "chat_template.jinja" ||
		(strings.HasSuffix(name, ".json") && !strings.Contains(name, ".index.") && !strings.HasPrefix(name, "."))
}

// IsPickle reports whether a file's name is that of a PyTorch checkpoint.
func IsPickle(name string) bool {
	return slices.Contains([]string{".ckpt", ".pt", ".pth", ".bin"}, strings.ToLower(filepath.Ext(name)))
}

func (s *Set) addFolder(folder string) error {
	index, err := readSmall(IndexPath(folder), MaxConfig)
	if os.IsNotExist(err) {
		err = s.addNetwork(folder, "")
	} else if err == nil {
		err = s.addPipeline(folder, index)
	}
	if err == nil && len(s.mappings) == 0 {
		return fmt.Errorf("%s: this folder holds no model*.safetensors or diffusion_pytorch_model*.safetensors; "+
			"name a Hugging Face model's folder, or a file", folder)
	}
	return err
}

func (s *Set) addPipeline(folder string, index []byte) error {
	components, err := Components(index)
	if err != nil {
		return fmt.Errorf("%s: %w", IndexPath(folder), err)
	}
	for _, name := range components {
		if _, err := os.Stat(filepath.Join(folder, name)); os.IsNotExist(err) {
			continue // it may come from another file
		}
		if err := s.addNetwork(filepath.Join(folder, name), name); err != nil {
			return err
		}
	}
	s.Meta[PipelineIndex] = string(index)
	return nil
}

// addNetwork adds the weights and texts of one folder, under the component's name unless that is "".
func (s *Set) addNetwork(folder, component string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	shards, err := Shards(names, "", "fp16", "bf16")
	if err != nil {
		return fmt.Errorf("%s: %w", folder, err)
	}
	if at := slices.IndexFunc(names, IsPickle); at >= 0 && len(shards) == 0 {
		return fmt.Errorf("%s: %w", filepath.Join(folder, names[at]), errPickle)
	}
	if len(s.mappings)+len(shards) > maxShards {
		return fmt.Errorf("%s: %w", folder, overLimit("shards", maxShards))
	}
	for _, shard := range shards {
		if err := s.addFile(filepath.Join(folder, shard), strings.TrimPrefix(component+".", ".")); err != nil {
			return err
		}
	}
	return s.addTexts(folder, component)
}

func isRegularFileWithin(path string, maxBytes int) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() <= int64(maxBytes)
}

// addTexts reads a folder's configs and vocabularies into Meta. It skips a file that is too large, unless it is a
// config: a loader would silently use its defaults, so that is an error.
func (s *Set) addTexts(folder, component string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	room := maxText
	for key := range s.Meta {
		room -= len(s.Text(key))
	}
	for _, entry := range entries {
		name := entry.Name()
		limit := room
		path := filepath.Join(folder, name)
		if name == "config.json" || name == "scheduler_config.json" {
			limit = MaxConfig
		} else if !IsText(name) || !isRegularFileWithin(path, room) {
			continue
		}
		text, err := readSmall(path, limit)
		if err != nil {
			return err
		}
		s.Meta[strings.TrimPrefix(component+"/"+name, "/")] = string(text)
		room -= len(text)
	}
	if config, ok := s.Meta["config.json"]; ok {
		s.Meta["config"] = config
	}
	return nil
}
