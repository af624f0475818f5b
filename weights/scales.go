package weights

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
)

// This file joins each quantized layer's codes and scales into one weight with a ggml.Quant. A layer that cannot be
// joined becomes Raw, under the name of its format: without its scales it would load, and give wrong results.

// companions are the tensors that describe a layer's weight, by their name suffixes.
var companions = []string{"weight_scale", "weight_scale_2", "weight_scale_inv", "input_scale", "pre_quant_scale", "comfy_quant"}

// layerFormat is ComfyUI's description of a quantized layer.
type layerFormat struct {
	Format    string       `json:"format"`
	Convrot   bool         `json:"convrot"`
	GroupSize int          `json:"convrot_groupsize"`
	Params    *layerFormat `json:"params"` // some converters nest the last two here
}

// quantLayer is a weight and its companions, each of which may be among the set's Tensors or Raw.
type quantLayer struct {
	set    *Set
	prefix string // the weight's name without "weight", as in "attn.to_q." or "attn.in_proj_"
	layerFormat
}

func (s *Set) attachScales() {
	s.respellScales()
	listed := s.listedFormats()
	prefixes := map[string]bool{}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(s.Tensors)), slices.Collect(maps.Keys(s.Raw))) {
		for _, last := range companions {
			prefix, found := strings.CutSuffix(name, last)
			if found && s.has(prefix+"weight") {
				prefixes[prefix] = true
			}
		}
	}
	for prefix := range prefixes {
		layer := quantLayer{set: s, prefix: prefix}
		weight, lacking := layer.join(listed)
		if lacking != "" {
			raw := s.asRaw(prefix + "weight")
			raw.Type = lacking
			s.Raw[prefix+"weight"] = raw
			delete(s.Tensors, prefix+"weight")
			continue
		}
		s.Tensors[prefix+"weight"] = weight
		delete(s.Raw, prefix+"weight")
		for _, last := range companions {
			if t := layer.tensor(last); t != nil {
				s.scales[prefix+last] = t
			}
			delete(s.Tensors, prefix+last)
			delete(s.Raw, prefix+last)
		}
	}
}

// respellScales renames scales to ComfyUI's current names, and drops the marker that its older FP8 files have.
func (s *Set) respellScales() {
	for _, name := range slices.Collect(maps.Keys(s.Tensors)) {
		dot := strings.LastIndexByte(name, '.')
		prefix, last := name[:dot+1], name[dot+1:]
		usual := map[string]string{"scale_weight": "weight_scale", "scale_input": "input_scale"}[last]
		if weight := s.Tensors[prefix+"weight"]; last == "scale" && weight != nil && weight.Type == ggml.NVFP4 {
			usual = "weight_scale" // llama.cpp's name for the second scale
		}
		if usual != "" && !s.has(prefix+usual) {
			s.Tensors[prefix+usual] = s.Tensors[name]
			delete(s.Tensors, name)
		}
	}
	maps.DeleteFunc(s.Tensors, func(name string, _ *ggml.Tensor) bool { return strings.HasSuffix(name, "scaled_fp8") })
	maps.DeleteFunc(s.Raw, func(name string, _ Raw) bool { return strings.HasSuffix(name, "scaled_fp8") })
}

// listedFormats reads the metadata that some files have in place of a comfy_quant tensor in each layer.
func (s *Set) listedFormats() map[string]json.RawMessage {
	var metadata struct {
		Layers map[string]json.RawMessage `json:"layers"`
	}
	if json.Unmarshal([]byte(s.Text("_quantization_metadata")), &metadata) != nil {
		return nil
	}
	return metadata.Layers
}

func (s *Set) asRaw(name string) Raw {
	if t := s.Tensors[name]; t != nil {
		return Raw{t.Type.String(), t.Shape, t.Data}
	}
	return s.Raw[name]
}

// tensor is a companion that holds numbers, or nil.
func (l quantLayer) tensor(last string) *ggml.Tensor {
	if t := l.set.Tensors[l.prefix+last]; t != nil && t.Type != ggml.I32 {
		return t
	}
	return nil
}

// bytesAs reinterprets a tensor of bytes as codes of a type. It returns nil unless the tensor is stored as one of the
// kinds.
func (l quantLayer) bytesAs(last string, as ggml.Type, kinds ...string) *ggml.Tensor {
	raw := l.set.asRaw(l.prefix + last)
	if !slices.Contains(kinds, raw.Type) || len(raw.Data) == 0 || len(raw.Shape) == 0 {
		return nil
	}
	shape := slices.Clone(raw.Shape)
	if shape[len(shape)-1]%as.Bytes(as.BlockValues()) != 0 {
		return nil
	}
	shape[len(shape)-1] = shape[len(shape)-1] / as.Bytes(as.BlockValues()) * as.BlockValues()
	t := ggml.Weight(l.prefix+last, as, raw.Data, shape...)
	if len(l.set.mappings) > 0 {
		t.Files = mappedFiles{l.set}
	}
	return t
}

// readFormat takes the layer's own description, or else the one that the metadata lists for it, with or without
// the prefixes of a whole checkpoint. It reports whether that is readable.
func (l *quantLayer) readFormat(listed map[string]json.RawMessage) bool {
	text := l.set.Raw[l.prefix+"comfy_quant"].Data
	name := strings.TrimSuffix(l.prefix, ".")
	for more := true; len(text) == 0 && more; {
		text = listed[name]
		_, name, more = strings.Cut(name, ".")
	}
	if len(text) == 0 || json.Unmarshal(text, &l.Format) == nil {
		return true
	}
	if len(text) > maxName || json.Unmarshal(text, &l.layerFormat) != nil {
		return false
	}
	if l.Params != nil {
		l.Convrot = l.Convrot || l.Params.Convrot
		l.GroupSize = cmp.Or(l.GroupSize, l.Params.GroupSize)
	}
	if l.Format == "" && l.set.Raw[l.prefix+"weight"].Type == "I8" {
		l.Format = "int8_tensorwise" // the first int8 files had no other format to tell it from
	}
	return true
}

// join returns the layer's weight with its Quant, or else the name of a format that reel lacks.
func (l quantLayer) join(listed map[string]json.RawMessage) (weight *ggml.Tensor, lacking string) {
	if !l.readFormat(listed) {
		return nil, "a damaged comfy_quant"
	}
	if name := l.set.foreignFormat(l.prefix); name != "" {
		return nil, name
	}
	q := &ggml.Quant{ColumnScales: l.tensor("pre_quant_scale")}
	switch l.Format {
	case "", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fn_rowwise", "float8_e4m3fn_blockwise":
		weight = l.tensor("weight")
		if weight == nil {
			return nil, l.unmarkedFormat()
		}
		if !l.set.has(l.prefix+"weight_scale") && !l.set.has(l.prefix+"weight_scale_inv") && q.ColumnScales == nil {
			return weight, ""
		}
		q.Scales = cmp.Or(l.tensor("weight_scale_inv"), l.tensor("weight_scale")) // despite its name, the first multiplies too
		if l.Format == "" && l.hasMXScales() {
			return nil, "MXFP8 without comfy_quant" // which alone says whether the scales are tiled
		}
		fitGrid(q, weight)
	case "int8_tensorwise":
		weight = l.bytesAs("weight", ggml.I8, "I8")
		q.Scales = l.tensor("weight_scale")
		fitGrid(q, weight)
	case "nvfp4":
		weight = l.bytesAs("weight", ggml.F4E2M1, "U8", "I8")
		q.Scales = l.bytesAs("weight_scale", ggml.F8E4M3, "F8_E4M3", "U8")
		q.Global = l.tensor("weight_scale_2")
		q.BlockRows, q.BlockCols = 1, 16
		q.Tiled = true
	case "mxfp8":
		weight = l.tensor("weight")
		q.Scales = l.bytesAs("weight_scale", ggml.F8E8M0, "F8_E8M0", "U8")
		q.BlockRows, q.BlockCols = 1, 32
		q.Tiled = true
	default:
		return nil, fmt.Sprintf("ComfyUI's %.40s", l.Format)
	}
	if l.Convrot {
		q.Rotation = cmp.Or(l.GroupSize, 256)
	}
	format := cmp.Or(l.Format, l.set.asRaw(l.prefix+"weight").Type)
	switch {
	case l.Convrot && l.Format != "int8_tensorwise":
		return nil, format + " with convrot"
	case weight == nil || !fits(q, weight) || !l.usesEveryScale(q):
		return nil, format + " with scales that do not fit it"
	}
	joined := ggml.Weight(weight.Name, weight.Type, weight.Data, weight.Shape...)
	joined.Quant = q
	joined.Files = weight.Files
	return joined, ""
}

func (l quantLayer) usesEveryScale(q *ggml.Quant) bool {
	has := func(last string) bool { return l.set.has(l.prefix + last) }
	return has("weight_scale_2") == (q.Global != nil) && (l.Format != "nvfp4" || q.Global != nil) &&
		has("pre_quant_scale") == (q.ColumnScales != nil) && (!has("weight_scale") || !has("weight_scale_inv"))
}

// hasMXScales reports whether the scales are bare exponents.
func (l quantLayer) hasMXScales() bool {
	scales := l.set.asRaw(l.prefix + "weight_scale")
	return scales.Type == "U8" || scales.Type == "F8_E8M0"
}

// unmarkedFormat names integer codes that no comfy_quant describes. Their makers differ in how they pack them.
func (l quantLayer) unmarkedFormat() string {
	kind := l.set.asRaw(l.prefix + "weight").Type
	switch {
	case l.Format != "":
		return l.Format + " stored as " + kind
	case l.set.has(l.prefix + "weight_scale_2"):
		return "NVFP4 without comfy_quant"
	case kind == "I8":
		return "INT8 without comfy_quant"
	}
	return kind + " with scales"
}

// fitGrid works out the blocks from the shape of the scales: one for all values, one for each row, or a matrix.
// It leaves them at 0 if no size of block gives that shape.
func fitGrid(q *ggml.Quant, weight *ggml.Tensor) {
	if weight == nil || len(weight.Shape) == 0 || q.Scales == nil {
		return
	}
	down := 1
	if len(q.Scales.Shape) > 0 {
		down = q.Scales.Dim(0)
	}
	rows := weight.Dim(0)
	if len(q.Scales.Shape) == 1 && down != 1 && down != rows {
		return // a list does not say which way its blocks lie
	}
	q.BlockRows = blockSize(rows, down)
	q.BlockCols = blockSize(weight.Len()/rows, q.Scales.Len()/down)
}

// blockSize returns the size at which that many blocks cover a length, or 0. It prefers a power of two: 192 values in
// two blocks are 128 and 64.
func blockSize(length, blocks int) int {
	least := (length + blocks - 1) / blocks
	power := 1 << bits.Len(uint(least-1))
	switch {
	case blocks == 1:
		return length
	case (length+power-1)/power == blocks:
		return power
	case length%blocks == 0:
		return least
	}
	return 0
}

// fits reports whether a descriptor's tensors have the sizes that the weight needs.
func fits(q *ggml.Quant, weight *ggml.Tensor) bool {
	const largestRotation = 1024
	if len(weight.Shape) == 0 || q.Scales == nil || q.BlockRows == 0 || q.BlockCols == 0 {
		return false
	}
	rows, cols := weight.Dim(0), weight.Len()/weight.Dim(0)
	down, across := q.ScaleGrid(rows, cols)
	if q.Tiled {
		down, across = ggml.TiledSize(down, across)
	}
	if r := q.Rotation; r != 0 {
		powerOfFour := r >= 4 && r&(r-1) == 0 && bits.Len(uint(r))%2 == 1
		if !powerOfFour || r > largestRotation || cols%r != 0 {
			return false
		}
	}
	return q.Scales.Len() == down*across && (q.Global == nil || q.Global.Len() == 1) &&
		(q.ColumnScales == nil || q.ColumnScales.Len() == cols)
}

// Stored returns the tensors as the file has them: the weights, and the scales that were attached to them.
func (s *Set) Stored() map[string]*ggml.Tensor {
	all := maps.Clone(s.Tensors)
	maps.Copy(all, s.scales)
	return all
}
