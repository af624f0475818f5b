package weights

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
)

// ConvertedFrom is the metadata key for a converted file's original Name, which may be the only hint at its preset.
const ConvertedFrom = "reel.converted_from"

// Conversion is the plan of a GGUF file that has a set's tensors, under the same names and with the same shapes.
type Conversion struct {
	// Converted counts the tensors that change to the wanted type, Requantized those of them that were quantized
	// before, and Ragged the matrices that stay because their rows are not whole blocks.
	Converted, Requantized, Ragged int

	keys    ggufKeys
	entries []entry
}

// entry is one tensor to convert or copy.
type entry struct {
	name  string
	shape []int
	data  []byte
	files ggml.MappedFiles // nil unless the data is mapped

	rawKind uint32 // unless 0, the data is copied as this GGUF type, and the rest does not apply
	f64     bool   // the data is in F64, not in `from`
	// exact is a lossless type, which the tensor falls back to if `to` cannot hold its values.
	from, to, exact ggml.Type
	scaled          *ggml.Tensor // unless nil, the weight, which has a Quant
}

func (e *entry) values() int {
	n := 1
	for _, size := range e.shape {
		n *= size
	}
	return n
}

func (e *entry) size() int64 {
	if e.rawKind != 0 {
		return int64(len(e.data))
	}
	return int64(e.to.Bytes(e.values()))
}

// ggufFileTypes gives general.file_type. Those of the K types are the "_S" ones, which mix in the least.
var ggufFileTypes = map[ggml.Type]uint32{
	ggml.F32: 0, ggml.F16: 1, ggml.Q4_0: 2, ggml.Q8_0: 7, ggml.Q4_K: 14, ggml.Q5_K: 16, ggml.Q6_K: 18, ggml.BF16: 32,
}

// NewConversion plans to store a set's inner matrices in the type to, and the rest exactly. The set comes from
// Peek, and must stay open. Errors start with the set's path.
func NewConversion(s *Set, to ggml.Type) (*Conversion, error) {
	c := &Conversion{keys: s.ggufKeys()}
	if err := c.gather(s); err != nil {
		return nil, err
	}
	inBlocks := slices.ContainsFunc(c.entries, func(e entry) bool { return numberedBlock.MatchString(e.name) })
	for i := range c.entries {
		e := &c.entries[i]
		e.to = e.exact
		switch {
		case e.rawKind != 0 || e.from == ggml.I32 || e.values() == 0:
		case to != ggml.F32 && !isInnerMatrix(e.name, e.shape, inBlocks):
		case to.Quantized() && e.shape[1]%to.BlockValues() != 0:
			c.Ragged++
		case to != e.from || e.f64 || e.scaled != nil:
			e.to = to
			c.Converted++
			if (e.from.Quantized() || e.from == ggml.I8) && to.Quantized() {
				c.Requantized++
			}
		}
	}
	maps.DeleteFunc(c.keys, func(key string, _ []byte) bool { return key == "general.alignment" || strings.HasPrefix(key, "split.") })
	delete(c.keys, "_quantization_metadata") // lists the layers that had scales
	c.keys.setNumber("general.file_type", ggufFileTypes[to])
	c.keys.setNumber("general.quantization_version", 2)
	if c.keys[ConvertedFrom] == nil {
		c.keys.setText(ConvertedFrom, strings.ToValidUTF8(s.Name(), "?"))
	}
	return c, nil
}

var (
	numberedBlock = regexp.MustCompile(`^.*(?:block|blk|layer|refiner)s?[._]\d+\.`)
	notAMatMul    = regexp.MustCompile(`embed|embd|bias|table|lora`)
)

// isInnerMatrix reports whether a tensor is one of the matmul weights that hold most of a network's values and tolerate
// quantization best. In a network of numbered blocks, those outside them are its input, output and conditioning layers.
func isInnerMatrix(name string, shape []int, inBlocks bool) bool {
	block := numberedBlock.FindString(name)
	return len(shape) == 2 && strings.HasSuffix(name, "weight") && (block != "") == inBlocks &&
		!notAMatMul.MatchString(name[len(block):])
}

// rawKinds gives the GGUF types of the integers. It has no unsigned ones, but files use U8 only for strings of bytes.
var rawKinds = map[string]uint32{"BOOL": 24, "U8": 24, "I8": 24, "I16": 25, "I64": 27}

// gather lists the tensors by name.
func (c *Conversion) gather(s *Set) error {
	if err := s.Undecodable(); err != nil {
		return err
	}
	entries := map[string]entry{}
	for name, raw := range s.Raw {
		e := entry{name: name, shape: raw.Shape, data: raw.Data, f64: raw.Type == "F64", rawKind: rawKinds[raw.Type]}
		if len(s.mappings) > 0 {
			e.files = mappedFiles{s}
		}
		switch {
		case slices.Contains(raw.Shape, 0): // a marker
			e = entry{name: name, shape: []int{0}}
		case e.f64:
		case e.rawKind == 0:
			return fmt.Errorf("%s: tensor %q has type %q, which GGUF lacks; use the file as it is", s.Path, name, raw.Type)
		}
		entries[name] = e
	}
	for name, t := range s.Tensors {
		e := entry{name: name, shape: t.Shape, data: t.Data, files: t.Files, from: t.Type, exact: t.Type}
		switch {
		case t.Quant != nil:
			e.scaled = t
			e.exact = ggml.F32
		case !inGGUF(t.Type): // a float of 8 bits
			e.exact = ggml.BF16
		}
		if e.exact == ggml.BF16 && len(t.Shape) == 0 { // gguf-py cannot read such a scalar
			e.exact = ggml.F32
		}
		entries[name] = e
	}
	if len(entries) == 0 {
		return errors.New(s.Path + ": it holds no tensors; check that the download is the model itself")
	}
	c.entries = slices.SortedFunc(maps.Values(entries), func(a, b entry) int { return cmp.Compare(a.name, b.name) })
	return nil
}

// Size is that of the file, if every tensor fits its type.
func (c *Conversion) Size() int64 {
	size := int64(len(ggufHeader(c.keys, c.listing())))
	for _, e := range c.entries {
		size += e.size() + padding(e.size())
	}
	return size
}

func (c *Conversion) listing() (tensors []ggufTensor) {
	var at int64
	for _, e := range c.entries {
		tensors = append(tensors, ggufTensor{e.name, e.shape, cmp.Or(e.rawKind, ggufKind(e.to)), uint64(at)})
		at += e.size() + padding(e.size())
	}
	return tensors
}
