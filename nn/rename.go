package nn

import (
	"maps"
	"strings"
)

// Rename respells what follows the prefix in the names that have it, so that one struct can bind several layouts.
func Rename(tensors Tensors, prefix string, spelling *strings.Replacer) {
	renamed := Tensors{}
	for name, t := range tensors {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			renamed[prefix+spelling.Replace(rest)] = t
			delete(tensors, name)
		}
	}
	maps.Copy(tensors, renamed)
}
