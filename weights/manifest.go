package weights

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io/fs"
	"slices"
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

// SyntheticConvrot gives a manifest's matrix as ComfyUI's rotated int8, with scales that give random codes
// about the size of trained weights.
func SyntheticConvrot(t *ggml.Tensor) *ggml.Tensor {
	codes, rows := ggml.Weight(t.Name, ggml.I8, nil, t.Shape...), t.Dim(0)
	codes.Quant = &ggml.Quant{Scales: ggml.Const(slices.Repeat([]float32{2e-4}, rows), rows, 1), BlockRows: 1, BlockCols: t.Dim(1), Rotation: 256}
	return codes
}
