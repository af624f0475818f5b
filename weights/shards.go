package weights

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	numberedName = regexp.MustCompile(`(?i)^(.*-)(\d{5})(-of-(\d{5})(?:\.\w+)?\.(gguf|safetensors))$`)
	indexName    = regexp.MustCompile(`(?i)\.safetensors(\.\w+)?\.index(\.\w+)?\.json$`)
)

// addNamed adds a file. The first of several shards, or their index, stands for them all.
func (s *Set) addNamed(path string) (err error) {
	folder, name := filepath.Split(path)
	var shards []string
	m := numberedName.FindStringSubmatch(name)
	switch {
	case indexName.MatchString(name):
		shards, err = listedShards(path)
	case m != nil && strings.EqualFold(m[5], "safetensors"):
		shards, err = numberedShards(path, m)
	default: // a GGUF says itself whether it is a shard
		if err := s.addFile(path, ""); err != nil || s.Number("split.count", 0) <= 1 {
			return err
		}
		return s.addGGUFShards(path, m)
	}
	if err == nil {
		err = s.addShards(folder, shards)
	}
	if err == nil && IsShard(shards[0]) { // so this is a Hugging Face folder
		err = s.addTexts(filepath.Dir(path), "")
	}
	return err
}

func (s *Set) addShards(folder string, names []string) error {
	for _, name := range names {
		if err := s.addFile(folder+name, ""); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: its shard %s is missing; download that into the same folder", s.Path, name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// numberedShards takes a path, and its name's match of numberedName.
func numberedShards(path string, m []string) (names []string, err error) {
	count, _ := strconv.Atoi(m[4]) // five digits
	if count > maxShards {
		return nil, fmt.Errorf("%s: %w", path, overLimit("shards", maxShards))
	}
	for i := range max(count, 1) {
		names = append(names, fmt.Sprintf("%s%05d%s", m[1], i+1, m[3]))
	}
	if m[0] != names[0] {
		return nil, fmt.Errorf("%s: this is one of several shards; name the first, %s", path, names[0])
	}
	return names, nil
}

func listedShards(path string) ([]string, error) {
	text, err := readSmall(path, maxIndex)
	if err != nil {
		return nil, err
	}
	var index struct {
		Files map[string]string `json:"weight_map"`
	}
	err = json.Unmarshal(text, &index)
	names := slices.Compact(slices.Sorted(maps.Values(index.Files)))
	elsewhere := func(name string) bool { return !filepath.IsLocal(name) || strings.ContainsAny(name, `/\`) }
	if err != nil || len(names) == 0 || len(names) > maxShards || slices.ContainsFunc(names, elsewhere) {
		return nil, fmt.Errorf("%s: %w", path, damaged("it does not list from 1 to %d shards in its own folder", maxShards))
	}
	return names, nil
}

// addGGUFShards adds the remaining shards, after the first has been read.
func (s *Set) addGGUFShards(path string, m []string) error {
	count := s.Number("split.count", 0)
	tensors := s.Number("split.tensors.count", -1)
	if m == nil || m[4] != fmt.Sprintf("%05.0f", count) {
		return fmt.Errorf("%s: this is one of %v shards; give them their names back, which end like -00001-of-%05.0f.gguf", path, count, count)
	}
	names, err := numberedShards(path, m)
	if err != nil {
		return err
	}
	folder, _ := filepath.Split(path)
	if err := s.addShards(folder, names[1:]); err != nil {
		return err
	}
	if have := len(s.Tensors) + len(s.Raw); tensors >= 0 && float64(have) != tensors {
		return fmt.Errorf("%s: its shards have %d tensors, and should have %v; download them all from one place", path, have, tensors)
	}
	return nil
}
