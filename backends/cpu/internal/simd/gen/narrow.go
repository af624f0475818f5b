package main

import "fmt"

// The functions in this file multiply inputs of 16 or 8 bits, two or four to a word, with AVX-512.

// evex spells an instruction of map 0F38 with the prefix F3 on 512-bit registers, which Go's assembler may not know.
// first is 0 if the instruction has one source.
func (a *assembler) evex(opcode, dst, first, second int) {
	inverted := func(register, bit int) int { return ^register >> bit & 1 }
	a.op("LONG $%#08x", 0x62|
		(inverted(dst, 3)<<7|inverted(second, 4)<<6|inverted(second, 3)<<5|inverted(dst, 4)<<4|2)<<8|
		(^first&15<<3|6)<<16|(0x40|inverted(first, 4)<<3)<<24)
	a.op("WORD $%#04x", opcode|(0xc0|dst&7<<3|second&7)<<8)
}

func (a *assembler) bf16() {
	const dotProduct, convert = 0x52, 0x72 // VDPBF16PS, VCVTNEPS2BF16
	for _, vectors := range a.tileVectors {
		width := vectors * a.lanes
		a.function(fmt.Sprintf("tileBF16x%d", width), tileParameters, fmt.Sprintf("s.BF16.Tiles = append(s.BF16.Tiles, Tile{%d, %%s})", width),
			func() { a.tile(vectors, func(weights, input, sum int) { a.evex(dotProduct, sum, input, weights) }) })
	}
	a.function("narrowBF16", "dst []float32, src []float32", "s.BF16.Narrow = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI", "src_len", "CX")
		a.repeat("CX", a.lanes, func() {
			a.op("VMOVUPS (SI), V0")
			a.evex(convert, 0, 0, 0)
			a.op("VMOVUPS Y0, (DI)")
			a.op("ADDQ $64, SI")
			a.op("ADDQ $32, DI")
		})
	})
}

// across leaves in every lane of V0 what an instruction makes of all of them. It takes V1.
func (a *assembler) across(instruction string) {
	for _, shuffle := range []string{"VSHUFF32X4 $0x4e, V0, V0", "VSHUFF32X4 $0xb1, V0, V0", "VPSHUFD $0x4e, V0", "VPSHUFD $0xb1, V0"} {
		a.op("%s, V1", shuffle)
		a.op("%s V1, V0, V0", instruction)
	}
}

// See simd.Int8 for the layout.
const runWords, runVectors = 64, 16

func (a *assembler) int8() {
	a.function("quantise", "dst []float32, src []float32, flip int", "s.Int8.Quantise = %s", func() {
		a.arguments("dst_base", "DI", "src_base", "SI", "flip", "AX")
		a.op("VPBROADCASTB AX, V3")
		a.op("VMOVUPS %s, V0", a.float(1e-30))
		for v := range runVectors { // magnitudes are ordered as integers are, with a NaN highest
			a.op("VMOVUPS %d(SI), V%d", 64*v, 16+v)
			a.op("VPANDD %s, V%d, V1", a.bits(0x7fffffff), 16+v)
			a.op("VPMAXSD V1, V0, V0")
		}
		a.across("VPMAXSD")
		a.op("VMULPS %s, V0, V0", a.float(1.0/127))
		a.op("VMOVSS X0, %d(DI)", 4*runWords)
		a.op("VMOVUPS %s, V2", a.float(1))
		a.op("VDIVPS V0, V2, V2")
		a.zero("V0")
		for v := range runVectors {
			a.op("VMULPS V%d, V2, V1", 16+v)
			a.op("VCVTPS2DQ V1, V1")
			a.op("VPSUBD V1, V0, V0")
			a.op("VPMOVDB V1, X1")
			a.op("VPXOR X3, X1, X1")
			a.op("VMOVUPS X1, %d(DI)", 16*v)
		}
		a.across("VPADDD")
		a.op("VPSLLD $7, V0, V0")
		a.op("VMOVSS X0, %d(DI)", 4*runWords+4)
	})

	const vectors, sums = 4, 24
	a.function("tileInt8", "rows []*float32, panel []float32, c []float32, stride int", "s.Int8.Tile = %s", func() {
		a.arguments("rows_base", "SI", "panel_base", "DI")
		for r, row := range tileRowRegisters {
			a.op("MOVQ %d(SI), %s", 8*r, row)
			for v := range vectors {
				a.op("VPBROADCASTD %d(%s), V%d", 4*runWords+4, row, r*vectors+v)
			}
			a.op("ADDQ $%d, %s", 4*runWords, row)
		}
		a.op("MOVQ $%d, AX", -runWords)
		a.tileLoop(vectors, func(weights, input, sum int) { a.op("VPDPBUSD V%d, V%d, V%d", input, weights, sum) })
		for v := range vectors { // the panel's next row has the columns' scales
			a.op("VMOVUPS %d(DI), V%d", 64*v, sums+v)
		}
		a.arguments("c_base", "DI", "stride", "DX")
		for r, row := range tileRowRegisters {
			a.op("VBROADCASTSS (%s), V%d", row, sums+vectors)
			for v := range vectors {
				a.op("VCVTDQ2PS V%d, V%[1]d", r*vectors+v)
				a.op("VMULPS V%d, V%d, V%[2]d", sums+v, r*vectors+v)
				a.op("VFMADD213PS %d(DI), V%d, V%d", 64*v, sums+vectors, r*vectors+v)
				a.op("VMOVUPS V%d, %d(DI)", r*vectors+v, 64*v)
			}
			a.advance("DI", "DX")
		}
	})
}
