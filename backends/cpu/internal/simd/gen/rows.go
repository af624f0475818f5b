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
		a.op("MOVQ DX, R9")
		a.op("SUBQ $%d, R9", 4*a.lanes)
		a.repeat("BX", 1, func() {
			for i := range 4 {
				a.op("VMOVAPS V5, V%d", i)
			}
			top, rest := a.newLabel(), a.newLabel()
			a.firstColumn()
			a.label(top)
			a.jumpIf("AX", "G", "R9", rest)
			for i := range 4 {
				a.load("SI", "V4", false)
				a.op(accumulate, fmt.Sprintf("V%d", i))
				a.op("ADDQ $%d, AX", a.lanes)
			}
			a.op("JMP %s", top)
			a.label(rest)
			a.remainingVectors(func(masked bool) {
				a.load("SI", "V4", masked)
				if masked {
					a.fillMasked()
				}
				a.op(accumulate, "V0")
			})
			a.storeJoined(join)
			a.op("ADDQ $4, DI")
			a.advance("SI", "R8")
		})
	})
}

// fillMasked gives the masked lanes of V4 the values of V5.
func (a *assembler) fillMasked() {
	switch {
	case !a.x86():
		a.op("VEXT $4, V4.B16, V5.B16, V4.B16")
	case a.wide():
		a.op("VBLENDMPS V4, V5, K1, V4")
	default:
		a.op("VBLENDVPS V15, V4, V5, V4")
	}
}

// storeJoined folds all lanes of V0 to V3 into one value, which it stores at DI.
func (a *assembler) storeJoined(join string) {
	a.op("%s V1, V0, V0", join)
	a.op("%s V3, V2, V2", join)
	a.op("%s V2, V0, V0", join)
	if !a.x86() {
		a.across(join)
		a.op("FMOVS F0, (DI)")
		return
	}
	if a.wide() {
		a.op("VEXTRACTF64X4 $1, Z0, Y1")
		a.op("%s Y1, Y0, Y0", join)
	}
	for _, upperHalf := range []string{"VEXTRACTF128 $1, Y0, X1", "VMOVHLPS X0, X0, X1", "VMOVSHDUP X0, X1"} {
		a.op("%s", upperHalf)
		a.op("%s X1, X0, X0", join)
	}
	a.op("VMOVSS X0, (DI)")
}

func (a *assembler) rope() {
	a.function("rope", "dst []float32, x []float32, cos []float32, sin []float32", "s.RoPE = %s", func() {
		a.arguments("dst_base", "DI", "x_base", "SI", "cos_base", "R8", "sin_base", "R9", "cos_len", "CX")
		a.address("DI", "CX", "R10")
		a.address("SI", "CX", "R11")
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
					a.broadcast("R10", "V1")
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
