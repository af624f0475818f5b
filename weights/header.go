package weights

import (
	"cmp"
	"path/filepath"

	"github.com/reel/reel/ggml"
)

// largestKept is the size in bytes up to which a Header has a tensor's values. Some variants of a model show only in a bias.
const largestKept = 4 << 10

// Header is a set without its weights: enough to bind a model and to check its jobs, in a few megabytes. It is stored
// with encoding/gob, so its fields keep their names.
type Header struct {
	Path    string // only as much of its end as Set.Name reads
	Meta    map[string]any
	Tensors map[string]*headerTensor
	Raw     map[string]Raw
}

type headerTensor struct {
	Name, Type string
	Shape      []int
	Data       []byte
	Quant      *headerQuant
}

type headerQuant struct {
	Scales, Global, ColumnScales   *headerTensor
	BlockRows, BlockCols, Rotation int
	Tiled                          bool
}

// Header refers to the set's memory. It has the whole of a Raw tensor that is a list of bytes, such as a tokenizer.
func (s *Set) Header() Header {
	path, _ := filepath.Abs(s.Path)
	h := Header{Path: filepath.Base(path), Meta: s.Meta, Tensors: map[string]*headerTensor{}, Raw: map[string]Raw{}}
	for path != filepath.Dir(path) && (IsShard(filepath.Base(path)) || fixedFolder.MatchString(filepath.Base(path))) {
		path = filepath.Dir(path)
		h.Path = filepath.Base(path) + "/" + h.Path
	}
	for name, t := range s.Tensors {
		h.Tensors[name] = headerOf(t)
	}
	for name, raw := range s.Raw {
		if len(raw.Data) > largestKept && (raw.Type != "U8" || len(raw.Shape) != 1) {
			raw.Data = nil
		}
		h.Raw[name] = raw
	}
	return h
}

func headerOf(t *ggml.Tensor) *headerTensor {
	if t == nil {
		return nil
	}
	h := &headerTensor{Name: t.Name, Type: t.Type.String(), Shape: t.Shape}
	if len(t.Data) <= largestKept {
		h.Data = t.Data
	}
	if q := t.Quant; q != nil {
		h.Quant = &headerQuant{headerOf(q.Scales), headerOf(q.Global), headerOf(q.ColumnScales), q.BlockRows, q.BlockCols, q.Rotation, q.Tiled}
	}
	return h
}

// Set has tensors without values, as a manifest gives them.
func (h Header) Set() (_ *Set, err error) {
	set := newSet(h.Path)
	if h.Meta != nil {
		set.Meta = h.Meta
	}
	for name, raw := range h.Raw {
		set.Raw[name] = raw
	}
	for name, t := range h.Tensors {
		if set.Tensors[name], err = cmp.Or(t, &headerTensor{}).tensor(); err != nil {
			return nil, err
		}
	}
	return set, nil
}

func (h *headerTensor) tensor() (*ggml.Tensor, error) {
	if h == nil {
		return nil, nil
	}
	size, _, err := listed{name: h.Name, kind: h.Type, shape: h.Shape}.wantedSize()
	kind, known := ggml.TypeNamed(h.Type)
	if err != nil || !known || size == 0 || h.Data != nil && uint64(len(h.Data)) != size {
		return nil, damaged("tensor %q is %s %v", h.Name, h.Type, h.Shape)
	}
	t := ggml.Weight(h.Name, kind, h.Data, h.Shape...)
	if q := h.Quant; q != nil {
		scales, scalesErr := q.Scales.tensor()
		global, globalErr := q.Global.tensor()
		columns, columnsErr := q.ColumnScales.tensor()
		t.Quant = &ggml.Quant{
			Scales: scales, Global: global, ColumnScales: columns, BlockRows: q.BlockRows, BlockCols: q.BlockCols, Rotation: q.Rotation, Tiled: q.Tiled,
		}
		err = cmp.Or(scalesErr, globalErr, columnsErr)
	}
	return t, err
}
