package ggml

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"unsafe"
)

// Fingerprint is equal for graphs that compute the same from the same inputs. A weight with a name counts by where
// its data lies, so the fingerprint holds only while that data stays there unchanged.
func Fingerprint(inputs, outputs []*Tensor) (sum [sha256.Size]byte) {
	hash, numbers := sha256.New(), map[*Tensor]int{}
	var text []byte
	add := func(values ...int) {
		text = binary.AppendVarint(text, int64(len(values)))
		for _, v := range values {
			text = binary.AppendVarint(text, int64(v))
		}
	}
	addTensors := func(tensors []*Tensor) {
		add(len(tensors))
		for _, t := range tensors {
			add(numbers[t])
		}
	}
	addData := func(leaf *Tensor) {
		switch {
		case leaf == nil:
			add()
		case leaf.Name != "":
			add(int(uintptr(unsafe.Pointer(unsafe.SliceData(leaf.Data)))))
		default:
			text = append(text, leaf.Data...)
		}
	}
	for i, t := range Ancestors(slices.Concat(inputs, outputs)) {
		numbers[t] = i
		add(int(t.Op), int(t.Type), len(t.Data))
		add(t.Shape...)
		addTensors(t.Src)
		attr := t.Attr
		if attr.Window != nil {
			text = fmt.Append(text, *attr.Window)
			attr.Window = nil // its address differs between equal graphs
		}
		if len(t.Src) > 0 {
			text = fmt.Append(text, attr)
		} else {
			addData(t)
		}
		if q := t.Quant; q != nil {
			text = fmt.Append(text, q.BlockRows, q.BlockCols, q.Tiled, q.Rotation)
			for _, scales := range q.tensors() {
				addData(scales)
			}
		}
		hash.Write(text)
		text = text[:0]
	}
	addTensors(inputs)
	addTensors(outputs)
	hash.Write(text)
	return [sha256.Size]byte(hash.Sum(nil))
}
