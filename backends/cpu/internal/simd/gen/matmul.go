package main

import "fmt"

var tileRowRegisters = []string{"R8", "R9", "R10", "R11", "R12", "R13"}

const (
	tileParameters      = "rows []*float32, depth int, panel []float32, c []float32, stride int, add bool"
	transposeParameters = "dst []float32, src []float32, cols int, width int, stride int"
	decodeParameters    = "dst []float32, src []byte"
	expandParameters    = "dst []float32, group *blocks.Unpacked"
)

func (a *assembler) tiles() {
	for _, vectors := range a.tileVectors {
		width := vectors * a.lanes
		a.function(fmt.Sprintf("tile%d", width), tileParameters, fmt.Sprintf("s.Tiles = append(s.Tiles, Tile{%d, %%s})", width), func() {
			if a.x86() {
				a.tile(vectors, func(weights, input, sum int) { a.op("VFMADD231PS V%d, V%d, V%d", weights, input, sum) })
			} else {
				a.neonTile(vectors)
			}
		})
	}
}

// multiplyAdd emits the step of a tile for three registers.
type multiplyAdd func(weights, input, sum int)

// tileLoop goes through the words of the rows, whose registers point to their ends, as AX counts up to zero.
func (a *assembler) tileLoop(vectors int, step multiplyAdd) {
	sums, top := len(tileRowRegisters)*vectors, a.newLabel()
	a.op("PCALIGN $32")
	a.label(top)
	for v := range vectors {
		a.op("VMOVUPS %d(DI), V%d", v*a.vectorBytes(), sums+v)
	}
	for r, row := range tileRowRegisters {
		input := sums + vectors + r%2
		a.op("VBROADCASTSS (%s)(AX*4), V%d", row, input)
		for v := range vectors {
			step(sums+v, input, r*vectors+v)
		}
	}
	a.op("ADDQ $%d, DI", vectors*a.vectorBytes())
	a.op("INCQ AX")
	a.op("JNZ %s", top)
}

// tile keeps its sums in the first registers, then one row of the panel, then two broadcast inputs.
func (a *assembler) tile(vectors int, step multiplyAdd) {
	sums := len(tileRowRegisters) * vectors
	a.arguments("rows_base", "SI", "rows_len", "BX", "depth", "CX", "panel_base", "DI")
	for i := range sums {
		a.zero(fmt.Sprintf("V%d", i))
	}
	a.repeat("BX", len(tileRowRegisters), func() {
		for r, row := range tileRowRegisters {
			a.op("MOVQ %d(SI), %s", 8*r, row)
			a.advance(row, "CX")
		}
		a.op("ADDQ $%d, SI", 8*len(tileRowRegisters))
		a.op("MOVQ CX, AX")
		a.op("NEGQ AX")
		a.tileLoop(vectors, step)
	})
	eachSum := func(format string) {
		a.arguments("c_base", "DI", "stride", "DX")
		for i := range sums {
			if i > 0 && i%vectors == 0 {
				a.advance("DI", "DX")
			}
			a.op(format, i%vectors*a.vectorBytes(), i)
		}
	}
	store := a.newLabel()
	a.op("CMPB %s, $0", a.argument("add"))
	a.op("JE %s", store)
	eachSum("VADDPS %d(DI), V%[2]d, V%[2]d")
	a.label(store)
	eachSum("VMOVUPS V%[2]d, %[1]d(DI)")
}

// transpose works on 8x8 values in 256-bit registers for both sets. Rows r and r+4 share a register, so that
// the shuffles stay inside its halves.
func (a *assembler) transpose() {
	a.function("transpose8", transposeParameters, "s.transpose8 = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI", "cols", "CX", "width", "DX", "stride", "BX")
		a.op("SHLQ $2, BX")
		a.op("LEAQ (BX)(BX*2), R8")
		a.op("LEAQ (SI)(BX*4), R9")
		a.repeat("CX", 4, func() {
			for r, offset := range []string{"", "(BX*1)", "(BX*2)", "(R8*1)"} {
				a.op("VMOVUPS (SI)%s, X%d", offset, r)
				a.op("VINSERTF128 $1, (R9)%s, Y%[2]d, Y%[2]d", offset, r)
			}
			a.op("VUNPCKLPS Y1, Y0, Y4")
			a.op("VUNPCKLPS Y3, Y2, Y5")
			a.op("VUNPCKHPS Y1, Y0, Y6")
			a.op("VUNPCKHPS Y3, Y2, Y7")
			for k := range 4 {
				a.op("VSHUFPS $%#x, Y%d, Y%d, Y0", []int{0x44, 0xee}[k%2], 5+k/2*2, 4+k/2*2)
				a.op("VMOVUPS Y0, (DI)")
				a.advance("DI", "DX")
			}
			a.op("ADDQ $16, SI")
			a.op("ADDQ $16, R9")
		})
	})
}

func (a *assembler) upcasts() {
	upcast := func(name string, convert func()) {
		a.function(name, decodeParameters, "s."+name+" = %s", func() {
			a.arguments("dst_base", "DI", "dst_len", "CX", "src_base", "SI")
			a.repeat("CX", a.lanes, func() {
				convert()
				a.op("VMOVUPS V0, (DI)")
				a.op("ADDQ $%d, SI", 2*a.lanes)
				a.op("ADDQ $%d, DI", a.vectorBytes())
			})
		})
	}
	upcast("upcastF16", func() { a.op("VCVTPH2PS (SI), V0") })
	upcast("upcastBF16", func() {
		a.op("VPMOVZXWD (SI), V0")
		a.op("VPSLLD $16, V0, V0")
	})

	a.function("expand", expandParameters, "s.expand = %s", func() {
		a.arguments("dst_base", "DI", "dst_len", "CX", "group", "SI")
		a.op("LEAQ 256(SI), BX") // the scales, with the offsets 64 bytes on
		a.repeat("CX", 16, func() {
			a.op("VBROADCASTSS (BX), V1")
			a.op("VBROADCASTSS 64(BX), V2")
			for at := 0; at < 16; at += a.lanes {
				a.op("VPMOVSXBD %d(SI), V0", at)
				a.op("VCVTDQ2PS V0, V0")
				a.op("VFMADD213PS V2, V1, V0")
				a.op("VMOVUPS V0, %d(DI)", 4*at)
			}
			a.op("ADDQ $4, BX")
			a.op("ADDQ $16, SI")
			a.op("ADDQ $64, DI")
		})
	})
}
