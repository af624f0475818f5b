package nn

import (
	"maps"
	"strings"
)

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
