// Package nn holds the layers that several networks share, and binds networks to their weights.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package nn

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/ggml"
)

// Tensors is a state dict: weights by name.
type Tensors = map[string]*ggml.Tensor

// Bind fills the struct that network points to, and removes the weights that it binds from tensors, so that
// those left in the end can be reported as unused.
//
// A field's `weight` tag extends the name, which starts with prefix; an embedded struct adds nothing to it.
// A slice takes the entries 0, 1 and so on while they exist, and needs the first. A pointer to a struct, and a
// tensor whose tag ends in ",optional", stay nil if there is nothing under their name.
func Bind(tensors Tensors, prefix string, network any) error {
	b := binder{tensors, slices.Sorted(maps.Keys(tensors))}
	return b.bind(reflect.ValueOf(network).Elem(), strings.TrimSuffix(prefix, "."), false)
}

type binder struct {
	tensors Tensors
	names   []string // sorted
}

// exists reports whether name is that of a tensor, or of a module that has tensors.
func (b binder) exists(name string) bool {
	at, _ := slices.BinarySearch(b.names, name+".")
	return b.tensors[name] != nil || at < len(b.names) && strings.HasPrefix(b.names[at], name+".")
}

func join(name, part string) string { return strings.Trim(name+"."+part, ".") }

func (b binder) bind(v reflect.Value, name string, optional bool) error {
	switch {
	case v.Type() == reflect.TypeFor[*ggml.Tensor]():
		if b.tensors[name] == nil && !optional {
			return fmt.Errorf("the tensor %s is missing", name)
		}
		v.Set(reflect.ValueOf(b.tensors[name]))
		delete(b.tensors, name)
	case v.Kind() == reflect.Pointer:
		if b.exists(name) {
			v.Set(reflect.New(v.Type().Elem()))
			return b.bind(v.Elem(), name, false)
		}
	case v.Kind() == reflect.Slice:
		for i := 0; (i == 0 && !optional) || b.exists(join(name, strconv.Itoa(i))); i++ {
			if i == MaxDepth {
				return fmt.Errorf("%s has over %d layers", name, MaxDepth)
			}
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			if err := b.bind(v.Index(i), join(name, strconv.Itoa(i)), false); err != nil {
				return err
			}
		}
	default:
		for field, value := range v.Fields() {
			tag, tagged := field.Tag.Lookup("weight")
			if !tagged && !field.Anonymous {
				continue
			}
			tag, optional := strings.CutSuffix(tag, ",optional")
			if err := b.bind(value, join(name, tag), optional); err != nil {
				return err
			}
		}
	}
	return nil
}

// Prefix returns the first of the prefixes under which a tensor of that name exists.
func Prefix(tensors Tensors, name string, prefixes ...string) (string, bool) {
	for _, prefix := range prefixes {
		if tensors[prefix+name] != nil {
			return prefix, true
		}
	}
	return "", false
}

// Discard removes the tensors under any of the prefixes, so that they are not reported as unused.
func Discard(tensors Tensors, prefixes ...string) {
	for name := range tensors {
		for _, prefix := range prefixes {
			if strings.HasPrefix(name, prefix) {
				delete(tensors, name)
			}
		}
	}
}

// Rename applies a replacer to the rest of every name that has the prefix, so that one struct can bind several layouts.
func Rename(tensors Tensors, prefix string, replacer *strings.Replacer) {
	renamed := Tensors{}
	for name, t := range tensors {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			renamed[prefix+replacer.Replace(rest)] = t
			delete(tensors, name)
		}
	}
	maps.Copy(tensors, renamed)
}
