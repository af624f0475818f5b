package weights

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
)

var ggufTypes = map[uint32]ggml.Type{
	0: ggml.F32, 1: ggml.F16, 2: ggml.Q4_0, 3: ggml.Q4_1, 6: ggml.Q5_0, 7: ggml.Q5_1, 8: ggml.Q8_0,
	10: ggml.Q2_K, 11: ggml.Q3_K, 12: ggml.Q4_K, 13: ggml.Q5_K, 14: ggml.Q6_K, 20: ggml.IQ4_NL, 23: ggml.IQ4_XS,
	16: ggml.IQ2_XXS, 17: ggml.IQ2_XS, 18: ggml.IQ3_XXS, 19: ggml.IQ1_S, 21: ggml.IQ3_S, 22: ggml.IQ2_S, 29: ggml.IQ1_M,
	26: ggml.I32, 30: ggml.BF16, 34: ggml.TQ1_0, 35: ggml.TQ2_0, 39: ggml.MXFP4, 40: ggml.NVFP4, 41: ggml.Q1_0, 42: ggml.Q2_0,
}

// ggufRawTypes are those that reel reads and does not compute with.
var ggufRawTypes = map[uint32]string{24: "I8", 25: "I16", 27: "I64", 28: "F64"}

// ggufOtherTypes are named only for error messages: two that ggml uses for activations, and those that it has dropped.
var ggufOtherTypes = map[uint32]string{
	9: "Q8_1", 15: "Q8_K", 4: "Q4_2", 5: "Q4_3", 31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8",
	36: "IQ4_NL_4_4", 37: "IQ4_NL_4_8", 38: "IQ4_NL_8_8",
}

// The kinds of metadata value.
const (
	ggufUint8 = iota
	ggufInt8
	ggufUint16
	ggufInt16
	ggufUint32
	ggufInt32
	ggufFloat32
	ggufBool
	ggufString
	ggufArray
	ggufUint64
	ggufInt64
	ggufFloat64
)

// ggufReader walks the header. After the first error it gives zeros.
type ggufReader struct {
	rest   []byte
	listed int // values of arrays so far
	err    error
}

func (r *ggufReader) fail(err error) {
	if r.err == nil {
		r.rest, r.err = nil, err
	}
}

func (r *ggufReader) uint(bytes int) uint64 {
	var word [8]byte
	if len(r.rest) < bytes {
		r.fail(errCutOff)
		return 0
	}
	copy(word[:], r.rest[:bytes])
	r.rest = r.rest[bytes:]
	return binary.LittleEndian.Uint64(word[:])
}

// count reads the length of something whose items take at least a byte each. used is how much of the limit earlier
// items took.
func (r *ggufReader) count(what string, limit, used int) int {
	n := r.uint(8)
	switch {
	case n > uint64(limit-used):
		r.fail(overLimit(what, limit))
	case n > uint64(len(r.rest)):
		r.fail(errCutOff)
	default:
		return int(n)
	}
	return 0
}

func (r *ggufReader) take(n int) string {
	text := string(r.rest[:n])
	r.rest = r.rest[n:]
	return text
}

func (r *ggufReader) text() string { return r.take(r.count("bytes in a string", maxGGUFHeader, 0)) }
func (r *ggufReader) name() string { return r.take(r.count("bytes in a name", maxName, 0)) }

func (r *ggufReader) number(kind uint64) float64 {
	switch kind {
	case ggufUint8, ggufBool:
		return float64(r.uint(1))
	case ggufInt8:
		return float64(int8(r.uint(1)))
	case ggufUint16:
		return float64(r.uint(2))
	case ggufInt16:
		return float64(int16(r.uint(2)))
	case ggufUint32:
		return float64(r.uint(4))
	case ggufInt32:
		return float64(int32(r.uint(4)))
	case ggufFloat32:
		return float64(math.Float32frombits(uint32(r.uint(4))))
	case ggufUint64:
		return float64(r.uint(8))
	case ggufInt64:
		return float64(int64(r.uint(8)))
	case ggufFloat64:
		return math.Float64frombits(r.uint(8))
	}
	r.fail(damaged("its metadata has a value of kind %d", kind))
	return 0
}

func list[T any](r *ggufReader, n int, item func() T) []T {
	items := make([]T, 0, n)
	for ; n > 0 && r.err == nil; n-- {
		items = append(items, item())
	}
	return items
}

// value reads one metadata value. Arrays of arrays, which the format allows and no model needs, are skipped.
func (r *ggufReader) value(kind uint64, depth int) any {
	switch {
	case kind == ggufString:
		return r.text()
	case kind == ggufBool:
		return r.number(kind) != 0
	case kind != ggufArray || depth > 8:
		return r.number(kind)
	}
	kind = r.uint(4)
	n := r.count("values in its arrays", maxListed, r.listed)
	r.listed += n
	switch kind {
	case ggufString:
		return list(r, n, r.text)
	case ggufArray:
		for i := 0; i < n && r.err == nil; i++ {
			r.value(kind, depth+1)
		}
		return nil
	default:
		return list(r, n, func() float64 { return r.number(kind) })
	}
}

type ggufTensor struct {
	name   string
	shape  []int
	kind   uint32
	offset uint64
}

func (r *ggufReader) tensor() (t ggufTensor) {
	t.name = r.name()
	rank := r.uint(4)
	if rank > ggml.MaxRank {
		r.fail(overLimit(fmt.Sprintf("dimensions in tensor %q", t.name), ggml.MaxRank))
		return t
	}
	t.shape = list(r, int(rank), func() int { return int(r.uint(8)) })
	slices.Reverse(t.shape) // GGUF lists the innermost dimension first
	t.kind = uint32(r.uint(4))
	t.offset = r.uint(8)
	return t
}

func (s *Set) addGGUF(prefix string, data []byte) error {
	header := data[:min(len(data), maxGGUFHeader)]
	r := &ggufReader{rest: header[4:]}
	version := r.uint(4)
	switch {
	case version == 2<<24 || version == 3<<24:
		return errors.New("this is a big-endian GGUF, made for IBM's mainframes; use the ordinary, little-endian file")
	case r.err == nil && version != 2 && version != 3:
		return fmt.Errorf("this is GGUF version %d, and reel reads versions 2 and 3; convert it again", version)
	}
	tensorCount := r.count("tensors", maxEntries, 0)
	keyCount := r.count("keys", maxEntries, 0)
	own := newSet("") // each shard has its own alignment
	for ; keyCount > 0 && r.err == nil; keyCount-- {
		key := r.name()
		if _, twice := own.Meta[key]; twice {
			r.fail(damaged("two keys are named %q", key))
		}
		own.Meta[key] = r.value(r.uint(4), 0)
	}
	tensors := list(r, tensorCount, r.tensor)
	if errors.Is(r.err, errCutOff) && len(header) < len(data) {
		return overLimit("bytes of header", maxGGUFHeader)
	}
	if r.err != nil {
		return r.err
	}
	alignment := own.Number("general.alignment", ggufAlignment)
	if !(alignment >= 1 && alignment <= 1<<30) {
		return damaged("its alignment is %v", alignment)
	}
	maps.Copy(s.Meta, own.Meta)
	step := int(alignment)
	all := make([]listed, len(tensors))
	for i, t := range tensors {
		var err error
		all[i], err = t.listed(prefix, step)
		if err != nil {
			return err
		}
	}
	start := (len(header) - len(r.rest) + step - 1) / step * step
	return s.addTensors(all, data[min(start, len(data)):])
}

func (t ggufTensor) listed(prefix string, alignment int) (l listed, err error) {
	l = listed{name: prefix + t.name, kind: ggufRawTypes[t.kind], shape: t.shape, start: t.offset}
	if stored, ok := ggufTypes[t.kind]; ok {
		l.kind = stored.String()
	}
	if l.kind == "" {
		return l, fmt.Errorf("tensor %q has GGUF type %s, which reel cannot decode; use a Q4_K_M, Q8_0 or similar file",
			l.name, cmp.Or(ggufOtherTypes[t.kind], fmt.Sprint(t.kind)))
	}
	if t.offset%uint64(alignment) != 0 {
		return l, damaged("tensor %q does not start at a multiple of %d bytes", l.name, alignment)
	}
	l.size, _, err = l.wantedSize()
	return l, err
}
