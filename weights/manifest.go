package weights

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/reel/reel/ggml"
)

// FromManifest gives the tensors of a real file, without values or metadata. The manifest, NAME.tsv.gz, has a line
// for each: its name, its type and its sizes.
func FromManifest(manifests fs.FS, name string) (*Set, error) {
	file, err := manifests.Open("manifests/" + name + ".tsv.gz")
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	set := newSet(name)
	lines := bufio.NewScanner(text)
	for lines.Scan() {
		fields := strings.Fields(strings.ReplaceAll(lines.Text(), ",", " "))
		kind, known := ggml.TypeNamed(fields[1])
		shape := make([]int, len(fields)-2)
		for i := range shape {
			shape[i], err = strconv.Atoi(fields[2+i])
			if err != nil || !known {
				return nil, fmt.Errorf("the manifest of %s has the line %q", name, lines.Text())
			}
		}
		set.Tensors[fields[0]] = ggml.Weight(fields[0], kind, nil, shape...)
	}
	set.attachScales()
	return set, lines.Err()
}
