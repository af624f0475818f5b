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

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

//go:embed portable cuda vulkan opencl compiled
var files embed.FS

// Kernel is one entry point, made from a source file and macro definitions.
type Kernel struct {
	Name    string
	Threads int // in a group
	// A group of a matmul or of attention computes this many rows and columns of the output.
	TileRows, TileCols int
	// HeadSize, if above TileCols, is the widest head of an attention kernel, whose groups then share a head's columns.
	HeadSize int
	// SharedBytes is the shared memory that a CUDA launch asks for.
	SharedBytes int
	// Suits, unless nil, restricts the instructions that the kernel takes, beyond what MatrixKernels says of all.
	Suits func(*compiler.Instr) bool
	// Biased marks an attention kernel that adds biases. It takes only the instructions that have some, and the
	// other kernels only those that have none, which keeps the cost of biases out of them.
	Biased bool
	// Cluster, unless 0, marks a persistent kernel, whose groups loop over the tiles. It is the groups in a cluster.
	Cluster int
	// Replaces names the kernels, if any, that have this one among their RunScaled.
	Replaces []string
	// Maps, unless nil, gives a CUDA kernel's second argument.
	Maps func(*Args) []TensorMap

	file    string
	defines string // NAME=VALUE, separated by spaces
}

// WidestHead is the largest head size that an attention kernel takes.
func (k *Kernel) WidestHead() int { return max(k.TileCols, k.HeadSize) }

// Takes reports whether the kernel's own limits let it run an instruction.
func (k *Kernel) Takes(in *compiler.Instr) bool {
	biased := in.Op == ggml.OpAttention && len(in.Biases()) > 0
	return k.Biased == biased && (k.Suits == nil || k.Suits(in))
}

// MatrixKernels run on matrix hardware. They take BF16 operands in aligned chunks of eight values; other operands
// go to the portable kernels. Matmuls are listed smallest first. Attention takes the first that is wide enough.
type MatrixKernels struct {
	MatMul, Conv, Attention []*Kernel
	// Int8Attention computes scores from the codes that QuantizeHeads makes. Each takes heads of just its TileCols, and
	// the first of a size is used.
	Int8Attention []*Kernel
	QuantizeHeads *Kernel
	// Neighborhood, unless nil, is neighborhood attention.
	Neighborhood *Kernel
	// AbsMax, unless nil, runs before each of those, and leaves the operands' largest magnitudes at Args.AbsMax.
	AbsMax *Kernel
	// FP8, unless nil, multiplies the E4M3 matrices that Quantize makes.
	FP8 *Kernel
	// Thin, unless nil, takes long sums whose result is no more than one of its tiles high or wide.
	Thin *Kernel
	// FusedNorm are faster than Norm at the instructions that suit them, and can end with RoPE.
	FusedNorm []*Kernel
	// FusedQuantize are faster than Quantize and NormQuantize at the instructions that suit them.
	FusedQuantize []*Kernel
}

// All lists the kernels.
func (m *MatrixKernels) All() []*Kernel {
	single := []*Kernel{m.QuantizeHeads, m.Neighborhood, m.AbsMax, m.FP8, m.Thin}
	all := slices.Concat(m.MatMul, m.Conv, m.Attention, m.Int8Attention, m.FusedNorm, m.FusedQuantize, single)
	return slices.DeleteFunc(all, func(k *Kernel) bool { return k == nil })
}

// OpenCLSource is a portable kernel in OpenCL C, which the driver compiles.
func OpenCLSource(k *Kernel) string { return k.source("opencl/prelude.h") }

// Portable is the kernels that make a complete back end, in F32 arithmetic.
var Portable = slices.Concat(
	[]*Kernel{Copy, Dequantize, DequantizeRare, Map, Reduce, Condense, Norm, Quantize, NormQuantize, RoPE, Filter, Neighborhood}, MatMul, Conv, Attention)

// The portable kernels. Those that come in several sizes are listed smallest first.
var (
	Copy = portable("copy", "copy.h", "")
	// Dequantize also looks up rows through an index.
	Dequantize = portable("dequantize", "dequantize.h", "RARE=0")
	// DequantizeRare takes the types from ggml.IQ1_S on, with blocks.Codebooks as its third source.
	DequantizeRare = portable("dequantize_rare", "dequantize.h", "RARE=1")
	Map            = portable("map", "map.h", "")
	Reduce         = portable("reduce_rows", "reductions.h", "NORM=0")
	Norm           = portable("norm_rows", "reductions.h", "NORM=1")
	// Quantize and NormQuantize make int8 codes, and with a prelude that has PACK_E4M3 those of FP8 too.
	Quantize     = portable("quantize_rows", "quantize.h", "NORM=0")
	NormQuantize = portable("norm_quantize_rows", "quantize.h", "NORM=1")
	Condense     = portable("condense_rows", "condense.h", "")
	RoPE         = portable("rope", "rope.h", "")
	Filter       = portable("filter_time", "filter.h", "")

	MatMul = []*Kernel{
		portable("matmul_64", "matmul.h", "CONV=0").tiled(64, 64),
		portable("matmul_128", "matmul.h", "CONV=0").tiled(128, 128),
	}
	Conv = []*Kernel{
		portable("conv_64", "matmul.h", "CONV=1").tiled(64, 64),
		portable("conv_128", "matmul.h", "CONV=1").tiled(128, 128),
	}
	Attention = withBiased(
		portable("attention_64", "attention.h", "").tiled(64, 64),
		portable("attention_128", "attention.h", "").tiled(64, 128),
	)
)

// withBiased lists attention kernels, and after them a Biased variant of each.
func withBiased(kernels ...*Kernel) []*Kernel {
	all := slices.Clone(kernels)
	for _, k := range kernels {
		variant := *k
		variant.Name += "_biased"
		variant.Biased = true
		all = append(all, &variant)
	}
	return all
}

// narrowestFirst merges lists of attention kernels. Of two that are as wide, the earlier stays ahead.
func narrowestFirst(lists ...[]*Kernel) []*Kernel {
	all := slices.Concat(lists...)
	slices.SortStableFunc(all, func(a, b *Kernel) int { return a.WidestHead() - b.WidestHead() })
	return all
}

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
	defines := fmt.Sprintf("NAME=%s THREADS=%d TILE_ROWS=%d TILE_COLS=%d BIASED=%d %s",
		k.Name, k.Threads, k.TileRows, k.TileCols, flag(k.Biased), k.defines)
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
