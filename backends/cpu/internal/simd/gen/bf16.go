package main

import "fmt"

// The functions in this file multiply BF16 inputs, two to a word, with AVX-512.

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
	a.function("downcastBF16", "dst []float32, src []float32", "s.BF16.Downcast = %s", func() {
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
