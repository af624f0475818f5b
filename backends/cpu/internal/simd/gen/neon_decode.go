package main

import "fmt"

// The functions in this file turn stored weights into F32 with NEON. Package blocks describes the formats.
// They read at SI and write at DI, and keep the scale of the current 16 values in V6 and any minimum in V7.

// decoder emits a function whose body decodes that many values at a time.
func (a *assembler) decoder(name, wiring string, values int, body func()) {
	a.function(name, decodeParameters, wiring+" = %s", func() {
		a.arguments("dst_base", "DI", "dst_len", "CX", "src_base", "SI")
		a.repeat("CX", values, body)
	})
}

func (a *assembler) neonUpcasts() {
	for _, upcast := range [][2]string{{"upcastF16", "FCVTL"}, {"upcastBF16", "SHLL"}} {
		a.decoder(upcast[0], "s."+upcast[0], 16, func() {
			a.op("VLD1.P 32(SI), [V4.H8, V5.H8]")
			a.widen(upcast[1], 4, 0)
			a.widen(upcast[1], 5, 2)
			a.storeValues()
		})
	}
	a.function("expand", expandParameters, "s.expand = %s", func() {
		a.arguments("dst_base", "DI", "dst_len", "CX", "group", "SI")
		a.op("ADD $256, SI, R8") // the scales
		a.op("ADD $320, SI, R9") // the offsets
		a.repeat("CX", 16, func() {
			a.op("VLD1.P 16(SI), [V4.B16]")
			a.op("VLD1R.P 4(R8), [V6.S4]")
			a.op("VLD1R.P 4(R9), [V7.S4]")
			a.storeLevels(4, "VADDPS")
		})
	})
}

// widen converts the halves of a register into two registers.
func (a *assembler) widen(instruction string, from, to int) {
	a.op("%s2 V%d, V%d", instruction, from, to+1)
	a.op("%s V%d, V%d", instruction, from, to)
}

// toFloats converts the 16 signed bytes of a register into four registers of F32, from to on. It takes V4 and V5.
func (a *assembler) toFloats(bytes, to int) {
	a.widen("SXTLB", bytes, 4)
	a.widen("SXTLH", 4, to)
	a.widen("SXTLH", 5, to+2)
	for v := range 4 {
		a.op("VCVTDQ2PS V%d, V%[1]d", to+v)
	}
}

func (a *assembler) storeValues() { a.op("VST1.P %s, 64(DI)", registerList(0, 4, "S4")) }

// storeLevels stores 16 signed bytes times V6. The instruction, unless "", adds or subtracts V7.
func (a *assembler) storeLevels(levels int, instruction string) {
	a.toFloats(levels, 0)
	for v := range 4 {
		a.op("VMULPS V6, V%d, V%[1]d", v)
		if instruction != "" {
			a.op("%s V7, V%d, V%[2]d", instruction, v)
		}
	}
	a.storeValues()
}

// nextHalf reads the F16 at a pointer into every lane, and moves on.
func (a *assembler) nextHalf(pointer string, to int) {
	a.op("VLD1R.P 2(%s), [V%d.H4]", pointer, to)
	a.op("FCVTL V%d, V%[1]d", to)
}

// bitField moves some bits of each byte, from a bit on, to the bottom of another register.
func (a *assembler) bitField(from, first, bits, to int) {
	if first > 0 {
		a.op("VUSHR $%d, V%d.B16, V%d.B16", first, from, to)
		from = to
	}
	if first+bits < 8 {
		a.op("VAND %s.B16, V%d.B16, V%d.B16", a.bits((1<<bits-1)*0x01010101), from, to)
	}
}

// pickLane copies lane number i of the registers from first on into every lane of another.
func (a *assembler) pickLane(first, i, to int) { a.op("VDUP V%d.S[%d], V%d.S4", first+i/4, i%4, to) }

// neonBlocks decodes the types that Q8_0, Q4_K_M, Q5_K_M and Q6_K files consist of.
func (a *assembler) neonBlocks() {
	block := func(name string, values int, body func()) {
		a.decoder("decode"+name, fmt.Sprintf("s.decoders[ggml.%s]", name), values, body)
	}
	block("Q8_0", 32, func() {
		a.nextHalf("SI", 6)
		a.op("VLD1.P 32(SI), [V8.B16, V9.B16]")
		a.storeLevels(8, "")
		a.storeLevels(9, "")
	})
	block("Q4_K", 256, func() { a.q4k(false) })
	block("Q5_K", 256, func() { a.q4k(true) })
	block("Q6_K", 256, a.q6k)
}

// q4k keeps the eight scales in V8 and V9, the minimums in V10 and V11, and the fifth bits in V12 and V13.
func (a *assembler) q4k(fifthBits bool) {
	a.nextHalf("SI", 6)
	a.nextHalf("SI", 7)
	for _, word := range []string{"R8", "R9", "R10"} {
		a.op("MOVWU.P 4(SI), %s", word)
	}
	for i, word := range []string{"R8", "R9"} { // the scales, then the minimums
		a.op("ANDW $0x3f3f3f3f, %s, R11", word)
		a.op("VMOV R11, V4.S[%d]", 2*i)
		a.op("LSRW $2, %s", word)
		a.op("ANDW $0x30303030, %s", word)
		a.op("ANDW $0x0f0f0f0f, R10, R11")
		a.op("ORRW %s, R11", word)
		a.op("VMOV R11, V4.S[%d]", 2*i+1)
		a.op("LSRW $4, R10")
	}
	a.toFloats(4, 8)
	for v := range 4 {
		a.op("VMULPS V%d, V%d, V%[2]d", 6+v/2, 8+v)
	}
	if fifthBits {
		a.op("VLD1.P 32(SI), [V12.B16, V13.B16]")
	}
	for group := range 8 { // of 32 values
		if group%2 == 0 {
			a.op("VLD1.P 32(SI), [V14.B16, V15.B16]")
		}
		a.pickLane(8, group, 6)
		a.pickLane(10, group, 7)
		for half := range 2 {
			a.bitField(14+half, group%2*4, 4, 4)
			if fifthBits {
				a.bitField(12+half, group, 1, 5)
				a.op("VSLI $4, V5.B16, V4.B16")
			}
			a.storeLevels(4, "VSUBPS")
		}
	}
}

// q6k keeps the 16 scales in V8 to V11 and, for 128 values, the high bits in V12 and V13 and the nibbles in V14 to V17.
func (a *assembler) q6k() {
	a.op("ADD $128, SI, R8")
	a.op("ADD $192, SI, R9")
	a.op("VLD1.P 16(R9), [V4.B16]")
	a.nextHalf("R9", 6)
	a.toFloats(4, 8)
	for v := range 4 {
		a.op("VMULPS V6, V%d, V%[1]d", 8+v)
	}
	for group := range 16 { // of 16 values
		if group%8 == 0 {
			a.op("VLD1.P 32(R8), [V12.B16, V13.B16]")
			a.op("VLD1.P 64(SI), %s", registerList(14, 4, "B16"))
		}
		a.pickLane(8, group, 6)
		a.bitField(14+group%4, group%8/4*4, 4, 4)
		a.bitField(12+group%2, group%8/2*2, 2, 5)
		a.op("VSLI $4, V5.B16, V4.B16")
		a.op("VSUB %s.B16, V4.B16, V4.B16", a.bits(0x20202020))
		a.storeLevels(4, "")
	}
	a.op("MOVD R9, SI")
}
