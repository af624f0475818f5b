package weights

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/reel/reel/ggml"
)

const ggufAlignment = 32 // the format's default

func padding(size int64) int64 { return -size & (ggufAlignment - 1) }

func inGGUF(t ggml.Type) bool { return slices.Contains(slices.Collect(maps.Values(ggufTypes)), t) }

func ggufKind(t ggml.Type) uint32 {
	for kind, known := range ggufTypes {
		if known == t {
			return kind
		}
	}
	panic("weights: GGUF has no " + t.String())
}

// ggufKeys is metadata as a file has it: each value is its kind and then its bytes.
type ggufKeys map[string][]byte

var little = binary.LittleEndian

func appendText(b []byte, text string) []byte {
	return append(little.AppendUint64(b, uint64(len(text))), text...)
}

func (k ggufKeys) setText(key, text string) {
	k[key] = appendText(little.AppendUint32(nil, ggufString), text)
}

func (k ggufKeys) setNumber(key string, number uint32) {
	k[key] = little.AppendUint32(little.AppendUint32(nil, ggufUint32), number)
}

// ggufKeys returns the set's metadata. A GGUF's is copied from its header, because Meta does not keep the types of
// numbers, and other programs check them.
func (s *Set) ggufKeys() ggufKeys {
	keys := ggufKeys{}
	if len(s.mappings) > 0 && bytes.HasPrefix(s.mappings[0].data, []byte("GGUF")) {
		r := &ggufReader{rest: s.mappings[0].data[16:]} // after the version and the number of tensors
		for range r.uint(8) {
			key := r.name()
			from := r.rest
			r.value(r.uint(4), 0)
			keys[key] = from[:len(from)-len(r.rest)]
		}
		return keys
	}
	for key, value := range s.Meta {
		// A tokenizer.model is binary, and is needed only if there is no tokenizer.json beside it.
		text, isText := value.(string)
		if isText && (utf8.ValidString(text) || s.Meta[strings.TrimSuffix(key, ".model")+".json"] == nil) {
			keys.setText(key, text)
		}
	}
	if config := s.adapterConfig(); config != nil { // PEFT keeps a LoRA's alpha in a file beside it
		text, _ := json.Marshal(config) // it came from JSON
		keys.setText("lora_adapter_metadata", string(text))
	}
	return keys
}

// ggufHeader is all that comes before the first tensor. Its length does not depend on their kinds and offsets.
func ggufHeader(keys ggufKeys, tensors []ggufTensor) []byte {
	b := little.AppendUint32([]byte("GGUF"), 3)
	b = little.AppendUint64(b, uint64(len(tensors)))
	b = little.AppendUint64(b, uint64(len(keys)))
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		b = append(appendText(b, key), keys[key]...)
	}
	for _, t := range tensors {
		b = little.AppendUint32(appendText(b, t.name), uint32(len(t.shape)))
		for _, size := range slices.Backward(t.shape) {
			b = little.AppendUint64(b, uint64(size))
		}
		b = little.AppendUint64(little.AppendUint32(b, t.kind), t.offset)
	}
	return append(b, make([]byte, padding(int64(len(b))))...)
}
