package shaders

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// Turing's attention has no registers to spare, and takes a tenth longer if it quantizes.
var runScaled = slices.Concat(
	turing.runScaled(), ampere.runScaled(), hopperRunScaled(), vulkanRunScaled(),
	[]*Kernel{quantizingAttention(tensorAttentions[0]), quantizingAttention(tensorAttentions[1])})

// RunScaled lists the kernels that stand in for k where it would store codes with a scale for each run, or multiply those.
func (k *Kernel) RunScaled() (variants []*Kernel) {
	for _, variant := range runScaled {
		if slices.Contains(variant.Replaces, k.Name) {
			variants = append(variants, variant)
		}
	}
	return variants
}

// WithRunScaled joins lists of kernels, and adds the RunScaled of each.
func WithRunScaled(lists ...[]*Kernel) []*Kernel {
	all := slices.Concat(lists...)
	for _, k := range slices.Clone(all) {
		for _, variant := range k.RunScaled() {
			if !slices.Contains(all, variant) {
				all = append(all, variant)
			}
		}
	}
	return all
}

// Every tile rescales, but only the largest quantizes: a tile must then be a run wide, and a result that needs smaller
// ones has too few of those to fill the device.
func (g generation) runScaled() []*Kernel {
	tiles := g.matMuls("int8")
	wide := quantizing(g.matMul("int8", 128, compiler.RunValues, 4))
	wide.Replaces = []string{tiles[2].Name}
	return []*Kernel{wide, rescaling(tiles[0]), rescaling(tiles[1]), rescaling(tiles[2])}
}

func hopperRunScaled() []*Kernel {
	deep, square, narrower := HopperInt8[0], HopperInt8[2], HopperInt8[3]
	int8, fp8 := HopperInt8[4], Hopper.FP8
	wide := quantizing(int8)
	wide.Replaces = append(wide.Replaces, narrower.Name)
	return []*Kernel{
		wide, rescaling(deep), rescaling(square), rescaling(narrower), rescaling(int8), quantizing(fp8), rescaling(fp8),
		quantizingAttention(hopperAttention("attention", 64)), quantizingAttention(hopperAttention("attention", 128)),
	}
}

// Vulkan's kernels quantize what they have just stored, so they take any epilogue. Those on NVIDIA's second matrices have no
// variants: rescaling made a matmul half as long again.
func vulkanRunScaled() (kernels []*Kernel) {
	rereading := func(k *Kernel) *Kernel {
		return k.variant("quantizing", "QUANTIZING=1", func(in *compiler.Instr) bool {
			stored := in.Out.Type == ggml.F32 || in.Out.Type == ggml.BF16
			return in.KeepsResult() && stored && in.Attr.Rotation != 0 && (in.Op == ggml.OpMatMul || in.Out.Shape[1] == k.TileCols)
		})
	}
	for _, k := range []*Kernel{DotInt8[1], CooperativeInt8[1]} {
		kernels = append(kernels, rereading(k).tiled(k.TileRows, compiler.RunValues), rescaling(k))
	}
	for _, k := range slices.Concat(CooperativeF16.Attention[:2], CooperativeBF16.Attention[:2]) {
		kernels = append(kernels, rereading(k))
	}
	return kernels
}

func quantizing(k *Kernel) *Kernel { return k.variant("quantizing", "QUANTIZING=1", suitsQuantizing) }

// quantizingAttention takes heads of just the kernel's size. Those of 64 wait for each other in shared memory.
func quantizingAttention(k *Kernel) *Kernel {
	variant := quantizing(k)
	variant.Suits = func(in *compiler.Instr) bool { return suitsQuantizing(in) && in.Out.Shape[1] == k.TileCols }
	if k.TileCols == 64 {
		variant.SharedBytes += k.TileRows * k.TileCols * 2
	}
	return variant
}

func rescaling(k *Kernel) *Kernel {
	return k.variant("rescaling", "RESCALING=1", (*compiler.Instr).TakesRuns)
}

func (k *Kernel) variant(name, define string, suits func(*compiler.Instr) bool) *Kernel {
	other := *k
	other.Name, other.Replaces = k.Name+"_"+name, []string{k.Name}
	other.defines += " " + define
	other.Suits = suits
	return &other
}

// suitsQuantizing takes the epilogues that those kernels have: for attention, a gate for each head; for a matmul, its
// scales, a bias, an activation, and the other half of a gated unit. Each is optional.
func suitsQuantizing(in *compiler.Instr) bool {
	if !in.StoresRuns() || in.KeepsResult() {
		return false
	}
	ops := in.Epilogue
	skip := func(operand func(compiler.View) bool, funcs ...ggml.Func) {
		if len(ops) > 0 && slices.Contains(funcs, ops[0].Func) && ops[0].Index.Buffer == nil && operand(ops[0].Operand) {
			ops = ops[1:]
		}
	}
	inChunks := func(v compiler.View) bool {
		return v.Buffer != nil && v.Strides[1] == 1 && v.Offset%8 == 0 && v.Strides[0]%8 == 0
	}
	isColumn := func(v compiler.View) bool { return v.Buffer != nil && v.Strides[1] == 0 && v.Type == ggml.F32 }
	isVector := func(v compiler.View) bool { return inChunks(v) && v.Strides[0] == 0 }

	skip(isColumn, ggml.FuncMul)
	if in.Op == ggml.OpAttention {
		return len(ops) == 0
	}
	skip(isVector, ggml.FuncMul)
	skip(isVector, ggml.FuncAdd)
	skip(func(compiler.View) bool { return true }, ggml.FuncGELU, ggml.FuncSiLU, ggml.FuncSigmoid)
	skip(func(v compiler.View) bool { return inChunks(v) && v.Type == ggml.BF16 }, ggml.FuncMul)
	return len(ops) == 0
}
