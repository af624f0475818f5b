package pipeline

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/weights"
)

// A mutator damages model files. Most damage to bytes stops at the parser, so it also changes what a file says in
// ways that leave the file well formed.
type mutator struct{ *rand.Rand }

func oneOf[T any](m mutator, choices ...T) T { return choices[m.IntN(len(choices))] }

// headerSize is near enough for a GGUF, whose tensors fill all the rest but for some padding.
func headerSize(data []byte, set *weights.Set) int {
	size := len(data)
	for _, t := range set.Tensors {
		size -= len(t.Data)
	}
	return size
}

// changeBytes works on a copy of the file, whose content is the set.
func (m mutator) changeBytes(data []byte, set *weights.Set) ([]byte, string) {
	header := headerSize(data, set)
	at := m.IntN(oneOf(m, header, header, min(header, 1000)))
	switch m.IntN(16) {
	case 0:
		at = oneOf(m, at, m.IntN(len(data)))
		return data[:at], fmt.Sprint("cut at ", at)
	case 1:
		at = m.IntN(len(data))
		clear(data[at:])
		return data, fmt.Sprint("zeros from ", at)
	case 2:
		at = header + m.IntN(len(data)-header)
		copy(data[at:], bytes.Repeat([]byte{oneOf[byte](m, 0x7f, 0xff, 0x7b, 0x01)}, 1+m.IntN(64)))
		return data, fmt.Sprint("data at ", at)
	case 3:
		return slices.Delete(data, at, min(len(data), at+1+m.IntN(8))), fmt.Sprint("bytes lost at ", at)
	case 4, 5, 6:
		copy(data[at:], binary.LittleEndian.AppendUint64(nil, m.extreme())[:oneOf(m, 4, 8)])
		return data, fmt.Sprint("number at ", at)
	case 7, 8, 9, 10, 11:
		name := oneOf(m, slices.Sorted(maps.Keys(set.Tensors))...)
		m.changeEntry(data, set.Tensors[name])
		return data, "entry of " + name
	}
	data[at] ^= 1 << m.IntN(8)
	return data, fmt.Sprint("bit at ", at)
}

func (m mutator) extreme() uint64 {
	return oneOf(m, 0, 1, math.MaxUint64, m.Uint64N(45), 32*m.Uint64N(1000), 1<<m.IntN(64), 1<<m.IntN(64)-1)
}

// changeEntry changes a size, the type or the offset that a header has for a tensor.
func (m mutator) changeEntry(data []byte, t *ggml.Tensor) {
	if !bytes.HasPrefix(data, []byte("GGUF")) {
		_, entry, _ := bytes.Cut(data, []byte(`"`+t.Name+`"`))
		digit := oneOf(m, regexp.MustCompile(`\d`).FindAllIndex(entry[:bytes.IndexByte(entry, '}')], -1)...)
		entry[digit[0]] = oneOf(m, []byte("0123456789-e")...)
		return
	}
	_, entry, _ := bytes.Cut(data, append(binary.LittleEndian.AppendUint64(nil, uint64(len(t.Name))), t.Name...))
	switch kind := 4 + 8*len(t.Shape); m.IntN(3) {
	case 0:
		binary.LittleEndian.PutUint64(entry[4+8*m.IntN(len(t.Shape)):], m.extreme())
	case 1:
		binary.LittleEndian.PutUint32(entry[kind:], m.Uint32N(43))
	case 2:
		binary.LittleEndian.PutUint64(entry[kind+4:], m.extreme())
	}
}

var layerNumber = regexp.MustCompile(`\.\d+\.`)

// changeTensor leaves its data the size that its shape and type need.
func (m mutator) changeTensor(set *weights.Set) string {
	name := oneOf(m, slices.Sorted(maps.Keys(set.Tensors))...)
	t := set.Tensors[name]
	kind, shape := t.Type, slices.Clone(t.Shape)
	if len(shape) == 0 {
		shape = []int{1}
	}
	switch axis := m.IntN(len(shape)); m.IntN(12) {
	case 0:
		dots := strings.Count(name, ".")
		prefix := strings.Join(strings.Split(name, ".")[:1+m.IntN(dots+1)], ".")
		maps.DeleteFunc(set.Tensors, func(other string, _ *ggml.Tensor) bool { return strings.HasPrefix(other, prefix) })
		return "no " + prefix
	case 1:
		delete(set.Tensors, name)
		name = layerNumber.ReplaceAllString(name, fmt.Sprint(".", m.IntN(8), "."))
	case 2:
		kind = oneOf(m, ggml.Types()...)
	case 3:
		shape = slices.Delete(shape, axis, axis+1)
	case 4:
		shape = slices.Insert(shape, axis, 1+m.IntN(2))
	case 5:
		m.Shuffle(len(shape), func(i, j int) { shape[i], shape[j] = shape[j], shape[i] })
	case 6:
		shape = oneOf(m, nil, []int{1}, []int{t.Len()}, []int{1, 1, 1, 1, 1, t.Len()})
	case 7:
		name, kind, shape = name+"_scale", ggml.F32, oneOf(m, nil, shape[:1])
	default:
		shape[axis] = oneOf(m, 1, 2, 3, shape[axis]+1, shape[axis]*2, (shape[axis]+1)/2)
	}
	if len(shape) == 0 && kind.Quantized() || len(shape) > 0 && shape[len(shape)-1]%kind.BlockValues() != 0 {
		kind = ggml.F16
	}
	data := make([]byte, kind.Bytes(ggml.Input(name, kind, shape...).Len()))
	copy(data, t.Data)
	set.Tensors[name] = ggml.Weight(name, kind, data, shape...)
	return fmt.Sprint(name, " as ", kind, shape)
}

func (m mutator) anyValue() any {
	return oneOf[any](m, 0.0, -1.0, 1.0, 2.0, 3.0, 0.5, 1e-30, 1e3, 1e6, float64(1<<31), float64(1<<62), 1e300, nil, true, "", "{", []any{})
}

// changeSetting changes a value of the metadata, or one within a JSON text there.
func (m mutator) changeSetting(set *weights.Set) string {
	key := oneOf(m, slices.Sorted(maps.Keys(set.Meta))...)
	for _, config := range slices.Sorted(maps.Keys(set.Meta)) {
		if strings.Contains(config, "config") && m.IntN(3) > 0 && !strings.Contains(key, "config") {
			key = config
		}
	}
	var tree any
	switch value := set.Meta[key].(type) {
	case []float64:
		value = slices.Clone(value)
		value[m.IntN(len(value))] = oneOf(m, 0, 3, 5, -1, math.NaN())
		set.Meta[key] = value[m.IntN(2):]
	case []string:
		value = slices.Clone(value)
		value[m.IntN(len(value))] = oneOf(m, "", "\xff", "<bos>", strings.Repeat("a", 5000))
		set.Meta[key] = value[m.IntN(2):]
	default:
		if json.Unmarshal([]byte(set.Text(key)), &tree) != nil {
			set.Meta[key] = oneOf(m, m.anyValue(), m.anyValue(), any(math.NaN()), any(math.Inf(1)))
			return fmt.Sprint(key, " = ", set.Meta[key])
		}
		tree, where := m.changeJSON(tree)
		text, _ := json.Marshal(tree) // it has only what JSON can hold
		set.Meta[key] = string(text)
		return key + where
	}
	return "an item of " + key
}

func (m mutator) changeJSON(tree any) (changed any, where string) {
	switch branch := tree.(type) {
	case map[string]any:
		if len(branch) > 0 && m.IntN(20) > 0 {
			key := oneOf(m, slices.Sorted(maps.Keys(branch))...)
			branch[key], where = m.changeJSON(branch[key])
			return branch, "." + key + where
		}
	case []any:
		if len(branch) > 0 && m.IntN(4) > 0 {
			i := m.IntN(len(branch))
			branch[i], where = m.changeJSON(branch[i])
			return branch, fmt.Sprint(".", i, where)
		}
	}
	changed = m.anyValue()
	return changed, fmt.Sprint(" = ", changed)
}
