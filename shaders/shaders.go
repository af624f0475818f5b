// Package shaders holds the GPU kernels: their sources, the argument they take, and their compiled forms.
//
// The kernels in portable/ are written once, in the part of C that CUDA, GLSL and OpenCL share, with the few
// macros that each language's prelude defines. A back end's own folder adds what needs its hardware.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package shaders

import (
	"embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/ggml/compiler"
)

//go:embed portable cuda vulkan opencl compiled
var files embed.FS

// Kernel is one entry point, made from a source file and macro definitions.
type Kernel struct {
	Name    string
	Threads int // in a group
	// A group of a product or of attention computes this many rows and columns of the output.
	TileRows, TileCols int
	// SharedBytes is the shared memory that a CUDA launch asks for.
	SharedBytes int
	// Suits, unless nil, says whether the kernel can take an instruction that its set can.
	Suits func(*compiler.Instr) bool
	// Cluster, unless 0, says that the kernel's groups go from tile to tile, and come in sets of that many.
	Cluster int
	// Maps, unless nil, gives a CUDA kernel's second argument.
	Maps func(*Args) []TensorMap

	file    string
	defines string // NAME=VALUE, separated by spaces
}

// MatrixKernels run on matrix hardware. They take BF16 operands in aligned chunks of eight values; other operands
// go to the portable kernels. Products are listed smallest first. Attention takes the first that is wide enough.
type MatrixKernels struct {
	MatMul, Conv, Attention []*Kernel
	// Peaks, unless nil, runs before each of the others, and leaves the operands' magnitudes at Args.Peaks.
	Peaks *Kernel
	// FP8, unless nil, multiplies E4M3 matrices. PeakRows and Map then make those.
	FP8 *Kernel
	// Thin, unless nil, takes long sums whose result is no more than one of its tiles high or wide.
	Thin *Kernel
	// PlainNorm, unless nil, is faster than Norm at what compiler.Instr.PlainNorm describes.
	PlainNorm *Kernel
}

// All lists the kernels.
func (m *MatrixKernels) All() []*Kernel {
	all := slices.Concat(m.MatMul, m.Conv, m.Attention, []*Kernel{m.Peaks, m.Thin, m.PlainNorm})
	if m.FP8 != nil {
		all = append(all, m.FP8, PeakRows)
	}
	return slices.DeleteFunc(all, func(k *Kernel) bool { return k == nil })
}

// OpenCLSource is a portable kernel in OpenCL C, which the driver compiles.
func OpenCLSource(k *Kernel) string { return k.source("opencl/prelude.h") }

// Portable is the kernels that make a complete back end, in F32 arithmetic.
var Portable = []*Kernel{
	Copy, Rows, RareRows, Map, Reduce, Condense, Norm, Rotate, Filter,
	MatMul[0], MatMul[1], Conv[0], Conv[1], Attention[0], Attention[1],
}

// The portable kernels. Those that come in several sizes are listed smallest first.
var (
	Copy = portable("copy", "copy.h", "")
	Rows = portable("rows", "rows.h", "RARE=0")
	// RareRows takes the types from ggml.IQ1_S on, with blocks.Codebooks as its third source.
	RareRows = portable("rare_rows", "rows.h", "RARE=1")
	Map      = portable("map", "map.h", "")
	Reduce   = portable("reduce_rows", "reductions.h", "NORM=0 PEAK=0")
	Norm     = portable("norm_rows", "reductions.h", "NORM=1 PEAK=0")
	// PeakRows is not among the Portable kernels, because only FP8 needs it.
	PeakRows = portable("peak_rows", "reductions.h", "NORM=0 PEAK=1")
	Condense = portable("condense_rows", "condense.h", "")
	Rotate   = portable("rotate_heads", "rotate.h", "")
	Filter   = portable("filter_time", "filter.h", "")

	MatMul = []*Kernel{
		portable("matmul_64", "product.h", "CONV=0").tiled(64, 64),
		portable("matmul_128", "product.h", "CONV=0").tiled(128, 128),
	}
	Conv = []*Kernel{
		portable("conv_64", "product.h", "CONV=1").tiled(64, 64),
		portable("conv_128", "product.h", "CONV=1").tiled(128, 128),
	}
	Attention = []*Kernel{
		portable("attention_64", "attention.h", "").tiled(64, 64),
		portable("attention_128", "attention.h", "").tiled(64, 128),
	}
)

func portable(name, file, defines string) *Kernel {
	return &Kernel{Name: name, Threads: 256, file: "portable/" + file, defines: defines}
}

func (k *Kernel) tiled(rows, cols int) *Kernel {
	k.TileRows, k.TileCols = rows, cols
	return k
}

var includeLine = regexp.MustCompile(`(?m)^#include "(.+)"$`)

// source is the kernel as one text. Included files are named from this folder, but for "prelude.h", which is
// the language's own, and "args.h", which is derived from Args.
func (k *Kernel) source(prelude string) string {
	var text strings.Builder
	defines := fmt.Sprintf("NAME=%s THREADS=%d TILE_ROWS=%d TILE_COLS=%d %s", k.Name, k.Threads, k.TileRows, k.TileCols, k.defines)
	for define := range strings.FieldsSeq(defines) {
		fmt.Fprintf(&text, "#define %s\n", strings.Replace(define, "=", " ", 1))
	}
	var expand func(name string) string
	expand = func(name string) string {
		switch name {
		case "prelude.h":
			name = prelude
		case "args.h":
			return declarations()
		}
		content, err := files.ReadFile(name)
		if err != nil {
			panic(err) // the sources are embedded
		}
		return includeLine.ReplaceAllStringFunc(string(content), func(line string) string {
			return expand(includeLine.FindStringSubmatch(line)[1])
		})
	}
	return text.String() + expand(k.file)
}
