package weights

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/reel/reel/ggml"
)

type safetensorsEntry struct {
	Type    string    `json:"dtype"`
	Shape   []int     `json:"shape"`
	Offsets [2]uint64 `json:"data_offsets"`
}

func (s *Set) addSafetensors(prefix string, data []byte) error {
	length := binary.LittleEndian.Uint64(data)
	rest := data[8:]
	if length > maxSafetensorsHeader {
		return overLimit("bytes of header", maxSafetensorsHeader)
	}
	if length > uint64(len(rest)) {
		return errCutOff
	}
	header, err := members(rest[:length], "tensors")
	if err != nil {
		return err
	}
	var tensors []listed
	var size uint64
	for _, m := range header {
		if m.key == "__metadata__" {
			err = s.addMetadata(m.value)
		} else {
			var l listed
			l, err = readEntry(prefix+m.key, m.value)
			tensors = append(tensors, l)
			size += l.size
		}
		if err != nil {
			return err
		}
	}
	data = rest[length:]
	if err := s.addTensors(tensors, data); err != nil {
		return err
	}
	if size != uint64(len(data)) {
		return damaged("%d of its bytes belong to no tensor", uint64(len(data))-size)
	}
	return nil
}

type member struct {
	key   string
	value []byte
}

// skipped is any JSON value, and keeps only its length.
type skipped int64

func (s *skipped) UnmarshalJSON(text []byte) error {
	*s = skipped(len(text))
	return nil
}

// members splits a JSON object. Unlike json.Unmarshal it stops at the limits, and sees a key that comes twice.
func members(text []byte, what string) (all []member, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	seen := map[string]bool{}
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil, damaged("its %s are not a JSON object", what)
	}
	for decoder.More() {
		token, err := decoder.Token()
		key, _ := token.(string)
		var length skipped
		switch {
		case err != nil:
		case len(all) > maxEntries: // one may be the metadata
			return nil, overLimit(what, maxEntries)
		case len(key) > maxName:
			return nil, overLimit("bytes in a name", maxName)
		case seen[key]:
			return nil, damaged("two %s are named %q", what, key)
		default:
			err = decoder.Decode(&length)
		}
		if err != nil {
			return nil, damaged("%v", err)
		}
		end := decoder.InputOffset()
		all = append(all, member{key, text[end-int64(length) : end]})
		seen[key] = true
	}
	if _, err := decoder.Token(); err != nil || len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return nil, damaged("its header does not end where it should")
	}
	return all, nil
}

// addMetadata takes the strings, which are all that the format allows.
func (s *Set) addMetadata(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	all, err := members(text, "keys")
	for _, m := range all {
		var value string
		if m.value[0] == '"' && json.Unmarshal(m.value, &value) == nil {
			s.Meta[m.key] = value
		}
	}
	return err
}

// once is a JSON field that counts its occurrences, to detect duplicates.
type once[T any] struct {
	value T
	times int
}

func (o *once[T]) UnmarshalJSON(text []byte) error {
	o.times++
	return json.Unmarshal(text, &o.value)
}

func readEntry(name string, text []byte) (listed, error) {
	if len(text) > maxName {
		return listed{}, overLimit(fmt.Sprintf("bytes in the entry of tensor %q", name), maxName)
	}
	var e struct {
		Type    once[string]   `json:"dtype"`
		Shape   once[[]int]    `json:"shape"`
		Offsets once[[]uint64] `json:"data_offsets"`
	}
	err := json.Unmarshal(text, &e)
	offsets := e.Offsets.value
	if err != nil || e.Type.times != 1 || e.Shape.times != 1 || e.Offsets.times != 1 || len(offsets) != 2 || offsets[0] > offsets[1] {
		return listed{}, damaged("tensor %q does not have one type, one shape and one range of bytes", name)
	}
	l := listed{name, e.Type.value, e.Shape.value, offsets[0], offsets[1] - offsets[0]}
	size, known, err := l.wantedSize()
	if known && size != l.size {
		err = damaged("the size of tensor %q does not match its shape", name)
	}
	return l, err
}

// WriteSafetensors stores weights under their names, and metadata unless that is nil.
func WriteSafetensors(w io.Writer, tensors []*ggml.Tensor, meta map[string]string) error {
	header := map[string]any{}
	var at uint64
	if meta != nil {
		header["__metadata__"] = meta
	}
	for _, t := range tensors {
		header[t.Name] = safetensorsEntry{t.Type.String(), append([]int{}, t.Shape...), [2]uint64{at, at + uint64(len(t.Data))}}
		at += uint64(len(t.Data))
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	text = append(text, bytes.Repeat([]byte(" "), -len(text)&7)...)
	if _, err := w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)); err != nil {
		return err
	}
	for _, t := range tensors {
		if _, err := w.Write(t.Data); err != nil {
			return err
		}
	}
	return nil
}
