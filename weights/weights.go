// Package weights reads model files: GGUF, safetensors, and Hugging Face and diffusers folders of safetensors.
// Files are mapped into memory, so opening one reads its header only.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package weights

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
)

// Set is the content of a file or a folder, whatever its format. In a diffusers folder, a tensor's name starts with
// its sub-folder, as in "unet.conv_in.weight".
type Set struct {
	Path    string
	Tensors map[string]*ggml.Tensor
	Raw     map[string]Raw
	// Meta holds strings, bools, numbers as float64, and slices of strings or of numbers. A folder's settings and
	// vocabularies are strings under their relative paths, such as "unet/config.json". The config.json of a single
	// network is also under "config".
	Meta map[string]any

	mappings []mapping
	scales   map[string]*ggml.Tensor // that have moved from Tensors into a weight's Quant
	hasGGUF  bool
}

// Open maps a file or a folder. The format is detected from the content. Errors start with the path.
func Open(path string) (*Set, error) {
	set, err := Peek(path)
	if err != nil {
		return nil, err
	}
	set.downcastF64()
	if err := set.restoreShapes(); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return set, nil
}

// Peek is Open for detecting what a file holds. It never reads values, so F64 tensors stay Raw, and those that
// ComfyUI-GGUF has reshaped keep their stored shapes.
func Peek(path string) (*Set, error) {
	set := newSet(path)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("%s: %w; check the path", path, fs.ErrNotExist)
	case err != nil:
	case info.IsDir():
		err = set.addFolder(path)
	default:
		err = set.addNamed(path)
	}
	if err != nil {
		return nil, errors.Join(err, set.Close())
	}
	set.normalizeLayout()
	return set, nil
}

// Parse reads a file that is already in memory, and keeps referring to the data.
func Parse(path string, data []byte) (*Set, error) {
	set := newSet(path)
	if err := set.add(path, "", data); err != nil {
		return nil, err
	}
	set.normalizeLayout()
	set.downcastF64()
	if err := set.restoreShapes(); err != nil {
		return nil, err
	}
	return set, nil
}

func newSet(path string) *Set {
	return &Set{
		Path: path, Tensors: map[string]*ggml.Tensor{}, Raw: map[string]Raw{}, Meta: map[string]any{},
		scales: map[string]*ggml.Tensor{},
	}
}

// Copy returns a set whose tensors can be renamed or removed without changing this one. It must not be closed.
func (s *Set) Copy() *Set {
	copied := *s
	copied.Tensors, copied.Raw = maps.Clone(s.Tensors), maps.Clone(s.Raw)
	return &copied
}

// normalizeLayout attaches scales and restores kernel shapes, once all files are read.
func (s *Set) normalizeLayout() {
	s.attachScales()
	s.unfoldKernels()
}

// Name is what the user or the publisher calls the model, in lower case: the last part of its path that is not one of
// Hugging Face's fixed names, and any name that it had before a conversion. Some settings can be detected only from that.
func (s *Set) Name() string {
	path, _ := filepath.Abs(s.Path) // "" if the working folder is gone
	for path != filepath.Dir(path) && (IsShard(filepath.Base(path)) || fixedFolder.MatchString(filepath.Base(path))) {
		path = filepath.Dir(path)
	}
	return strings.ToLower(strings.TrimSpace(filepath.Base(path) + " " + s.Text(ConvertedFrom)))
}

var fixedFolder = regexp.MustCompile(`^(unet|transformer|snapshots|[0-9a-f]{40}|(diffusion_pytorch_)?model\..*index.*json)$`)

// Text is a string of the metadata, or "".
func (s *Set) Text(key string) string {
	text, _ := s.Meta[key].(string)
	return text
}

// Config is the config.json of the network whose tensors have a prefix, or "". In a diffusers folder the prefix is
// the network's subfolder.
func (s *Set) Config(prefix string) string {
	return s.Text(strings.Replace(prefix, ".", "/", 1) + "config.json")
}

// Number is a number of the metadata, or the fallback.
func (s *Set) Number(key string, fallback float64) float64 {
	if number, ok := s.Meta[key].(float64); ok {
		return number
	}
	return fallback
}

var (
	errCutOff     = errors.New("the file is cut off; download it again")
	errUnfinished = errors.New("the download is not finished, and part of the file is still blank; let it finish, or download it again")
	errPickle     = errors.New("this is a pickle checkpoint, which can run code when it is loaded, so reel does not read it. " +
		"Use the model's .safetensors, or make one with PyTorch:\n  python -c \"import sys, torch, safetensors.torch as s; " +
		"c = torch.load(sys.argv[1], 'cpu', weights_only=True); s.save_file({k: v.contiguous().clone() " +
		"for k, v in c.get('state_dict', c).items() if torch.is_tensor(v)}, sys.argv[2])\" CHECKPOINT model.safetensors")
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("the file is damaged ("+format+"); download it again", args...)
}

// add reads a file, and puts the prefix before the names of its tensors.
func (s *Set) add(path, prefix string, data []byte) (err error) {
	start := data[:min(len(data), 512)]
	switch {
	case bytes.HasPrefix(data, []byte("GGUF")):
		s.hasGGUF = true
		err = s.addGGUF(prefix, data)
	case len(data) > 8 && data[8] == '{' && data[7] == 0: // no text file has that zero
		err = s.addSafetensors(prefix, data)
	case bytes.HasPrefix(data, []byte("PK\x03\x04")) && bytes.Contains(start, []byte("/data.pkl")),
		bytes.HasPrefix(data, []byte("\x80\x02\x8a\x0a")): // PyTorch's zip file, and its format before 1.6
		err = errPickle
	case bytes.HasPrefix(data, []byte("version https://git-lfs")):
		err = errors.New("this is a Git LFS pointer, not the model; run `git lfs pull` or download the file itself")
	case bytes.HasPrefix(bytes.TrimLeft(start, "\ufeff \t\r\n"), []byte("<")):
		err = errors.New("this is a web page, not the model; download the file itself, and not the page about it")
	case isZeros(start):
		err = errUnfinished
	default:
		err = errors.New("this is not a GGUF or safetensors file; check that the download is the model itself")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (s *Set) has(name string) bool {
	_, raw := s.Raw[name]
	return raw || s.Tensors[name] != nil
}

// count is the number of values in a shape.
func count(name string, shape []int) (int, error) {
	if len(shape) > ggml.MaxRank {
		return 0, overLimit(fmt.Sprintf("dimensions in tensor %q", name), ggml.MaxRank)
	}
	values := 1
	for _, size := range shape {
		if size < 0 || size > maxValues/max(values, 1) {
			return 0, damaged("tensor %q has the shape %v", name, shape)
		}
		values *= size
	}
	return values, nil
}

// listed is a tensor as a header has it.
type listed struct {
	name, kind  string // the kind is as safetensors or ggml.Type spells it
	shape       []int
	start, size uint64 // in bytes
}

// rawSizes has the bytes per value of the types that the formats know and reel does not compute with. A tensor of bytes
// holds quantized codes only where its layer's format says so.
var rawSizes = map[string]int{
	"BOOL": 1, "U8": 1, "I8": 1, "U16": 2, "I16": 2, "U32": 4, "U64": 8, "I64": 8, "F64": 8,
}

// wantedSize is the bytes that the shape takes, if the kind is known.
func (l listed) wantedSize() (size uint64, known bool, err error) {
	values, err := count(l.name, l.shape)
	t, computes := ggml.TypeNamed(l.kind)
	switch {
	case err != nil:
		return 0, false, err
	case !computes:
		return uint64(values * rawSizes[l.kind]), rawSizes[l.kind] != 0, nil
	case t.Quantized() && (len(l.shape) == 0 || l.shape[len(l.shape)-1]%t.BlockValues() != 0):
		return 0, false, damaged("the rows of tensor %q %v are not whole blocks of %s", l.name, l.shape, t)
	}
	return uint64(t.Bytes(values)), true, nil
}

// addTensors adds the tensors of one file. The caller has checked that their sizes agree with their shapes.
func (s *Set) addTensors(tensors []listed, data []byte) error {
	if len(s.Tensors)+len(s.Raw)+len(tensors) > maxEntries {
		return overLimit("tensors", maxEntries)
	}
	slices.SortStableFunc(tensors, func(a, b listed) int { return cmp.Compare(a.start, b.start) })
	var last listed
	for _, l := range tensors {
		switch {
		case s.has(l.name):
			return damaged("two tensors are named %q", l.name)
		case l.size == 0:
			s.Raw[l.name] = Raw{Type: l.kind, Shape: l.shape}
			continue
		case l.start > uint64(len(data)) || l.size > uint64(len(data))-l.start:
			return errCutOff
		case l.start < last.start+last.size:
			return damaged("tensors %q and %q overlap", last.name, l.name)
		}
		own := data[l.start:][:l.size:l.size]
		if t, ok := ggml.TypeNamed(l.kind); ok && rawSizes[l.kind] == 0 {
			s.Tensors[l.name] = ggml.Weight(l.name, t, own, l.shape...)
		} else {
			s.Raw[l.name] = Raw{l.kind, l.shape, own}
		}
		last = l
	}
	return nil
}

// Dequantize returns a weight's values on the host, whatever its stored type. It is meant for small tensors.
func Dequantize(weight *ggml.Tensor) []float32 {
	values := make([]float32, weight.Len())
	blocks.DequantizeWeight(weight, values, 0)
	return values
}
