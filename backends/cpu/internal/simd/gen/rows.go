package main

import (
	"fmt"
	"math"
)

func (a *assembler) reductions() {
	a.reduction("Sum", "VADDPS", 0, "VADDPS V4, %[1]s, %[1]s")
	a.reduction("SumSquares", "VADDPS", 0, "VFMADD231PS V4, V4, %s")
	a.reduction("Max", "VMAXPS", math.Inf(-1), "VMAXPS V4, %[1]s, %[1]s")
}

// reduction keeps four running results, V0 to V3, to hide the latency of accumulate, which takes in V4.
func (a *assembler) reduction(name, join string, neutral float64, accumulate string) {
	a.function("row"+name, "dst []float32, src []float32, cols int, stride int", "s."+name+" = %s", func() {
		a.arguments("dst_base", "DI", "dst_len", "BX", "src_base", "SI", "cols", "CX", "stride", "R8")
		a.prepareRow()
		a.op("VMOVUPS %s, V5", a.float(neutral))
		a.op("LEAQ %d(DX), R9", -4*a.lanes)
		a.repeat("BX", 1, func() {
			for i := range 4 {
				a.op("VMOVAPS V5, V%d", i)
			}
			top, rest := a.newLabel(), a.newLabel()
			a.op("XORL AX, AX")
			a.label(top)
			a.op("CMPQ AX, R9")
			a.op("JG %s", rest)
			for i := range 4 {
				a.op("VMOVUPS %d(SI)(AX*4), V4", i*a.vectorBytes())
				a.op(accumulate, fmt.Sprintf("V%d", i))
			}
			a.op("ADDQ $%d, AX", 4*a.lanes)
			a.op("JMP %s", top)
			a.label(rest)
			a.remainingVectors(func(masked bool) {
				a.load("SI", "V4", masked)
				if masked && a.wide() {
					a.op("VBLENDMPS V4, V5, K1, V4")
				} else if masked {
					a.op("VBLENDVPS V15, V4, V5, V4")
				}
				a.op(accumulate, "V0")
			})
			a.joinLanes(join)
			a.op("VMOVSS X0, (DI)")
			a.op("ADDQ $4, DI")
			a.advance("SI", "R8")
		})
	})
}

// joinLanes folds all lanes of V0 to V3 into the first of X0.
func (a *assembler) joinLanes(join string) {
	a.op("%s V1, V0, V0", join)
	a.op("%s V3, V2, V2", join)
	a.op("%s V2, V0, V0", join)
	if a.wide() {
		a.op("VEXTRACTF64X4 $1, Z0, Y1")
		a.op("%s Y1, Y0, Y0", join)
	}
	for _, upperHalf := range []string{"VEXTRACTF128 $1, Y0, X1", "VMOVHLPS X0, X0, X1", "VMOVSHDUP X0, X1"} {
		a.op("%s", upperHalf)
		a.op("%s X1, X0, X0", join)
	}
}

func (a *assembler) rope() {
	a.function("rope", "dst []float32, x []float32, cos []float32, sin []float32", "s.RoPE = %s", func() {
		a.arguments("dst_base", "DI", "x_base", "SI", "cos_base", "R8", "sin_base", "R9", "cos_len", "CX")
		a.op("LEAQ (DI)(CX*4), R10")
		a.op("LEAQ (SI)(CX*4), R11")
		a.prepareRow()
		a.eachVector(func(masked bool) {
			for i, row := range []string{"SI", "R11", "R8", "R9"} {
				a.load(row, fmt.Sprintf("V%d", i), masked)
			}
			a.op("VMULPS V2, V0, V4")
			a.op("VFNMADD231PS V3, V1, V4")
			a.op("VMULPS V2, V1, V5")
			a.op("VFMADD231PS V3, V0, V5")
			a.store("V4", "DI", masked)
			a.store("V5", "R10", masked)
		})
	})
}

func (a *assembler) filter() {
	params := "dst []float32, src []float32, taps []float32, rows int, cols int, dstStride int, srcStride int"
	a.function("filter", params, "s.Filter = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI", "rows", "BX", "cols", "CX", "dstStride", "R8", "srcStride", "R9")
		a.prepareRow()
		a.repeat("BX", 1, func() {
			a.eachVector(func(masked bool) {
				a.arguments("taps_base", "R10", "taps_len", "R11")
				a.op("MOVQ SI, R12")
				a.zero("V0")
				a.repeat("R11", 1, func() {
					a.op("VBROADCASTSS (R10), V1")
					a.load("R12", "V2", masked)
					a.op("VFMADD231PS V1, V2, V0")
					a.op("ADDQ $4, R10")
					a.advance("R12", "CX")
				})
				a.store("V0", "DI", masked)
			})
			a.advance("DI", "R8")
			a.advance("SI", "R9")
		})
	})
}
