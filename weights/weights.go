// Package weights reads model files: GGUF, safetensors, and Hugging Face folders of safetensors. Files are
// mapped into memory, so opening one reads its header only.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package weights

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/edsrzf/mmap-go"

	"github.com/reel/reel/ggml"
)

// Set is the content of a file or a folder, whatever its format.
type Set struct {
	Path    string
	Tensors map[string]*ggml.Tensor
	// Meta holds strings, bools, numbers as float64, and slices of strings or of numbers. A folder's
	// config.json and tokenizer.json are strings under "config" and "tokenizer.json".
	Meta map[string]any

	mappings []mmap.MMap
}

// Open maps a file or a folder. The format is told from the content. Errors start with the path.
func Open(path string) (*Set, error) {
	set := newSet(path)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%s: %w; check the path", path, fs.ErrNotExist)
	case err != nil:
	case info.IsDir():
		err = set.addFolder(path)
	default:
		err = set.addFile(path)
	}
	if err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return set, nil
}

// Parse reads a file that is already in memory, and keeps referring to the data.
func Parse(path string, data []byte) (*Set, error) {
	set := newSet(path)
	if err := set.add(path, data); err != nil {
		return nil, err
	}
	return set, nil
}

func newSet(path string) *Set {
	return &Set{Path: path, Tensors: map[string]*ggml.Tensor{}, Meta: map[string]any{}}
}

// Close unmaps the files. The tensors must not be used afterwards.
func (s *Set) Close() (err error) {
	for _, mapping := range s.mappings {
		err = errors.Join(err, mapping.Unmap())
	}
	s.mappings = nil
	return err
}

// Text is a string of the metadata, or "".
func (s *Set) Text(key string) string {
	text, _ := s.Meta[key].(string)
	return text
}

// Number is a number of the metadata, or the fallback.
func (s *Set) Number(key string, fallback float64) float64 {
	if number, ok := s.Meta[key].(float64); ok {
		return number
	}
	return fallback
}

func (s *Set) addFolder(folder string) error {
	shards, err := fs.Glob(os.DirFS(folder), "model*.safetensors")
	if err != nil || len(shards) == 0 {
		return fmt.Errorf("%s: this folder holds no model*.safetensors; name a Hugging Face model's folder, or a file", folder)
	}
	for _, shard := range shards {
		if err := s.addFile(filepath.Join(folder, shard)); err != nil {
			return err
		}
	}
	texts := map[string]any{}
	for key, name := range map[string]string{"config": "config.json", "tokenizer.json": "tokenizer.json"} {
		text, err := os.ReadFile(filepath.Join(folder, name))
		if err == nil {
			texts[key] = string(text)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	maps.Copy(s.Meta, texts)
	return nil
}

func (s *Set) addFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read, and the mapping outlives it
	if info, err := file.Stat(); err == nil && info.Size() == 0 {
		return fmt.Errorf("%s: the file is empty; download it again", path)
	}
	mapping, err := mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		return fmt.Errorf("%s: cannot map the file into memory: %w", path, err)
	}
	s.mappings = append(s.mappings, mapping)
	err = s.add(path, mapping)
	for _, t := range s.Tensors { // all of a set's files are mapped, or none
		t.Forget = forget
	}
	return err
}

var errCutOff = errors.New("the file is cut off; download it again")

func damaged(format string, args ...any) error {
	return fmt.Errorf("the file is damaged ("+format+"); download it again", args...)
}

func (s *Set) add(path string, data []byte) (err error) {
	switch {
	case bytes.HasPrefix(data, []byte("GGUF")):
		err = s.addGGUF(data)
	case len(data) > 8 && data[8] == '{':
		err = s.addSafetensors(data)
	case bytes.HasPrefix(data, []byte("version https://git-lfs")):
		err = errors.New("this is a Git LFS pointer, not the model; run `git lfs pull` or download the file itself")
	default:
		err = errors.New("this is not a GGUF or safetensors file; check that the download is the model itself")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// addTensor adds the tensor that starts at an offset of the data, and returns its size in bytes.
func (s *Set) addTensor(name string, t ggml.Type, shape []int, data []byte, offset uint64) (int, error) {
	const maxValues = 1 << 40 // far above any real tensor, and far below an overflow
	values := 1
	for _, size := range shape {
		if size < 1 || size > maxValues/values || len(shape) > ggml.MaxRank {
			return 0, damaged("tensor %q has the shape %v", name, shape)
		}
		values *= size
	}
	if t.Quantised() && (len(shape) == 0 || shape[len(shape)-1]%t.BlockValues() != 0) {
		return 0, damaged("the rows of tensor %q %v are not whole blocks of %s", name, shape, t)
	}
	if s.Tensors[name] != nil {
		return 0, damaged("two tensors are named %q", name)
	}
	size := t.Bytes(values)
	if offset > uint64(len(data)) || size > len(data)-int(offset) {
		return 0, errCutOff
	}
	s.Tensors[name] = ggml.Weight(name, t, data[offset:][:size:size], shape...)
	return size, nil
}
